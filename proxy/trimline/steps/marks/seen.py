"""The prefixes that a worker has lately sent and had answered, and how its marks have fared. It holds no text."""

import contextlib
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from trimline.cache import ByteCache

_MOST_BYTES, _SIGHTING_BYTES = 8 * 2**20, 250
_MOST_UNREAD = 4  # first writes that may go unread before they stop
_PAID_BY_A_READ = 3  # first writes: one costs a quarter more, and a read saves nine tenths
_MOST_MISSES, _PAUSE = 4, 600.0  # in a row, after which marks stop for that many seconds


class Sighting(NamedTuple):
    run: int  # requests in a row that could have marked it, or a prefix that it extends. 1 is a first write
    is_marked: bool
    view: tuple[int, int] = (0, 0)  # at a request's end: how many messages were forwarded, and their hash
    time: float | None = None


class Notes(NamedTuple):
    """What a request adds to the memory, once it has been answered."""

    sightings: dict[int, Sighting]
    unread: dict[Hashable, int]  # by kind of prefix: what `change_in_unread` gives
    expected: Hashable = None  # the kind of prefix that it should find in the cache, if any
    writes: tuple[int, ...] = ()  # the prefixes that it is the first to mark


def change_in_unread(*, is_first_write: bool, reads_a_first_write: bool) -> int:
    return is_first_write - _PAID_BY_A_READ * reads_a_first_write


class Seen:
    def __init__(self, memory: ByteCache | None = None, scope: Hashable = None, now: float | None = None) -> None:
        self._memory = memory or ByteCache(_MOST_BYTES)
        self._scope, self._now = scope, now

    def at(self, now: float | None, scope: Hashable = None) -> "Seen":
        """The same memory, for one request. Nothing expires for a request with no time."""
        return Seen(self._memory, scope, now)

    def as_if_enforced(self) -> "Seen":
        """Return a separate memory, for the marks that views in shadow mode would have had."""
        return Seen(self._memory, (self._scope, "shadow"), self._now)

    def sighting(self, prefix: Hashable, lifetime: float) -> Sighting | None:
        found: Sighting | None = self._memory.get((self._scope, prefix))
        # Conversations that overlapped are replayed one after the other, so a sighting may be later than now.
        if found and found.time is not None and self._now is not None and abs(self._now - found.time) > lifetime:
            return None
        return found

    def note(self, notes: Notes) -> None:
        for prefix, sighting in notes.sightings.items():
            self._put(prefix, sighting)
        for kind, change in notes.unread.items():
            if change:
                self._memory.put((self._scope, kind), min(max(self._unread(kind) + change, 0), 2 * _MOST_UNREAD), 0)

    def first_writes_pay(self, kind: Hashable) -> bool:
        """They do not in an app whose conversations all end with their second request, for one."""
        return self._unread(kind) < _MOST_UNREAD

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
        misses = self.sighting(("misses", kind), float("inf"))
        if misses or not was_found:
            self._put(("misses", kind), Sighting(0 if was_found else 1 + (misses.run if misses else 0), False))

    def keeps_missing(self, kind: Hashable) -> bool:
        misses = self.sighting(("misses", kind), _PAUSE)
        return bool(misses and misses.run >= _MOST_MISSES)

    def _put(self, key: Hashable, sighting: Sighting) -> None:
        self._memory.put((self._scope, key), sighting._replace(time=self._now), _SIGHTING_BYTES)

    def _unread(self, kind: Hashable) -> int:
        return self._memory.get((self._scope, kind)) or 0
