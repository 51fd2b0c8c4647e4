"""What a provider's prompt cache finds. The cut, the ledger and replay all ask here.

A prompt is a list of segments. A cache keeps some prefixes of each prompt that it is sent, and finds the longest kept
one with which a later prompt begins.
"""

from collections.abc import Hashable, Sequence
from itertools import accumulate

import msgspec

from trimline.pricing.price import Pricing

_REMEMBERED = 300_000  # prefixes in each of two generations


class Segment(msgspec.Struct, frozen=True, gc=False):
    """A part of a prompt at whose end a cached prefix can stop."""

    content: Hashable  # stands for its text
    tokens: int
    marked: bool = False


def tokens_of(segments: Sequence[Segment]) -> int:
    return sum([segment.tokens for segment in segments])


def found(previous: Sequence[Segment], current: Sequence[Segment], pricing: Pricing, *, keeps_end: bool) -> int:
    """How many of the leading segments of `current` a cache finds that was sent `previous`."""
    same = 0
    for old, new in zip(previous, current, strict=False):
        if old.content != new.content:
            break
        same += 1
    return max([length for length in _kept(previous, pricing, keeps_end) if length <= same], default=0)


class PromptCache:
    """The same over many prompts. A prefix lasts the cache's lifetime from its last use, or for ever if untimed."""

    def __init__(self) -> None:
        self._recent: dict[int, float | None] = {}  # the last use of each prefix
        self._older: dict[int, float | None] = {}

    def send(self, prompt: Sequence[Segment], pricing: Pricing, *, keeps_end: bool, time: float | None = None) -> int:
        """How many of its leading segments are found."""
        if pricing.cache == "none":
            return 0
        prefixes = list(accumulate([each.content for each in prompt], lambda a, b: hash((a, b)), initial=0))
        length = next((n for n in range(len(prompt), 0, -1) if self._holds(prefixes[n], pricing, time)), 0)
        if len(self._recent) > _REMEMBERED:
            self._older, self._recent = self._recent, {}
        for used in (length, *_kept(prompt, pricing, keeps_end)):
            self._recent[prefixes[used]] = time
        return length

    def _holds(self, prefix: int, pricing: Pricing, time: float | None) -> bool:
        generation = self._recent if prefix in self._recent else self._older
        if prefix not in generation:
            return False
        # Conversations that overlapped are replayed one after the other, so the last use may be the later one.
        return time is None or (used := generation[prefix]) is None or abs(time - used) <= pricing.lifetime


def _kept(prompt: Sequence[Segment], pricing: Pricing, keeps_end: bool) -> Sequence[int]:
    """The lengths of the prefixes that the cache keeps. `keeps_end` says that the prompt's end counts as marked."""
    if pricing.cache == "none":
        return ()
    if pricing.cache == "prefix":
        return range(1, len(prompt) + 1)
    marked = [length for length, segment in enumerate(prompt, 1) if segment.marked]
    return [*marked, len(prompt)] if keeps_end else marked
