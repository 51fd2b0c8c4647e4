"""What a dialect must know of its API, and the small readers that all of them use."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from trimline.text import exact_json
from trimline.wire.body import UnknownShape
from trimline.wire.message import Block, Count, Message

Json = dict[str, Any]

CACHE_CONTROL, CACHE_BREAKPOINT = "cache_control", "prompt_cache_breakpoint"  # Anthropic's mark, and OpenAI's
MARKERS = {CACHE_CONTROL: {"type": "ephemeral"}, CACHE_BREAKPOINT: {"mode": "explicit"}}
ATTACHMENT_TOKENS, LOW_DETAIL_TOKENS = 765, 85  # a 1024-pixel square on gpt-4o


class Usage(NamedTuple):
    prompt: int
    cached: int  # a part of `prompt`
    completion: int


class Reply(NamedTuple):
    text: str
    finished: bool  # it ended by itself, with no call and no refusal


class Dialect(ABC):
    name: str
    route: str  # how its path ends
    history_field: str
    tool_fields: tuple[str, ...]
    reply_fields: tuple[str, ...]  # that limit the reply's tokens
    stream_end: bytes  # stands near the end of every whole stream

    @property
    def prompt_fields(self) -> tuple[str, ...]:
        """What a recording keeps beside the history."""
        return ("model", *self.tool_fields)

    def reply_limit(self, fields: Mapping[str, bytes]) -> int:
        """0 if the request names none."""
        return next((int(raw) for name in self.reply_fields if (raw := fields.get(name, b"")[:12]).isdigit()), 0)

    @abstractmethod
    def read(self, raw: bytes, count: Count) -> Message:
        """Raises UnknownShape or BadRequest."""

    @abstractmethod
    def with_texts(self, raw: bytes, texts: Sequence[str | None]) -> bytes:
        """Replaces each of the message's texts. None removes that part."""

    @abstractmethod
    def with_blocks(self, raw: bytes, blocks: Sequence[Block]) -> bytes:
        """Puts text around a user message's own."""

    @abstractmethod
    def system_message(self, text: str) -> bytes: ...

    @abstractmethod
    def metadata(self, raw: bytes) -> bytes:
        """Everything but the text, which no edit may change."""

    @abstractmethod
    def usage(self, stated: Json) -> Usage:
        """From the `usage` object of an answer."""

    @abstractmethod
    def error_body(self, status: int, code: str, message: str) -> bytes: ...

    @abstractmethod
    def error_event(self, body: bytes) -> bytes:
        """An error body as an event of a stream."""

    @abstractmethod
    def summary_call(self, model: str, prompt: str, params: Mapping[str, Any]) -> Json:
        """One user message and no optional field: every server and chat template accepts that."""

    @abstractmethod
    def summary_reply(self, body: Any) -> Reply:
        """Raises LookupError, TypeError or AttributeError for a body of another shape."""


def as_text(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else exact_json.dumps(value)


def as_objects(value: object) -> list[Json]:
    if value is None:
        return []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise UnknownShape
    return value


def stated_count(fields: Any, *names: str) -> int:
    """The first of these fields that holds a plausible number of tokens."""
    found = [fields.get(name) for name in names] if isinstance(fields, dict) else []
    return next((value for value in found if type(value) is int and 0 < value < 2**40), 0)


def surrounded(content: Any, blocks: Sequence[Block], kind: str) -> Any:
    """A message's content with the blocks as parts of this `kind`. A string stays one unless a block is marked."""
    before = [(f"{block.text}\n\n", block.marker) for block in blocks if not block.follows]
    after = [(f"\n\n{block.text}", block.marker) for block in blocks if block.follows]
    if not isinstance(content, list):
        if not any(block.marker for block in blocks):
            return "".join([*(text for text, _ in before), content or "", *(text for text, _ in after)])
        content = [{"type": kind, "text": content}] if content and content.strip() else []

    def part(text: str, marker: str) -> Json:
        return {"type": kind, "text": text, **({marker: MARKERS[marker]} if marker else {})}

    return [*(part(*each) for each in before), *content, *(part(*each) for each in after)]
