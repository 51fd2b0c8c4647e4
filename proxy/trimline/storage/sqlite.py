"""The store for one machine: private SQLite files that several workers share."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from trimline.storage.store import FORMAT_VERSION, IDLE_EXPIRY

T = TypeVar("T")

_RECENT_FRACTION = 30  # A row is recent for this part of its lifetime. A clock may be wrong for that long.

_SCHEMA = """
CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, entry BLOB NOT NULL, used REAL NOT NULL);
CREATE INDEX IF NOT EXISTS {table}_by_use ON {table} (used);
"""


class NewerFormat(Exception):
    """A later release wrote this file. It is left as it is."""


class FileGone(sqlite3.Error):
    """The file was deleted or replaced, so what was written to it now would be silently lost."""


class SqliteFile:
    """One file, which is created on first use and worked on in a thread of its own."""

    def __init__(self, path: Path | None, version: int, schema: str) -> None:
        """Without a path, the database is in memory."""
        self._path, self._version, self._schema = path, version, schema
        self._connection: sqlite3.Connection | None = None
        self._opened: os.stat_result | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="trimline-store")

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown()

    async def run(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            try:
                if self._connection and not self._is_in_place():
                    raise FileGone("the file was deleted or replaced, and is opened anew")
                return operation(self._connection or self._connect())
            except Exception:
                self._disconnect()  # The file may be repaired or replaced before the next try.
                raise

        return await asyncio.wrap_future(self._thread.submit(run))

    def _connect(self) -> sqlite3.Connection:
        if self._path is None:
            self._connection = sqlite3.connect(":memory:", isolation_level=None)
            self._create(self._connection)
            return self._connection
        self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not self._path.exists():  # Closing a descriptor would drop the locks that this process holds on the file.
            os.close(os.open(self._path, os.O_CREAT | os.O_RDWR, 0o600))
        db = self._connection = sqlite3.connect(self._path, timeout=0.4, isolation_level=None)
        self._opened = self._path.stat()
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > self._version:
            raise NewerFormat
        db.execute("PRAGMA synchronous = NORMAL")
        if version == 0:
            self._create(db)
        return db

    def _is_in_place(self) -> bool:
        if self._path is None:
            return True
        return bool(self._opened and self._path.exists() and os.path.samestat(self._opened, self._path.stat()))

    def _create(self, db: sqlite3.Connection) -> None:
        # Changing the journal mode does not wait for a lock as other statements do, and workers start together.
        for pause in (0.01, 0.03, 0.1, 0.2, None):
            try:
                db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError:
                if pause is None:
                    raise
                time.sleep(pause)
        db.executescript(f"BEGIN IMMEDIATE; {self._schema} PRAGMA user_version = {self._version}; COMMIT")

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def delete_old(db: sqlite3.Connection, table: str, column: str, *, now: float, age: float) -> None:
    """Delete the rows that are older than `age`.

    Age is counted from the table's own latest row that is not recent, so a clock that jumps ahead deletes nothing more.
    """
    recently = now - age / _RECENT_FRACTION
    latest = f"SELECT max({column}) FROM {table} WHERE {column} < ?"
    db.execute(f"DELETE FROM {table} WHERE {column} < ({latest}) - ?", (recently, age))


class SqliteBackend:
    def __init__(self, path: Path, expiry: float = IDLE_EXPIRY, table: str = "summaries") -> None:
        self._file = SqliteFile(path, FORMAT_VERSION, _SCHEMA.format(table=table))
        self._expiry, self._table = expiry, table

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._file.run(lambda db: [self._read(db, key) for key in keys])

    async def add(self, key: str, entry: bytes) -> bytes:
        def add(db: sqlite3.Connection) -> bytes:
            delete_old(db, self._table, "used", now=time.time(), age=self._expiry)
            db.execute(f"DELETE FROM {self._table} WHERE key = ? AND used < ?", (key, time.time() - self._expiry))
            db.execute(f"INSERT OR IGNORE INTO {self._table} VALUES (?, ?, ?)", (key, entry, time.time()))
            return self._read(db, key) or b""

        return await self._file.run(add)

    async def replace(self, key: str, entry: bytes) -> None:
        await self._file.run(
            lambda db: db.execute(f"REPLACE INTO {self._table} VALUES (?, ?, ?)", (key, entry, time.time())).close()
        )

    async def close(self) -> None:
        await self._file.close()

    def _read(self, db: sqlite3.Connection, key: str) -> bytes | None:
        now = time.time()
        query = f"SELECT CAST(entry AS BLOB), used FROM {self._table} WHERE key = ? AND used >= ?"
        row = db.execute(query, (key, now - self._expiry)).fetchone()
        if row and now - row[1] > self._expiry / 200:  # Most reads then write nothing.
            db.execute(f"UPDATE {self._table} SET used = ? WHERE key = ?", (now, key))
        return bytes(row[0]) if row else None
