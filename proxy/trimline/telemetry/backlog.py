"""Hands items to a thread in batches, so that a full pipe or a slow disk never blocks the event loop."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_GATHERING_SECONDS = 0.05  # Waking the thread for each item would cost more than the writing.
_MAX_CLOSING_SECONDS = 2.0


class Backlog(Generic[T]):
    def __init__(self, write: Callable[[list[T]], None], max_bytes: int) -> None:
        self._write = write
        self._max_bytes = max_bytes
        self._items: list[T] = []
        self._bytes = 0
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, item: T, size: int) -> bool:
        """Queue the item and return True, or drop it and return False if too much is waiting."""
        with self._lock:
            if self._bytes > self._max_bytes:
                return False
            self._items.append(item)
            self._bytes += size
            if self._thread is None:
                self._thread = threading.Thread(target=self._drain, name="trimline-write", daemon=True)
                self._thread.start()
        return True

    def close(self) -> None:
        if thread := self._thread:
            thread.join(_MAX_CLOSING_SECONDS)

    def _drain(self) -> None:
        while True:
            time.sleep(_GATHERING_SECONDS)
            with self._lock:
                batch, self._items, self._bytes = self._items, [], 0
                if not batch:
                    self._thread = None
                    return
            self._write(batch)
