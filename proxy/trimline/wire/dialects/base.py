"""What a dialect must know of its API. The defaults are what OpenAI's two have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from trimline.text import exact_json
from trimline.wire.body import parse
from trimline.wire.dialects import parts
from trimline.wire.dialects.parts import Json
from trimline.wire.message import Block, Count, Message

Fields = Mapping[str, bytes]  # of a body, all but its history
# What signed thinking needs once a cut has changed the prefix that it is bound to: nothing, to be taken out here, a
# field that has the provider drop it, or no cut at all.
Stale = Literal["keep", "strip", "drop", "refuse"]

_SETTINGS = ("cache_control", "prompt_cache_options", "thinking")
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error"}


class Usage(NamedTuple):
    prompt: int
    cached: int  # a part of `prompt`
    completion: int
    written: int = 0  # to the cache; a part of `prompt` too


class Reply(NamedTuple):
    text: str
    finished: bool  # it ended by itself, with no call and no refusal


class Dialect(ABC):
    name: str
    route: str  # how its path ends
    counting_route = ""  # what follows that, to count a request's tokens and not answer it
    compacting_route = ""
    history_field: str
    fixed_fields: tuple[str, ...]  # the rest of the prompt, which no rewrite changes
    reply_fields: tuple[str, ...]  # that limit the reply's tokens
    stream_ends: tuple[bytes, ...]  # one stands in the last event of every whole stream, and none in a model's text
    state_fields: tuple[str, ...] = ()  # that name a history which the provider holds
    # They say whose a request is and where its text may go, which holds for a summary of it too.
    caller_fields: tuple[str, ...] = ("user", "safety_identifier", "provider")
    text_type = "text"  # of a user's text part
    alternates = False  # servers may demand that user and assistant take turns
    system_follows_user = False  # a system message cannot open the history
    joins_items = False  # several items may make one message
    needs_history = True  # otherwise a bare string may stand for it

    @property
    def prompt_fields(self) -> tuple[str, ...]:
        """What a recording keeps beside the history: all that a rewrite reads."""
        return ("model", *self.fixed_fields, *self.reply_fields, *self.state_fields, *_SETTINGS)

    def reply_limit(self, fields: Fields) -> int:
        """0 if the request names none."""
        return next((int(raw) for name in self.reply_fields if (raw := fields.get(name, b"")[:12]).isdigit()), 0)

    def rests_on_provider(self, fields: Fields) -> bool:
        """Whether part of the history is held by the provider."""
        return is_set(fields, *self.state_fields)

    def resumes(self, fields: Fields) -> bool:
        """Whether the request must match an earlier one, but for the reply so far."""
        return False

    def stale_thinking(self, fields: Fields, model: str) -> Stale:
        return "keep"

    def dropping_stale(self, fields: Fields) -> tuple[dict[str, bytes], dict[bytes, bytes]]:
        """For `drop`: the fields to set, and the values to add to headers."""
        return {}, {}

    def group(self, items: Sequence[bytes]) -> list[Sequence[bytes]]:
        """The items of each message. Its `raw` is those, with commas between."""
        return [(item,) for item in items]

    @abstractmethod
    def read(self, raw: bytes, count: Count) -> Message:
        """Raises UnknownShape or BadRequest."""

    def text_field(self, message: Json) -> str:
        return "content"

    def with_texts(self, raw: bytes, texts: Sequence[str | None]) -> bytes:
        """Replaces each of the message's texts. None removes that part."""
        message = parse(raw, 2)
        field = self.text_field(message)
        return exact_json.encode(message | {field: parts.with_texts(message[field], iter(texts))})

    def with_blocks(self, raw: bytes, blocks: Sequence[Block]) -> bytes:
        """Puts text around a user message's own."""
        message = parse(raw, 2)
        return exact_json.encode(
            message | {"content": parts.surrounded(message.get("content"), blocks, self.text_type)}
        )

    def with_marker(self, raw: bytes, source: bytes) -> bytes:
        """Puts the last cache mark of the message `source` at the end of this one, if that can hold one."""
        message = parse(raw, 2)
        field = self.text_field(message)
        if not (content := parts.as_parts(message.get(field), self.text_type)):
            return raw
        mark = parts.markers_in(parse(b"[%b]" % source, 1))[-1]
        return exact_json.encode(message | {field: [*content[:-1], content[-1] | mark]})

    def without_thinking(self, raw: bytes) -> bytes:
        """Takes the signed blocks out of an assistant message, unless nothing else is in it."""
        return raw

    def new_message(self, role: str, text: str) -> bytes:
        return exact_json.encode({"role": role, "content": text})

    def metadata(self, raw: bytes) -> bytes:
        """Everything but the text, which no edit may change."""
        message = parse(raw, 2)
        content = message.pop(self.text_field(message), None)
        return exact_json.encode([message, parts.without_texts(content)])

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
    def summary_call(self, model: str, prompt: str, most_tokens: int, params: Mapping[str, Any]) -> Json:
        """One user message and no optional field: every server and chat template accepts that."""

    @abstractmethod
    def summary_reply(self, body: Any) -> Reply:
        """Raises LookupError, TypeError or AttributeError for a body of another shape."""


def is_set(fields: Fields, *names: str) -> bool:
    return any(fields.get(name, b"null") not in (b"null", b'""') for name in names)


def stated_count(fields: Any, *names: str) -> int:
    """The first of these fields that holds a plausible number of tokens."""
    found = [fields.get(name) for name in names] if isinstance(fields, dict) else []
    return next((value for value in found if type(value) is int and 0 < value < 2**40), 0)
