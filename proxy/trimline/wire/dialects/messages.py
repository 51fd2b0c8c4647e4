"""Anthropic's Messages: a top-level system prompt, results inside user messages, and signed thinking."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from trimline.text import exact_json
from trimline.wire.body import UnknownShape, parse, peek
from trimline.wire.dialects.base import Dialect, Fields, Reply, Stale, Usage, is_set, stated_count
from trimline.wire.dialects.parts import Json, as_objects, as_text, divided, is_text, markers_in, tokens_in
from trimline.wire.message import Call, Count, Message, Result, describe

BINDING_BETA = b"thinking-binding-controls-2026-08-01"
THINKING_TYPES = ("thinking", "redacted_thinking")
_TOOL_LOADERS = ("tool_search_tool_result", "tool_reference", "tool_addition", "tool_removal", "mcp_tool_listing")
_BEFORE_BINDING = re.compile(r"claude-(?:[a-z]+-)?[34]\b")
_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    503: "overloaded_error",
    504: "timeout_error",
}


def _thinking(fields: Fields) -> Json:
    value = peek(fields["thinking"], 1) if "thinking" in fields else None
    return value if isinstance(value, dict) else {}


def binds_thinking(fields: Fields, model: str) -> bool:
    """Older models check no prefix, and refuse an open tool round that has lost its thinking."""
    return _thinking(fields).get("type") != "enabled" and not _BEFORE_BINDING.search(model.lower())


class Messages(Dialect):
    name = "messages"
    route = "/v1/messages"  # a thread of OpenAI's Assistants has /messages too
    counting_route = "/count_tokens"
    history_field = "messages"
    fixed_fields = ("system", "tools")
    reply_fields = ("max_tokens",)
    stream_ends = (b'"message_stop"', b"\nevent: error")
    caller_fields = ("metadata", "inference_geo", "provider")
    state_fields = ("thread",)
    system_follows_user = True

    def __init__(self, *, has_binding_beta: bool = True) -> None:
        self._has_binding_beta = has_binding_beta

    def resumes(self, fields: Fields) -> bool:
        return is_set(fields, "resumption", "fallback_credit_token")

    def stale_thinking(self, fields: Fields, model: str) -> Stale:
        thinking = _thinking(fields)
        if isinstance(binding := thinking.get("block_binding"), dict) and binding.get("prefix_mismatch_behavior"):
            return "keep" if binding["prefix_mismatch_behavior"] == "drop_block" else "refuse"
        if thinking.get("type") == "adaptive" and self._has_binding_beta:
            return "drop"
        return "strip" if binds_thinking(fields, model) else "keep"

    def dropping_stale(self, fields: Fields) -> tuple[dict[str, bytes], dict[bytes, bytes]]:
        thinking = parse(fields["thinking"], 1) | {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
        return {"thinking": exact_json.encode(thinking)}, {b"anthropic-beta": BINDING_BETA}

    def read(self, raw: bytes, count: Count) -> Message:
        fields = peek(raw, 2)
        if not isinstance(fields, dict) or fields.get("role") not in ("user", "assistant", "system"):
            raise UnknownShape
        content = fields.get("content")
        texts: list[str] = [content] if isinstance(content, str) else []
        calls, results, others, inside = [], [], [], []
        for block in () if isinstance(content, str) else as_objects(content):
            if is_text(block):
                texts.append(block["text"])
            elif block.get("type") == "tool_use":
                calls.append(Call(as_text(block.get("id")), as_text(block.get("name")), as_text(block.get("input"))))
            elif block.get("type") == "tool_result":
                own, rest = divided(block.get("content"))
                answers, failed = as_text(block.get("tool_use_id")), block.get("is_error") is True
                results.append(Result(answers, len(texts), len(texts) + len(own), failed))
                texts += own
                inside += rest
            else:
                others.append(block)
        if (calls and fields["role"] != "assistant") or (results and fields["role"] != "user"):
            raise UnknownShape
        kinds = [block.get("type") for block in (*others, *inside)]
        return describe(
            raw,
            "tool" if results else fields["role"],
            count,
            texts=texts,
            attachments=sum([kind not in THINKING_TYPES for kind in kinds]),
            calls=calls,
            results=results,
            signed=any(kind in THINKING_TYPES for kind in kinds),
            markers=len(markers_in(fields)),
            other_tokens=tokens_in([*others, *inside], count),
            lasts=any(kind in _TOOL_LOADERS for kind in kinds) or "output_config" in fields,
            compacts=any(block.get("type") == "compaction" and block.get("content") for block in others),
        )

    def without_thinking(self, raw: bytes) -> bytes:
        fields = parse(raw, 2)
        content = [block for block in fields["content"] if block.get("type") not in THINKING_TYPES]
        return exact_json.encode(fields | {"content": content}) if content else raw

    def usage(self, stated: Sequence[Json]) -> Usage:
        """A stream's last event overwrites those counts of its first that it states."""
        plain, cached, written, output = (
            next(filter(None, (stated_count(usage, name) for usage in reversed(stated))), 0)
            for name in ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
        )
        return Usage(plain + cached + written, cached, output, written)

    def error_body(self, status: int, code: str, message: str) -> bytes:
        kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
        return json.dumps({"type": "error", "error": {"type": kind, "message": message, "code": code}}).encode()

    def error_event(self, body: bytes) -> bytes:
        return b"event: error\ndata: %b\n\n" % body

    def summary_call(self, model: str, prompt: str, most_tokens: int, params: Mapping[str, Any]) -> Json:
        return {"max_tokens": most_tokens, **params, "model": model, "messages": [{"role": "user", "content": prompt}]}

    def summary_reply(self, body: Any) -> Reply:
        text = "".join(block["text"] for block in body["content"] if block["type"] == "text")
        return Reply(text, body.get("stop_reason") in ("end_turn", "stop_sequence", None))
