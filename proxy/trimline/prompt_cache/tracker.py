"""Remembers the prefixes that a worker has sent, and finds those that requests share. It holds hashes, and no text.

Whole segments are remembered by their prefixes. A long segment is also compared with earlier ones line by line, in a
tree whose nodes are texts: a text is filed under its lines up to the first one that no earlier text had.

A fork inside a text needs that text to be split, and the provider finds a conversation only if every request splits it
alike. So a text keeps the split that it got when the worker first saw it. The exception is a conversation whose
previous request went to another worker. It gets the longest fork that is known, on which the workers soon agree.
"""

import contextlib
import math
from array import array
from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

import msgspec

from trimline.byte_cache import ByteCache
from trimline.prompt_cache.payoff import Kind, Payoffs
from trimline.prompt_cache.prompt import Inside, Prompt, Stop

_MAX_PREFIXES = 50_000
_MAX_TEXT_BYTES = 2**22
_BYTES_PER_LINE = 8  # for its checksum, and for a few forks
_MAX_OPENED_SEGMENTS = 3  # in one request


class _Seen(msgspec.Struct, gc=False):
    """What is known of one prefix."""

    time: float | None
    is_fork: bool = False
    is_written: bool = False  # A request had the provider cache it.
    is_end: bool = False  # A request ended here.
    kind: Kind | None = None  # of that end, if writing it was considered
    inner_fork: Stop | None = None  # the fork inside the segment that ends here
    next_forks: Sequence[Stop] | None = None  # the only breakpoints that a request which continues this end needs


class _Text(msgspec.Struct, gc=False):
    checksums: "array[int]"
    time: float | None
    forks: frozenset[int] = frozenset()  # the numbers of lines after which other texts went on differently


class _Comparison(NamedTuple):
    """How a long segment compares with the earlier ones."""

    checksums: "array[int]"
    path: list[tuple[int, int]]  # the key of each text that it begins like, and how many lines they share
    key: int | None  # under which it is to be filed, unless an earlier text has all its lines


class Repeat(NamedTuple):
    """A prefix that an earlier request had too."""

    stop: Stop
    is_recent: bool  # It was sent within the cache's lifetime.
    is_cached: bool  # It was also written to the cache.
    is_known: bool = False  # It was a fork before this request.
    kind: Kind | None = None


class Sighting(NamedTuple):
    """What the tracker knows of a prompt, and what it is to remember once the prompt has been answered."""

    forks: list[Repeat]  # The shortest is first.
    earlier_end: Repeat | None  # of this conversation's latest request here, if that could still be cached
    prefixes: Sequence[int]
    inner_forks: dict[int, Stop]  # by the prefix of the whole segment
    comparisons: list[_Comparison]


class _Memory:
    def __init__(self) -> None:
        self.prefixes: OrderedDict[int, _Seen] = OrderedDict()  # The least recently used is first.
        self.texts = ByteCache(_MAX_TEXT_BYTES)
        self.payoffs = ByteCache(_MAX_TEXT_BYTES)
        self.being_written: set[int] = set()


class PrefixTracker:
    """Any thread may look a prompt up, but only one may change the memory."""

    def __init__(self, memory: _Memory | None = None, scope: Hashable = 0, now: float | None = None) -> None:
        self._memory = memory or _Memory()
        self._scope, self._now = hash((scope,)), now
        self.payoffs = Payoffs(self._memory.payoffs, self._scope)

    def at(self, now: float | None, scope: Hashable = 0) -> "PrefixTracker":
        """Return a view of the same memory for one request. Nothing expires for a request with no time."""
        return PrefixTracker(self._memory, scope, now)

    def forks_after_previous(self, prompt: Prompt) -> Sequence[Stop] | None:
        """Return the `next_forks` that were remembered with the conversation's previous request, if any were."""
        ends = prompt.earlier_ends
        entry = self._memory.prefixes.get(prompt.prefixes[ends[0]] ^ self._scope) if ends else None
        return entry.next_forks if entry else None

    def look_up(self, prompt: Prompt, *, may_split: bool) -> Sighting:
        prefixes, lifetime = prompt.prefixes[: prompt.end + 1], prompt.inputs.pricing.lifetime
        entries = map(self._memory.prefixes.get, [prefix ^ self._scope for prefix in prefixes])
        seen: list[_Seen] = list(takewhile(bool, entries))  # type: ignore[arg-type]

        earlier_end = None
        for position in reversed(range(min(len(seen), prompt.end))):
            if seen[position].is_end and prompt.segments[position + 1].role == "assistant":
                earlier_end = self._repeat(prompt.stop_after(position), seen[position], lifetime)
                break
        earlier_position = earlier_end.stop.position if earlier_end else -1
        is_branching = earlier_position != len(seen) - 1 or not seen
        is_roaming = bool(prompt.earlier_ends) and prompt.earlier_ends[0] != earlier_position and not prompt.has_moved

        after_forks = [position + 1 for position, entry in enumerate(seen) if entry.is_fork]
        to_open = [position for position in after_forks if position < len(seen)] if is_roaming else []
        if is_branching:
            to_open += range(len(seen), len(prefixes))
        to_open = [position for position in to_open if self._may_open(prompt, position)][:_MAX_OPENED_SEGMENTS]

        inner = {position: entry.inner_fork for position, entry in enumerate(seen) if entry.inner_fork}
        comparisons, first_seen = [], {}
        for position in to_open:
            inside = Inside(prompt, position)
            comparison, lines, time = self._compare(inside)
            comparisons.append(comparison)
            stop = inside.stop_after_lines(lines, may_split=may_split)
            if stop and (position not in inner or stop.tokens > inner[position].tokens):
                inner[position], first_seen[stop.prefix] = stop, _Seen(time)

        forks = [self._repeat(prompt.stop_after(after - 1), seen[after - 1], lifetime) for after in after_forks]
        if is_branching and seen and not seen[-1].is_fork:
            forks.append(self._repeat(prompt.stop_after(len(seen) - 1), seen[-1], lifetime))
        for stop in inner.values():
            entry = self._memory.prefixes.get(stop.prefix ^ self._scope) or first_seen.get(stop.prefix) or _Seen(0)
            forks.append(self._repeat(stop, entry, lifetime))
        forks.sort(key=lambda fork: fork.stop.tokens)
        inner_forks = {prefixes[position]: stop for position, stop in inner.items()}
        if earlier_end and not (earlier_end.is_recent and earlier_end.kind):
            earlier_end = None
        return Sighting(forks, earlier_end, prefixes, inner_forks, comparisons)

    def remember(
        self, sighting: Sighting, written: Iterable[int], kind_of_end: Kind | None, next_forks: Sequence[Stop] | None
    ) -> None:
        """Note a prompt whose answer has begun. `written` are the prefixes that it had the provider cache."""
        end, *_ = map(self._renew, reversed(sighting.prefixes))  # Longer prefixes are evicted first.
        end.is_end, end.kind, end.next_forks = True, kind_of_end, next_forks
        for prefix, stop in sighting.inner_forks.items():
            self._renew(prefix).inner_fork = stop
        for fork in sighting.forks:
            entry = self._renew(fork.stop.prefix)
            entry.is_fork, entry.is_written = True, fork.is_cached
        for prefix in written:
            self._renew(prefix).is_written = True
        for comparison in sighting.comparisons:
            self._file(comparison)
        while len(self._memory.prefixes) > _MAX_PREFIXES:
            self._memory.prefixes.popitem(last=False)

    # A cache holds a prefix only once its answer has begun, so requests sent side by side would each pay to write it.

    @contextlib.contextmanager
    def writing(self, prefixes: Sequence[int]) -> Iterator[None]:
        keys = {prefix ^ self._scope for prefix in prefixes}
        self._memory.being_written |= keys
        try:
            yield
        finally:
            self._memory.being_written -= keys

    def is_being_written(self, prefix: int) -> bool:
        return prefix ^ self._scope in self._memory.being_written

    def _repeat(self, stop: Stop, entry: _Seen, lifetime: float) -> Repeat:
        # Conversations that overlapped are replayed one after the other, so its time may be later than now.
        is_recent = entry.time is None or self._now is None or abs(self._now - entry.time) <= lifetime
        return Repeat(stop, is_recent, is_recent and entry.is_written, entry.is_fork, entry.kind)

    def _renew(self, prefix: int) -> _Seen:
        key, prefixes = prefix ^ self._scope, self._memory.prefixes
        entry = prefixes.get(key)
        if entry is None:
            entry = prefixes[key] = _Seen(self._now)
        else:
            entry.time = self._now
            prefixes.move_to_end(key)
        return entry

    def _may_open(self, prompt: Prompt, position: int) -> bool:
        """Return whether to compare a segment's lines. Text that Trimline adds has breakpoints of its own."""
        view = prompt.view
        if view and view.cut.removed and position >= prompt.head_length:
            return False
        return prompt.is_worth_opening(position) and prompt.can_hold_breakpoint(position)

    def _compare(self, inside: Inside) -> tuple[_Comparison, int, float | None]:
        """Compare a segment with the earlier texts. Also return the lines up to its last fork, and that text's time."""
        own = inside.line_checksums()
        path: list[tuple[int, int]] = []
        shared = fork = 0
        time: float | None = -math.inf
        while shared < len(own):
            key = hash((self._scope, inside.start, shared, own[shared]))
            text: _Text | None = self._memory.texts.get(key)
            if text is None:
                return _Comparison(own, path, key), shared, time
            shared = max(_common_length(own, text.checksums), shared + 1)
            fork = max([fork, *(lines for lines in text.forks if lines <= shared)])
            time = text.time
            path.append((key, shared))
        return _Comparison(own, path, None), fork, time

    def _file(self, comparison: _Comparison) -> None:
        for key, shared in comparison.path:
            if text := self._memory.texts.get(key):
                text.time = self._now
                if shared < len(comparison.checksums) and shared not in text.forks:
                    text.forks |= {shared}
        if comparison.key is not None:
            size = _BYTES_PER_LINE * len(comparison.checksums)
            self._memory.texts.put(comparison.key, _Text(comparison.checksums, self._now), size)


def _common_length(first: "array[int]", second: "array[int]") -> int:
    """Return how many lines two texts share at their start. Each checksum covers all the lines up to its own."""
    return bisect_left(range(min(len(first), len(second))), True, key=lambda line: first[line] != second[line])
