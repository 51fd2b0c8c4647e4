"""Hands items to a thread in batches, so that a full pipe or a slow disk never holds the event loop."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_GATHERING = 0.05  # seconds; waking the thread for each item would cost more than the writing
_LAST_WAIT = 2.0


class Backlog(Generic[T]):
    def __init__(self, write: Callable[[list[T]], None], most_bytes: int) -> None:
        self._write, self._most_bytes = write, most_bytes
        self._items: list[T] = []
        self._bytes = 0
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def add(self, item: T, size: int) -> bool:
        """False if the item was dropped because too much is waiting."""
        with self._lock:
            if self._bytes > self._most_bytes:
                return False
            self._items.append(item)
            self._bytes += size
            if self._thread is None:
                self._thread = threading.Thread(target=self._drain, name="trimline-write", daemon=True)
                self._thread.start()
        return True

    def close(self) -> None:
        if thread := self._thread:
            thread.join(_LAST_WAIT)

    def _drain(self) -> None:
        while True:
            time.sleep(_GATHERING)
            with self._lock:
                batch, self._items, self._bytes = self._items, [], 0
                if not batch:
                    self._thread = None
                    return
            self._write(batch)
