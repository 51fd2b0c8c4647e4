"""The answers that trials have paid for, so that one which is stopped goes on without paying twice.

A call is written down before it is made, at the most that it can cost. It counts for that if the run is killed.
"""

import json
import sqlite3
import time
import uuid
from pathlib import Path
from typing import NamedTuple

from trimline.recaps.sqlite_file import SqliteFile
from trimline.recaps.store import locate

_FORMAT_VERSION = 1
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS calls (id TEXT PRIMARY KEY, trial TEXT, key TEXT, answer BLOB, usd REAL, time REAL);"
)
# One statement, so that no other run can spend between the check and the insert.
_BEGIN = """
INSERT INTO calls SELECT ?, ?, ?, NULL, ?, ?
WHERE (SELECT total(usd) FROM calls WHERE trial IN (SELECT value FROM json_each(?))) <= ?
"""
_KEPT = 7 * 24 * 3600  # seconds. Models change, and an old answer would then differ from a new one for that alone


def journal_path() -> Path:
    return Path(locate(None)).with_name("trials.db")


class Answer(NamedTuple):
    body: bytes
    dollars: float  # in this run or an earlier one
    trial: str  # that paid for it


class Journal:
    def __init__(self, trial: str) -> None:
        """`trial` stands for the files that are tried. All its runs share one budget."""
        self.trial = trial
        self.answers: dict[str, Answer] = {}  # of any trial, by the question's key
        self._trials = {trial}  # whose calls count towards the budget
        self._spent: dict[str, float] = {}  # by each trial, when this run began
        self._file = SqliteFile(journal_path(), _FORMAT_VERSION, _SCHEMA)

    @property
    def spent_by_others(self) -> float:
        return sum([self._spent.get(trial, 0) for trial in self._trials])

    async def open(self, *, is_fresh: bool) -> None:
        """A trial that `is_fresh` forgets its earlier runs, and uses no other's answers."""

        def read(db: sqlite3.Connection) -> None:
            db.execute("PRAGMA busy_timeout = 10000")
            db.execute("CREATE INDEX IF NOT EXISTS calls_by_trial ON calls (trial, usd)")
            db.execute(
                "DELETE FROM calls WHERE time < ? OR (trial = ? AND ?)", (time.time() - _KEPT, self.trial, is_fresh)
            )
            if not is_fresh:
                rows = db.execute("SELECT key, answer, usd, trial FROM calls WHERE answer IS NOT NULL ORDER BY time")
                self.answers = {key: Answer(*answer) for key, *answer in rows}
            self._spent = dict(db.execute("SELECT trial, total(usd) FROM calls GROUP BY trial"))

        await self._file.run(read)

    def reuse(self, key: str) -> Answer | None:
        """Return an earlier answer. Its trial is this one under another name, so what that spent counts from now on."""
        if answer := self.answers.get(key):
            self._trials.add(answer.trial)
        return answer

    async def begin(self, key: str, most_dollars: float, budget: float) -> str | None:
        """Write a call down and return its id, unless the calls of all runs would then exceed the `budget`."""
        call = uuid.uuid4().hex
        values = (
            call,
            self.trial,
            key,
            most_dollars,
            time.time(),
            json.dumps(list(self._trials)),
            budget - most_dollars,
        )
        added = await self._file.run(lambda db: db.execute(_BEGIN, values).rowcount)
        return call if added else None

    async def end(self, call: str, answer: bytes | None, dollars: float) -> None:
        row = (answer, dollars, call)
        await self._file.run(lambda db: db.execute("UPDATE calls SET answer = ?, usd = ? WHERE id = ?", row).close())

    async def aclose(self) -> None:
        await self._file.close()
