"""What a dialect must know of its API's answers. The defaults are what OpenAI's two APIs have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from trimline.wire.dialects.parts import Json

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error"}
_DELTA = 400  # characters in one event of a made-up stream


class Usage(NamedTuple):
    prompt: int
    cached: int  # a part of `prompt`
    completion: int
    written: int = 0  # to the cache; a part of `prompt` too


class Reply(NamedTuple):
    text: str
    finished: bool  # it ended by itself, with no call and no refusal


class Turn(NamedTuple):
    items: list[Json]  # as the next request's history would have them
    is_cut_off: bool = False  # by the limit on its length
    refuses: bool = False  # by the API's own signal


class Answers(ABC):
    stream_ends: tuple[bytes, ...]  # one stands in the last event of every whole stream, and none in a model's text

    @abstractmethod
    def usage(self, stated: Sequence[Json]) -> Usage:
        """From an answer's first and last `usage` objects."""

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        return json.dumps({"error": {"message": message, "type": kind, "param": None, "code": code}}).encode()

    @abstractmethod
    def error_event(self, body: bytes) -> bytes:
        """An error body as an event of a stream."""

    @abstractmethod
    def recap_call(self, model: str, prompt: str, most_tokens: int, params: Mapping[str, Any]) -> Json:
        """One user message and no optional field: every server and chat template accepts that."""

    @abstractmethod
    def recap_reply(self, body: Any) -> Reply:
        """Raises LookupError, TypeError or AttributeError for a body of another shape."""

    def turn(self, body: Any) -> Turn:
        """What the model did. Raises as `recap_reply` does."""
        reply = self.recap_reply(body)
        return Turn([{"role": "assistant", "content": reply.text}], is_cut_off=not reply.finished)

    @abstractmethod
    def made_up(self, request: Json, text: str, tokens: int) -> Json | list[str]:
        """For the echo upstream: an answer that says `text`, or its events if the request asks for a stream."""

    def made_up_count(self, tokens: int) -> Json:
        return {"input_tokens": tokens}


def stated_count(fields: Any, *names: str) -> int:
    """The first of these fields that holds a plausible number of tokens."""
    found = [fields.get(name) for name in names] if isinstance(fields, dict) else []
    return next((value for value in found if type(value) is int and 0 < value < 2**40), 0)


def with_reasoning(usage: Json, prompt: int, field: str) -> int:
    """Return the output tokens in `field`, and the reasoning that some providers count outside them."""
    output, details = stated_count(usage, field), usage.get(f"{field}_details")
    reasoning = stated_count(details, "reasoning_tokens") or stated_count(usage, "reasoning_tokens")
    if reasoning > output:  # so it cannot be a part of the output
        output += reasoning
    beyond_the_prompt = stated_count(usage, "total_tokens") - prompt if prompt else 0
    return max(output, beyond_the_prompt)


def deltas_of(text: str) -> list[str]:
    return [text[start : start + _DELTA] for start in range(0, len(text), _DELTA)]


def data_line(event: Json) -> str:
    return f"data: {json.dumps(event, ensure_ascii=False)}"


def named_events(events: Iterable[Json]) -> list[str]:
    return [f"event: {event['type']}\n{data_line(event)}" for event in events]
