"""Finds a model's name in the table inside genai-prices. Nothing is fetched."""

import functools
import re
from typing import NamedTuple

MILLION = 1e6  # tokens, for which prices are stated
_SAMPLE = 1000  # tokens: small enough for the lowest price tier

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
    """Takes a quarter of a second, which no request should wait for."""
    _families()
    listing_of("gpt-4o")


@functools.lru_cache(maxsize=256)
def listing_of(name: str, prompt: int = _SAMPLE) -> Listing:
    """Return what the table says of a model, with the prices for a prompt of so many tokens."""
    if is_local(name):
        return Listing()
    name = name.lower().rpartition("/")[2]
    own = own_name(name)
    listing = _listed(name, prompt) or _hosted_by_aws(name, own, prompt) or _listed(own, prompt)
    if listing is None and (like := _nearest_older(own)) and (listing := _listed(like, prompt)):
        return listing._replace(like=like)
    return listing or Listing()


def is_local(name: str) -> bool:
    name = name.lower()
    return name.startswith(_RUN_LOCALLY) or (":" in name.rpartition("/")[2] and not _HOSTED_TAG.search(name))


def own_name(name: str) -> str:
    """As its maker calls it, without what a gateway or a cloud adds."""
    name = _ON_BEDROCK.sub("", name.lower().rpartition("/")[2])
    return _TRAILER.sub("", name if name.startswith("ft:") else name.partition(":")[0])


def version_of(name: str) -> Version:
    """Of an `own_name`. It is (0, 0) for one that has none."""
    match = _VERSION.search(name)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def _hosted_by_aws(name: str, own: str, prompt: int) -> Listing | None:
    """Bedrock has prices of its own. The rest is as the maker has it."""
    if not (_ON_BEDROCK.match(name) and (hosted := _listed(name, prompt, "aws"))):
        return None
    return hosted._replace(maker=made.maker) if (made := _listed(own, prompt)) else hosted


def _nearest_older(own: str) -> str:
    """Of the same name but for its version, or else of the next shorter name: gpt-5.7-codex may be like gpt-5.6."""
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
    """The makers' own models, each under every name that finds it."""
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
        return None  # a small model under a large one's name
    return listing
