"""The table in which workers share when each prefix of a prompt was sent. It holds only hashes and times.

A worker writes and reads many rows in one exchange. A row expires once the provider's cache has surely lost its prefix.
"""

import json
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import msgspec

from trimline.storage.sqlite import SqliteFile
from trimline.storage.store import file_beside, locate

_FORMAT_VERSION = 1
_CLEANING_INTERVAL_SECONDS = 60

_SCHEMA = "CREATE TABLE IF NOT EXISTS prefixes (key INTEGER PRIMARY KEY, first, last, before, expiry, lifetime);"
# Each is one statement for all rows, because a thread must wait for the event loop after every statement.
_SQLITE_WRITE = """
INSERT INTO prefixes
SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'), 0,
       json_extract(value, '$[2]') + json_extract(value, '$[4]'), json_extract(value, '$[3]')
FROM json_each(?) WHERE true
ON CONFLICT (key) DO UPDATE SET
    first = CASE WHEN excluded.first - last > excluded.lifetime THEN excluded.first ELSE min(first, excluded.first) END,
    before = CASE WHEN excluded.first - last > excluded.lifetime THEN last ELSE before END,
    last = max(last, excluded.last),
    expiry = max(expiry, excluded.expiry)
"""
_SQLITE_READ = """
SELECT json_group_array(json_array(key, first, last, before)) FROM prefixes
WHERE key IN (SELECT value FROM json_each(?))
"""
# ARGV: the rows to write, and the keys to read. Keys are strings, since Lua's numbers cannot hold them.
_REDIS_EXCHANGE = """
local prefix = 'trimline:prefix:1:'
for _, row in ipairs(cjson.decode(ARGV[1])) do
  local key, first, last, lifetime, seconds = unpack(row)
  local use = {first, last, 0}
  local stored = redis.call('GET', prefix .. key)
  if stored then
    local old = cjson.decode(stored)
    use = {math.min(old[1], first), math.max(old[2], last), old[3]}
    if first - old[2] > lifetime then use = {first, last, old[2]} end
  end
  redis.call('SET', prefix .. key, cjson.encode(use), 'EX', math.ceil(seconds))
end
local found = {}
for index, key in ipairs(cjson.decode(ARGV[2])) do found[index] = redis.call('GET', prefix .. key) end
return found
"""


class Use(msgspec.Struct, gc=False):
    """The Unix times between which a prefix was used with no pause longer than the cache's lifetime."""

    first: float
    last: float
    before: float  # the last use before `first`, or 0 if none is known


class Write(msgspec.Struct, array_like=True, gc=False):
    key: int
    first: float
    last: float
    lifetime: float  # of the provider's cache
    seconds: float  # for which the row is kept


class SharedPrefixes(Protocol):
    async def exchange(self, writes: Sequence[Write], keys: Sequence[int]) -> dict[int, Use]:
        """Merge the writes into the table, and then return the rows that it has for the keys."""

    async def close(self) -> None: ...


def open_prefixes(store: str | None) -> SharedPrefixes:
    place = locate(store)
    return _InRedis(place) if isinstance(place, str) else _InSqlite(file_beside(place, "prefixes"))


class _InSqlite:
    def __init__(self, path: Path) -> None:
        self._file = SqliteFile(path, _FORMAT_VERSION, _SCHEMA)
        self._cleaned_at = 0.0

    async def exchange(self, writes: Sequence[Write], keys: Sequence[int]) -> dict[int, Use]:
        def exchange(db: sqlite3.Connection) -> str:
            if writes:
                db.execute(_SQLITE_WRITE, [written])
            now = time.time()
            if abs(now - self._cleaned_at) > _CLEANING_INTERVAL_SECONDS:
                self._cleaned_at = now
                db.execute("DELETE FROM prefixes WHERE expiry < ?", [now])
            return str(db.execute(_SQLITE_READ, [wanted]).fetchone()[0]) if keys else "[]"

        written, wanted = msgspec.json.encode(writes).decode(), json.dumps(keys)
        return {key: Use(*times) for key, *times in json.loads(await self._file.run(exchange))}

    async def close(self) -> None:
        await self._file.close()


class _InRedis:
    def __init__(self, url: str) -> None:
        from trimline.storage.redis import connect  # It is slow to import, and few users need it.

        self._redis = connect(url)
        self._exchange = self._redis.register_script(_REDIS_EXCHANGE)

    async def exchange(self, writes: Sequence[Write], keys: Sequence[int]) -> dict[int, Use]:
        rows = [(str(write.key), write.first, write.last, write.lifetime, write.seconds) for write in writes]
        found = await self._exchange(args=[msgspec.json.encode(rows), json.dumps(list(map(str, keys)))])
        return {key: Use(*json.loads(use)) for key, use in zip(keys, found, strict=True) if use}

    async def close(self) -> None:
        await self._redis.aclose()
