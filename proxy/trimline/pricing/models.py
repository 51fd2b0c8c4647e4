"""What is known of a model: its window, its prices and its kind of cache.

The facts come from the file's `models`, then from `model_table`, then from a cautious default.
"""

import dataclasses
import functools
from typing import NamedTuple

from trimline.model_table import MILLION, Listing, is_local, listing_of
from trimline.policy.schema import CachePrices, Models, ModelSettings, model_matches
from trimline.pricing.makers import Limits, limits_of_claude, limits_of_gpt
from trimline.pricing.price import NO_CACHE, USUAL_OUTPUT, USUAL_READ, USUAL_WRITE, Pricing, Rates

_LONGEST_NAME = 200
_FINDS = {"prefix": "any prefix sent before", "marks": "a prefix only where a request ended or was marked"}
_SOURCES = {"models": "the file's models", "genai-prices": "genai-prices", "default": "unknown, so a cautious default"}


class Model(NamedTuple):
    window: int | None
    limits: Limits
    rates: Rates | None  # None if nothing states a price
    pricing: Pricing
    is_claude: bool
    takes_breakpoint: bool  # it is known to accept OpenAI's `prompt_cache_breakpoint`
    source: str  # models, genai-prices, assumed or default
    like: str  # the older model whose figures are assumed for it, if any
    same_as: str | None  # the model that this name is an alias of

    @property
    def needs_marks(self) -> bool:
        """It caches nothing unless the request has a cache mark."""
        return self.is_claude and self.pricing.cache == "marks"

    def pricing_under(self, used: Pricing) -> Pricing:
        """The prices that a request `used` are rounded, but only they tell of marks that last longer than usual."""
        if used.lifetime > self.pricing.lifetime and used.write > self.pricing.write:
            return self.pricing._replace(write=used.write, lifetime=used.lifetime)
        return self.pricing

    def rates_under(self, used: Pricing) -> Rates | None:
        return self.rates and self.rates._replace(write=self.rates.plain * self.pricing_under(used).write)

    @property
    def source_in_words(self) -> str:
        if self.source == "assumed":
            return f"assumed to be like {self.like}"
        return _SOURCES[self.source]


def cache_in_words(model: Model, pricing: Pricing) -> str:
    if pricing.cache == "none":
        return "no prompt cache" + (", since the request has no cache_control mark" if model.needs_marks else "")
    return (
        f"a cache that finds {_FINDS[pricing.cache]}, from {pricing.minimum:,} tokens, "
        f"for {pricing.lifetime:,} seconds; "
        f"a read costs {pricing.read:.3g} of the input price and a write {pricing.write:.3g}"
    )


def model_named(name: str, models: Models = ()) -> Model:
    return _model(name[-_LONGEST_NAME:], models)


def assuming(prices: CachePrices, models: Models) -> Models:
    """With these cache prices for every model, described or not."""
    return tuple(dataclasses.replace(each, assumed=prices) for each in (*models, ModelSettings("*")))


@functools.lru_cache(maxsize=1024)
def _model(name: str, models: Models) -> Model:
    matching = (each for each in models if model_matches(name, each.name))
    return model_from(name, next(matching, ModelSettings()))


def model_from(name: str, settings: ModelSettings) -> Model:
    name = settings.same_as or name
    listed = listing_of(name)
    maker, like = listed.maker, listed.like
    is_claude = "claude" in name.lower() and not is_local(name)
    limits = Limits()
    if is_claude:
        limits = limits_of_claude(name)
    elif maker == "openai":
        limits = limits_of_gpt(name, listed.window)
    if settings.window:  # the file's word is taken as it stands
        limits = limits._replace(most_prompt=None, reply_gives_way=False, has_long_window=False)

    plain = listed.input if settings.input is None else settings.input
    pricing = as_assumed(_pricing(settings, listed, plain, limits, is_claude), settings.assumed)

    rates = None
    if plain:
        output = _share(settings.output, plain, _share(listed.output, listed.input, USUAL_OUTPUT))
        rates = Rates(*(plain * share / MILLION for share in (1, pricing.read, pricing.write, output)))

    source = "assumed" if like else "genai-prices" if maker else "default"
    if settings != ModelSettings(settings.name, settings.assumed):
        source = "models"
    return Model(
        window=settings.window or listed.window,
        limits=limits,
        rates=rates,
        pricing=pricing,
        is_claude=is_claude,
        takes_breakpoint=pricing.cache == "marks" and maker == "openai",
        source=source,
        like=like if settings.input is None else "",
        same_as=settings.same_as,
    )


def _pricing(settings: ModelSettings, listed: Listing, plain: float | None, limits: Limits, is_claude: bool) -> Pricing:
    read = _share(settings.cache_read, plain, _share(listed.cache_read, listed.input, USUAL_READ))
    write = _share(settings.cache_write, plain, _share(listed.cache_write, listed.input, USUAL_WRITE))
    write = max(write, 1)  # price lists write 0 for no surcharge, but a new token is never free
    if settings.cache_write is None and listed.cache_write is None and settings.cache == "prefix":
        write = 1  # such caches charge nothing for writing

    if settings.cache:
        cache = settings.cache
    elif write > 1 or is_claude:
        cache = "marks"
    else:
        cache = "prefix" if read < 1 else "none"
    return (
        NO_CACHE
        if cache == "none"
        else Pricing(cache, read, write, limits.cache_minimum, limits.cache_lifetime, limits.cache_block)
    )


def as_assumed(pricing: Pricing, assumed: CachePrices) -> Pricing:
    """A price for reading gives a cache to a model that has none."""
    if pricing.cache == "none":
        if assumed.read is None:
            return pricing
        pricing = pricing._replace(cache="prefix")
    return pricing._replace(**{key: value for key, value in assumed._asdict().items() if value is not None})


def _share(price: float | None, plain: float | None, otherwise: float) -> float:
    return otherwise if price is None or not plain else round(price / plain, 6)
