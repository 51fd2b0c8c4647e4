"""Shares through the store when each prefix was sent, so that any worker can price any turn of a conversation.

No request waits for this. A few times a second, a worker writes what it has sent, and reads for the requests that are
waiting to be priced. Each of those waits until the other workers have had time to write what they sent before it.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from trimline.prompt_cache.cache import Candidate, age_of
from trimline.storage.prefixes import Use, Write, open_prefixes
from trimline.storage.store import Guard, PerStore, StoreUnavailable

T = TypeVar("T")

_INTERVAL_SECONDS = 0.2
_WAIT_SECONDS = 0.8  # from when a request was sent
_MAX_UNWRITTEN = 20_000  # prefixes. Beyond this many, a worker shares no more until the store has taken them.


@dataclass
class _Waiting(Generic[T]):
    item: T
    sent_at: float
    unknown: list[Candidate]  # those that this worker does not know to be cached


class Sharing(Generic[T]):
    def __init__(self, store: Callable[[], str | None], on_known: Callable[[Sequence[T], bool], None]) -> None:
        """`on_known` gets the items whose lookups are complete, and whether the store could be asked about them."""
        self._on_known = on_known
        self._tables = PerStore(store, open_prefixes)
        self._guard = Guard("Sharing prefixes through the store")
        self._unwritten: dict[int, Write] = {}
        self._waiting: list[_Waiting[T]] = []
        self._exchanging = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def publish(self, writes: Iterable[Write]) -> None:
        if len(self._unwritten) < _MAX_UNWRITTEN:
            for write in writes:
                self._unwritten[write.key] = write
        if self._unwritten:
            self._wake()

    def complete(self, item: T, unknown: list[Candidate], sent_at: float) -> None:
        """Lower each candidate's age if another worker has used it later, and then pass the item to `on_known`."""
        self._waiting.append(_Waiting(item, sent_at, unknown))
        self._wake()

    async def flush(self, wait: float = 0) -> None:
        """Write what is new, and complete the requests that were sent at least `wait` seconds ago."""
        async with self._exchanging:
            now, waiting = time.time(), self._waiting
            ready = [each for each in waiting if not 0 <= now - each.sent_at < wait]
            self._waiting = [each for each in waiting if 0 <= now - each.sent_at < wait]
            uses = await self._exchange({candidate.key for each in ready for candidate in each.unknown})
            if uses:
                for each in ready:
                    for candidate in each.unknown:
                        candidate.age = min(candidate.age, age_of(uses.get(candidate.key), each.sent_at))
            if ready:
                self._on_known([each.item for each in ready], uses is not None)

    async def close(self) -> None:
        await self.flush()
        if self._task:
            self._task.cancel()
        await self._tables.close()

    async def _exchange(self, keys: set[int]) -> dict[int, Use] | None:
        """Return the uses that the store has, or None if it is failing. The writes are then given up."""
        writes, self._unwritten = list(self._unwritten.values()), {}
        if not (writes or keys):
            return {}
        try:
            return await self._guard.run(lambda: self._tables.current.exchange(writes, list(keys)))
        except StoreUnavailable:
            return None

    def _wake(self) -> None:
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._flush_while_needed())

    async def _flush_while_needed(self) -> None:
        while self._unwritten or self._waiting:
            await asyncio.sleep(_INTERVAL_SECONDS)
            await self.flush(_WAIT_SECONDS)
