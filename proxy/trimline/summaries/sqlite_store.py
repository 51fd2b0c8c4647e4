"""The store for one machine: a private SQLite file that several workers share."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from trimline.summaries.store import FORMAT_VERSION, IDLE_EXPIRY

T = TypeVar("T")


class NewerFormat(Exception):
    """A later release wrote this file. It is left as it is."""


class SqliteBackend:
    def __init__(self, path: Path, expiry: float = IDLE_EXPIRY) -> None:
        self._path, self._expiry = path, expiry
        self._connection: sqlite3.Connection | None = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="trimline-store")

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._run(lambda db: [self._read(db, key) for key in keys])

    async def add(self, key: str, entry: bytes) -> bytes:
        def add(db: sqlite3.Connection) -> bytes:
            db.execute("DELETE FROM summaries WHERE used < ?", (time.time() - self._expiry,))
            db.execute("INSERT OR IGNORE INTO summaries VALUES (?, ?, ?)", (key, entry, time.time()))
            return self._read(db, key) or b""

        return await self._run(add)

    async def replace(self, key: str, entry: bytes) -> None:
        await self._run(
            lambda db: db.execute("REPLACE INTO summaries VALUES (?, ?, ?)", (key, entry, time.time())).close()
        )

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._disconnect))
        self._thread.shutdown()

    def _read(self, db: sqlite3.Connection, key: str) -> bytes | None:
        now = time.time()
        query = "SELECT CAST(entry AS BLOB), used FROM summaries WHERE key = ? AND used >= ?"
        row = db.execute(query, (key, now - self._expiry)).fetchone()
        if row and now - row[1] > self._expiry / 200:  # so that most reads write nothing
            db.execute("UPDATE summaries SET used = ? WHERE key = ?", (now, key))
        return bytes(row[0]) if row else None

    async def _run(self, operation: Callable[[sqlite3.Connection], T]) -> T:
        def run() -> T:
            try:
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
        version = db.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT_VERSION:
            raise NewerFormat
        db.execute("PRAGMA synchronous = NORMAL")
        if version == 0:
            self._create(db)
        return db

    @staticmethod
    def _create(db: sqlite3.Connection) -> None:
        # Changing the journal mode does not wait for a lock as other statements do, and workers start together.
        for pause in (0.01, 0.03, 0.1, 0.2, None):
            try:
                db.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError:
                if pause is None:
                    raise
                time.sleep(pause)
        db.executescript(
            "BEGIN IMMEDIATE;"
            "CREATE TABLE IF NOT EXISTS summaries (key TEXT PRIMARY KEY, entry BLOB NOT NULL, used REAL NOT NULL);"
            "CREATE INDEX IF NOT EXISTS summaries_by_use ON summaries (used);"
            f"PRAGMA user_version = {FORMAT_VERSION}; COMMIT"
        )

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None
