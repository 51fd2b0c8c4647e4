"""Messages made of parts, as Gemini, OpenTelemetry, OpenInference and the Vercel AI SDK spell them."""

from collections import defaultdict
from typing import Any

from trimline.replay.logs.members import by_plain_name, first_stated, plain_name
from trimline.wire.dialects.parts import Json, as_objects, as_text, inner, types_in

_KINDS = {  # by the plain name of a part's type or, in Gemini, of the member that it has
    "functioncall": "call",
    "toolcall": "call",
    "functionresponse": "result",
    "toolcallresponse": "result",
    "toolresult": "result",
    "thought": "reasoning",
    "thinking": "reasoning",
    "text": "text",
    "inputtext": "text",
    "outputtext": "text",
}
_VERCEL_TYPES = ("tool-call", "tool-result", "reasoning")
_VERCEL_RESULTS = ("text", "json", "error-text", "error-json", "content")


def parts_of(message: Json) -> list[Json]:
    """Empty if its content is in an API's own spelling."""
    if any(kind in _VERCEL_TYPES for kind in types_in([message])):
        return as_objects(message["content"])
    if "content" in message:
        return []
    return as_objects(first_stated(message, "parts", "contents"))


def from_parts(message: Json, parts: list[Json]) -> list[Json]:
    """Each tool result becomes a message of its own, before the rest. Reasoning is left out.

    A message with a part of any other kind stays as it is.
    """
    by_kind: dict[str, list[Json]] = defaultdict(list)
    for part in parts:
        kind, members = _read(part)
        by_kind[kind].append(members)
    if by_kind["other"]:
        return [message]

    plain = [_result(part) for part in by_kind["result"]]
    texts = [as_text(first_stated(part, "text", "content")) for part in by_kind["text"]]
    calls = by_kind["call"] or message.get("tool_calls")
    if texts or calls or not plain:
        rest = {"role": message.get("role") or "user", "content": "\n".join(texts)}
        if calls:
            rest |= {"content": rest["content"] or None, "tool_calls": calls}
        if "tool_call_id" in message:
            rest["tool_call_id"] = message["tool_call_id"]
        plain.append(rest)
    return plain


def _read(part: Json) -> tuple[str, Json]:
    """Its kind, and its members by their plain names."""
    members = by_plain_name(part)
    if "type" in members:
        name = plain_name(as_text(members["type"]))
        return "reasoning" if "reasoning" in name else _KINDS.get(name, "other"), members
    for name, kind in _KINDS.items():
        if members.get(name):
            return kind, by_plain_name(inner(members, name)) or members
    is_empty = members.keys() <= {"thought", "thoughtsignature"}
    return "reasoning" if is_empty else "other", members


def _result(part: Json) -> Json:
    return {
        "role": "tool",
        "tool_call_id": first_stated(part, "id", "toolcallid", "tooluseid"),
        "name": first_stated(part, "name", "toolname"),
        "content": part.get("content") or _result_text(first_stated(part, "output", "response", "result")),
    }


def _result_text(output: Any) -> str:
    """Vercel puts a result's value beside its type."""
    if isinstance(output, dict) and "value" in output and output.get("type") in _VERCEL_RESULTS:
        output = output["value"]
    return as_text(output)
