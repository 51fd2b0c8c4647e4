"""A least-recently-used cache whose size is bounded in bytes."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import msgspec

_SLOT_OVERHEAD_BYTES = 330  # for a small key, its place in the dictionary, and the slot itself


class _Slot(msgspec.Struct, gc=False):
    value: Any
    size: int
    last_used: float


class ByteCache:
    """A thread-safe LRU cache. The caller states each value's size, and a value is never None."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self.evictions = 0
        self._slots: OrderedDict[Hashable, _Slot] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            slot = self._slots.get(key)
            if slot is None:
                return None
            self._slots.move_to_end(key)
            slot.last_used = time.monotonic()
            return slot.value

    def put(self, key: Hashable, value: object, size: int) -> None:
        size += _SLOT_OVERHEAD_BYTES
        with self._lock:
            self._remove(key)
            if size > self.limit:
                return
            self._slots[key] = _Slot(value, size, time.monotonic())
            self.size += size
            while self.size > self.limit:
                self._remove(next(iter(self._slots)))
                self.evictions += 1

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._remove(key)

    def is_crowded(self, size: int, seconds: float) -> bool:
        """Return whether a new value of this size would evict one that was used within the last `seconds`."""
        with self._lock:
            if not self._slots or self.size + size + _SLOT_OVERHEAD_BYTES <= self.limit:
                return False
            oldest = next(iter(self._slots.values()))
            return time.monotonic() - oldest.last_used < seconds

    def _remove(self, key: Hashable) -> None:
        if slot := self._slots.pop(key, None):
            self.size -= slot.size
