"""Stores the ledger in a SQLite file, which the workers of one machine share."""

import json
import sqlite3
import time
from pathlib import Path

from trimline.ledger.rows import FORMAT_VERSION, HOUR, KEPT_HOURS, Batch, Key, Rows, add_to
from trimline.storage.sqlite import SqliteFile, delete_old

_SCHEMA = """
CREATE TABLE IF NOT EXISTS ledger (
    hour INTEGER, team TEXT, policy TEXT, model TEXT, rollout TEXT, figures TEXT NOT NULL,
    PRIMARY KEY (hour, team, policy, model, rollout)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS writers (writer TEXT PRIMARY KEY, batch INTEGER NOT NULL, hour INTEGER NOT NULL);
"""
_ONE_ROW = "SELECT figures FROM ledger WHERE (hour, team, policy, model, rollout) = (?, ?, ?, ?, ?)"


class SqliteLedger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = SqliteFile(path, FORMAT_VERSION, _SCHEMA)

    async def add(self, batch: Batch) -> None:
        def add(db: sqlite3.Connection) -> None:
            now = int(time.time() // HOUR)
            with db:
                db.execute("BEGIN IMMEDIATE")
                if db.execute("SELECT 1 FROM writers WHERE writer = ? AND batch >= ?", batch[:2]).fetchone():
                    return
                db.execute("REPLACE INTO writers VALUES (?, ?, ?)", (batch.writer, batch.number, now))
                for key, figures in batch.rows.items():
                    if key.hour < now - KEPT_HOURS:
                        continue
                    stored = db.execute(_ONE_ROW, key).fetchone()
                    total = add_to(json.loads(stored[0]) if stored else {}, figures)
                    db.execute("REPLACE INTO ledger VALUES (?, ?, ?, ?, ?, ?)", (*key, json.dumps(total)))
                for table in ("ledger", "writers"):
                    delete_old(db, table, "hour", now=now, age=KEPT_HOURS)

        await self._file.run(add)

    async def read(self, hours: range) -> Rows:
        def read(db: sqlite3.Connection) -> Rows:
            found = db.execute("SELECT * FROM ledger WHERE hour BETWEEN ? AND ?", (hours[0], hours[-1]))
            return {Key(*key): json.loads(figures) for *key, figures in found}

        return await self._file.run(read) if self._path.exists() else {}

    async def close(self) -> None:
        await self._file.close()
