"""Remembers the prefixes that a worker has recently sent, and whether their breakpoints paid. It holds no text."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from trimline.byte_cache import ByteCache

_MAX_BYTES, _BYTES_PER_PREFIX = 8 * 2**20, 250
_MAX_UNREAD = 4  # This many first writes may go unread before they stop.
_PAID_BY_A_READ = 3  # One read pays for this many first writes: it saves nine tenths, and each costs a quarter more.
_MAX_MISSES, _PAUSE_SECONDS = 4, 600.0  # After that many misses in a row, breakpoints stop for that long.


class SentPrefix(NamedTuple):
    run: int  # the requests in a row that could have cached it or a prefix that it extends. 1 is a first write.
    is_marked: bool
    view: tuple[int, int] = (0, 0)  # at a request's end: how many messages were forwarded, and their hash
    time: float | None = None


class TrackerUpdate(NamedTuple):
    """What a request adds to the memory, once it has been answered."""

    prefixes_sent: dict[int, SentPrefix]
    unread: dict[Hashable, int]  # by kind of prefix: what `change_in_unread` gives
    expected: Hashable = None  # the kind of prefix that it should find in the cache, if any
    writes: tuple[int, ...] = ()  # the prefixes that it is the first to mark


def change_in_unread(*, is_first_write: bool, reads_a_first_write: bool) -> int:
    return is_first_write - _PAID_BY_A_READ * reads_a_first_write


class PrefixTracker:
    def __init__(self, memory: ByteCache | None = None, scope: Hashable = None, now: float | None = None) -> None:
        self._memory = memory or ByteCache(_MAX_BYTES)
        self._scope, self._now = scope, now

    def at(self, now: float | None, scope: Hashable = None) -> "PrefixTracker":
        """Return a view of the same memory for one request. Nothing expires for a request with no time."""
        return PrefixTracker(self._memory, scope, now)

    def as_if_enforced(self) -> "PrefixTracker":
        """Return a separate memory, for the breakpoints that views in shadow mode would have had."""
        return PrefixTracker(self._memory, (self._scope, "shadow"), self._now)

    def sent_prefix(self, prefix: Hashable, lifetime: float) -> SentPrefix | None:
        found: SentPrefix | None = self._memory.get((self._scope, prefix))
        # Conversations that overlapped are replayed one after the other, so its time may be later than now.
        if found and found.time is not None and self._now is not None and abs(self._now - found.time) > lifetime:
            return None
        return found

    def apply(self, notes: TrackerUpdate) -> None:
        for prefix, sent_prefix in notes.prefixes_sent.items():
            self._put(prefix, sent_prefix)
        for kind, change in notes.unread.items():
            if change:
                self._memory.put((self._scope, kind), min(max(self._unread(kind) + change, 0), 2 * _MAX_UNREAD), 0)

    def first_writes_pay(self, kind: Hashable) -> bool:
        """Return whether this app's first cache writes are usually read later."""
        return self._unread(kind) < _MAX_UNREAD

    # A cache holds a prefix only once its answer has begun, so requests sent side by side would each pay to write it.

    @contextlib.contextmanager
    def writing(self, prefixes: tuple[int, ...]) -> Iterator[None]:
        for prefix in prefixes:
            self._memory.put((self._scope, "writing", prefix), True, 0)
        try:
            yield
        finally:
            for prefix in prefixes:
                self._memory.discard((self._scope, "writing", prefix))

    def is_being_written(self, prefix: int) -> bool:
        return bool(self._memory.get((self._scope, "writing", prefix)))

    # What was written may never be found, as where each request goes to another account.

    def note_outcome(self, kind: Hashable, *, was_found: bool) -> None:
        misses = self.sent_prefix(("misses", kind), float("inf"))
        if misses or not was_found:
            self._put(("misses", kind), SentPrefix(0 if was_found else 1 + (misses.run if misses else 0), False))

    def keeps_missing(self, kind: Hashable) -> bool:
        misses = self.sent_prefix(("misses", kind), _PAUSE_SECONDS)
        return bool(misses and misses.run >= _MAX_MISSES)

    def _put(self, key: Hashable, sent_prefix: SentPrefix) -> None:
        self._memory.put((self._scope, key), sent_prefix._replace(time=self._now), _BYTES_PER_PREFIX)

    def _unread(self, kind: Hashable) -> int:
        return self._memory.get((self._scope, kind)) or 0
