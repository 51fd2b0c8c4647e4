"""What a dialect must know of its API's requests. The defaults are what OpenAI's two APIs have in common."""

import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from trimline.text import exact_json
from trimline.wire.body import Body, Item, Outgoing, UnknownShape, parse, skim, split, without_history
from trimline.wire.dialects import parts
from trimline.wire.dialects.answers import Answers
from trimline.wire.dialects.parts import Json, as_text, tokens_in
from trimline.wire.envelope import Envelope, Extent, Measurer, Stale
from trimline.wire.marks import CACHE_BREAKPOINT, CACHE_CONTROL, mark_of, marked_places, marks_in
from trimline.wire.message import SYSTEM_ROLES, Block, Contents, Count, Message, described
from trimline.wire.routing import ROUTING_FIELDS, routing_of

Fields = Mapping[str, bytes]  # of a body, all but its history

_SETTINGS = (CACHE_CONTROL, "prompt_cache_options", "thinking")
_SMALL_FIELD = 200  # bytes, too few to nest too deep
_LONGEST_NUMBER = 12  # digits
_NOTHING = Extent()


class _Role(msgspec.Struct):
    role: str = ""


_ROLE = msgspec.json.Decoder(_Role)


class Dialect(ABC):
    name: str
    answers: Answers
    provider = "openai"  # whose API it is

    route: str  # how its path ends
    counting_route = ""  # what follows that, to count a request's tokens and not answer it
    compacting_route = ""
    key_header = b""  # that holds a key, if that is no bearer token
    own_header = b""  # that only its clients send, on any route
    version = b""  # what that holds

    history_field: str
    system_field: str | None = None  # where the system prompt stands beside the history
    tool_fields: tuple[str, ...] = ("tools",)
    reply_fields: tuple[str, ...]  # that limit the reply's tokens
    state_fields: tuple[str, ...] = ()  # that name a history which the provider holds
    # They shape the answer. `hosted_fields` have the provider do more than answer.
    answer_fields: tuple[str, ...] = ("tool_choice", "temperature", "top_p", "top_k")
    hosted_fields: tuple[str, ...] = ()
    unstored: Mapping[str, Any] = {"store": False}  # asks the provider to keep neither request nor answer
    caller_fields: tuple[str, ...] = ("user", "safety_identifier")  # that say whose a request is

    text_type = "text"  # of a user's text part
    alternates = False  # servers may demand that user and assistant take turns
    system_follows_user = False  # a system message cannot open the history
    mark_kinds: tuple[str, ...] = (CACHE_BREAKPOINT,)  # the fields of the cache marks that its providers take
    needs_history = True  # otherwise a bare string may stand for it

    # The request as a whole

    def split(self, data: bytes) -> Body:
        """Raises BadRequest or UnknownShape."""
        try:
            return split(data, self.history_field)
        except UnknownShape:
            if self.needs_history:
                raise
        return without_history(data)

    def request(self, fields: Mapping[str, Any], history: str) -> bytes:
        """For a history that is already written as JSON."""
        others = json.dumps(fields, default=str).removesuffix("}")
        return f'{others}, "{self.history_field}": {history}}}'.encode()

    def recognises(self, request: Mapping[str, Any]) -> bool:
        """Whether a request that came with no path has a shape that only this API has."""
        return False

    def written(self, body: Body, messages: Sequence[bytes], fields: Fields) -> bytes:
        """The request with these messages, and with these `fields` in place of its own."""
        if not fields:
            return body.with_history(messages)
        return body.with_fields({**fields, self.history_field: b"[%b]" % b",".join(messages)})

    def is_recorded(self, field: str) -> bool:
        """All that a rewrite reads or that shapes an answer. Some gateways take a credential in another field."""
        prompt = (self.system_field, *self.tool_fields, *self.state_fields, *_SETTINGS)
        return field in ("model", "user", *prompt, *self.reply_fields, *self.answer_fields, *self.hosted_fields)

    # The envelope

    def model(self, fields: Fields) -> str:
        model = field_value(fields, "model")
        return model if isinstance(model, str) else ""

    def envelope(self, body: Body, model: str, measurer: Measurer, *, pins_system: bool) -> Envelope:
        """`model` is the body's, which the `measurer` counts for. Raises BadRequest or UnknownShape."""
        fields = body.fields
        self._check_unread(fields)
        tools = sum([_extent(_of_tools, fields, name, measurer) for name in self.tool_fields], _NOTHING)
        options = field_value(fields, "prompt_cache_options")
        return Envelope(
            model=model,
            user=as_text(field_value(fields, "user")),
            tools=tools,
            system=_extent(_of_text, fields, self.system_field, measurer),
            opening=self._opening(body.items, measurer) if pins_system else (),
            bare_history=_extent(_of_text, fields, self.history_field, measurer),
            end_marks=marks_in({CACHE_CONTROL: field_value(fields, CACHE_CONTROL)}) if CACHE_CONTROL in fields else (),
            marks_only=isinstance(options, dict) and options.get("mode") == "explicit",
            breakpoint=mark_of(CACHE_BREAKPOINT, options),
            settings=hash((fields.get("thinking"), fields.get("tool_choice"))),
            reply_limit=self.reply_limit(fields),
            stale_thinking=self.stale_thinking(fields, model),
            rests_on_provider=is_set(fields, *self.state_fields),
            resumes=self.resumes(fields),
        )

    def reply_limit(self, fields: Fields) -> int:
        for name in self.reply_fields:
            if (digits := fields.get(name, b"")[:_LONGEST_NUMBER]).isdigit():
                return int(digits)
        return 0

    def resumes(self, fields: Fields) -> bool:
        return False

    def caller(self, fields: Fields) -> Json:
        """Return the fields that say whose a request is and where its text may go, which hold for a recap too."""
        return self.routing(fields) | {name: json.loads(fields[name]) for name in self.caller_fields if name in fields}

    def routing(self, fields: Fields) -> Json:
        return routing_of({name: json.loads(raw) for name, raw in fields.items() if name in ROUTING_FIELDS})

    def _check_unread(self, fields: Fields) -> None:
        """Splitting has checked their syntax, but neither their depth nor their encoding."""
        measured = (self.system_field, self.history_field, *self.tool_fields)
        for name, raw in fields.items():
            if (len(raw) > _SMALL_FIELD or not raw.isascii()) and name not in measured:
                skim(raw, 1)

    def _opening(self, items: Sequence[Item], measurer: Measurer) -> tuple[Message, ...]:
        opening = []
        for item in items:
            if self.role_in(item) not in SYSTEM_ROLES:
                break
            raw = bytes(item)
            message = measurer.measured(self._without_words, raw)
            if message.compacts:
                break
            opening.append(replace(message, raw=raw))
        return tuple(opening)

    def _without_words(self, raw: bytes, count: Count) -> Message:
        """For remembering: a system prompt that tells the time never comes again."""
        return replace(self.read(raw, count).packed(), raw=b"")

    # Reading messages

    def role_in(self, item: Item) -> str:
        """Without decoding the rest of it, where that can be done."""
        with contextlib.suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
            return _ROLE.decode(item).role
        return self.parse(bytes(item)).role

    def group(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        """The items of each message. Its `raw` is those, with commas between."""
        return [(item,) for item in items]

    def read(self, raw: bytes, count: Count) -> Message:
        """Raises BadRequest or UnknownShape."""
        contents = self.parse(raw)
        other_tokens = tokens_in(contents.others, count) if contents.others else 0
        return described(raw, contents, other_tokens, count, self)

    @abstractmethod
    def parse(self, raw: bytes) -> Contents:
        """Raises BadRequest or UnknownShape."""

    def is_from_model(self, item: Json) -> bool:
        return item.get("role") == "assistant"

    def fault_in(self, item: object) -> str:
        """Why a logged item cannot be one of its history, in words. Empty if it can."""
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
        """Replaces each of the message's texts. None removes that part."""
        message = parse(raw, 2)
        field = self.text_field(message)
        return exact_json.encode(message | {field: parts.with_texts(message[field], iter(texts))})

    def with_blocks(self, raw: bytes, blocks: Sequence[Block]) -> bytes:
        """Puts text around a user message's own."""
        message = parse(raw, 2)
        content = parts.surrounded(message.get("content"), blocks, self.text_type)
        return exact_json.encode(message | {"content": content})

    def with_mark(self, raw: bytes, source: bytes) -> bytes:
        """Puts the last cache mark of the message `source` at the end of this one, if that can hold one."""
        message = parse(raw, 2)
        field = self.text_field(message)
        if not (content := parts.as_parts(message.get(field), self.text_type)):
            return raw
        mark = marked_places(parse(b"[%b]" % source, 1))[-1]
        return exact_json.encode(message | {field: [*content[:-1], content[-1] | mark]})

    def without_citations(self, raw: bytes) -> bytes:
        return raw

    def is_update(self, raw: bytes) -> bool:
        """Return whether the message is an update of settings, which must not stand beside another."""
        return False

    def merged_updates(self, earlier: bytes, later: bytes) -> bytes | None:
        """Return one update with the effect of both, or None if the later one changes only a part of some setting."""
        return None

    def can_hold_mark(self, part: Json) -> bool:
        return bool(part["text"].strip()) if parts.is_text(part) else True

    def metadata(self, raw: bytes) -> bytes:
        """Everything but the text, which no edit may change."""
        message = parse(raw, 2)
        content = message.pop(self.text_field(message), None)
        return exact_json.encode([message, parts.without_texts(content)])

    # Signed thinking, for an API that binds it to the prompt before it

    def stale_thinking(self, fields: Fields, model: str) -> Stale:
        return "keep"

    def without_thinking(self, raw: bytes) -> bytes:
        """Takes the signed blocks out of an assistant message, unless nothing else is in it."""
        return raw

    def dropping_stale_thinking(self, body: Body, messages: Sequence[bytes], fields: Fields) -> Outgoing:
        """Write the request with these messages and `fields`, and ask the provider to drop its stale thinking."""
        return Outgoing(self.written(body, messages, fields), {})

    def fallback(self, data: bytes) -> Outgoing:
        """Return the request with its own history, and ask the provider to drop stale thinking if it can."""
        return Outgoing(data, {})

    def without_beta(self) -> "Dialect":
        """Return a dialect that never asks to drop stale thinking, for where its beta header cannot be sent."""
        return self


def field_value(fields: Fields, name: str) -> Any:
    return skim(fields[name], 1) if name in fields else None


def is_set(fields: Fields, *names: str) -> bool:
    return any(fields.get(name, b"null") not in (b"null", b'""') for name in names)


def _extent(measure: Callable[[bytes, Count], Extent], fields: Fields, name: str | None, measurer: Measurer) -> Extent:
    return measurer.measured(measure, fields[name]) if name and name in fields else _NOTHING


def _of_text(raw: bytes, count: Count) -> Extent:
    value = skim(raw, 1)
    blocks = value if isinstance(value, list) else [value]
    sizes = [(hash(as_text(block)), tokens_in(block, count)) for block in blocks]
    return Extent(sum([tokens for _, tokens in sizes]), marks_in(value), tuple(sizes))


def _of_tools(raw: bytes, count: Count) -> Extent:
    tools = parse(raw, 1)
    marks = marks_in(tools)
    if isinstance(tools, list):  # a deferred tool is not in the prompt until it is loaded
        tools = [tool for tool in tools if not (isinstance(tool, dict) and tool.get("defer_loading"))]
    tokens = count(exact_json.dumps(tools))
    return Extent(tokens, marks, ((hash(raw), tokens),))
