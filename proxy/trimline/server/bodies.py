"""Bounds the bytes of large request bodies that one worker holds at a time."""

import asyncio
from types import TracebackType

from trimline.policy.teams import Refusal
from trimline.server.encodings import decompress

_SMALL = 2**18  # bytes. `max_in_flight` bounds these, and they are never refused for others' sake


class BodiesInFlight:
    def __init__(self) -> None:
        self.bytes = 0
        self.inflating = asyncio.Lock()


class Claim:
    """One request's share, from its first byte until the upstream has begun to answer."""

    def __init__(self, all_bodies: BodiesInFlight, limit: int) -> None:
        self._all, self._limit, self._bytes = all_bodies, limit, 0

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._all.bytes -= self._bytes

    def grow_to(self, size: int) -> None:
        """A request that is alone is always taken: `max_body` is its limit."""
        if size <= max(self._bytes, _SMALL):
            return
        if (others := self._all.bytes - self._bytes) and others + size > self._limit:
            raise _overloaded()
        self._all.bytes, self._bytes = others + size, size

    async def inflated(self, data: bytes, encoding: bytes, most: int) -> bytes:
        """The size is known only afterwards, so large ones take turns, each with no more room than is left."""
        if len(data) <= _SMALL and (plain := await _within(data, encoding, min(_SMALL, most))) is not None:
            return plain
        async with self._all.inflating:
            others = self._all.bytes - self._bytes
            if others and (left := self._limit - others) < most:
                plain = await _within(data, encoding, max(left, 0))
            else:
                plain = await asyncio.to_thread(decompress, data, encoding, most)
            if plain is None:
                raise _overloaded()
            self.grow_to(len(plain))
            return plain


async def _within(data: bytes, encoding: bytes, size: int) -> bytes | None:
    try:
        return await asyncio.to_thread(decompress, data, encoding, size)
    except Refusal as refusal:
        if refusal.code != "request_too_large":
            raise
        return None


def _overloaded() -> Refusal:
    return Refusal(503, "overloaded", "Too many large requests are in flight (limits.max_bytes_in_flight). Try again.")
