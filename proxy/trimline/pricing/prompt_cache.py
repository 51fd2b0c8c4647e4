"""What a provider's prompt cache finds. The cut, the ledger and replay all ask here.

A prompt is a list of segments. A cache keeps some prefixes of each prompt that it is sent, and finds the longest kept
one with which a later prompt begins.
"""

import math
from collections.abc import Hashable, Iterable, Sequence
from itertools import accumulate, islice
from typing import NamedTuple

import msgspec

from trimline.cache import Generations
from trimline.pricing.long_texts import LongText, LongTexts, is_long
from trimline.pricing.price import Pricing

_REMEMBERED = 300_000  # prefixes in each of two generations
_NEW_TEXTS = 4  # of a prompt, inside which a later one may part from it


class Segment(msgspec.Struct, frozen=True, gc=False):
    """A part of a prompt at whose end a cached prefix can stop."""

    content: Hashable  # stands for its text
    tokens: int
    marked: bool = False
    text: bytes = b""  # for a cache that can stop anywhere inside it
    marked_start: "Segment | None" = None  # up to a mark that stands short of its end


class Lookup(NamedTuple):
    """Of one prompt."""

    found: int = 0  # tokens
    lingering: int = 0  # those that a cache would find which outlives its stated lifetime
    prefixes: Sequence[int] = ()  # that it leaves in the cache
    texts: Sequence[LongText] = ()


def tokens_of(segments: Sequence[Segment]) -> int:
    return sum([segment.tokens for segment in segments])


def chained(start: Hashable, contents: Iterable[Hashable]) -> list[int]:
    """A hash for each prefix, from the empty one on."""
    return list(accumulate(contents, lambda prefix, content: hash((prefix, content)), initial=hash(start)))


def found(previous: Sequence[Segment], current: Sequence[Segment], pricing: Pricing, *, keeps_end: bool) -> int:
    """How many of the leading segments of `current` a cache finds that was sent `previous`."""
    same = 0
    for old, new in zip(previous, current, strict=False):
        if old.content != new.content:
            break
        same += 1
    return max([length for length in _kept(previous, pricing, keeps_end) if length <= same], default=0)


class PromptCache:
    """The same over many prompts. A prefix lasts the cache's lifetime from its last use, or for ever if untimed.

    One that is older than that is `lingering`, for as long as this has `patience`. No text is held.
    """

    def __init__(self, most: int = _REMEMBERED, patience: float = math.inf) -> None:
        self._patience = patience
        self._last_use: Generations[float | None] = Generations(most)  # of each prefix
        self._texts = LongTexts()

    def send(self, prompt: Sequence[Segment], pricing: Pricing, *, keeps_end: bool, time: float | None) -> Lookup:
        lookup = self.look_up(prompt, pricing, keeps_end=keeps_end, time=time)
        self.keep(lookup, time)
        return lookup

    def look_up(self, prompt: Sequence[Segment], pricing: Pricing, *, keeps_end: bool, time: float | None) -> Lookup:
        if pricing.cache == "none":
            return Lookup()
        prefixes = chained(None, [each.content for each in prompt])
        length = self._longest(prefixes, time, pricing.lifetime)
        kept = [prefixes[each] for each in (length, *_kept(prompt, pricing, keeps_end))]
        starts = _marked_starts(prompt, prefixes)
        new = (n for n in range(length, len(prompt)) if pricing.cache == "prefix" and is_long(prompt[n].text))
        texts = {n: LongText.of(prompt[n].text, *prefixes[n : n + 2]) for n in islice(new, _NEW_TEXTS)}

        def tokens_found(whole: int, lifetime: float) -> int:
            inside = 0
            if text := texts.get(whole):
                share = self._texts.share_found(text, lambda prefix: self._holds(prefix, time, lifetime))
                inside = int(share * prompt[whole].tokens)
            by_marks = [tokens for prefix, tokens in starts.items() if self._holds(prefix, time, lifetime)]
            return max([tokens_of(prompt[:whole]) + inside, *by_marks])

        fresh = tokens_found(length, pricing.lifetime)
        lingering = tokens_found(self._longest(prefixes, time, self._patience), self._patience)
        return Lookup(fresh, max(fresh, lingering), [*kept, *starts], list(texts.values()))

    def keep(self, lookup: Lookup, time: float | None) -> None:
        self._last_use.update(dict.fromkeys(lookup.prefixes, time))
        for text in lookup.texts:
            self._texts.add(text)

    def _longest(self, prefixes: Sequence[int], time: float | None, lifetime: float) -> int:
        return next((n for n in range(len(prefixes) - 1, 0, -1) if self._holds(prefixes[n], time, lifetime)), 0)

    def _holds(self, prefix: int, time: float | None, lifetime: float) -> bool:
        if prefix not in self._last_use:
            return False
        # Conversations that overlapped are replayed one after the other, so the last use may be the later one.
        return time is None or (used := self._last_use.get(prefix)) is None or abs(time - used) <= lifetime


def _marked_starts(prompt: Sequence[Segment], prefixes: Sequence[int]) -> dict[int, int]:
    """The prefixes that end at a mark inside a segment, each with its tokens."""
    return {
        hash((prefixes[place], start.content)): tokens_of(prompt[:place]) + start.tokens
        for place, segment in enumerate(prompt)
        if (start := segment.marked_start)
    }


def _kept(prompt: Sequence[Segment], pricing: Pricing, keeps_end: bool) -> Sequence[int]:
    """The lengths of the prefixes that the cache keeps. `keeps_end` says that the prompt's end counts as marked."""
    if pricing.cache == "none":
        return ()
    if pricing.cache == "prefix":
        return range(1, len(prompt) + 1)
    marked = [length for length, segment in enumerate(prompt, 1) if segment.marked]
    return [*marked, len(prompt)] if keeps_end else marked
