"""Finds the token counts that a provider reported for a logged request.

Each logger's usage object is flattened into counts under plain names. The first object that says anything about the
prompt cache is used, and the reply's own comes before a logger's copy. An object that has only totals is ignored,
because it would look like a cache miss.
"""

import json
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import Any

from trimline.formats.answers import Usage, with_price_facts
from trimline.formats.parts import Json
from trimline.replay.logs.records import by_plain_name, decoded, decoded_object, first_value, is_reply, plain_name
from trimline.replay.transcript import Warn
from trimline.text import exact_json

_USAGE_OBJECTS = ("usage", "usagemetadata", "usageobject", "tokenusage", "usagedetails")
_ATTRIBUTE = re.compile(r"(?:gen_ai\.usage|llm\.usage|llm\.token_count|ai\.usage)\.(.+)")
_NUMBER = re.compile(r"\d{1,12}(\.\d{1,20})?([eE]\+?0?\d)?")
_GROUPED = re.compile(r"(?!0)\d{1,3}([,.'’\s])\d{3}(\1\d{3}){0,2}")  # 1,200 or 1.200 or 1 200
_ZERO_DECIMALS = re.compile(r"[.,]00?$")
_AMBIGUOUS = re.compile(r"(?!0)\d{1,3}\.000")  # 2.000 is a whole number both as 2 and as 2000.
_NO_COUNT = re.compile(r"\D*|-1")  # Loggers write NaN, n/a and the like if they have no count.

_PROMPT = ("prompt", "prompttokens", "prompttokencount", "input", "inputtokens")
_COMPLETION = ("completion", "completiontokens", "candidatestokencount", "output", "outputtokens")
_TOTAL = ("total", "totaltokens")
_REASONING = ("outputreasoning", "outputreasoningtokens")
_THOUGHTS = "thoughtstokencount"
_ANTHROPIC_CACHE = ("cachereadinputtokens", "cachecreationinputtokens")
_CACHED = re.compile("(?<!un)(?<!non)cached|cacheread|cachehit")
_WRITTEN = re.compile("written|cachewrite|cachecreation|ephemeral")
_NOT_TOKENS = re.compile("cost|price|usd|rate|ratio|percent")


class _BadCount(Exception):
    """A count of tokens is not clearly one whole number."""


def usage_in(records: Sequence[Json], warn: Warn = lambda value, cause: None) -> Usage | None:
    """Return the reported usage of the call that these records describe, if they hold it."""
    if any(map(_has_another_requests_usage, records)):
        return None
    for record in records:
        attributes = {match[1]: record[match[0]] for match in map(_ATTRIBUTE.fullmatch, record) if match}
        for logged in _usage_objects(record, attributes):
            try:
                if usage := _to_usage(_counts(logged), is_attributes=logged is attributes):
                    return with_price_facts(usage, json.loads(exact_json.dumps(logged)))._replace(stated_usd=0)
            except _BadCount as error:
                warn(str(error), "is not clearly a whole number, so this usage is ignored. Use only digits, as in 2000")
    return None


def _has_another_requests_usage(record: Json) -> bool:
    """Return whether the usage is that of a request which Trimline rewrote, or of a reply from LiteLLM's own cache."""
    return "forwarded" in record or record.get("outcome") == "rewritten" or record.get("cache_hit") in (True, "True")


def _usage_objects(record: Json, attributes: Json) -> Iterator[Json]:
    """Yield each object that may be a usage, the most reliable first. `attributes` are a span's counts."""
    for name, value in record.items():
        if is_reply(name):
            yield from _usage_in_reply(value)
    yield attributes
    for holder in (record, record.get("metadata"), decoded_object(record.get("extra")).get("metadata")):
        yield from _usage_held_by(decoded_object(holder))
    yield {name: value for name, value in record.items() if "token" in name.lower()}


def _usage_in_reply(value: Any) -> Iterator[Json]:
    """Search a reply at any depth. A list of several messages is skipped, as each may have an earlier call's usage."""
    value = decoded(value)
    if isinstance(value, list) and len(value) == 1:
        yield from _usage_in_reply(value[0])
    elif isinstance(value, dict):
        yield from _usage_held_by(value)
        for each in value.values():
            yield from _usage_in_reply(each)


def _usage_held_by(record: Json) -> list[Json]:
    fields = by_plain_name(record)
    return [decoded_object(fields[name]) for name in _USAGE_OBJECTS if name in fields]


def _counts(logged: Json, prefix: str = "") -> dict[str, int]:
    """Return the token counts at any depth, each under the joined plain names of its path. Raises _BadCount."""
    counts: dict[str, int] = {}
    for name, value in logged.items():
        path = prefix + plain_name(name)
        value = decoded(value)
        if isinstance(value, dict):
            counts |= _counts(value, path)
        elif isinstance(value, str | exact_json.Number) and _is_count(path) and not _NO_COUNT.fullmatch(str(value)):
            count = _whole_number(value)
            if count is None:
                raise _BadCount(f'{name[:40]} "{str(value)[:40]}"')
            counts[path] = count
    return counts


@lru_cache(maxsize=4096)
def _is_count(name: str) -> bool:
    """Return whether the field with this plain name is a count of tokens that the bill depends on."""
    if _CACHED.search(name) or _WRITTEN.search(name):
        return not _NOT_TOKENS.search(name)
    return name in (*_PROMPT, *_COMPLETION, *_TOTAL, *_REASONING, _THOUGHTS)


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


def _to_usage(counts: dict[str, int], is_attributes: bool) -> Usage | None:
    prompt = first_value(counts, *_PROMPT)
    # If several counts match, the smaller ones are parts or copies of the largest.
    reads = [count for name, count in counts.items() if _CACHED.search(name)]
    written = max([count for name, count in counts.items() if _WRITTEN.search(name)], default=0)
    if prompt is None or not (reads or written):
        return None
    cached = max(reads, default=0)
    completion = first_value(counts, *_COMPLETION) or 0
    adds_up = first_value(counts, *_TOTAL) == prompt + completion
    counts_separately = not is_attributes and not adds_up and _excludes_cache(counts)
    if counts_separately or cached + written > prompt:
        prompt += cached + written
    if counts_separately:
        completion += first_value(counts, *_REASONING) or 0
    completion += counts.get(_THOUGHTS, 0)
    return Usage(prompt, cached, completion, written) if prompt else None


def _excludes_cache(counts: dict[str, int]) -> bool:
    """Return whether the prompt's count leaves out the cache's tokens, as only Langfuse's and Anthropic's do."""
    is_anthropic = "inputtokens" in counts and not counts.keys().isdisjoint(_ANTHROPIC_CACHE)
    return "input" in counts or (is_anthropic and "prompttokens" not in counts)
