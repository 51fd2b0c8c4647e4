"""Keeps a trial within its dollars, and keeps the answers that it has paid for.

Both are in the *journal*, a SQLite file. Before a call is made, it is written there at the most that it can cost. So
runs at the same time share one limit, and a call still counts if its run is killed. When the call ends, its row gets
the real cost and the answer. A trial that was stopped can then continue without paying twice.
"""

import asyncio
import json
import sqlite3
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from trimline.storage.sqlite import SqliteFile
from trimline.storage.store import locate

_FORMAT_VERSION = 1
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS calls (id TEXT PRIMARY KEY, trial TEXT, key TEXT, answer BLOB, usd REAL, time REAL);"
)
# This is one statement, so that no other run can spend between the check and the insert.
_RESERVE = """
INSERT INTO calls SELECT ?, ?, ?, NULL, ?, ?
WHERE (SELECT total(usd) FROM calls WHERE trial IN (SELECT value FROM json_each(?))) <= ?
"""
_MAX_AGE_SECONDS = 7 * 24 * 3600  # Models change, so an older answer could differ from a new one for that reason alone.
_OVERRUN_FACTOR = 2  # After a call has cost more than seemed possible, this many times as much is reserved.
_SPARE_REPLIES = 10  # for each call that runs beside others


def journal_path() -> Path:
    return Path(locate(None)).with_name("trials.db")


class OutOfMoney(Exception):
    """The next call must reserve `needed` dollars, and less than that is left."""

    def __init__(self, needed: float) -> None:
        self.needed = needed


class PaidAnswer(NamedTuple):
    body: bytes
    dollars: float  # paid in this run or in an earlier one
    trial: str  # the trial that paid


class Reservation(NamedTuple):
    call: str  # the call's id in the journal
    key: str  # the question's
    estimate: float  # the most that the call should cost
    dollars: float  # what was reserved


class Budget:
    def __init__(self, limit: float, trial: str) -> None:
        """`trial` identifies the files that are tried. All of its runs share the `limit`."""
        self.limit, self.trial = limit, trial
        self.spent = 0.0  # by this run
        self.calls_without_cost = 0  # These reported no cost, so they count for all that was reserved.
        self.costs: dict[str, float] = {}  # the dollars of each answer that this run used, whichever run paid for it
        self._answers: dict[str, PaidAnswer] = {}  # those of any trial, by the question's key
        self._journal = SqliteFile(journal_path(), _FORMAT_VERSION, _SCHEMA)
        self._trials = {trial}  # The calls of all these count towards the limit.
        self._spent_before: dict[str, float] = {}  # by each trial, when this run began
        self._scale = 0.0  # Estimates are multiplied by this. It is 0 until the first call has been answered.
        self._calls_in_flight = 0
        self._changed = asyncio.Condition()

    @property
    def spent_earlier(self) -> float:
        """The dollars that earlier runs of the same trial have spent."""
        return sum(self._spent_before.get(trial, 0) for trial in self._trials)

    async def open(self, *, is_fresh: bool) -> None:
        """Read the journal. A fresh trial forgets its own earlier runs, and uses no other trial's answers."""

        def read(db: sqlite3.Connection) -> None:
            db.execute("PRAGMA busy_timeout = 10000")
            db.execute("CREATE INDEX IF NOT EXISTS calls_by_trial ON calls (trial, usd)")
            oldest = time.time() - _MAX_AGE_SECONDS
            db.execute("DELETE FROM calls WHERE time < ? OR (trial = ? AND ?)", (oldest, self.trial, is_fresh))
            if not is_fresh:
                rows = db.execute("SELECT key, answer, usd, trial FROM calls WHERE answer IS NOT NULL ORDER BY time")
                self._answers = {key: PaidAnswer(*answer) for key, *answer in rows}
            self._spent_before = dict(db.execute("SELECT trial, total(usd) FROM calls GROUP BY trial"))

        await self._journal.run(read)

    async def aclose(self) -> None:
        await self._journal.close()

    def reuse(self, key: str) -> PaidAnswer | None:
        """Return an earlier answer. Its trial is this one under another name, so its spending counts from now on."""
        if answer := self._answers.get(key):
            self._trials.add(answer.trial)
            self.costs[key] = answer.dollars
        return answer

    async def reserve(self, key: str, estimate: float, reply_estimate: float) -> Reservation:
        """Reserve money for a call. Raises OutOfMoney once no call in flight can free enough.

        Some providers bill reasoning beyond the reply's limit. So the first call goes alone, and calls run in parallel
        only while the budget could cover far longer replies from all of them.
        """
        call = uuid.uuid4().hex
        async with self._changed:
            await self._changed.wait_for(lambda: self._scale or not self._calls_in_flight)
            while True:
                dollars = estimate * max(self._scale, 1)
                limit = self.limit
                if self._calls_in_flight:
                    limit -= _SPARE_REPLIES * reply_estimate * (self._calls_in_flight + 1)
                row = (call, self.trial, key, dollars, time.time())
                if await self._write(_RESERVE, *row, json.dumps(list(self._trials)), limit - dollars):
                    break
                if not self._calls_in_flight:
                    raise OutOfMoney(dollars)
                await self._changed.wait()
            self._calls_in_flight += 1
        return Reservation(call, key, estimate, dollars)

    async def settle(self, reservation: Reservation, answer: bytes | None, reported: float | None) -> None:
        """End a call, and keep its answer. It counts for its `reported` cost, or else for all that was reserved."""
        dollars = reservation.dollars if reported is None else reported
        self.spent += dollars
        self.calls_without_cost += reported is None
        if answer:
            self._answers[reservation.key] = PaidAnswer(answer, dollars, self.trial)
            self.costs[reservation.key] = dollars
            self.note_cost(reservation.estimate, reported or 0)
        async with self._changed:
            self._calls_in_flight -= 1
            self._changed.notify_all()
            await self._write("UPDATE calls SET answer = ?, usd = ? WHERE id = ?", answer, dollars, reservation.call)

    def note_cost(self, estimate: float, dollars: float) -> None:
        """Reserve more from now on if a call has cost more than should have been possible."""
        scale = _OVERRUN_FACTOR * dollars / estimate if dollars > estimate else 1
        self._scale = max(self._scale, scale)

    async def _write(self, statement: str, *values: object) -> int:
        """Run a statement, and return how many rows it changed."""
        return await self._journal.run(lambda db: db.execute(statement, values).rowcount)
