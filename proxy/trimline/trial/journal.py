"""The answers that trials have paid for, so that one which is stopped goes on without paying twice.

A call is written down before it is made, at the most that it can cost. It counts for that if the run is killed.
"""

import sqlite3
import time
import uuid
from pathlib import Path

from trimline.recaps.sqlite_file import SqliteFile
from trimline.recaps.store import locate

_FORMAT_VERSION = 1
_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS calls (id TEXT PRIMARY KEY, trial TEXT, key TEXT, answer BLOB, usd REAL, time REAL);"
)
_KEPT = 7 * 24 * 3600  # seconds. Models change, and an old answer would then differ from a new one for that alone


def journal_path() -> Path:
    return Path(locate(None)).with_name("trials.db")


class Journal:
    def __init__(self, trial: str) -> None:
        """`trial` stands for its files and policies."""
        self.answers: dict[str, tuple[bytes, float]] = {}  # of any trial, by the question's key, each with its cost
        self.spent = 0.0  # by earlier runs of this one
        self._trial = trial
        self._file = SqliteFile(journal_path(), _FORMAT_VERSION, _SCHEMA)

    async def open(self, *, is_fresh: bool) -> None:
        """A trial that `is_fresh` forgets its earlier runs, and uses no other's answers."""

        def read(db: sqlite3.Connection) -> None:
            db.execute("PRAGMA busy_timeout = 10000")
            db.execute(
                "DELETE FROM calls WHERE time < ? OR (trial = ? AND ?)", (time.time() - _KEPT, self._trial, is_fresh)
            )
            if not is_fresh:
                rows = db.execute("SELECT key, answer, usd FROM calls WHERE answer IS NOT NULL ORDER BY time")
                self.answers = {key: (answer, usd) for key, answer, usd in rows}
            self.spent = db.execute("SELECT total(usd) FROM calls WHERE trial = ?", (self._trial,)).fetchone()[0]

        await self._file.run(read)

    async def begin(self, key: str, most_dollars: float) -> str:
        """The call's id."""
        row = (uuid.uuid4().hex, self._trial, key, most_dollars, time.time())
        await self._file.run(lambda db: db.execute("INSERT INTO calls VALUES (?, ?, ?, NULL, ?, ?)", row).close())
        return row[0]

    async def end(self, call: str, answer: bytes | None, dollars: float) -> None:
        row = (answer, dollars, call)
        await self._file.run(lambda db: db.execute("UPDATE calls SET answer = ?, usd = ? WHERE id = ?", row).close())

    async def aclose(self) -> None:
        await self._file.close()
