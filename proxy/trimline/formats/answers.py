"""The interface of an API format for answers. The defaults are what OpenAI's two APIs have in common."""

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from trimline.formats.parts import Json, as_text, inner

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error"}
_DELTA_CHARS = 400  # in one event of a mock stream
_CACHED_FIELDS = ("cached_tokens", "prompt_cache_hit_tokens", "cache_read_input_tokens")
_WRITTEN_FIELDS = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_PRICED_TERMS = {
    "service_tier": ("flex", "priority", "fast", "ultrafast"),
    "speed": ("fast",),
    "inference_geo": ("us",),
}
_PRICE_FIELDS = (*_PRICED_TERMS, "cache_creation", "prompt_tokens_details", "cost")
_MAX_CALL_USD = 10_000

# A usage may have no field for the cache's writes, or none for the cache at all.
Omission = Literal["", "writes", "cache"]


class Usage(NamedTuple):
    prompt: int
    cached: int  # the part of `prompt` that was read from the cache
    completion: int
    written: int = 0  # the part of `prompt` that was written to the cache
    # An answer may say more about its price.
    written_long: int | None = None  # the part of `written` that has the longer lifetime
    longest_prompt: int = 0  # if `prompt` is the sum of several that the provider ran for one request
    terms: tuple[tuple[str, str], ...] = ()  # the fields that name a price list, such as `service_tier`
    stated_usd: float = 0  # what a gateway charged for the whole call
    omits: Omission = ""


class Reply(NamedTuple):
    text: str
    finished: bool  # It ended by itself, with no tool call and no refusal.


class ModelTurn(NamedTuple):
    items: list[Json]  # as the next request's history would have them
    is_cut_off: bool = False  # It reached the limit on its length.
    refuses: bool = False  # The API itself signals a refusal.


class Said(NamedTuple):
    """A text or a tool call in an answer, or a fragment of one."""

    tool: str  # It is empty for a text.
    text: str  # or the call's arguments


class AnswerFormat(ABC):
    stream_ends: tuple[bytes, ...]  # One is in the last event of every whole stream, and none in a model's text.

    @abstractmethod
    def usage(self, reported: Sequence[Json]) -> Usage:
        """Return the token counts in an answer's first and last `usage` objects, as `usage_of` gives them."""

    @abstractmethod
    def fragments(self, event: Json) -> Iterator[tuple[object, Said]]:
        """Yield what the model says in one event, or in a whole answer. Fragments with the same key belong together."""

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        return json.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}}).encode()

    @abstractmethod
    def error_event(self, body: bytes) -> bytes:
        """Return an error body as an event of a stream."""

    @abstractmethod
    def summary_call(self, model: str, prompt: str, max_tokens: int, params: Mapping[str, Any]) -> Json:
        """Return a request with one user message and no optional field, which every server accepts."""

    @abstractmethod
    def summary_reply(self, body: Any) -> Reply:
        """Return an answer's text. Raises LookupError, TypeError or AttributeError for a body of another shape."""

    def turn(self, body: Any) -> ModelTurn:
        """Return what the model did in an answer. Raises the same errors as `summary_reply`."""
        reply = self.summary_reply(body)
        return ModelTurn([{"role": "assistant", "content": reply.text}], is_cut_off=not reply.finished)

    @abstractmethod
    def mock_answer(self, request: Json, text: str, tokens: int) -> Json | list[str]:
        """Return the echo upstream's answer that says `text`, or its events if the request asks for a stream."""

    def mock_count(self, tokens: int) -> Json:
        return {"input_tokens": tokens}


def usage_of(answer: Json) -> Json | None:
    """Return the `usage` object of an answer or an event. The service tier that stands beside it is added to it."""
    usage = answer.get("usage")
    if not isinstance(usage, dict):
        return None
    return {"service_tier": answer["service_tier"], **usage} if "service_tier" in answer else usage


def openai_usage(usage: Json, prompt_field: str, output_field: str) -> Usage:
    """Read a usage whose count of the prompt includes the cache's tokens. Servers have many names for those."""
    details = inner(usage, f"{prompt_field}_details")
    fields = usage.keys() | details
    prompt, cached, written = reported_count(usage, prompt_field), 0, 0
    omits: Omission = "cache"
    if not fields.isdisjoint(_CACHED_FIELDS):
        cached, omits = reported_count(details, *_CACHED_FIELDS) or reported_count(usage, *_CACHED_FIELDS), "writes"
    if not fields.isdisjoint(_WRITTEN_FIELDS):
        written, omits = reported_count(details, *_WRITTEN_FIELDS) or reported_count(usage, *_WRITTEN_FIELDS), ""
    if cached + written > prompt > 0:  # This gateway counts as Anthropic does.
        prompt += cached + written
    output = _with_reasoning(usage, prompt, output_field)
    return with_price_facts(Usage(prompt, cached, output, written, omits=omits), usage)


def with_price_facts(counts: Usage, usage: Json) -> Usage:
    """Return the counts with what else a `usage` object says about their price."""
    if usage.keys().isdisjoint(_PRICE_FIELDS):
        return counts
    terms = [(name, usage[name]) for name, priced in _PRICED_TERMS.items() if usage.get(name) in priced]
    by_lifetime = inner(usage, "cache_creation") or inner(
        inner(usage, "prompt_tokens_details"), "cache_creation_token_details"
    )
    written_long = reported_count(by_lifetime, "ephemeral_1h_input_tokens") if by_lifetime else None
    stated = as_dollars(usage.get("cost"))
    if usage.get("is_byok"):  # OpenRouter's `cost` is then only its own fee.
        providers = as_dollars(inner(usage, "cost_details").get("upstream_inference_cost"))
        stated = providers and stated + providers
    if not (terms or by_lifetime or stated):
        return counts
    return counts._replace(written_long=written_long, terms=tuple(terms), stated_usd=stated)


def as_dollars(value: object) -> float:
    """Return the cost of one call, or 0 if the value is not a plausible one."""
    with contextlib.suppress(ValueError):
        if value and 0 < (dollars := float(as_text(value))) < _MAX_CALL_USD:
            return dollars
    return 0


def reported_count(fields: Any, *names: str) -> int:
    """Return the first of these fields that holds a plausible number of tokens, or 0."""
    if isinstance(fields, dict):
        for name in names:
            value = fields.get(name)
            if type(value) is int and 0 < value < 2**40:
                return value
    return 0


def _with_reasoning(usage: Json, prompt: int, field: str) -> int:
    """Return the output tokens in `field`, and the reasoning that some providers count outside them."""
    output, details = reported_count(usage, field), usage.get(f"{field}_details")
    reasoning = reported_count(details, "reasoning_tokens") or reported_count(usage, "reasoning_tokens")
    if reasoning > output:  # Then it cannot be a part of the output.
        output += reasoning
    beyond_the_prompt = reported_count(usage, "total_tokens") - prompt if prompt else 0
    return max(output, beyond_the_prompt)


def deltas_of(text: str) -> list[str]:
    return [text[start : start + _DELTA_CHARS] for start in range(0, len(text), _DELTA_CHARS)]


def data_line(event: Json) -> str:
    return f"data: {json.dumps(event, ensure_ascii=False)}"


def named_events(events: Iterable[Json]) -> list[str]:
    return [f"event: {event['type']}\n{data_line(event)}" for event in events]
