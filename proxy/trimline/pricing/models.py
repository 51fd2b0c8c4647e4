"""What is known of a model: its context window, its prices and its kind of prompt cache.

The facts come from the configuration's `models`, then from the price table (`model_table.py`), and then from a cautious
default. The table lacks the limits on a prompt and on its cache, so those come from the makers' documents.
"""

import dataclasses
import functools
from typing import NamedTuple

from trimline.config.schema import CachePrices, Models, ModelSettings, model_matches
from trimline.formats.breakpoints import CACHE_BREAKPOINT, CACHE_CONTROL
from trimline.model_table import MILLION, Listing, is_local, listing_of, own_name, version_of
from trimline.pricing.price import (
    CACHE_LIFETIME,
    CACHE_MINIMUM,
    NO_CACHE,
    USUAL_OUTPUT,
    USUAL_READ,
    USUAL_WRITE,
    Pricing,
    Rates,
)

LONG_WINDOW = 1_000_000  # A beta header opens a window of this many tokens on Claude.

# Claude's shortest cached prefix: for each line of models, the version from which each figure holds.
_CLAUDE_MINIMUMS = {
    "opus": {(4, 5): 4096, (4, 7): 2048, (4, 8): 1024, (5, 0): 512},
    "sonnet": {(5, 5): 512},
    "haiku": {(0, 0): 2048, (4, 5): 4096, (5, 5): 512},
    "fable": {(0, 0): 512},
    "mythos": {(0, 0): 512},
}
_GPT_REPLY_TOKENS = 128_000  # A prompt may never take this part of the window.
_GPT_5_WINDOW = 400_000
_GPT_BLOCK_TOKENS = 128  # before gpt-5.6
_GPT_LIFETIME_SECONDS = 1800  # from gpt-5.6 on

_MAX_NAME_CHARS = 200
_FINDS = {"prefix": "finds any earlier prefix", "marks": "finds a prefix only at a breakpoint or a request's end"}
_SOURCES = {"models": "the file's models", "genai-prices": "genai-prices", "default": "unknown, so a cautious default"}


class ModelLimits(NamedTuple):
    max_prompt: int | None = None  # tokens, where that is less than the window
    reply_gives_way: bool = False  # The prompt and the limit on the reply may together exceed the window.
    has_long_window: bool = False  # for a caller that asks for it
    cache_minimum: int = CACHE_MINIMUM
    cache_lifetime: int = CACHE_LIFETIME
    cache_block: int = 1
    token_ratio: float = 1  # the tokens that it counts for each of ours
    has_our_tokenizer: bool = False


def _limits_of_claude(name: str) -> ModelLimits:
    own = own_name(name)
    version = version_of(own)
    minimums = next((figures for line, figures in _CLAUDE_MINIMUMS.items() if line in own), {})
    since = max([each for each in minimums if each <= version], default=None)
    return ModelLimits(
        reply_gives_way=version >= (4, 5),
        has_long_window=version >= (4, 0),
        cache_minimum=CACHE_MINIMUM if since is None else minimums[since],
        token_ratio=1.5 if version >= (4, 7) else 1.2,  # Claude 4.7 brought a new tokenizer.
    )


def _limits_of_gpt(name: str, window: int | None) -> ModelLimits:
    own = own_name(name)
    version = version_of(own) if own.startswith("gpt-") else (0, 0)
    if version >= (5, 6):
        return ModelLimits(
            max_prompt=window and window - _GPT_REPLY_TOKENS,
            cache_lifetime=_GPT_LIFETIME_SECONDS,
            has_our_tokenizer=True,
        )
    return ModelLimits(
        max_prompt=window - _GPT_REPLY_TOKENS if window == _GPT_5_WINDOW else None,
        cache_block=_GPT_BLOCK_TOKENS,
        has_our_tokenizer=True,
    )


class Model(NamedTuple):
    name: str  # under which the price table has it
    window: int | None
    limits: ModelLimits
    rates: Rates | None  # None if nothing states a price
    pricing: Pricing
    has_own_price: bool  # The configuration states it.
    needs_breakpoints: bool  # It caches nothing unless the request has a `cache_control` breakpoint.
    takes_breakpoint: bool  # It is known to accept OpenAI's `prompt_cache_breakpoint`.
    source: str  # models, genai-prices, assumed or default
    like: str  # the other model whose figures are assumed for it, if any
    same_as: str | None  # the model that this name is an alias of

    @property
    def breakpoint_field(self) -> str:
        return CACHE_BREAKPOINT if self.takes_breakpoint else CACHE_CONTROL

    @property
    def source_in_words(self) -> str:
        if self.source == "assumed":
            return f"assumed to be like {self.like}"
        return _SOURCES[self.source]


def cache_in_words(model: Model, pricing: Pricing) -> str:
    """Describe the prompt cache, in words that can follow "This model has"."""
    if pricing.cache == "none":
        return "no prompt cache" + (" for a request without a cache breakpoint" if model.needs_breakpoints else "")
    return (
        f"a prompt cache that {_FINDS[pricing.cache]}. It needs at least {pricing.minimum:,} tokens, and lasts "
        f"{pricing.lifetime:,} seconds. A read costs {pricing.read:.3g} times the input price, "
        f"and a write {pricing.write:.3g} times"
    )


def model_named(name: str, models: Models = ()) -> Model:
    return _model(name[-_MAX_NAME_CHARS:], models)


def assuming(prices: CachePrices, models: Models) -> Models:
    """Return `models` with these cache prices for every model, whether it is described or not."""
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
    limits = ModelLimits()
    if is_claude:
        limits = _limits_of_claude(name)
    elif maker == "openai":
        limits = _limits_of_gpt(name, listed.window)
    if settings.window:  # A configured window is taken as it stands.
        limits = limits._replace(max_prompt=None, reply_gives_way=False, has_long_window=False)

    plain = listed.input if settings.input is None else settings.input
    pricing = as_assumed(_pricing(settings, listed, plain, limits, is_claude), settings.assumed)
    pricing = pricing._replace(token_ratio=limits.token_ratio)
    if listed.tier_starts and listed.input:
        start = listed.tier_starts[0]
        factor = _share(listing_of(name, start + 1).input, listed.input, 1)
        pricing = pricing._replace(long_prompt=start, long_prompt_factor=factor)

    rates = None
    if plain:
        output = _share(settings.output, plain, _share(listed.output, listed.input, USUAL_OUTPUT))
        rates = Rates(*(plain * share / MILLION for share in (1, pricing.read, pricing.write, output)))

    if settings != ModelSettings(settings.name, settings.assumed):
        source = "models"
    elif like:
        source = "assumed"
    else:
        source = "genai-prices" if maker else "default"
    # The default for an unknown model is a cache of this kind too, but that is only a cautious price.
    is_known = is_claude or settings.cache or (listed.cache_write or 0) > (listed.input or 0)
    works_by_breakpoints = pricing.cache == "marks" and bool(is_known)
    return Model(
        name=name,
        window=settings.window or listed.window,
        limits=limits,
        rates=rates,
        pricing=pricing,
        has_own_price=settings.input is not None,
        needs_breakpoints=works_by_breakpoints and maker != "openai",
        takes_breakpoint=pricing.cache == "marks" and maker == "openai",
        source=source,
        like=like if settings.input is None else "",
        same_as=settings.same_as,
    )


def _pricing(
    settings: ModelSettings, listed: Listing, plain: float | None, limits: ModelLimits, is_claude: bool
) -> Pricing:
    read = _share(settings.cache_read, plain, _share(listed.cache_read, listed.input, USUAL_READ))
    write = _share(settings.cache_write, plain, _share(listed.cache_write, listed.input, USUAL_WRITE))
    write = max(write, 1)  # Price lists write 0 for no surcharge, but a new token is never free.
    if settings.cache_write is None and listed.cache_write is None and settings.cache == "prefix":
        write = 1  # Such caches charge nothing extra for writing.

    if settings.cache:
        cache = settings.cache
    elif write > 1 or is_claude:
        cache = "marks"
    else:
        cache = "prefix" if read < 1 else "none"
    if cache == "none":
        return NO_CACHE
    return Pricing(cache, read, write, limits.cache_minimum, limits.cache_lifetime, limits.cache_block)


def as_assumed(pricing: Pricing, assumed: CachePrices) -> Pricing:
    """Return the pricing with the assumed figures. A price for reading gives a cache to a model that has none."""
    if pricing.cache == "none":
        if assumed.read is None:
            return pricing
        pricing = pricing._replace(cache="prefix")
    return pricing._replace(**{key: value for key, value in assumed._asdict().items() if value is not None})


def _share(price: float | None, plain: float | None, default: float) -> float:
    """Return a price as a share of the ordinary input price, or the default if either is unknown."""
    return default if price is None or not plain else round(price / plain, 6)
