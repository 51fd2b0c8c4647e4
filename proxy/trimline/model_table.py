"""Looks a model up in the price table that comes with genai-prices. Nothing is fetched from the network."""

import functools
import re
from datetime import UTC, datetime
from typing import NamedTuple

MILLION = 1e6  # Prices are stated for this many tokens.
LOWEST_TIER_TOKENS = 1000  # A prompt of this size is in every model's lowest price tier.

_VERSION = re.compile(r"(?<!\d)(\d{1,2})(?:[.-](\d{1,2}))?(?![\db])")
# What follows a model's own name: a snapshot's date, Bedrock's revision, or a label that comes and goes.
_TRAILER = re.compile(r"(?:[-@]\d{8}|-\d{4}-\d\d-\d\d|-v\d+(?::\d+)?|-latest|-preview|\[1m\])+$")
_ON_BEDROCK = re.compile(r"^(?:[a-z-]+\.){1,2}(?=[a-z])")  # as in us.anthropic.claude-…
_WORD = re.compile(r"[a-z]{2,}")
_SIZE = re.compile(r"(?<![a-z\d.])[\d.x]+b\b")
# Ollama's tags name a build. Hosts use a colon for a number, for a fine-tune and for a way of routing.
_HOSTED_TAG = re.compile(r"^ft:|:(?:\d+|beta|exacto|extended|floor|nitro|online|thinking)$")
_RUN_LOCALLY = ("ollama/", "ollama_chat/", "hosted_vllm/", "lm_studio/", "llamafile/")

Version = tuple[int, int]
# The fields of an answer that change its price, each with its value, such as ("service_tier", "flex").
Terms = tuple[tuple[str, str], ...]


class Listing(NamedTuple):
    """What the table says of a model. Prices are dollars for a million tokens."""

    window: int | None = None
    input: float | None = None
    cache_read: float | None = None
    cache_write: float | None = None
    output: float | None = None
    tier_starts: tuple[int, ...] = ()  # A prompt with more tokens than one of these has higher prices.
    maker: str = ""  # empty for a model that the table lacks
    like: str = ""  # the other model whose figures stand in for its own


class _Call(NamedTuple):
    """What a price depends on, besides the model."""

    prompt: int
    terms: Terms
    time: datetime


def load_table() -> None:
    """Load the table now. That takes a quarter of a second, which no request should wait for."""
    _families()
    listing_of("gpt-4o")


@functools.lru_cache(maxsize=1024)
def listing_of(name: str, prompt: int = LOWEST_TIER_TOKENS, terms: Terms = (), time: datetime | None = None) -> Listing:
    """Return what the table says of a model, with the prices for such a call. The default time is today's noon."""
    if is_local(name):
        return Listing()
    call = _Call(prompt, terms, time or datetime.now(UTC).replace(hour=12))
    bare, own = name.lower().rpartition("/")[2], own_name(name)
    listing = _listed(bare, call) or _hosted_by_aws(bare, own, call) or _listed(own, call)
    if listing and not listing.like:
        return listing

    # OpenRouter also lists variants, and models whose makers the table lacks. Its names are all in lower case.
    if listing:
        routed = _listed(f"{listing.maker}/{_VERSION.sub(_dotted, own, count=1)}", call, "openrouter")
        return routed._replace(maker=listing.maker, window=listing.window) if routed else listing
    like = _nearest_older(own)
    if older := like and _listed(like, call):
        return older._replace(like=like)
    routed = _listed(name.removeprefix("openrouter/"), call, "openrouter") if "/" in name and name.islower() else None
    return routed or Listing()


def is_local(name: str) -> bool:
    name = name.lower()
    return name.startswith(_RUN_LOCALLY) or (":" in name.rpartition("/")[2] and not _HOSTED_TAG.search(name))


def own_name(name: str) -> str:
    """Return a model's name as its maker has it, without what a gateway or a cloud adds."""
    name = _ON_BEDROCK.sub("", name.lower().rpartition("/")[2])
    return _TRAILER.sub("", name if name.startswith("ft:") else name.partition(":")[0])


def version_of(name: str) -> Version:
    """Return the version in an `own_name`, or (0, 0) if it has none."""
    match = _VERSION.search(name)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def _dotted(version: re.Match[str]) -> str:
    return version[0].replace("-", ".")


def _hosted_by_aws(name: str, own: str, call: _Call) -> Listing | None:
    """Return the listing of a model on Bedrock, which has its own prices."""
    hosted = _listed(name, call, "aws") if _ON_BEDROCK.match(name) else None
    original = hosted and _listed(own, call)
    if hosted and original:
        return hosted._replace(maker=original.maker)
    return hosted


def _nearest_older(own: str) -> str:
    """Return the nearest older model of the same name, or else of a shorter name: gpt-5.7-codex may be like gpt-5.6."""
    family, version = _family_of(own), version_of(own)
    while "#" in family:
        if older := [each for each in _families().get(family, ()) if each[0] < version]:
            return max(older)[1]
        family = family.rpartition("-")[0]
    return ""


def _family_of(own: str) -> str:
    return _VERSION.sub("#", own, count=1)


@functools.cache
def _families() -> dict[str, list[tuple[Version, str]]]:
    """Return the makers' own models with their versions, by their names without a version."""
    from genai_prices.data_snapshot import get_snapshot

    families: dict[str, list[tuple[Version, str]]] = {}
    for provider in get_snapshot().providers:
        for model in provider.models if provider.model_match else ():
            for name in {model.id.lower(), model.id.lower().rpartition("-")[0]}:
                if model.context_window and model.match.is_match(name):
                    families.setdefault(_family_of(own_name(name)), []).append((version_of(own_name(name)), name))
    return families


def _listed(name: str, call: _Call, host: str | None = None) -> Listing | None:
    from genai_prices import Usage, calc_price

    price = functools.partial(
        calc_price, model_ref=name, provider_id=host, genai_request_timestamp=call.time, price_context=dict(call.terms)
    )

    def dollars(**tokens: int) -> float:
        priced = price(Usage(input_tokens=call.prompt, **tokens))
        return float(priced.output_price if "output_tokens" in tokens else priced.input_price) * MILLION / call.prompt

    try:
        found = price(Usage(input_tokens=call.prompt))
        tiers = getattr(getattr(found.model_price, "input_mtok", None), "tiers", ())
        listing = Listing(
            window=found.model.context_window,
            input=dollars() or None,
            cache_read=dollars(cache_read_tokens=call.prompt),
            cache_write=dollars(cache_write_tokens=call.prompt),
            output=dollars(output_tokens=call.prompt),
            tier_starts=tuple([tier.start for tier in tiers]),
            maker=found.provider.id,
        )
    except (LookupError, ValueError):
        return None
    listed_name = found.model.id.lower()
    if any(size not in listed_name for size in _SIZE.findall(name)):
        return None  # This is a small model under a large one's name.

    # Many entries match whatever follows their name, although a word such as "fast" can make it another model.
    matches_any_ending = found.model.match.is_match(f"{name}-other")
    if matches_any_ending and set(_WORD.findall(own_name(name))) - set(_WORD.findall(listed_name)):
        return listing._replace(like=listed_name)
    return listing
