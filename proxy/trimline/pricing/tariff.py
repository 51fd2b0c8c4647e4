"""Prices a call as its provider does.

A model's usual prices change with the prompt's length, the service tier that was served, the region and the hour. If a
gateway states what it charged, that sets the level of the prices, unless the configuration has the model's own.
"""

import functools
import time
from datetime import UTC, datetime

from trimline.formats.answers import Usage
from trimline.formats.breakpoints import CACHE_CONTROL, LONGEST
from trimline.model_table import LOWEST_TIER_TOKENS, Terms, listing_of
from trimline.pricing.models import Model
from trimline.pricing.price import USUAL_OUTPUT, Pricing

_NO_USAGE = Usage(0, 0, 0)
_DAY_SECONDS = 24 * 3600
_SLOT_SECONDS = 1800  # Prices that depend on the hour change at a half hour.
# These apply where the price table has no price for the terms.
_USUAL_FACTORS = {
    ("service_tier", "flex"): 0.5,
    ("service_tier", "priority"): 2.0,
    ("service_tier", "fast"): 2.0,
    ("speed", "fast"): 2.0,
}
REGIONAL, _REGIONAL_FACTOR = ("inference_geo", "us"), 1.1


class Tariff:
    """The prices of one call. They also apply to the versions of its prompt that were not sent."""

    def __init__(self, model: Model, reported: Usage | None = None, sent_at: float | None = None) -> None:
        reported = reported or _NO_USAGE
        now = time.time()
        time_of_day = (now if sent_at is None else sent_at) % _DAY_SECONDS
        self._slot = int((now - now % _DAY_SECONDS + time_of_day) // _SLOT_SECONDS)  # An old log gets today's prices.
        self._model = model
        self._terms = reported.terms
        self._longest_share = reported.longest_prompt / reported.prompt if reported.longest_prompt else 1

        self.plain = model.rates.plain if model.rates else 0  # the dollars of an ordinary token, or 0 if unknown
        self.is_guess = bool(model.like) or (bool(self.plain and self._terms) and self._factors(reported)[2])
        if reported.stated_usd and reported.prompt and not model.has_own_price:
            self.plain = reported.stated_usd / self._call_in_tokens(reported)
            self.is_guess = not model.rates  # Then the prompt's share of that cost is a guess.

    def in_tokens(self, usage: Usage, pricing: Pricing) -> float:
        """Return a prompt's price in ordinary tokens. `pricing` is that of the lifetime that the request asked for."""
        if usage.written and usage.written_long is not None:  # The provider has said which lifetimes it gave.
            short = self._model.pricing
            share = min(usage.written_long / usage.written, 1)
            write = share * short.under(LONGEST[CACHE_CONTROL]).write + (1 - share) * short.write
            pricing = pricing._replace(write=write)
        return pricing.of_prompt(usage) * self._factors(usage)[0]

    def of_prompt(self, usage: Usage, pricing: Pricing) -> float:
        return self.plain * self.in_tokens(usage, pricing)

    def of_call(self, usage: Usage) -> float:
        """Return the dollars of a prompt and its reply."""
        return self.plain * self._call_in_tokens(usage)

    def _call_in_tokens(self, usage: Usage) -> float:
        rates = self._model.rates
        output = rates.output / rates.plain if rates else USUAL_OUTPUT
        return self.in_tokens(usage, self._model.pricing) + usage.completion * output * self._factors(usage)[1]

    def _factors(self, usage: Usage) -> tuple[float, float, bool]:
        prompt = LOWEST_TIER_TOKENS
        for start in listing_of(self._model.name).tier_starts:
            if usage.prompt * self._longest_share > start:
                prompt = start + 1
        return _factors(self._model.name, prompt, self._terms, self._slot)


@functools.lru_cache(maxsize=1024)
def _factors(name: str, prompt: int, terms: Terms, slot: int) -> tuple[float, float, bool]:
    """Return how many times the usual price the prompt and the reply cost, and whether that is a guess."""
    when = datetime.fromtimestamp(slot * _SLOT_SECONDS, UTC)
    usual, actual = listing_of(name), listing_of(name, prompt, terms, when)
    guessed = 1.0
    if actual == listing_of(name, prompt, (), when):
        for term in terms:
            is_prepaid = term[0] == "service_tier" and usual.maker == "anthropic"  # Its priority has no surcharge.
            guessed *= 1 if is_prepaid else _USUAL_FACTORS.get(term, 1)
    factor = guessed * (_REGIONAL_FACTOR if REGIONAL in terms else 1)
    if not (usual.input and usual.output and actual.input and actual.output):
        return factor, factor, guessed != 1
    return factor * actual.input / usual.input, factor * actual.output / usual.output, guessed != 1
