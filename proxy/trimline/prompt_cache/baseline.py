"""Estimates the usage of the version of a prompt that was not sent, from the usage of the version that was.

The provider's cache was in some state: it held nothing, or a prefix, or the previous turn. Each state finds a known
part of each version. Times say which states are likely, and the usage rules out those that it contradicts.
"""

from collections.abc import Sequence
from typing import NamedTuple

from trimline.formats.answers import Usage
from trimline.pricing.price import Pricing

_NEAR = 1.25  # times the shortest cached prefix: our count of one may be off by that much
_BLOCKS = 256  # tokens by which a cache may round a prefix down, twice over
_OFF = 16  # tokens by which we may misplace the end of a prefix, and so put it in another block
_UNEVEN = 0.2  # by which the provider's count of one part of a prompt may differ from its count of the rest
# If the provider counts more tokens than this for each of ours, the prompt held something that we do not see.
MAX_TOKEN_RATIO = 2.5


class Version(NamedTuple):
    """The size of one version of a prompt."""

    tokens: int
    reach: int | None = None  # for a cache that needs breakpoints, the tokens up to the last one


class State(NamedTuple):
    """The tokens of each version that the cache finds in one state."""

    sent: int
    other: int
    surely: int = 0  # of `sent`, even if the provider ignores the breakpoints that we add


class Baseline:
    """The estimate for one request. Sizes come in our tokens, and usages go out in the provider's."""

    def __init__(self, usage: Usage, sent: Version, other: Version, shared: int, pricing: Pricing) -> None:
        self.scale = min(usage.prompt / max(sent.tokens, 1), MAX_TOKEN_RATIO)
        self._unseen = usage.prompt - round(self.scale * sent.tokens)
        self._usage, self._pricing = usage, pricing
        self._sent, self._other = self._scaled_version(sent), self._scaled_version(other)
        self._shared = self._scaled(shared)

    def usages(self, likely: Sequence[State], unlikely: Sequence[State]) -> list[Usage]:
        """Return each usage that the other version may have had. Both states and usages have the likeliest first."""
        expected = [self._scaled_state(state) for state in likely]
        others = [self._scaled_state(state) for state in unlikely]
        others += [State(self._shared, self._shared, self._shared), State(0, 0)]
        for states in (expected, others):
            if fitting := [state for state in states if self._fits(state)]:
                return [self._usage_with(found) for state in fitting for found in self._found_in(state)]
        return [self._usage_with(found) for found in self._between([*expected, *others])]

    def usages_if(self, state: State) -> list[Usage]:
        """Return the other version's possible usages in one state, or none if the reported usage contradicts it."""
        scaled = self._scaled_state(state)
        return list(map(self._usage_with, self._found_in(scaled))) if self._fits(scaled) else []

    def _fits(self, state: State) -> bool:
        least = min(state.surely, self._sent.tokens if self._sent.reach is None else self._sent.reach)
        if least < _NEAR * self._pricing.minimum:  # It may be too short to be cached, so a miss says nothing.
            least = 0
        return least - self._blur(least) <= self._usage.cached <= state.sent + self._blur(state.sent)

    def _blur(self, found: int) -> float:
        return _BLOCKS + _UNEVEN * max(min(found, self._sent.tokens - found), 0)

    def _found_in(self, state: State) -> list[int]:
        """Return what the other version would find, with any small error, such as rounding, that the sent one had."""
        error = self._usage.cached - state.sent
        if state.other == state.sent and self._usage.cached and abs(error) <= self._blur(state.sent):
            return [self._usage.cached]
        rest, sent_rest = self._other.tokens - state.other, self._sent.tokens - state.sent
        if self._usage.cached and abs(error) <= self._blur(state.sent) and abs(rest - sent_rest) <= _BLOCKS:
            return [state.other + error]
        if self._pricing.block == 1:
            return [state.other]
        return [*(self._pricing.in_blocks(state.other + off) for off in (0, -_OFF, _OFF)), state.other]

    def _between(self, states: Sequence[State]) -> list[int]:
        """Interpolate between the two nearest states, for a cache that found an amount which no state explains."""
        cached = self._usage.cached
        if cached <= self._shared:
            return [cached]
        below = max([state for state in states if state.sent < cached], key=lambda state: state.sent)
        whole = State(max(self._sent.tokens, cached), self._other.tokens)
        above = min([state for state in (*states, whole) if state.sent >= cached], key=lambda state: state.sent)
        share = (cached - below.sent) / (above.sent - below.sent)
        return [below.other + round(share * (above.other - below.other)), below.other, above.other]

    def _usage_with(self, found: int) -> Usage:
        usage = self._pricing.usage(self._other.tokens, max(found, 0), self._other.reach)
        should_have_written = self._pricing.usage(self._sent.tokens, self._usage.cached, self._sent.reach).written
        if should_have_written > _BLOCKS and not self._usage.written:  # The upstream reports no writes, or makes none.
            return usage._replace(written=0)
        return usage

    def _scaled(self, tokens: int) -> int:
        return round(self.scale * tokens) + self._unseen if tokens else 0

    def _scaled_version(self, version: Version) -> Version:
        return Version(self._scaled(version.tokens), version.reach and self._scaled(version.reach))

    def _scaled_state(self, state: State) -> State:
        return State(*map(self._scaled, state))
