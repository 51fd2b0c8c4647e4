"""Works out what a provider's prompt cache finds, for the cut, the ledger and replay.

A prompt is a list of segments. A cache keeps some prefixes of each prompt that it is sent, and finds the longest kept
one with which a later prompt begins. Some caches can also stop inside a long segment, as when the same document comes
with another question.
"""

import math
from array import array
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import accumulate, islice
from typing import NamedTuple
from zlib import crc32

import msgspec
from cachetools import LRUCache

from trimline.byte_cache import ByteCache
from trimline.pricing.price import Pricing

_BLOCK_BYTES = 64  # This is an eighth of what OpenAI caches at a time, so our own rounding adds little.
_MIN_BLOCKS = 8
_MAX_TEXT_BYTES = 2**21  # This is more than most context windows hold.
_MAX_MEMORY_BYTES = 2**22

_MAX_PREFIXES = 500_000
_MAX_NEW_TEXTS = 4  # Only this many new long texts of a prompt are remembered.


def is_long(text: bytes) -> bool:
    return len(text) >= _MIN_BLOCKS * _BLOCK_BYTES


class LongText(NamedTuple):
    """Checksums of a long segment, which show how far another one agrees with it."""

    sums: "array[int]"  # a checksum up to the end of each block
    size: int  # bytes
    before: int  # a hash of the prompt up to its start
    through: int  # a hash of the prompt up to its end

    @classmethod
    def of(cls, text: bytes, before: int, through: int) -> "LongText":
        sums, so_far = array("I"), 0
        for end in range(_BLOCK_BYTES, min(len(text), _MAX_TEXT_BYTES) + 1, _BLOCK_BYTES):
            so_far = crc32(text[end - _BLOCK_BYTES : end], so_far)
            sums.append(so_far)
        return cls(sums, len(text), before, through)

    def anchors(self) -> list[tuple[int, int]]:
        """Return the keys under which it is filed, longest first. Each covers twice as much text as the next."""
        lengths = [_MIN_BLOCKS << step for step in range((len(self.sums) // _MIN_BLOCKS).bit_length())]
        return [(self.before, self.sums[length - 1]) for length in reversed(lengths)]

    def blocks_shared_with(self, other: "LongText") -> int:
        blocks = range(min(len(self.sums), len(other.sums)))
        return bisect_left(blocks, True, key=lambda block: self.sums[block] != other.sums[block])


class LongTexts:
    def __init__(self) -> None:
        self._by_anchor = ByteCache(_MAX_MEMORY_BYTES)

    def add(self, texts: Sequence[LongText]) -> None:
        for text in texts:
            anchors = text.anchors()
            for anchor in anchors:
                self._by_anchor.put(anchor, text, len(text.sums) * text.sums.itemsize // len(anchors))

    def alike(self, text: LongText) -> list[LongText]:
        """Return earlier texts that begin like this one, with the longest shared beginning first."""
        return list(filter(None, map(self._by_anchor.get, text.anchors())))

    def share_found(self, text: LongText, is_cached: Callable[[int], bool]) -> float:
        """Return the share of the text that is cached. `is_cached` is asked of an earlier text's `through`."""
        for earlier in self.alike(text):
            if is_cached(earlier.through):
                return min((text.blocks_shared_with(earlier) + 1 / 2) * _BLOCK_BYTES / text.size, 1)
        return 0


class Segment(msgspec.Struct, frozen=True, gc=False):
    """A part of a prompt at whose end a cached prefix can stop."""

    content: Hashable  # anything that identifies its text
    tokens: int
    marked: bool = False
    text: bytes = b""  # for a cache that can stop anywhere inside it
    marked_start: "Segment | None" = None  # its part up to a breakpoint, if one is inside it


class Lookup(NamedTuple):
    """What the cache finds of one prompt."""

    found: int = 0  # tokens
    lingering: int = 0  # the tokens that it would find if it outlived its documented lifetime
    prefixes: Sequence[int] = ()  # those that the prompt leaves in the cache
    texts: Sequence[LongText] = ()


def tokens_of(segments: Sequence[Segment]) -> int:
    return sum([segment.tokens for segment in segments])


def chained(start: Hashable, contents: Iterable[Hashable]) -> list[int]:
    """Return a hash for each prefix, from the empty one on."""
    return list(accumulate(contents, lambda prefix, content: hash((prefix, content)), initial=hash(start)))


def found(previous: Sequence[Segment], current: Sequence[Segment], pricing: Pricing, *, keeps_end: bool) -> int:
    """Return how many of the first segments of `current` a cache finds that was sent `previous`."""
    same = 0
    for old, new in zip(previous, current, strict=False):
        if old.content != new.content:
            break
        same += 1
    return max([length for length in _kept(previous, pricing, keeps_end) if length <= same], default=0)


class PromptCache:
    """A cache that is sent many prompts. It holds hashes, and no text.

    A prefix lasts for the cache's lifetime from its last use, or for ever if no times are given. An older prefix counts
    as lingering, up to `max_lingering` seconds.
    """

    def __init__(self, max_prefixes: int = _MAX_PREFIXES, max_lingering: float = math.inf) -> None:
        self._max_lingering = max_lingering
        self._uses: LRUCache[int, tuple[float, float | None]] = LRUCache(max_prefixes)  # first write and last use
        self._texts = LongTexts()

    def send(self, prompt: Sequence[Segment], pricing: Pricing, *, keeps_end: bool, time: float | None) -> Lookup:
        lookup = self.look_up(prompt, pricing, keeps_end=keeps_end, time=time)
        self._uses.update(dict.fromkeys(lookup.prefixes, (-math.inf, time)))
        self._texts.add(lookup.texts)
        return lookup

    def look_up(self, prompt: Sequence[Segment], pricing: Pricing, *, keeps_end: bool, time: float | None) -> Lookup:
        if pricing.cache == "none":
            return Lookup()
        prefixes = chained(None, [each.content for each in prompt])
        length = self._longest(prefixes, time, pricing.lifetime)
        kept = [prefixes[each] for each in (length, *_kept(prompt, pricing, keeps_end))]
        starts = _marked_starts(prompt, prefixes)
        new = (n for n in range(length, len(prompt)) if pricing.cache == "prefix" and is_long(prompt[n].text))
        texts = {n: LongText.of(prompt[n].text, *prefixes[n : n + 2]) for n in islice(new, _MAX_NEW_TEXTS)}

        def tokens_found(whole: int, lifetime: float) -> int:
            inside = 0
            if text := texts.get(whole):
                share = self._texts.share_found(text, lambda prefix: self._holds(prefix, time, lifetime))
                inside = int(share * prompt[whole].tokens)
            by_breakpoints = [tokens for prefix, tokens in starts.items() if self._holds(prefix, time, lifetime)]
            return max([tokens_of(prompt[:whole]) + inside, *by_breakpoints])

        fresh = tokens_found(length, pricing.lifetime)
        lingering = tokens_found(self._longest(prefixes, time, self._max_lingering), self._max_lingering)
        return Lookup(fresh, max(fresh, lingering), [*kept, *starts], list(texts.values()))

    def keep(self, lookup: Lookup, time: float, lifetime: float) -> None:
        """Note that a prompt's answer began at this time. Requests that were sent earlier do not find its prefixes."""
        # A long text was written when the first text that begins like it was.
        sources = {text.through: alike.through for text in lookup.texts for alike in self._texts.alike(text)[:1]}
        for prefix in lookup.prefixes:
            written, used = self._uses.get(sources.get(prefix, prefix), (time, time))
            has_expired = used is not None and time - used > lifetime
            self._uses[prefix] = (time if has_expired else written, time)
        self._texts.add(lookup.texts)

    def _longest(self, prefixes: Sequence[int], time: float | None, lifetime: float) -> int:
        return next((n for n in range(len(prefixes) - 1, 0, -1) if self._holds(prefixes[n], time, lifetime)), 0)

    def _holds(self, prefix: int, time: float | None, lifetime: float) -> bool:
        if prefix not in self._uses:
            return False
        written, used = self._uses[prefix]
        if time is None or used is None:
            return True
        # Conversations that overlapped are replayed one after the other, so the last use may be the later time.
        return written <= time and abs(time - used) <= lifetime


def _marked_starts(prompt: Sequence[Segment], prefixes: Sequence[int]) -> dict[int, int]:
    """Return the prefixes that end at a breakpoint inside a segment, each with its tokens."""
    return {
        hash((prefixes[place], start.content)): tokens_of(prompt[:place]) + start.tokens
        for place, segment in enumerate(prompt)
        if (start := segment.marked_start)
    }


def _kept(prompt: Sequence[Segment], pricing: Pricing, keeps_end: bool) -> Sequence[int]:
    """Return the lengths of the prefixes that the cache keeps. With `keeps_end`, the end counts as a breakpoint."""
    if pricing.cache == "none":
        return ()
    if pricing.cache == "prefix":
        return range(1, len(prompt) + 1)
    marked = [length for length, segment in enumerate(prompt, 1) if segment.marked]
    return [*marked, len(prompt)] if keeps_end else marked
