"""The store for several machines: Redis 6.2 or later, or Valkey."""

from collections.abc import Sequence

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from trimline.summaries.store import IDLE_EXPIRY

_PREFIX = "trimline:summary:"


def connect(url: str) -> Redis:
    # One retry replaces a pooled connection that a restarted server has dropped.
    return Redis.from_pool(BlockingConnectionPool.from_url(url, max_connections=32, retry=Retry(NoBackoff(), 1)))


class RedisBackend:
    def __init__(self, url: str, expiry: float = IDLE_EXPIRY) -> None:
        self._redis = connect(url)
        self._expiry = int(expiry * 1000)

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        async with self._redis.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.getex(_PREFIX + key, px=self._expiry)
            return list(await pipeline.execute())

    async def add(self, key: str, entry: bytes) -> bytes:
        async with self._redis.pipeline() as pipeline:
            pipeline.set(_PREFIX + key, entry, nx=True, px=self._expiry)
            pipeline.get(_PREFIX + key)
            return bytes((await pipeline.execute())[1])

    async def replace(self, key: str, entry: bytes) -> None:
        await self._redis.set(_PREFIX + key, entry, px=self._expiry)

    async def close(self) -> None:
        await self._redis.aclose()
