"""Anthropic's Messages, with a top-level system prompt, tool results inside user messages, and signed thinking."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from trimline.formats.answers import (
    AnswerFormat,
    ModelTurn,
    Reply,
    Said,
    Usage,
    deltas_of,
    named_events,
    reported_count,
    with_price_facts,
)
from trimline.formats.base import ApiFormat, Fields, field_value, is_set
from trimline.formats.body import BadRequest, Body, Item, Outgoing, UnknownShape, parse, skim
from trimline.formats.breakpoints import CACHE_CONTROL, breakpoints_in
from trimline.formats.message import NO_LINKS, Call, Contents, Links, Result, links_of
from trimline.formats.params import StaleThinking, is_claude, is_newer_claude
from trimline.formats.parts import (
    ROLES,
    Json,
    as_objects,
    as_text,
    divided,
    documents_among,
    in_words,
    inner,
    is_text,
    objects_among,
    types_in,
)
from trimline.formats.server_tools import served_in_blocks
from trimline.text import exact_json

_NUMBERED = {"document": "document_index", "search_result": "search_result_index"}  # Each has its field in a citation.
_WEB_RESULT = "web_search_result"

BETA_HEADER = b"anthropic-beta"
_BETA = re.compile(r"[\w.-]+", re.ASCII)
BINDING_BETA = b"thinking-binding-controls-2026-08-01"
_LONG_WINDOW_BETA = b"context-1m-"  # A date follows.
THINKING_TYPES = ("thinking", "redacted_thinking")
_OWN_TYPES = ("tool_use", "tool_result", "server_tool_use", "compaction")  # No other API has such parts.
_TOOL_LOADERS = ("tool_search_tool_result", "tool_reference", "tool_addition", "tool_removal", "mcp_tool_listing")
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


def _links_in(blocks: list[Json]) -> Links:
    """Return the links of a server's tool and its result, of code and its calls, and of a citation and its source."""
    defines = [block.get("id") for block in blocks if as_text(block.get("type")).endswith("_tool_use")]
    refers = [block.get("tool_use_id") for block in blocks if as_text(block.get("type")).endswith("_tool_result")]
    refers += [inner(block, "caller").get("tool_id") for block in blocks]

    within = list(_with_all_inside(blocks))
    numbered = [block for block in within if as_text(block.get("type")) in _NUMBERED]
    urls = [block.get("url") for block in within if block.get("type") == _WEB_RESULT]
    own_urls = set(map(as_text, urls))
    cited = [_source_of(citation) for block in blocks for citation in objects_among(block.get("citations"))]
    return links_of(
        defines,
        refers,
        offers=[*urls, *(block["type"] for block in numbered)],
        cites=[name for name in cited if as_text(name) not in own_urls],
        is_numbered=any(inner(block, "citations").get("enabled") for block in numbered),
        documents=documents_among(blocks),
    )


def _source_of(citation: Json) -> object:
    for kind, field in _NUMBERED.items():
        if field in citation:
            return kind
    return citation.get("url")


def _with_all_inside(blocks: list[Json]) -> Iterator[Json]:
    for block in blocks:
        yield block
        content = block.get("content")
        yield from _with_all_inside([content] if isinstance(content, dict) else objects_among(content))


def _token_counts(usage: Json) -> tuple[int, int, int, int]:
    """Return the first four fields of a `Usage`."""
    cached = reported_count(usage, "cache_read_input_tokens")
    written = reported_count(usage, "cache_creation_input_tokens")
    prompt = reported_count(usage, "input_tokens") + cached + written
    return prompt, cached, reported_count(usage, "output_tokens"), written


class MessagesAnswers(AnswerFormat):
    stream_ends = (b'"message_stop"', b"\nevent: error")

    def usage(self, reported: Sequence[Json]) -> Usage:
        """Let a stream's last event overwrite those fields of its first event that it reports."""
        usage = {name: value for each in reported for name, value in each.items() if value}
        iterations = objects_among(usage.get("iterations"))
        compactions = [each for each in iterations if each.get("type") == "compaction"]  # The totals leave these out.
        prompt, cached, output, written = map(sum, zip(*map(_token_counts, [usage, *compactions]), strict=True))
        longest = max([_token_counts(each)[0] for each in iterations], default=0)
        return with_price_facts(Usage(prompt, cached, output, written, longest_prompt=longest), usage)

    def fragments(self, event: Json) -> Iterator[tuple[object, Said]]:
        if "index" in event:  # In a stream, a call's input is empty at first, and follows in deltas.
            block = inner(event, "content_block") or inner(event, "delta")
            text = as_text(block.get("text") or block.get("partial_json"))
            yield as_text(event["index"]), Said(as_text(block.get("name")), text)
        for index, block in enumerate(objects_among(event.get("content"))):
            yield index, Said(as_text(block.get("name")), as_text(block.get("text") or block.get("input")))

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return json.dumps({"type": "error", "error": {"type": kind, "message": message, "code": code}}).encode()

    def error_event(self, body: bytes) -> bytes:
        return b"event: error\ndata: %b\n\n" % body

    def summary_call(self, model: str, prompt: str, max_tokens: int, params: Mapping[str, Any]) -> Json:
        return {"max_tokens": max_tokens, **params, "model": model, "messages": [{"role": "user", "content": prompt}]}

    def summary_reply(self, body: Any) -> Reply:
        text = "".join(block["text"] for block in body["content"] if block["type"] == "text")
        return Reply(text, body.get("stop_reason") in ("end_turn", "stop_sequence", None))

    def turn(self, body: Any) -> ModelTurn:
        ending = body.get("stop_reason")
        is_cut = ending in ("max_tokens", "model_context_window_exceeded")
        return ModelTurn([{"role": "assistant", "content": body["content"]}], is_cut, ending == "refusal")

    def mock_answer(self, request: Json, text: str, tokens: int) -> Json | list[str]:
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


class Messages(ApiFormat):
    name = "messages"
    answers = MessagesAnswers()
    provider = "anthropic"
    route = "/v1/messages"  # It includes the version, as a thread of OpenAI's Assistants has /messages too.
    counting_route = "/count_tokens"
    key_header = b"x-api-key"
    own_header = b"anthropic-version"
    version = b"2023-06-01"
    history_field = "messages"
    system_field = "system"
    reply_fields = ("max_tokens",)
    answer_fields = (*ApiFormat.answer_fields, "stop_sequences", "output_config", "output_format")
    hosted_fields = ("container",)
    unstored: Mapping[str, Any] = {}
    caller_fields = ("metadata",)
    state_fields = ("thread",)
    system_follows_user = True
    breakpoint_kinds = (CACHE_CONTROL,)

    def __init__(self, *, has_binding_beta: bool = True) -> None:
        self._has_binding_beta = has_binding_beta

    def recognises(self, request: Mapping[str, Any]) -> bool:
        return "system" in request or any(kind in _OWN_TYPES for kind in types_in(request.get("messages")))

    def user(self, fields: Fields) -> str:
        metadata = field_value(fields, "metadata")
        return as_text(metadata.get("user_id")) if isinstance(metadata, dict) else super().user(fields)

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
            links=_links_in(fields["content"]) if len(types) > thinking or blocks.may_refer else NO_LINKS,
            breakpoints=breakpoints_in(fields),
            signed=thinking > 0,
            persists=any(kind in _TOOL_LOADERS for kind in types) or "output_config" in fields,
            compacts=blocks.compacts,
        )

    def stale_thinking(self, fields: Fields, model: str) -> StaleThinking:
        if asked := _mismatch_behavior(fields):
            return "keep" if asked == "drop_block" else "refuse"
        if self._can_drop(fields) and is_claude(model):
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

    def without_beta(self) -> ApiFormat:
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
        self.others: list[Json] = []  # including those inside results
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
    """Return the beta features that the request's newer fields need. A login's is left out, as no API key has it."""
    values = [value.decode("latin-1") for name, value in headers if name.lower() == BETA_HEADER]
    return [beta for value in values for beta in _BETA.findall(value) if not beta.startswith("oauth")]


def asks_for_long_window(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    return any(name.lower() == BETA_HEADER and _LONG_WINDOW_BETA in value for name, value in headers)


def binds_thinking(fields: Fields, model: str) -> bool:
    """Return whether the model checks the prompt before its thinking, which only newer Claude models do.

    Other models reject a tool call that has lost its thinking. A Claude under another name reveals itself by an error.
    """
    return is_newer_claude(model) and _thinking(fields).get("type") != "enabled"


def _mismatch_behavior(fields: Fields) -> object:
    """Return what the request itself asks the provider to do with stale thinking, if anything."""
    return inner(_thinking(fields), "block_binding").get("prefix_mismatch_behavior")


def _thinking(fields: Fields) -> Json:
    value = field_value(fields, "thinking")
    return value if isinstance(value, dict) else {}
