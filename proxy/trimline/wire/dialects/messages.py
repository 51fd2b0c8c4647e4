"""Anthropic's Messages: a top-level system prompt, results inside user messages, and signed thinking."""

import contextlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from trimline.text import exact_json
from trimline.wire.body import BadRequest, Body, Item, Outgoing, UnknownShape, parse, skim
from trimline.wire.dialects.answers import Answers, Reply, Turn, Usage, deltas_of, named_events, stated_count
from trimline.wire.dialects.base import Dialect, Fields, field_value, is_set
from trimline.wire.dialects.messages_links import links_in
from trimline.wire.dialects.parts import ROLES, Json, as_objects, as_text, divided, in_words, inner, is_text, types_in
from trimline.wire.dialects.served import served_in_blocks
from trimline.wire.envelope import Stale
from trimline.wire.links import NO_LINKS
from trimline.wire.marks import CACHE_CONTROL, marks_in
from trimline.wire.message import Call, Contents, Result

BETA_HEADER = b"anthropic-beta"
_BETA = re.compile(r"[\w.-]+", re.ASCII)
BINDING_BETA = b"thinking-binding-controls-2026-08-01"
_LONG_WINDOW_BETA = b"context-1m-"  # and a date
THINKING_TYPES = ("thinking", "redacted_thinking")
_OWN_TYPES = ("tool_use", "tool_result", "server_tool_use", "compaction")  # of parts that no other API has
_TOOL_LOADERS = ("tool_search_tool_result", "tool_reference", "tool_addition", "tool_removal", "mcp_tool_listing")
_CLAUDE = re.compile(r"claude|\b(?:opus|sonnet|haiku|fable|mythos)\b", re.IGNORECASE)
_BEFORE_BINDING = re.compile(r"(?:claude|opus|sonnet|haiku)-(?:[34]\b|5\b(?![.-][1-9]\b))", re.IGNORECASE)
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


class MessagesAnswers(Answers):
    stream_ends = (b'"message_stop"', b"\nevent: error")

    def usage(self, stated: Sequence[Json]) -> Usage:
        """A stream's last event overwrites those counts of its first that it states."""

        def latest(name: str) -> int:
            return next(filter(None, (stated_count(usage, name) for usage in reversed(stated))), 0)

        cached, written = latest("cache_read_input_tokens"), latest("cache_creation_input_tokens")
        return Usage(latest("input_tokens") + cached + written, cached, latest("output_tokens"), written)

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return json.dumps({"type": "error", "error": {"type": kind, "message": message, "code": code}}).encode()

    def error_event(self, body: bytes) -> bytes:
        return b"event: error\ndata: %b\n\n" % body

    def recap_call(self, model: str, prompt: str, most_tokens: int, params: Mapping[str, Any]) -> Json:
        return {"max_tokens": most_tokens, **params, "model": model, "messages": [{"role": "user", "content": prompt}]}

    def recap_reply(self, body: Any) -> Reply:
        text = "".join(block["text"] for block in body["content"] if block["type"] == "text")
        return Reply(text, body.get("stop_reason") in ("end_turn", "stop_sequence", None))

    def turn(self, body: Any) -> Turn:
        ending = body.get("stop_reason")
        is_cut = ending in ("max_tokens", "model_context_window_exceeded")
        return Turn([{"role": "assistant", "content": body["content"]}], is_cut, ending == "refusal")

    def made_up(self, request: Json, text: str, tokens: int) -> Json | list[str]:
        head = {"id": "msg_echo", "type": "message", "role": "assistant", "model": request.get("model")}
        usage = {"input_tokens": tokens, "output_tokens": tokens}
        stop = {"stop_reason": "end_turn", "stop_sequence": None}
        if not request.get("stream"):
            return head | stop | {"content": [{"type": "text", "text": text}], "usage": usage}

        begun = head | dict.fromkeys(stop) | {"content": [], "usage": usage | {"output_tokens": 0}}
        deltas = [{"type": "text_delta", "text": delta} for delta in deltas_of(text)]
        events: list[Json] = [
            {"type": "message_start", "message": begun},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": tokens}},
            {"type": "message_stop"},
        ]
        return named_events(events)


class Messages(Dialect):
    name = "messages"
    answers = MessagesAnswers()
    provider = "anthropic"
    route = "/v1/messages"  # a thread of OpenAI's Assistants has /messages too
    counting_route = "/count_tokens"
    key_header = b"x-api-key"
    own_header = b"anthropic-version"
    version = b"2023-06-01"
    history_field = "messages"
    system_field = "system"
    reply_fields = ("max_tokens",)
    answer_fields = (*Dialect.answer_fields, "stop_sequences", "output_config", "output_format")
    hosted_fields = ("container",)
    unstored: Mapping[str, Any] = {}
    caller_fields = ("metadata",)
    state_fields = ("thread",)
    system_follows_user = True
    mark_kinds = (CACHE_CONTROL,)

    def __init__(self, *, has_binding_beta: bool = True) -> None:
        self._has_binding_beta = has_binding_beta

    def recognises(self, request: Mapping[str, Any]) -> bool:
        return "system" in request or any(kind in _OWN_TYPES for kind in types_in(request.get("messages")))

    def resumes(self, fields: Fields) -> bool:
        return is_set(fields, "resumption", "fallback_credit_token")

    def parse(self, raw: bytes) -> Contents:
        fields = skim(raw, 2)
        if not isinstance(fields, dict) or fields.get("role") not in ("user", "assistant", "system"):
            raise UnknownShape
        role = ROLES[fields["role"]]
        blocks = _Blocks(fields.get("content"))
        if (blocks.calls and role != "assistant") or (blocks.results and role != "user"):
            raise UnknownShape
        types = [block.get("type") for block in blocks.others]
        thinking = sum([kind in THINKING_TYPES for kind in types])
        return Contents(
            "tool" if blocks.results else role,
            blocks.texts,
            attachments=len(types) - thinking,
            calls=blocks.calls,
            results=blocks.results,
            others=blocks.others,
            in_words=blocks.in_words,
            served=served_in_blocks(blocks.others) if role == "assistant" and len(types) > thinking else (),
            links=links_in(fields["content"]) if len(types) > thinking or blocks.may_refer else NO_LINKS,
            marks=marks_in(fields),
            signed=thinking > 0,
            persists=any(kind in _TOOL_LOADERS for kind in types) or "output_config" in fields,
            compacts=blocks.compacts,
        )

    def stale_thinking(self, fields: Fields, model: str) -> Stale:
        if asked := _mismatch_behavior(fields):
            return "keep" if asked == "drop_block" else "refuse"
        if self._can_drop(fields) and _CLAUDE.search(model):
            return "drop"
        return "strip" if binds_thinking(fields, model) else "keep"

    def without_thinking(self, raw: bytes) -> bytes:
        fields = parse(raw, 2)
        content = [block for block in fields["content"] if block.get("type") not in THINKING_TYPES]
        return exact_json.encode(fields | {"content": content}) if content else raw

    def without_citations(self, raw: bytes) -> bytes:
        fields = parse(raw, 2)
        for block in filter(is_text, fields["content"]):
            block.pop("citations", None)
        return exact_json.encode(fields)

    def dropping_stale_thinking(self, body: Body, messages: Sequence[bytes], fields: Fields) -> Outgoing:
        thinking = parse(body.fields["thinking"], 1) | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        dropping = {**fields, "thinking": exact_json.encode(thinking)}
        return Outgoing(self.written(body, messages, dropping), {BETA_HEADER: BINDING_BETA})

    def fallback(self, data: bytes) -> Outgoing:
        with contextlib.suppress(BadRequest, UnknownShape):
            body = self.split(data)
            if self._can_drop(body.fields) and any(map(self._is_signed, reversed(body.items))):
                return self.dropping_stale_thinking(body, list(map(bytes, body.items)), {})
        return super().fallback(data)

    def without_beta(self) -> Dialect:
        return Messages(has_binding_beta=False)

    def _can_drop(self, fields: Fields) -> bool:
        """Return whether the provider can be asked to drop stale thinking, and the request does not decide that."""
        return self._has_binding_beta and _thinking(fields).get("type") == "adaptive" and not _mismatch_behavior(fields)

    def _is_signed(self, item: Item) -> bool:
        with contextlib.suppress(UnknownShape):
            return self.role_in(item) == "assistant" and self.parse(bytes(item)).signed
        return False


class _Blocks:
    """A message's content, sorted by kind."""

    def __init__(self, content: object) -> None:
        self.texts: list[str] = []
        self.calls: list[Call] = []
        self.results: list[Result] = []
        self.others: list[Json] = []  # those inside results too
        self.in_words: list[str] = []
        self.compacts = self.may_refer = False
        if isinstance(content, str):
            self.texts.append(content)
        else:
            for block in as_objects(content):
                self._add(block)

    def _add(self, block: Json) -> None:
        kind = block.get("type")
        self.may_refer |= "citations" in block or "caller" in block
        if is_text(block):
            self.texts.append(block["text"])
        elif kind == "tool_use":
            self.calls.append(Call(as_text(block.get("id")), as_text(block.get("name")), as_text(block.get("input"))))
        elif kind == "tool_result":
            texts, others = divided(block.get("content"))
            start, status = len(self.texts), block.get("status")
            result = Result(
                answers=as_text(block.get("tool_use_id")),
                start=start,
                end=start + len(texts),
                failed=block.get("is_error") is True or status == "failed",
                may_be_late=True,
                is_running=status == "running",
            )
            self.results.append(result)
            self.texts += texts
            self.others += others
            self.in_words.append(in_words(others))
        else:
            self.others.append(block)
            self.compacts |= kind == "compaction" and bool(block.get("content"))


def betas_in(headers: Iterable[tuple[bytes, bytes]]) -> list[str]:
    """Without them, a request's newer fields are refused. That of a login is left out, since no key has it."""
    values = [value.decode("latin-1") for name, value in headers if name.lower() == BETA_HEADER]
    return [beta for value in values for beta in _BETA.findall(value) if not beta.startswith("oauth")]


def asks_for_long_window(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    return any(name.lower() == BETA_HEADER and _LONG_WINDOW_BETA in value for name, value in headers)


def binds_thinking(fields: Fields, model: str) -> bool:
    """Return whether the model checks the prefix before its thinking, which only newer Claude models do.

    Other models refuse a tool call that has lost its thinking. A Claude under another name shows itself by a refusal.
    """
    is_newer_claude = _CLAUDE.search(model) and not _BEFORE_BINDING.search(model)
    return bool(is_newer_claude) and _thinking(fields).get("type") != "enabled"


def _mismatch_behavior(fields: Fields) -> object:
    """Return what the request itself asks the provider to do with stale thinking, if anything."""
    return inner(_thinking(fields), "block_binding").get("prefix_mismatch_behavior")


def _thinking(fields: Fields) -> Json:
    value = field_value(fields, "thinking")
    return value if isinstance(value, dict) else {}
