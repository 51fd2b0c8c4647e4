"""The table that holds recorded requests, for each team apart. `telemetry/archive.py` says what is in it.

It is a graph of nodes, so that requests can share their messages. A node lists the keys of its children, and counts its
parents. A root has a time instead of a parent. The oldest roots are deleted first, and with them each node that has no
parent left. A node is added only if all of its children are there, so whatever can be found is whole.
"""

import json
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from trimline.storage.sqlite import SqliteFile
from trimline.storage.store import file_beside, locate

LISTED = "a"  # The keys of the roots that `latest` returns begin with this. Other roots' keys sort after theirs.

_FORMAT_VERSION = 1
_NODE_OVERHEAD_BYTES = 170  # for a node's key, and its place in the indexes
_MAX_DELETED_ROOTS = 200  # at a time, so that other workers need not wait long

_CHILDREN = "team = {0}.team AND key IN (SELECT value FROM json_each({0}.children))"
_SIZE = f"length({{0}}.children) + length({{0}}.data) + {_NODE_OVERHEAD_BYTES}"
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS teams (team TEXT PRIMARY KEY, keep REAL NOT NULL, size INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS nodes (team TEXT, key TEXT, parents INTEGER, time REAL, children TEXT, data BLOB);
CREATE UNIQUE INDEX IF NOT EXISTS nodes_by_key ON nodes (team, key);
CREATE INDEX IF NOT EXISTS roots ON nodes (team, time, key) WHERE time IS NOT NULL;
CREATE TRIGGER IF NOT EXISTS added AFTER INSERT ON nodes BEGIN
    UPDATE nodes SET parents = parents + 1 WHERE {_CHILDREN.format("new")};
    UPDATE teams SET size = size + {_SIZE.format("new")} WHERE team = new.team;
END;
CREATE TRIGGER IF NOT EXISTS deleted AFTER DELETE ON nodes BEGIN
    UPDATE nodes SET parents = parents - 1 WHERE {_CHILDREN.format("old")};
    DELETE FROM nodes WHERE {_CHILDREN.format("old")} AND parents = 0;
    UPDATE teams SET size = size - ({_SIZE.format("old")}) WHERE team = old.team;
END;
"""
_ABSENT = (
    "FROM json_each({}) AS wanted WHERE NOT EXISTS (SELECT 1 FROM nodes WHERE team = :team AND key = wanted.value)"
)
_SQLITE_ADD = f"""
INSERT OR IGNORE INTO nodes SELECT :team, :key, 0, :time, :children, :data
WHERE NOT EXISTS (SELECT 1 {_ABSENT.format(":children")})
"""
_WANTED = "team = :team AND key IN (SELECT value FROM json_each(:keys))"
_SQLITE_DELETE_OLDEST = """
DELETE FROM nodes
WHERE rowid = (SELECT rowid FROM nodes WHERE team = :team AND time IS NOT NULL ORDER BY time, key LIMIT 1)
AND (time < :oldest OR (SELECT size FROM teams WHERE team = :team) > :max_size)
"""

_REDIS_PREFIX = f"trimline:recording:{_FORMAT_VERSION}:"
# KEYS: the team's nodes, its roots, and the teams. ARGV: the team, keep, the oldest time, max_size, and then the key,
# time and value of each node. A value is the children's keys, a line break, and the data.
_REDIS_ADD = f"""
local nodes, roots, teams = unpack(KEYS)
local team, keep, oldest, max_size = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
if redis.call('EXISTS', nodes, roots) == 1 then redis.call('UNLINK', nodes, roots) end  -- Redis has evicted the other.

local function children_of(value)
  return cjson.decode(string.sub(value, 1, string.find(value, '\\n', 1, true)))
end
local function delete(key)
  local value = redis.call('HGET', nodes, key)
  redis.call('ZREM', roots, key)
  if not value then return end
  redis.call('HDEL', nodes, key, '#' .. key)
  redis.call('HINCRBY', nodes, 'size', -#value - {_NODE_OVERHEAD_BYTES})
  for _, child in ipairs(children_of(value)) do
    if redis.call('HINCRBY', nodes, '#' .. child, -1) == 0 then delete(child) end
  end
end

for i = 5, #ARGV, 3 do
  local key, time, value = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  local children, is_whole = children_of(value), true
  for _, child in ipairs(children) do is_whole = is_whole and redis.call('HEXISTS', nodes, child) == 1 end
  if is_whole and redis.call('HSETNX', nodes, key, value) == 1 then
    redis.call('HINCRBY', nodes, 'size', #value + {_NODE_OVERHEAD_BYTES})
    for _, child in ipairs(children) do redis.call('HINCRBY', nodes, '#' .. child, 1) end
    if time ~= '' then redis.call('ZADD', roots, time, key) end
  end
end
for i = 5, #ARGV, 3 do
  if ARGV[i + 1] == '' and redis.call('HEXISTS', nodes, '#' .. ARGV[i]) == 0 then delete(ARGV[i]) end
end

for _ = 1, {_MAX_DELETED_ROOTS} do
  local key, time = unpack(redis.call('ZRANGE', roots, 0, 0, 'WITHSCORES'))
  if not key then
    redis.call('UNLINK', nodes)
    redis.call('HDEL', teams, team)
    return 0
  end
  if tonumber(time) >= oldest and tonumber(redis.call('HGET', nodes, 'size')) <= max_size then
    local newest = tonumber(redis.call('ZRANGE', roots, -1, -1, 'WITHSCORES')[2])
    for _, each in ipairs({{nodes, roots}}) do redis.call('EXPIRE', each, math.ceil(newest - oldest) + 1) end
    redis.call('HSET', teams, team, keep)
    return 0
  end
  delete(key)
end
return 1
"""
_REDIS_MISSING = """
local missing = {}
for _, key in ipairs(cjson.decode(ARGV[1])) do
  if redis.call('HEXISTS', KEYS[1], key) == 0 then table.insert(missing, key) end
end
return missing
"""


class Node(NamedTuple):
    key: str
    children: Sequence[str]
    data: bytes
    time: float | None = None  # Only a root has one.


class RecordingBackend(Protocol):
    async def missing(self, team: str, keys: Sequence[str]) -> list[str]: ...

    async def add(self, team: str, nodes: Sequence[Node], keep: float, max_size: int) -> bool:
        """Add nodes, each of which must come after its children. Then delete the roots that are too old or too many.

        Return whether another call may delete more.
        """

    async def read(self, team: str, keys: Sequence[str]) -> list[Node]:
        """Return those of the nodes that exist, in any order and without their times."""

    async def latest(self, team: str, before: float, limit: int) -> list[bytes]:
        """Return the data of the latest listed roots before a time, the latest first. There may be fewer than asked."""

    async def teams(self) -> dict[str, float]:
        """Return each team that has recorded, with the seconds for which it keeps a request."""

    async def close(self) -> None: ...


def open_recordings(store: str | None) -> RecordingBackend:
    place = locate(store)
    return _InRedis(place) if isinstance(place, str) else InSqlite(file_beside(place, "recordings"))


class InSqlite:
    def __init__(self, path: Path | None) -> None:
        """Without a path, it is in this process's memory."""
        self._path = path
        self._file = SqliteFile(path, _FORMAT_VERSION, _SCHEMA)

    async def missing(self, team: str, keys: Sequence[str]) -> list[str]:
        query = f"SELECT json_group_array(wanted.value) {_ABSENT.format(':keys')}"
        return list(json.loads((await self._select(query, team=team, keys=json.dumps(keys)))[0][0]))

    async def add(self, team: str, nodes: Sequence[Node], keep: float, max_size: int) -> bool:
        def add(db: sqlite3.Connection) -> bool:
            db.executescript("PRAGMA recursive_triggers = ON; PRAGMA secure_delete = ON")
            with db:
                db.execute("BEGIN IMMEDIATE")
                db.execute(
                    "INSERT INTO teams VALUES (?, ?, 0) ON CONFLICT (team) DO UPDATE SET keep = excluded.keep",
                    (team, keep),
                )
                db.executemany(
                    _SQLITE_ADD, [node._asdict() | {"team": team, "children": _listed(node)} for node in nodes]
                )
                shared = {"team": team, "keys": json.dumps([node.key for node in nodes if node.time is None])}
                db.execute(f"DELETE FROM nodes WHERE {_WANTED} AND parents = 0", shared)
                limits = {"team": team, "oldest": time.time() - keep, "max_size": max_size}
                has_more = all(db.execute(_SQLITE_DELETE_OLDEST, limits).rowcount for _ in range(_MAX_DELETED_ROOTS))
                db.execute("DELETE FROM teams WHERE size = 0")
            if not nodes:  # Deleted text must not linger in the journal.
                db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            return has_more

        return await self._file.run(add)

    async def read(self, team: str, keys: Sequence[str]) -> list[Node]:
        rows = await self._select(
            f"SELECT key, children, data FROM nodes WHERE {_WANTED}", team=team, keys=json.dumps(keys)
        )
        return [Node(key, json.loads(children), data) for key, children, data in rows]

    async def latest(self, team: str, before: float, limit: int) -> list[bytes]:
        query = (
            f"SELECT data FROM nodes INDEXED BY roots WHERE team = :team AND time < :before AND key GLOB '{LISTED}*' "
            "ORDER BY time DESC LIMIT :limit"
        )
        return [data for (data,) in await self._select(query, team=team, before=before, limit=limit)]

    async def teams(self) -> dict[str, float]:
        if self._path and not self._path.exists():  # The file is created only once somebody records.
            return {}
        return dict(await self._select("SELECT team, keep FROM teams"))

    async def close(self) -> None:
        await self._file.close()

    async def _select(self, query: str, **values: object) -> list[Any]:
        return await self._file.run(lambda db: db.execute(query, values).fetchall())


class _InRedis:
    def __init__(self, url: str) -> None:
        from trimline.storage.redis import connect  # It is slow to import, and few users need it.

        self._redis = cast(Any, connect(url))  # Its own types allow text in place of every value, but it returns bytes.
        self._add = self._redis.register_script(_REDIS_ADD)
        self._missing = self._redis.register_script(_REDIS_MISSING)

    async def missing(self, team: str, keys: Sequence[str]) -> list[str]:
        return [key.decode() for key in await self._missing(_redis_keys(team)[:1], [json.dumps(keys)])]

    async def add(self, team: str, nodes: Sequence[Node], keep: float, max_size: int) -> bool:
        arguments: list[Any] = [team, keep, time.time() - keep, max_size]
        for node in nodes:
            value = b"%b\n%b" % (_listed(node).encode(), node.data)
            arguments += [node.key, "" if node.time is None else node.time, value]
        return bool(await self._add(_redis_keys(team), arguments))

    async def read(self, team: str, keys: Sequence[str]) -> list[Node]:
        values: list[Any] = await self._redis.hmget(_redis_keys(team)[0], keys) if keys else []
        found = {key: value.split(b"\n", 1) for key, value in zip(keys, values, strict=True) if value}
        return [Node(key, json.loads(children), data) for key, (children, data) in found.items()]

    async def latest(self, team: str, before: float, limit: int) -> list[bytes]:
        start = 0
        while roots := await self._redis.zrevrangebyscore(
            _redis_keys(team)[1], f"({before!r}", "-inf", start, 2 * limit
        ):
            listed = [key.decode() for key in roots if key.startswith(LISTED.encode())]
            if nodes := await self.read(team, listed):
                return [node.data for node in nodes]
            start += len(roots)
        return []

    async def teams(self) -> dict[str, float]:
        return {team.decode(): float(keep) for team, keep in (await self._redis.hgetall(_redis_keys("")[2])).items()}

    async def close(self) -> None:
        await self._redis.aclose()


def _redis_keys(team: str) -> list[str]:
    return [f"{_REDIS_PREFIX}nodes:{team}", f"{_REDIS_PREFIX}roots:{team}", f"{_REDIS_PREFIX}teams"]


def _listed(node: Node) -> str:
    return json.dumps(node.children, separators=(",", ":"))
