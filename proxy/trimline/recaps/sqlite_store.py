"""The store for one machine."""

import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path

from trimline.recaps.sqlite_file import SqliteFile, delete_old
from trimline.recaps.store import FORMAT_VERSION, IDLE_EXPIRY

_SCHEMA = """
CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, entry BLOB NOT NULL, used REAL NOT NULL);
CREATE INDEX IF NOT EXISTS {table}_by_use ON {table} (used);
"""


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
        if row and now - row[1] > self._expiry / 200:  # so that most reads write nothing
            db.execute(f"UPDATE {self._table} SET used = ? WHERE key = ?", (now, key))
        return bytes(row[0]) if row else None
