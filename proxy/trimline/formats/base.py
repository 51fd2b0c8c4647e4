"""The interface of an API format for requests. The defaults are what OpenAI's two APIs have in common."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any, Literal
from zlib import crc32

import msgspec
from msgspec.structs import replace

from trimline.formats import parts
from trimline.formats.answers import AnswerFormat
from trimline.formats.body import Body, Item, Outgoing, UnknownShape, items_of, parse, skim, split, without_list
from trimline.formats.breakpoints import (
    CACHE_BREAKPOINT,
    CACHE_CONTROL,
    CACHE_OPTIONS,
    Breakpoint,
    breakpoint_of,
    breakpoints_in,
    marked_places,
    remove_breakpoints,
)
from trimline.formats.message import SYSTEM_ROLES, Block, Contents, Count, Message, described, digest_of, fingerprint_of
from trimline.formats.params import (
    ROUTING_FIELDS,
    SYSTEM_FIELD_ROLE,
    TOOLS_ROLE,
    Binding,
    Measurer,
    RequestParams,
    StaleThinking,
    is_claude,
    is_newer_claude,
    routing_of,
)
from trimline.formats.parts import Json, as_text, tokens_in
from trimline.text import exact_json

Fields = Mapping[str, bytes]  # all the fields of a body but its history

_SETTINGS = (CACHE_CONTROL, CACHE_OPTIONS, "thinking")
_MAX_UNCHECKED_BYTES = 200  # A field of this size cannot nest too deep.
_MAX_DIGITS = 12
_NO_TOOLS, _NO_SYSTEM = Message(b"", TOOLS_ROLE), Message(b"", SYSTEM_FIELD_ROLE)
_REASONING_FIELDS = ("reasoning", "reasoning_effort")
_CLAUDE_CACHE_SETTINGS = ("thinking", "tool_choice", "output_config", "speed", *_REASONING_FIELDS)
_NO_EFFORT = re.compile(rb'(?:^|"effort"\s*:\s*)"none"')


class _RoleField(msgspec.Struct):
    role: str = ""


_ROLE = msgspec.json.Decoder(_RoleField)


class PlainMessage(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    role: Literal["system", "developer", "user", "assistant"]
    content: str


class PlainRequest(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A request with no tools, attachments or cache breakpoints, whose other fields add nothing to the prompt."""

    model: str
    messages: list[PlainMessage]
    max_completion_tokens: int = 0
    max_tokens: int = 0
    seed: int = 0
    stream: bool = False
    stream_options: dict[str, bool] | None = None
    temperature: float = 0
    top_p: float = 0
    user: str = ""


class ApiFormat(ABC):
    name: str
    answers: AnswerFormat
    provider = "openai"  # whose API it is

    route: str  # how its path ends
    counting_route = ""  # what is added to that path to count a request's tokens
    compacting_route = ""
    key_header = b""  # the header for an API key, unless that is a bearer token
    own_header = b""  # a header that only its clients send, on any route
    version = b""  # the value of that header

    history_field: str
    system_field: str | None = None  # the field of the system prompt, if that is not in the history
    tool_fields: tuple[str, ...] = ("tools",)
    reply_fields: tuple[str, ...]  # They limit the reply's tokens.
    state_fields: tuple[str, ...] = ()  # They name a history that the provider holds.
    answer_fields: tuple[str, ...] = ("tool_choice", "temperature", "top_p", "top_k")  # They shape the answer.
    hosted_fields: tuple[str, ...] = ()  # They have the provider do more than answer, such as search the web.
    unstored: Mapping[str, Any] = {"store": False}  # This asks the provider to keep neither request nor answer.
    caller_fields: tuple[str, ...] = ("user", "safety_identifier")  # They say whose a request is.

    text_type = "text"  # the type of a user's text part
    alternates = False  # Servers may demand that user and assistant take turns.
    system_follows_user = False  # A system message cannot open the history.
    breakpoint_kinds: tuple[str, ...] = (CACHE_BREAKPOINT,)  # the fields that its providers take
    needs_history = True  # Otherwise a bare string may stand for the history.

    # The request as a whole

    def split(self, data: bytes) -> Body:
        """Split a body into its fields and its history's items. Raises BadRequest or UnknownShape."""
        try:
            return split(data, self.history_field)
        except UnknownShape:
            if self.needs_history:
                raise
        return without_list(data, self.history_field)

    def request(self, fields: Mapping[str, Any], history: str) -> bytes:
        """Return a request body with these fields, and with a history that is already written as JSON."""
        others = json.dumps(fields, default=str).removesuffix("}")
        return f'{others}, "{self.history_field}": {history}}}'.encode()

    def plain_request(self, data: bytes) -> PlainRequest | None:
        """Return the request in one quick pass if it has only plain text and simple settings, and otherwise None."""
        return None

    def recognises(self, request: Mapping[str, Any]) -> bool:
        """Return whether a request that came with no path has a shape that only this API has."""
        return False

    def written(self, body: Body, messages: Sequence[bytes], fields: Fields) -> bytes:
        """Return the request with these messages, and with these `fields` in place of its own."""
        if not fields:
            return body.with_history(messages)
        return body.with_fields({**fields, self.history_field: b"[%b]" % b",".join(messages)})

    def is_recorded(self, field: str) -> bool:
        """Return whether a recording keeps this field. Unknown fields are left out, as one may hold a credential."""
        prompt = (self.system_field, *self.tool_fields, *self.state_fields, *_SETTINGS)
        return field in ("model", "user", *prompt, *self.reply_fields, *self.answer_fields, *self.hosted_fields)

    # The parameters

    def model(self, fields: Fields) -> str:
        model = field_value(fields, "model")
        return model if isinstance(model, str) else ""

    def user(self, fields: Fields) -> str:
        """Return who the app says is asking."""
        return as_text(field_value(fields, "user") or field_value(fields, "safety_identifier"))

    def params(self, body: Body, model: str, measurer: Measurer, *, pins_system: bool) -> RequestParams:
        """Read everything in a request but its history. Raises BadRequest or UnknownShape."""
        fields = body.fields
        self._check_unread(fields, measurer)
        tools = _measured(_NO_TOOLS, _measure_tools, fields, self.tool_fields, measurer)
        end_breakpoints: tuple[Breakpoint, ...] = ()
        if CACHE_CONTROL in fields:
            end_breakpoints = breakpoints_in({CACHE_CONTROL: field_value(fields, CACHE_CONTROL)})
        options = field_value(fields, CACHE_OPTIONS)
        return RequestParams(
            model=model,
            user=self.user(fields),
            tools=tools,
            system=_measured(_NO_SYSTEM, _measure_text, fields, [self.system_field], measurer),
            system_prefix=self._system_prefix(body.items, measurer) if pins_system else (),
            end_breakpoints=end_breakpoints,
            explicit_caching=isinstance(options, dict) and options.get("mode") == "explicit",
            has_cache_options=is_set(fields, CACHE_OPTIONS, "prompt_cache_retention"),
            breakpoint=breakpoint_of(CACHE_BREAKPOINT, options),
            settings=_cache_settings(fields, model),
            reply_limit=self.reply_limit(fields),
            stale_thinking=self.stale_thinking(fields, model),
            binding=_binding(fields, model),
            uses_provider_state=is_set(fields, *self.state_fields),
            is_stream=fields.get("stream") == b"true",
            resumes=self.resumes(fields),
        )

    def reply_limit(self, fields: Fields) -> int:
        for name in self.reply_fields:
            digits = fields.get(name, b"")[:_MAX_DIGITS]
            if digits.isdigit():
                return int(digits)
        return 0

    def resumes(self, fields: Fields) -> bool:
        """Return whether the request continues a reply that was interrupted, so that its prompt must not change."""
        return False

    def caller(self, fields: Fields) -> Json:
        """Return the fields that say whose a request is and where its text may go. A summary call carries them too."""
        return self.routing(fields) | {name: json.loads(fields[name]) for name in self.caller_fields if name in fields}

    def routing(self, fields: Fields) -> Json:
        return routing_of({name: json.loads(raw) for name, raw in fields.items() if name in ROUTING_FIELDS})

    def _check_unread(self, fields: Fields, measurer: Measurer) -> None:
        """Check the depth and the encoding of the fields that nothing else parses. Splitting checks only syntax."""
        measured = (self.system_field, *self.tool_fields)
        for name, raw in fields.items():
            if (len(raw) > _MAX_UNCHECKED_BYTES or not raw.isascii()) and name not in measured:
                measurer.measured(_check_field, raw)

    def _system_prefix(self, items: Sequence[Item], measurer: Measurer) -> tuple[Message, ...]:
        system_prefix = []
        for item in items:
            if self.role_in(item) not in SYSTEM_ROLES:
                break
            raw = bytes(item)
            message = measurer.measured(self._read_without_text, raw)
            if message.compacts:
                break
            system_prefix.append(replace(message, raw=raw))
        return tuple(system_prefix)

    def _read_without_text(self, raw: bytes, count: Count) -> Message:
        """Read a system message for the cache, without its text. One that tells the time never comes again."""
        return replace(self.read(raw, count).packed(), raw=b"")

    # Reading messages

    def role_in(self, item: Item) -> str:
        """Return an item's role, if possible without decoding the rest of it."""
        try:
            return _ROLE.decode(item).role
        except (ValueError, RecursionError):
            return self.parse(bytes(item)).role

    def group(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """Return the items of each message. A message's `raw` is its items with commas between them."""
        return [(item,) for item in items]

    def read(self, raw: bytes, count: Count) -> Message:
        """Parse a message and count its tokens. Raises BadRequest or UnknownShape."""
        contents = self.parse(raw)
        other_tokens = tokens_in(contents.others, count) if contents.others else 0
        return described(raw, contents, other_tokens, count, self)

    @abstractmethod
    def parse(self, raw: bytes) -> Contents:
        """Return what a message's JSON holds. Raises BadRequest or UnknownShape."""

    def is_from_model(self, item: Json) -> bool:
        return item.get("role") == "assistant"

    def fault_in(self, item: object) -> str:
        """Say why a logged item cannot be a part of a history, or return an empty string if it can."""
        if not isinstance(item, dict) or not isinstance(item.get("role"), str):
            return 'is not an object with a "role"'
        if item["role"] not in parts.ROLES:
            role = json.dumps(item["role"][:40], ensure_ascii=False)
            return f"has the role {role}, which is none of {', '.join(parts.ROLES)}"
        return ""

    # Editing messages

    def text_field(self, message: Json) -> str:
        return "content"

    def new_message(self, role: str, text: str) -> bytes:
        return exact_json.encode({"role": role, "content": text})

    def with_texts(self, raw: bytes, texts: Sequence[str | None]) -> bytes:
        """Replace each of the message's texts. None removes that part."""
        message = parse(raw, 2)
        field = self.text_field(message)
        return exact_json.encode(message | {field: parts.with_texts(message[field], iter(texts))})

    def with_blocks(self, raw: bytes, blocks: Sequence[Block]) -> bytes:
        """Put text before or after a user message's own."""
        message = parse(raw, 2)
        content = parts.surrounded(message.get("content"), blocks, self.text_type)
        return exact_json.encode(message | {"content": content})

    def with_breakpoint(self, raw: bytes, source: bytes) -> bytes:
        """Put the last cache breakpoint of the message `source` at the end of this one, if it can hold one."""
        message = items_of(raw)[0]
        field = self.text_field(message)
        if not (self.can_be_marked(message) and (content := parts.as_parts(message.get(field), self.text_type))):
            return raw
        breakpoint = marked_places(parse(b"[%b]" % source, 1))[-1]
        return exact_json.encode(message | {field: [*content[:-1], content[-1] | breakpoint]})

    def without_pictures(self, raw: bytes, results: Container[int], notice: str) -> bytes:
        """Put a notice in place of the pictures in these results of a message, or in a message that is one result."""
        message = parse(raw, 2)
        field, part = self.text_field(message), {"type": self.text_type, "text": notice}
        blocks = [block for block in parts.objects_among(message[field]) if block.get("type") == "tool_result"]
        for place, block in enumerate(blocks):
            if place in results and "content" in block:
                block["content"] = parts.without_pictures(block["content"], part)
        return exact_json.encode(message if blocks else message | {field: parts.without_pictures(message[field], part)})

    def without_citations(self, raw: bytes) -> bytes:
        return raw

    def is_update(self, raw: bytes) -> bool:
        """Return whether the message is an update of settings, which must not stand beside another."""
        return False

    def merged_updates(self, earlier: bytes, later: bytes) -> bytes | None:
        """Return one update with the effect of both, or None if the later one changes only a part of some setting."""
        return None

    def can_be_marked(self, message: Json) -> bool:
        """Return whether the content of this message or item may have a cache breakpoint."""
        return True

    def can_hold_breakpoint(self, part: Json) -> bool:
        return bool(part["text"].strip()) if parts.is_text(part) else True

    def metadata(self, raw: bytes) -> bytes:
        """Return everything in a message but its text. No edit may change this."""
        message = parse(raw, 2)
        content = message.pop(self.text_field(message), None)
        return exact_json.encode([message, parts.without_texts(content)])

    # Signed thinking, for an API that binds it to the prompt before it

    def stale_thinking(self, fields: Fields, model: str) -> StaleThinking:
        """Return what this request's signed thinking needs once a cut has changed the prompt before it."""
        return "keep"

    def without_thinking(self, raw: bytes) -> bytes:
        """Take the signed blocks out of an assistant message, unless nothing else is in it."""
        return raw

    def dropping_stale_thinking(self, body: Body, messages: Sequence[bytes], fields: Fields) -> Outgoing:
        """Write the request with these messages and `fields`, and ask the provider to drop its stale thinking."""
        return Outgoing(self.written(body, messages, fields), {})

    def fallback(self, data: bytes) -> Outgoing:
        """Return the request with its own history, and ask the provider to drop stale thinking if it can."""
        return Outgoing(data, {})

    def without_beta(self) -> "ApiFormat":
        """Return a format that never asks to drop stale thinking, for upstreams that lack that beta feature."""
        return self


def field_value(fields: Fields, name: str) -> Any:
    return skim(fields[name], 1) if name in fields else None


def is_set(fields: Fields, *names: str) -> bool:
    return any(fields.get(name, b"null") not in (b"null", b'""') for name in names)


def _measured(
    empty: Message,
    measure: Callable[[bytes, Count], Message],
    fields: Fields,
    names: Sequence[str | None],
    measurer: Measurer,
) -> Message:
    """Describe the tools or the system prompt. A request with several such fields has the first one's `raw`."""
    total = empty
    for raw in [fields[name] for name in names if name and name in fields]:
        field = measurer.measured(measure, raw)
        total = replace(
            total,
            raw=total.raw or raw,
            tokens=total.tokens + field.tokens,
            breakpoints=total.breakpoints + field.breakpoints,
            fingerprint=total.fingerprint ^ field.fingerprint,
        )
    return total


def _check_field(raw: bytes, count: Count) -> bool:
    skim(raw, 1)
    return True


def _measure_text(raw: bytes, count: Count) -> Message:
    value = skim(raw, 1)
    blocks = value if isinstance(value, list) else [value]
    texts = [as_text(block.get("text") if isinstance(block, dict) else block) for block in blocks]
    fingerprint = fingerprint_of(digest_of("", texts))
    return Message(b"", "", tokens_in(value, count), breakpoints=breakpoints_in(value), fingerprint=fingerprint)


def _measure_tools(raw: bytes, count: Count) -> Message:
    tools = parse(raw, 1)
    breakpoints = breakpoints_in(tools)
    remove_breakpoints(tools)
    text = exact_json.dumps(_loaded(tools))
    return Message(b"", "", count(text), breakpoints=breakpoints, fingerprint=fingerprint_of(digest_of("", [text])))


def _loaded(tools: Any) -> Any:
    """Return the tools without the deferred ones, which are not in the prompt. A namespace holds tools of its own."""
    if not isinstance(tools, list):
        return tools
    loaded = [tool for tool in parts.objects_among(tools) if parts.is_loaded(tool)]
    return [tool | {"tools": _loaded(tool["tools"])} if "tools" in tool else tool for tool in loaded]


def _cache_settings(fields: Fields, model: str) -> int:
    """Return a checksum of the settings under which the provider caches a history."""
    if fields.keys().isdisjoint(_CLAUDE_CACHE_SETTINGS):
        return 0
    names = _CLAUDE_CACHE_SETTINGS if is_claude(model) else _REASONING_FIELDS
    return crc32(b"".join([name.encode() + fields[name] for name in names if name in fields]))


def _binding(fields: Fields, model: str) -> Binding:
    if is_claude(model) and not is_newer_claude(model):
        return "never"
    stated = b"".join([fields.get(name, b"") for name in ("thinking", *_REASONING_FIELDS)]).replace(b"null", b"")
    if b'"disabled"' in stated or _NO_EFFORT.search(stated):
        return "never"
    always_thinks = "fable" in model.lower() or "mythos" in model.lower()
    wants_it_back = b"reasoning.encrypted_content" in fields.get("include", b"")
    return "always" if stated or always_thinks or wants_it_back else "if_signed"
