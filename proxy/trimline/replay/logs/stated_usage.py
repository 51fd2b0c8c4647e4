"""Finds the tokens that a provider stated for a logged request.

Every spelling is read as counts by their plain names. The first that says anything of the cache is taken, the reply's
own before a logger's copy. A total alone is not: it would pass for a miss.
"""

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

from trimline.replay.logs.members import by_plain_name, decoded, decoded_object, first_stated, is_reply, plain_name
from trimline.replay.transcript import Warn
from trimline.text import exact_json
from trimline.wire.dialects.answers import Usage
from trimline.wire.dialects.parts import Json

_HOLDERS = ("usage", "usagemetadata", "usageobject", "tokenusage", "usagedetails")
_ATTRIBUTE = re.compile(r"(?:gen_ai\.usage|llm\.usage|llm\.token_count|ai\.usage)\.(.+)")
_NUMBER = re.compile(r"\d{1,12}(\.\d{1,20})?([eE]\+?0?\d)?")
_GROUPED = re.compile(r"(?!0)\d{1,3}([,.'’\s])\d{3}(\1\d{3}){0,2}")  # 1,200 or 1.200 or 1 200
_ZERO_DECIMALS = re.compile(r"[.,]00?$")
_AMBIGUOUS = re.compile(r"(?!0)\d{1,3}\.000")  # 2.000 is a whole number both as 2 and as 2000
_NO_COUNT = re.compile(r"\D*|-1")  # how loggers write that they have none: NaN, n/a and the like

_PROMPT = ("prompt", "prompttokens", "prompttokencount", "input", "inputtokens")
_COMPLETION = ("completion", "completiontokens", "candidatestokencount", "output", "outputtokens")
_TOTAL = ("total", "totaltokens")
_REASONING = ("outputreasoning", "outputreasoningtokens")
_THOUGHTS = "thoughtstokencount"
_NAMED = frozenset((*_PROMPT, *_COMPLETION, *_TOTAL, *_REASONING, _THOUGHTS))
_ANTHROPICS = ("cachereadinputtokens", "cachecreationinputtokens")
_CACHED = re.compile("(?<!un)(?<!non)cached|cacheread|cachehit")
_WRITTEN = re.compile("written|cachewrite|cachecreation|ephemeral")
_NOT_TOKENS = re.compile("cost|price|usd|rate|ratio|percent")


class _BadCount(Exception):
    """A count of tokens is stated, but not as one whole number."""


def usage_in(records: Sequence[Json], warn: Warn = lambda value, cause: None) -> Usage | None:
    if any(map(_is_about_another_request, records)):
        return None
    for record in records:
        for stated, is_attributes in _statements(record):
            try:
                if usage := _usage(_counts(stated), is_attributes):
                    return usage
            except _BadCount as error:
                warn(str(error), "is not clearly a whole number, so this usage is not used. Write digits only, as 2000")
    return None


def _is_about_another_request(record: Json) -> bool:
    """Trimline records the usage of what it forwarded, and LiteLLM that of the reply which it had kept."""
    return "forwarded" in record or record.get("outcome") == "rewritten" or record.get("cache_hit") in (True, "True")


def _statements(record: Json) -> Iterator[tuple[Json, bool]]:
    """Each with whether it is from a span's attributes."""
    for name, value in record.items():
        if is_reply(name):
            yield from ((usage, False) for usage in _in_reply(value))
    matches = {name: _ATTRIBUTE.fullmatch(name) for name in record}
    yield {match[1]: record[name] for name, match in matches.items() if match}, True
    extra = decoded_object(record.get("extra"))
    for place in (record, decoded_object(record.get("metadata")), decoded_object(extra.get("metadata"))):
        yield from ((usage, False) for usage in _held_by(place))
    yield {name: value for name, value in record.items() if "token" in name.lower()}, False


def _in_reply(value: Any) -> Iterator[Json]:
    """A list of several messages is passed over, since each may have the usage of an earlier request."""
    value = decoded(value)
    if isinstance(value, list) and len(value) == 1:
        yield from _in_reply(value[0])
    elif isinstance(value, dict):
        yield from _held_by(value)
        for member in value.values():
            yield from _in_reply(member)


def _held_by(record: Json) -> list[Json]:
    members = by_plain_name(record)
    return [decoded_object(members[name]) for name in _HOLDERS if name in members]


def _counts(stated: Json, path: str = "") -> dict[str, int]:
    counts: dict[str, int] = {}
    for name, value in stated.items():
        value = decoded(value)
        if isinstance(value, dict):
            counts |= _counts(value, path + plain_name(name))
        elif isinstance(value, str | exact_json.Number) and _is_count(path + plain_name(name)):
            if _NO_COUNT.fullmatch(str(value)):
                continue
            count = _whole_number(value)
            if count is None:
                raise _BadCount(f'{name[:40]} "{str(value)[:40]}"')
            counts[path + plain_name(name)] = count
    return counts


@lru_cache(maxsize=4096)
def _is_count(name: str) -> bool:
    """Return whether the member with this plain name is a count of tokens that the bill depends on."""
    if _CACHED.search(name) or _WRITTEN.search(name):
        return not _NOT_TOKENS.search(name)
    return name in _NAMED


def _whole_number(value: str | exact_json.Number) -> int | None:
    """Return the one whole number that a value can mean, or None. No count is 1.2, so the text 1.200 means 1200."""
    text = str(value).strip()
    if text.isdecimal() and len(text) <= 12:
        return int(text)
    if isinstance(value, str):
        if _AMBIGUOUS.fullmatch(text):
            return None
        text = _ZERO_DECIMALS.sub("", text)
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
    if not _NUMBER.fullmatch(text):
        return None
    number = Decimal(text)
    return int(number) if number == int(number) else None


def _usage(counts: dict[str, int], is_attributes: bool) -> Usage | None:
    prompt = first_stated(counts, *_PROMPT)
    cached = _greatest(counts, _CACHED)
    written = _greatest(counts, _WRITTEN) or 0
    if prompt is None or (cached is None and not written):
        return None
    cached = cached or 0
    completion = first_stated(counts, *_COMPLETION) or 0
    adds_up = first_stated(counts, *_TOTAL) == prompt + completion
    counts_apart = not is_attributes and not adds_up and _has_separate_counts(counts)
    if counts_apart or cached + written > prompt:
        prompt += cached + written
    if counts_apart:
        completion += first_stated(counts, *_REASONING) or 0
    completion += counts.get(_THOUGHTS, 0)
    return Usage(prompt, cached, completion, written) if prompt else None


def _greatest(counts: dict[str, int], names: re.Pattern[str]) -> int | None:
    """The others are parts or copies of it."""
    return max((count for name, count in counts.items() if names.search(name)), default=None)


def _has_separate_counts(counts: dict[str, int]) -> bool:
    """Langfuse's "input" and Anthropic's "input_tokens" leave out the cache's tokens. All others include them."""
    is_anthropics = "inputtokens" in counts and not counts.keys().isdisjoint(_ANTHROPICS)
    return "input" in counts or (is_anthropics and "prompttokens" not in counts)
