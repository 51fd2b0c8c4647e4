"""Looks a model up in the price table that comes with genai-prices. Nothing is fetched from the network."""

import functools
import re
from typing import NamedTuple

MILLION = 1e6  # Prices are stated for this many tokens.
_SAMPLE_TOKENS = 1000  # This is small enough for the lowest price tier.

_VERSION = re.compile(r"(?<!\d)(\d{1,2})(?:[.-](\d{1,2}))?(?![\db])")
# What follows a model's own name: a snapshot's date, Bedrock's revision, or a label that comes and goes.
_TRAILER = re.compile(r"(?:[-@]\d{8}|-\d{4}-\d\d-\d\d|-v\d+(?::\d+)?|-latest|-preview|\[1m\])+$")
_ON_BEDROCK = re.compile(r"^(?:[a-z-]+\.){1,2}(?=[a-z])")  # as in us.anthropic.claude-…
_SIZE = re.compile(r"(?<![a-z\d.])[\d.x]+b\b")
# Ollama's tags name a build. Hosts use a colon for a number, for a fine-tune and for a way of routing.
_HOSTED_TAG = re.compile(r"^ft:|:(?:\d+|beta|exacto|extended|floor|nitro|online|thinking)$")
_RUN_LOCALLY = ("ollama/", "ollama_chat/", "hosted_vllm/", "lm_studio/", "llamafile/")

Version = tuple[int, int]


class Listing(NamedTuple):
    """What the table says of a model. Prices are dollars for a million tokens."""

    window: int | None = None
    input: float | None = None
    cache_read: float | None = None
    cache_write: float | None = None
    output: float | None = None
    maker: str = ""  # empty for a model that the table lacks
    like: str = ""  # the older model whose figures stand in for its own


def load_table() -> None:
    """Load the table now. That takes a quarter of a second, which no request should wait for."""
    _families()
    listing_of("gpt-4o")


@functools.lru_cache(maxsize=256)
def listing_of(name: str, prompt: int = _SAMPLE_TOKENS) -> Listing:
    """Return what the table says of a model, with the prices for a prompt of so many tokens."""
    if is_local(name):
        return Listing()
    name = name.lower().rpartition("/")[2]
    own = own_name(name)
    listing = _listed(name, prompt) or _hosted_by_aws(name, own, prompt) or _listed(own, prompt)
    if listing:
        return listing
    like = _nearest_older(own)
    older = _listed(like, prompt) if like else None
    return older._replace(like=like) if older else Listing()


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


def _hosted_by_aws(name: str, own: str, prompt: int) -> Listing | None:
    """Return the listing of a model on Bedrock, which has its own prices."""
    hosted = _listed(name, prompt, "aws") if _ON_BEDROCK.match(name) else None
    original = hosted and _listed(own, prompt)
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


def _listed(name: str, prompt: int, host: str | None = None) -> Listing | None:
    from genai_prices import Usage, calc_price

    def dollars(**tokens: int) -> float:
        priced = calc_price(Usage(input_tokens=prompt, **tokens), model_ref=name, provider_id=host)
        return float(priced.output_price if "output_tokens" in tokens else priced.input_price) * MILLION / prompt

    try:
        found = calc_price(Usage(input_tokens=prompt), model_ref=name, provider_id=host)
        listing = Listing(
            window=found.model.context_window,
            input=dollars() or None,
            cache_read=dollars(cache_read_tokens=prompt),
            cache_write=dollars(cache_write_tokens=prompt),
            output=dollars(output_tokens=prompt),
            maker=found.provider.id,
        )
    except (LookupError, ValueError):
        return None
    if any(size not in found.model.id.lower() for size in _SIZE.findall(name)):
        return None  # This is a small model under a large one's name.
    return listing
