"""The price of a prompt, which the cut, the ledger and replay all use.

The cut measures prices in ordinary prompt tokens, so that it needs no dollar price. `Rates` turns tokens into dollars.
"""

from typing import NamedTuple

from trimline.formats.answers import Usage
from trimline.formats.breakpoints import CACHE_BREAKPOINT, CACHE_CONTROL, LONGEST, Breakpoint

CACHE_MINIMUM = 1024  # tokens, below which most models cache nothing
CACHE_LIFETIME = 300  # seconds from the last use: Anthropic's default, and the low end of OpenAI's
# As shares of the input price
USUAL_READ, USUAL_WRITE, USUAL_OUTPUT = 0.1, 1.25, 5.0
_LONG_WRITES = {CACHE_CONTROL: 2.0, CACHE_BREAKPOINT: 2.5}  # the price of a write with the longest lifetime

# Shares are rounded against cutting, to a short list, so that a new price table seldom moves a cut.
_READS = (0, 0.01, 0.02, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.33, 0.5, 0.75, 1)
_WRITES = (1, 1.25, 1.5, 2)
_ROUNDING_ERROR = 1e-6
_COUNTING_ERROR_TOKENS = 12  # by which we may misplace the end of a prefix


class Pricing(NamedTuple):
    """A prompt cache, with its prices as shares of an ordinary prompt token's."""

    cache: str = "marks"  # "prefix" finds any earlier prefix, "marks" only one that ended at a breakpoint, or "none"
    read: float = USUAL_READ
    write: float = USUAL_WRITE
    minimum: int = CACHE_MINIMUM
    lifetime: int = CACHE_LIFETIME
    block: int = 1  # It finds only whole blocks of this many tokens.
    # The cut allows for higher prices beyond a length. A bill has them from the price table: see `tariff.py`.
    long_prompt: int = 0  # the tokens beyond which a whole prompt costs more
    long_prompt_factor: float = 1
    token_ratio: float = 1  # the tokens that the model counts for each of ours

    def may_cache(self, tokens: int) -> bool:
        """Return whether a prompt may be long enough to be cached. No provider counts twice the tokens that we do."""
        return 2 * tokens >= self.minimum

    def in_blocks(self, found: int) -> int:
        """Round down to whole blocks. Near a block's end our count is too rough, so this gives the expected value."""
        if self.block == 1:
            return found
        highest = found + _COUNTING_ERROR_TOKENS
        chance_of_last_block = min(highest % self.block / (2 * _COUNTING_ERROR_TOKENS), 1)
        return max(round((highest // self.block - 1 + chance_of_last_block) * self.block), 0)

    def usage(self, tokens: int, found: int, reach: int | None = None) -> Usage:
        """Return what the provider would report for a prompt whose first `found` tokens are in its cache.

        If the cache needs breakpoints, `reach` is the tokens up to the last one.
        """
        reach = tokens if reach is None else min(reach, tokens)
        if self.cache == "none" or reach < self.minimum:
            return Usage(tokens, 0, 0)
        cached = min(found, reach) if found >= self.minimum else 0
        return Usage(tokens, cached, 0, reach - cached)

    def price(self, tokens: int, found: int) -> float:
        """Return the price of such a prompt, in ordinary tokens."""
        return self.of_prompt(self.usage(tokens, found)) * self.factor_for(tokens)

    def factor_for(self, tokens: int) -> float:
        """Return how many times the usual prices a prompt of this length costs."""
        return self.long_prompt_factor if tokens * self.token_ratio > self.long_prompt else 1

    def of_prompt(self, usage: Usage) -> float:
        return _price(usage, 1, self.read, self.write)

    def under(self, breakpoint: Breakpoint) -> "Pricing":
        """Return the pricing under this breakpoint. One that lasts longer costs more to write."""
        if self.cache != "marks" or breakpoint.lifetime <= self.lifetime:
            return self
        is_longest = breakpoint.lifetime >= LONGEST[breakpoint.field].lifetime
        write = _LONG_WRITES[breakpoint.field] if is_longest else self.write
        return self._replace(lifetime=breakpoint.lifetime, write=max(self.write, write))

    def rounded(self) -> "Pricing":
        read = max(share for share in _READS if share <= self.read + _ROUNDING_ERROR)
        write = next((share for share in _WRITES if share >= self.write - _ROUNDING_ERROR), self.write)
        return self._replace(read=read, write=write)


NO_CACHE = Pricing("none", 1, 1)


class Rates(NamedTuple):
    """The price of one token."""

    plain: float
    read: float  # from the prompt cache
    write: float  # into it
    output: float

    def of_prompt(self, usage: Usage) -> float:
        return _price(usage, self.plain, self.read, self.write)

    def of_call(self, usage: Usage) -> float:
        """Return the price of a summary call with its reply. Other replies cost the same under every policy."""
        return self.of_prompt(usage) + usage.completion * self.output

    def rounded(self) -> "Rates":
        """Round to one digit, so that a new price table seldom moves a cut."""
        return Rates(*(float(f"{rate:.1g}") for rate in self))


def summary_rates(writer: Rates | None, reader: Rates | None) -> Rates:
    """Return the rates of the model that writes a summary, in ordinary prompt tokens of the model that reads it.

    Unless both are known, the two are taken to be equally expensive.
    """
    if not (writer and reader):
        return Rates(1, USUAL_READ, USUAL_WRITE, USUAL_OUTPUT)
    return Rates(*(rate / reader.plain for rate in writer))


def _price(usage: Usage, plain: float, read: float, write: float) -> float:
    uncached = max(usage.prompt - usage.cached - usage.written, 0)
    return uncached * plain + usage.cached * read + usage.written * write
