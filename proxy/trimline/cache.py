"""A least-recently-used cache bounded in bytes, shared by the event loop and the rewriting threads."""

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

_ENTRY_OVERHEAD = 400  # the key, the dictionary slot and the links of one entry
_FULL = 0.9


class ByteCache:
    """Values are never None, and are never changed once stored."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = self.evictions = 0
        self._entries: OrderedDict[Hashable, list[Any]] = OrderedDict()  # each a value, its size and its last use
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
                entry[2] = time.monotonic()
        return entry and entry[0]

    def is_crowded(self, seconds: float) -> bool:
        """Whether it is so full that a newcomer would push out what was used within `seconds`."""
        with self._lock:
            oldest = next(iter(self._entries.values()), None)
            return bool(oldest and self.size > _FULL * self.limit and time.monotonic() - oldest[2] < seconds)

    def discard(self, key: Hashable) -> None:
        with self._lock:
            if entry := self._entries.pop(key, None):
                self.size -= entry[1]

    def put(self, key: Hashable, value: object, size: int) -> None:
        size += _ENTRY_OVERHEAD
        if size > self.limit:
            return
        with self._lock:
            if replaced := self._entries.pop(key, None):
                self.size -= replaced[1]
            self._entries[key] = [value, size, time.monotonic()]
            self.size += size
            while self.size > self.limit:
                self.size -= self._entries.popitem(last=False)[1][1]
                self.evictions += 1
