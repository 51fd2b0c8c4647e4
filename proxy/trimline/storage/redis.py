"""The store for several machines: Redis 6.2 or later, or Valkey."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AskError, ClusterDownError, ReadOnlyError, ResponseError

from trimline.storage.store import IDLE_EXPIRY, StoreUnavailable


def connect(url: str) -> Redis:
    # One retry replaces a pooled connection that a restarted server has dropped, or that leads to a demoted primary.
    pool = BlockingConnectionPool.from_url(
        url, max_connections=32, retry=Retry(NoBackoff(), 1), retry_on_error=[ReadOnlyError]
    )
    return Redis.from_pool(pool)


@contextlib.contextmanager
def _refusing_cluster() -> Iterator[None]:
    try:
        yield
    except ResponseError as error:
        # MOVED is a kind of AskError. The refusal of a database other than 0 has no kind of its own.
        if isinstance(error, AskError | ClusterDownError) or "in cluster mode" in str(error):
            raise StoreUnavailable("Redis Cluster is not supported; use a Redis with one primary") from error
        raise


class RedisBackend:
    def __init__(self, url: str, expiry: float = IDLE_EXPIRY, prefix: str = "trimline:summary:") -> None:
        self._url, self._expiry, self._prefix = url, int(expiry * 1000), prefix

    @functools.cached_property
    def _redis(self) -> Redis:
        """The client. It is made on first use, so that a URL which it rejects is reported like any other failure."""
        return connect(self._url)

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        async with self._redis.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.getex(self._prefix + key, px=self._expiry)
            with _refusing_cluster():
                return list(await pipeline.execute())

    async def add(self, key: str, entry: bytes) -> bytes:
        async with self._redis.pipeline() as pipeline:
            pipeline.set(self._prefix + key, entry, nx=True, px=self._expiry)
            pipeline.get(self._prefix + key)
            with _refusing_cluster():
                return bytes((await pipeline.execute())[1])

    async def replace(self, key: str, entry: bytes) -> None:
        await self._redis.set(self._prefix + key, entry, px=self._expiry)

    async def close(self) -> None:
        await self._redis.aclose()
