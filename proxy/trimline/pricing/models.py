"""What is known of a model: its window, its prices and its kind of cache.

The facts come from the file's `models`, then from the table inside genai-prices, then from a cautious default.
Nothing is fetched.
"""

import dataclasses
import functools
from fnmatch import fnmatchcase
from typing import NamedTuple

from trimline.policy.schema import CachePrices, Models, ModelSettings
from trimline.pricing.price import NO_CACHE, USUAL_OUTPUT, USUAL_READ, USUAL_WRITE, Pricing, Rates

_SAMPLE = 1000  # tokens: small enough for the lowest price tier
_MILLION = 1e6  # tokens, for which prices are stated
_LONGEST_NAME = 200
_FINDS = {"prefix": "any prefix sent before", "marks": "a prefix only where a request ended or was marked"}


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
    pricing = _as_assumed(_pricing(settings, listed, plain, is_claude), settings.assumed)

    rates = None
    if plain:
        output = _share(settings.output, plain, _share(listed.output, listed.input, USUAL_OUTPUT))
        rates = Rates(*(plain * share / _MILLION for share in (1, pricing.read, pricing.write, output)))

    source = "genai-prices" if provider else "default"
    if settings != ModelSettings(settings.name, settings.assumed):
        source = "models"
    by_marks = pricing.cache == "marks"
    return Model(
        window=settings.window or listed.window,
        rates=rates,
        pricing=pricing,
        needs_marks=by_marks and is_claude,
        takes_breakpoint=by_marks and provider == "openai",
        source=source,
    )


def _pricing(settings: ModelSettings, listed: ModelSettings, plain: float | None, is_claude: bool) -> Pricing:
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
    return NO_CACHE if cache == "none" else Pricing(cache, read, write)


def _as_assumed(pricing: Pricing, assumed: CachePrices) -> Pricing:
    """A price for reading gives a cache to a model that has none."""
    if pricing.cache == "none":
        if assumed.read is None:
            return pricing
        pricing = pricing._replace(cache="prefix")
    return pricing._replace(**{key: value for key, value in assumed._asdict().items() if value is not None})


def _share(price: float | None, plain: float | None, otherwise: float) -> float:
    return otherwise if price is None or not plain else round(price / plain, 6)


def _listed(name: str) -> tuple[ModelSettings, str]:
    """With the provider, which is empty for a model that the table lacks."""
    from genai_prices import Usage, calc_price

    def dollars(**tokens: int) -> float:
        return float(calc_price(Usage(**tokens), model_ref=name).total_price) * _MILLION / _SAMPLE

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
