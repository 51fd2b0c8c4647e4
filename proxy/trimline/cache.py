"""A least-recently-used cache bounded in bytes, shared by the event loop and the rewriting threads."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterable
from typing import Any

_ENTRY_OVERHEAD = 400  # the key, the dictionary slot and the links of one entry


class ByteCache:
    """Values are never None, and are never changed once stored."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.size = 0
        self._entries: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Any:
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
        return entry and entry[0]

    def discard(self, key: Hashable) -> None:
        with self._lock:
            if entry := self._entries.pop(key, None):
                self.size -= entry[1]

    def get_many(self, keys: Iterable[Hashable]) -> list[Any]:
        found: list[Any] = []
        lookup, refresh = self._entries.get, self._entries.move_to_end
        with self._lock:
            for key in keys:
                entry = lookup(key)
                if entry is None:
                    found.append(None)
                else:
                    refresh(key)
                    found.append(entry[0])
        return found

    def put(self, key: Hashable, value: object, size: int) -> None:
        size += _ENTRY_OVERHEAD
        if size > self.limit:
            return
        with self._lock:
            if replaced := self._entries.pop(key, None):
                self.size -= replaced[1]
            self._entries[key] = (value, size)
            self.size += size
            while self.size > self.limit:
                self.size -= self._entries.popitem(last=False)[1][1]
