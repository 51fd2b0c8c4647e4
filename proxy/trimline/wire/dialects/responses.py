"""OpenAI's Responses: a list of items. Those of one model turn are one message here, so they stay or go together."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from trimline.wire.body import UnknownShape, parse, peek
from trimline.wire.dialects.base import Dialect, Reply, Usage, stated_count
from trimline.wire.dialects.parts import Json, as_text, divided, markers_in, tokens_in
from trimline.wire.message import SYSTEM_ROLES, Call, Count, Message, Result, describe

_SETTINGS = ("additional_tools", "configuration_update", "compaction_trigger")  # they hold from their place on
_COMPACTIONS = ("compaction", "compaction_summary", "context_compaction")
_TOOL_LOADERS = ("tool_search_output", "mcp_list_tools")
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code")


class _Kind(msgspec.Struct):
    """What tells whose an item is."""

    type: str | None = None
    role: str | None = None
    call_id: str | None = None
    execution: str | None = None


_KIND = msgspec.json.Decoder(_Kind)


def _whose(kind: str | None, role: str | None, call_id: str | None, execution: str | None) -> str:
    """Types are told by their names, since new ones keep coming. One that is not known is part of the model's turn."""
    if kind in _SETTINGS or kind in _COMPACTIONS:
        return "developer"
    if role in ("user", *SYSTEM_ROLES):
        return role
    if kind == "item_reference" or not (kind or role):
        raise UnknownShape("provider_state")
    is_output = as_text(kind).endswith("_output") and (call_id or kind == "local_shell_call_output")
    return (
        "tool"
        if (is_output and execution != "server" and kind != "program_output") or kind == "mcp_approval_response"
        else "assistant"
    )


def _role_of(item: object) -> str:
    if not isinstance(item, dict):
        raise UnknownShape
    return _whose(*(as_text(item.get(field)) for field in _Kind.__struct_fields__))


def _role_in(raw: bytes) -> str:
    with contextlib.suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
        return _whose(*msgspec.structs.astuple(_KIND.decode(raw)))
    return _role_of(parse(raw, 2))


class Responses(Dialect):
    name = "responses"
    route = "/responses"
    counting_route = "/input_tokens"
    compacting_route = "/compact"
    history_field = "input"
    fixed_fields = ("instructions", "tools")
    reply_fields = ("max_output_tokens",)
    stream_ends = (b'"response.completed"', b'"response.incomplete"', b'"response.failed"', b"\nevent: error")
    state_fields = ("previous_response_id", "conversation")
    text_type = "input_text"
    joins_items = True
    needs_history = False

    def group(self, items: Sequence[bytes]) -> list[Sequence[bytes]]:
        groups: list[list[bytes]] = []
        previous = ""
        for item in items:
            if (role := _role_in(item)) != "assistant" or previous != role:
                groups.append([])
            groups[-1].append(item)
            previous = role
        return list(groups)

    def read(self, raw: bytes, count: Count) -> Message:
        items = peek(b"[%b]" % raw, 1)
        role = _role_of(items[0])
        texts: list[str] = []
        calls, results, attached, others = [], [], [], []
        for item in items:
            kind = as_text(item.get("type")) or "message"
            if kind == "message" or role == "user" or (role == "tool" and isinstance(item.get("output"), str | list)):
                own, rest = divided(item.get(self.text_field(item)))
                texts += own
                attached += rest
            elif role == "assistant" and (call := _call(kind, item)):
                calls.append(call)
            else:
                others.append(item)
            if role == "tool":
                answers = item.get("call_id") or item.get("approval_request_id") or item.get("id")
                results.append(Result(as_text(answers), 0, len(texts), item.get("status") == "failed"))
        kinds = [item.get("type") for item in items]
        return describe(
            raw,
            role,
            count,
            texts=texts,
            attachments=len(attached),
            calls=calls,
            results=results,
            signed="reasoning" in kinds,
            markers=len(markers_in(items)),
            other_tokens=tokens_in([*attached, *others], count),
            lasts=any(kind in _TOOL_LOADERS or kind in _SETTINGS for kind in kinds),
            compacts=any(kind in _COMPACTIONS for kind in kinds),
        )

    def text_field(self, message: Json) -> str:
        return "output" if "output" in message else "content"

    def with_marker(self, raw: bytes, source: bytes) -> bytes:
        """OpenAI marks the end of a request by itself, and only some items can hold a mark."""
        item = parse(b"[%b]" % raw, 1)[0]
        can_hold = item.get("role") == "user" or item.get("type") in ("function_call_output", "custom_tool_call_output")
        return super().with_marker(raw, source) if can_hold else raw

    def new_message(self, role: str, text: str) -> bytes:
        content = [{"type": self.text_type, "text": text}] if text else []
        return json.dumps({"type": "message", "role": role, "content": content}).encode()

    def usage(self, stated: Sequence[Json]) -> Usage:
        usage, details = stated[-1], stated[-1].get("input_tokens_details")
        cached, written = stated_count(details, "cached_tokens"), stated_count(details, "cache_write_tokens")
        return Usage(stated_count(usage, "input_tokens"), cached, stated_count(usage, "output_tokens"), written)

    def error_event(self, body: bytes) -> bytes:
        """The event has its fields at the top, and OpenAI's client raises only on one that has `error` too."""
        error = json.loads(body)["error"]
        return b"event: error\ndata: %b\n\n" % json.dumps(error | {"type": "error", "error": error}).encode()

    def summary_call(self, model: str, prompt: str, most_tokens: int, params: Mapping[str, Any]) -> Json:
        """The transcript is not left with the provider."""
        return {"store": False, **params, "model": model, "input": [{"role": "user", "content": prompt}]}

    def summary_reply(self, body: Any) -> Reply:
        content = [part for item in body["output"] if item["type"] == "message" for part in item["content"]]
        text = "".join(part["text"] for part in content if part["type"] == "output_text")
        called = any("call_id" in item for item in body["output"]) or any(part["type"] == "refusal" for part in content)
        return Reply(text, body.get("status") in ("completed", None) and not called)


def _call(kind: str, item: Json) -> Call | None:
    """None for a tool that the provider ran itself, whose result is in the same item or turn."""
    key = item.get("id") if kind == "mcp_approval_request" else item.get("call_id")
    if not key or item.get("execution") == "server" or not kind.endswith(("_call", "_request")):
        return None
    arguments = next((item[field] for field in _ARGUMENTS if field in item), "")
    return Call(as_text(key), as_text(item.get("name")) or kind.removesuffix("_call"), as_text(arguments))
