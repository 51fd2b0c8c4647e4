"""Memories that stay within a bound."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Mapping
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")

_SLOT_OVERHEAD = 330  # bytes of a small key, its place in the dictionary, and the slot itself
_FULL = 0.9  # of the limit


class _Slot(msgspec.Struct, gc=False):
    value: Any
    size: int
    used: float


class ByteCache:
    """Least recently used, bounded in bytes, and shared by the event loop and the rewriting threads.

    Values are never None.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = self.evictions = 0
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if not (slot := self._slots.get(key)):
                return None
            self._slots.move_to_end(key)
            slot.used = time.monotonic()
            return slot.value

    def is_crowded(self, seconds: float) -> bool:
        """Whether it is so full that a newcomer would push out what was used within `seconds`."""
        with self._lock:
            if self.size <= _FULL * self.limit:
                return False
            oldest = next(iter(self._slots.values()))
            return time.monotonic() - oldest.used < seconds

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._discard(key)

    def put(self, key: Hashable, value: object, size: int) -> None:
        with self._lock:
            self._put(key, value, size)

    def resize(self, key: Hashable, size: int) -> None:
        """For a value that has grown, if it is still here."""
        with self._lock:
            if slot := self._slots.get(key):
                self._put(key, slot.value, size)

    def _put(self, key: Hashable, value: object, size: int) -> None:
        self._discard(key)
        size += _SLOT_OVERHEAD
        if size > self.limit:
            return
        self._slots[key] = _Slot(value, size, time.monotonic())
        self.size += size
        while self.size > self.limit:
            self._discard(next(iter(self._slots)))
            self.evictions += 1

    def _discard(self, key: Hashable) -> None:
        if slot := self._slots.pop(key, None):
            self.size -= slot.size


class Generations(Generic[T]):
    """For very many small values, in one thread. Once there are over `most` recent ones, the older ones go."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._recent: dict[int, T] = {}
        self._older: dict[int, T] = {}

    def __contains__(self, key: int) -> bool:
        return key in self._recent or key in self._older

    def get(self, key: int) -> T | None:
        return self._recent[key] if key in self._recent else self._older.get(key)

    def update(self, values: Mapping[int, T]) -> None:
        if len(self._recent) > self._most:
            self._older, self._recent = self._recent, {}
        self._recent.update(values)
