"""What is known of a model: its window, its prices and its kind of cache. The one cost model is `Pricing.price`.

The facts come from the file's `models`, then from the table inside genai-prices, then from a cautious default.
Nothing is fetched.
"""

import dataclasses
import functools
from fnmatch import fnmatchcase
from typing import NamedTuple

from trimline.policy.schema import CachePrices, Models, ModelSettings

CACHE_MINIMUM = 1024  # tokens, below which providers cache nothing
USUAL_READ, USUAL_WRITE, USUAL_OUTPUT = 0.1, 1.25, 5.0  # as shares of the input price
_SAMPLE = 1000  # tokens: small enough for the lowest price tier
_LONGEST_NAME = 200
_FINDS = {"prefix": "any prefix sent before", "marks": "a prefix only where a request ended or was marked"}
# Shares are rounded against cutting, to a short list, so that a new price table seldom moves a cut.
_READS = (0, 0.01, 0.02, 0.025, 0.05, 0.1, 0.15, 0.2, 0.25, 0.33, 0.5, 0.75, 1)
_WRITES = (1, 1.25, 1.5, 2)


class Rates(NamedTuple):
    """Dollars for one token."""

    plain: float
    read: float  # from the prompt cache
    write: float  # into it
    output: float


class Pricing(NamedTuple):
    """A prompt cache, with its prices as shares of an ordinary prompt token's."""

    cache: str = "marks"  # prefix finds any prefix sent before; marks, only one that ended at a mark; or none
    read: float = USUAL_READ
    write: float = USUAL_WRITE
    minimum: int = CACHE_MINIMUM

    def price(self, tokens: float, cached: float) -> float:
        """Of a prompt whose first `cached` tokens the cache can find, in ordinary tokens."""
        if self.cache == "none" or tokens < self.minimum:
            return tokens
        cached = cached if cached >= self.minimum else 0
        return self.read * cached + self.write * (tokens - cached)

    def rounded(self) -> "Pricing":
        read = max(share for share in _READS if share <= self.read + 1e-6)
        return self._replace(read=read, write=next((x for x in _WRITES if x >= self.write - 1e-6), self.write))


NO_CACHE = Pricing("none", 1, 1)


class Model(NamedTuple):
    window: int | None
    rates: Rates | None  # None if nothing states a price
    pricing: Pricing
    needs_marks: bool  # it caches nothing unless the request has a cache mark
    takes_breakpoint: bool  # it is known to accept OpenAI's `prompt_cache_breakpoint`
    source: str  # models, genai-prices or default

    def pricing_for(self, *, marked: bool) -> Pricing:
        return NO_CACHE if self.needs_marks and not marked else self.pricing


def cache_in_words(model: Model, pricing: Pricing) -> str:
    if pricing.cache == "none":
        return "no prompt cache" + (", since the request has no cache_control mark" if model.needs_marks else "")
    return (
        f"a cache that finds {_FINDS[pricing.cache]}, from {pricing.minimum:,} tokens; "
        f"a read costs {pricing.read:.3g} of the input price and a write {pricing.write:.3g}"
    )


def load_table() -> None:
    """Takes a quarter of a second, which no request should wait for."""
    _listed("gpt-4o")


def model_named(name: str, models: Models = ()) -> Model:
    return _model(name[-_LONGEST_NAME:], models)


def assuming(prices: CachePrices, models: Models) -> Models:
    """With these cache prices for every model, described or not."""
    return tuple(dataclasses.replace(each, assumed=prices) for each in (*models, ModelSettings("*")))


@functools.lru_cache(maxsize=1024)
def _model(name: str, models: Models) -> Model:
    matching = (each for each in models if fnmatchcase(name.lower(), each.name.lower()))
    return model_from(name, next(matching, ModelSettings()))


def model_from(name: str, settings: ModelSettings) -> Model:
    listed, provider = _listed(name)
    is_claude = "claude" in name.lower() or provider == "anthropic"
    plain = listed.input if settings.input is None else settings.input
    read = _share(settings.cache_read, plain, _share(listed.cache_read, listed.input, USUAL_READ))
    write = _share(settings.cache_write, plain, _share(listed.cache_write, listed.input, USUAL_WRITE))
    write = max(write, 1)  # price lists write 0 for no surcharge, but a new token is never free
    output = _share(settings.output, plain, _share(listed.output, listed.input, USUAL_OUTPUT))
    if settings.cache_write is None and listed.cache_write is None and settings.cache == "prefix":
        write = 1  # such caches charge nothing for writing
    cache = settings.cache or ("marks" if write > 1 or is_claude else "prefix" if read < 1 else "none")
    own = NO_CACHE if cache == "none" else Pricing(cache, read, write)
    if cache == "none" and settings.assumed.read is not None:
        cache = "prefix"
    assumed = {key: value for key, value in settings.assumed._asdict().items() if value is not None}
    pricing = own if cache == "none" else own._replace(cache=cache, **assumed)
    rates = Rates(*(plain * share / 1e6 for share in (1, pricing.read, pricing.write, output))) if plain else None
    is_described = settings != ModelSettings(settings.name, settings.assumed)
    source = "models" if is_described else "genai-prices" if provider else "default"
    marks = cache == "marks"
    return Model(
        settings.window or listed.window, rates, pricing, marks and is_claude, marks and provider == "openai", source
    )


def _share(price: float | None, plain: float | None, otherwise: float) -> float:
    return otherwise if price is None or not plain else round(price / plain, 6)


def _listed(name: str) -> tuple[ModelSettings, str]:
    """With the provider, which is empty for a model that the table lacks."""
    from genai_prices import Usage, calc_price

    def dollars(**tokens: int) -> float:
        return float(calc_price(Usage(**tokens), model_ref=name).total_price) * 1e6 / _SAMPLE

    name = name.rpartition("/")[2]
    try:
        found = calc_price(Usage(input_tokens=_SAMPLE), model_ref=name)
        settings = ModelSettings(
            window=found.model.context_window,
            input=dollars(input_tokens=_SAMPLE) or None,
            cache_read=dollars(input_tokens=_SAMPLE, cache_read_tokens=_SAMPLE),
            cache_write=dollars(input_tokens=_SAMPLE, cache_write_tokens=_SAMPLE),
            output=dollars(output_tokens=_SAMPLE),
        )
    except (LookupError, ValueError):
        return ModelSettings(), ""
    return settings, found.provider.id
