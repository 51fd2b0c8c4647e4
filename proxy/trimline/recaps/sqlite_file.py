"""A private SQLite file that several workers share, made on first use and worked on in a thread of its own."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

_LATELY = 30  # the part of a row's lifetime for which a clock may be wrong


class NewerFormat(Exception):
    """A later release wrote this file. It is left as it is."""


class FileGone(sqlite3.Error):
    """What was written to it now would be lost without a word."""


class SqliteFile:
    def __init__(self, path: Path, version: int, schema: str) -> None:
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
                self._disconnect()  # the file may be repaired or replaced before the next try
                raise

        return await asyncio.wrap_future(self._thread.submit(run))

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not self._path.exists():  # closing a descriptor drops the locks that this process holds on the file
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
    """Counts from the table's own latest time but those of late, so a clock that jumps ahead deletes nothing more."""
    lately = now - age / _LATELY
    latest = f"SELECT max({column}) FROM {table} WHERE {column} < ?"
    db.execute(f"DELETE FROM {table} WHERE {column} < ({latest}) - ?", (lately, age))
