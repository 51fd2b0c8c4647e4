"""Stores the ledger in Redis, for several machines. Each hour is one hash, which expires by itself."""

import asyncio
import json

from trimline.ledger.rows import FORMAT_VERSION, HOUR, KEPT_HOURS, Batch, Key, Rows
from trimline.storage.redis import connect

_PREFIX = f"trimline:ledger:{FORMAT_VERSION}:"
# KEYS: the writer, then each row's hour. ARGV: the batch's number, the writer's lifetime, then a list for each row.
# Redis does not undo a script that fails, so everything is read before anything is written.
_ADD = """
if tonumber(redis.call('GET', KEYS[1]) or 0) >= tonumber(ARGV[1]) then return end
local writes = {}
for i = 2, #KEYS do
  local field, figures, expiry = unpack(cjson.decode(ARGV[i + 1]))
  local total = cjson.decode(redis.call('HGET', KEYS[i], field) or '{}')
  for name, amount in pairs(figures) do total[name] = (total[name] or 0) + amount end
  table.insert(writes, {KEYS[i], field, cjson.encode(total), expiry})
end
redis.call('SET', KEYS[1], ARGV[1], 'EX', ARGV[2])
for _, write in ipairs(writes) do
  redis.call('HSET', write[1], write[2], write[3])
  redis.call('EXPIREAT', write[1], write[4])
end
"""


class RedisLedger:
    def __init__(self, url: str) -> None:
        self._redis = connect(url)
        self._add = self._redis.register_script(_ADD)

    async def add(self, batch: Batch) -> None:
        keys = [f"{_PREFIX}writer:{batch.writer}", *(f"{_PREFIX}{key.hour}" for key in batch.rows)]
        rows = [
            json.dumps([json.dumps(key[1:]), figures, str((key.hour + KEPT_HOURS + 1) * HOUR)])
            for key, figures in batch.rows.items()
        ]
        await self._add(keys, [batch.number, KEPT_HOURS * HOUR, *rows])

    async def read(self, hours: range) -> Rows:
        async with self._redis.pipeline(transaction=False) as pipeline:
            for hour in hours:
                pipeline.hgetall(f"{_PREFIX}{hour}")
            return await asyncio.to_thread(_rows, hours, await pipeline.execute())

    async def close(self) -> None:
        await self._redis.aclose()


def _rows(hours: range, hashes: list[dict[bytes, bytes]]) -> Rows:
    return {
        Key(hour, *json.loads(field)): json.loads(figures)
        for hour, fields in zip(hours, hashes, strict=True)
        for field, figures in fields.items()
    }
