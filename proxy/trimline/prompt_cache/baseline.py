"""Estimates the usage of the versions of a prompt that were not sent, from the usage of the version that was.

The simulated cache gives a few states in which the provider's cache may have been, and the reported usage rules some
of them out. If the provider found much less than any state expects, the other versions would have found no more.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from trimline.formats.answers import Usage
from trimline.prompt_cache.cache import MAX_LINGERING_SECONDS, Lookup

_NEAR = 1.25  # times the shortest cached prefix: our count of one may be off by that much
_BLOCKS = 256  # tokens by which a cache may round a prefix down, twice over
_UNEVEN = 0.2  # by which the provider's count of one part of a prompt may differ from its count of the rest
# If the provider counts more tokens than this for each of ours, the prompt held something that we do not see.
MAX_TOKEN_RATIO = 2.5


class CacheState(NamedTuple):
    lifetime: float = 0  # The cache kept prefixes for so many seconds, or for its documented lifetime if that is more.
    has_previous: bool = False  # It also held the conversation's previous prompt, of which nothing is known.
    has_everything: bool = False  # It held all of each version that was not sent.

    def found(self, lookup: Lookup) -> int:
        return max(lookup.found(max(self.lifetime, lookup.pricing.lifetime)), self.has_previous * lookup.previous)


AS_DOCUMENTED = CacheState()
_UNLIKELY = (CacheState(math.inf), CacheState(math.inf, has_previous=True))


def likely_states(sent: Lookup, *, outlived: float = 0, is_shared: bool = True) -> list[CacheState]:
    """Return the states that the cache may well have been in, with the likeliest first.

    `outlived` is the longest time, in seconds, for which the cache has been seen to keep a prefix.
    `is_shared` is false if this worker does not know what the others have sent.
    """
    states = [CacheState(outlived), AS_DOCUMENTED]
    if sent.pricing.cache == "prefix":
        states.append(CacheState(MAX_LINGERING_SECONDS))
    if not is_shared:
        states = [CacheState(outlived, has_previous=True), *states, CacheState(has_everything=True)]
    return list(dict.fromkeys(states))


class Baseline:
    """The estimate for one request. Lookups are in our tokens, and usages in the provider's."""

    def __init__(self, sent: Lookup, reported: Usage | None, likely: Sequence[CacheState]) -> None:
        self._sent, self._reported = sent, reported
        self._scale, self._unseen, self._cached = sent.pricing.token_ratio, 0, 0
        self.states = likely  # those that the usage leaves, with the likeliest first
        self._is_explained = True
        if reported:
            fixed = min(max(reported.prompt - sent.tokens, -sent.fixed_error), sent.fixed_error)
            self._scale = min((reported.prompt - fixed) / max(sent.tokens, 1), MAX_TOKEN_RATIO)
            self._unseen = reported.prompt - round(self._scale * sent.tokens)
            self._cached = max(round((reported.cached - self._unseen) / self._scale), 0)
            fitting = list(filter(self._fits, likely)) or list(filter(self._fits, _UNLIKELY))[:1]
            self.states, self._is_explained = fitting or likely[:1], bool(fitting)

    def usage(self, other: Lookup, state: CacheState, shared_tokens: int) -> Usage:
        """Return the usage of a version in one of the `states`. It has `shared_tokens` in common with the sent one."""
        sent, reported = self._sent, self._reported
        found = state.found(other)
        is_alike = (other.tokens, other.reach, other.pricing) == (sent.tokens, sent.reach, sent.pricing)
        if reported and is_alike and found == state.found(sent):
            return reported
        if state.has_everything and other is not sent and not other.previous:
            found = other.tokens
        if not reported:
            return other.usage(found, self._scale)

        usage = other.usage(self._corrected(found, other, state, shared_tokens), self._scale, self._unseen)
        if self._is_explained and found == state.found(sent) and found <= other.reach and reported.cached:
            usage = other.pricing.usage(usage.prompt, reported.cached, usage.cached + usage.written)
        if not reported.written and sent.usage(self._cached, self._scale).written > _BLOCKS:
            return usage._replace(written=0)  # The upstream reports no writes, or makes none.
        if reported.written and reported.written_long is not None and other.pricing == sent.pricing:
            return usage._replace(written_long=usage.written * reported.written_long // reported.written)
        return usage

    def _fits(self, state: CacheState) -> bool:
        expected = state.found(self._sent)
        blur = _BLOCKS + _UNEVEN * max(min(expected, self._sent.tokens - expected), 0)
        is_surely_cached = expected * self._scale >= _NEAR * self._sent.pricing.minimum
        return is_surely_cached * expected - blur <= self._cached <= expected + blur

    def _corrected(self, found: int, other: Lookup, state: CacheState, shared_tokens: int) -> int:
        """Correct what the other version finds, if the sent version found an amount that no state explains."""
        sent, cached = self._sent, self._cached
        expected = state.found(sent)
        if self._is_explained:
            return found
        if cached > expected:  # The cache held a prefix that nobody told this worker about.
            may_need_us = any(each.needs_our_breakpoint for each in sent.candidates)
            return found if may_need_us else max(found, min(cached, shared_tokens))
        may_be_ignored = sent.relies_on_our_breakpoint and not other.relies_on_our_breakpoint
        return found if 2 * cached > expected or may_be_ignored else min(found, cached)
