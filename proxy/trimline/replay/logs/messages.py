"""Converts the messages of frameworks and loggers to those of Chat Completions.

It reads ShareGPT, LangChain, Gemini, OpenTelemetry, OpenInference and the Vercel AI SDK. A message that an API already
accepts stays as it is.
"""

import re
from collections import defaultdict
from typing import Any

from trimline.formats.parts import ROLES, Json, as_objects, as_text, inner, objects_among, types_in
from trimline.replay.logs.records import by_plain_name, decoded, first_value, plain_name

_ROLES = {"human": "user", "gpt": "assistant", "ai": "assistant", "model": "assistant"}
_CONTENT_FIELDS = {"content", "contents", "parts", "tool_calls"}
_SPEAKER = re.compile(r"(?:^|\n)(system|developer|user|human|assistant|ai|tool): ", re.IGNORECASE)
# The kind of a part, by the plain name of its type. Gemini's parts have no type, but a field of that name.
_PART_KINDS = {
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
_VERCEL_PART_TYPES = ("tool-call", "tool-result", "reasoning")
_VERCEL_RESULT_TYPES = ("text", "json", "error-text", "error-json", "content")


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    has_role = "role" in value and not _CONTENT_FIELDS.isdisjoint(value)
    is_gemini = value.keys() == {"parts"}  # Gemini may leave out the user's role.
    is_sharegpt = {"from", "value"} <= value.keys()
    return has_role or is_gemini or is_sharegpt or bool(_langchain_role(value))


def messages_in_text(text: str) -> list[Json]:
    """Read a history that is written as lines which begin with a role. Any other text is one message of the user."""
    before, *turns = _SPEAKER.split(text)
    if before or not turns:
        return [{"role": "user", "content": text}]
    return [{"role": role.lower(), "content": said} for role, said in zip(turns[::2], turns[1::2], strict=True)]


def convert_messages(logged: list[Any]) -> list[Any]:
    """Convert a history. A value that is not a message stays as it is, so that its fault can be reported later."""
    messages: list[Any] = []
    for message in logged:
        messages += map(_cleaned, _converted(message)) if is_message(message) else [message]
    if any(message.get("tool_calls") for message in objects_among(messages)):
        messages = [each for message in messages for each in _split_off_results(message)]
    pairing = _CallPairing()
    return [pairing.with_ids(message) if isinstance(message, dict) else message for message in messages]


def _converted(message: Json) -> list[Json]:
    parts = []
    if any(kind in _VERCEL_PART_TYPES for kind in types_in([message])):
        parts = as_objects(message["content"])
    elif "content" not in message:
        parts = as_objects(first_value(message, "parts", "contents"))
    if parts:
        return _from_parts(message, parts)
    if "role" in message or "parts" in message:
        return [message]
    if "from" in message:  # ShareGPT
        return [{"role": as_text(message["from"]), "content": message.get("value")}]
    fields = inner(message, "kwargs") or message  # LangChain
    others = {name: fields[name] for name in ("tool_calls", "tool_call_id", "additional_kwargs") if fields.get(name)}
    return [{"role": _langchain_role(message), "content": fields.get("content"), **others}]


def _langchain_role(message: Json) -> str:
    """Return the role from a serialized message's class, such as HumanMessage, or from a dumped message's type."""
    path = message.get("id")
    if "lc" in message and isinstance(path, list) and path:
        role, suffix, _ = as_text(path[-1]).partition("Message")
        if suffix:
            return role.lower()
    if {"additional_kwargs", "content"} <= message.keys():
        return as_text(message.get("type"))
    return ""


def _split_off_results(message: Any) -> list[Any]:
    """Give each tool result its own message. OpenLLMetry converts Claude's calls to chat, but not their results."""
    if "tool_result" not in types_in([message]):
        return [message]
    return [_cleaned(each) for each in _from_parts(message, as_objects(message["content"]))]


def _from_parts(message: Json, parts: list[Json]) -> list[Json]:
    """Convert a message that is made of typed parts, unless one of them is of an unknown kind.

    Each tool result becomes a message of its own, before the rest. Reasoning is left out.
    """
    by_kind: dict[str, list[Json]] = defaultdict(list)
    for part in parts:
        kind, fields = _read_part(part)
        by_kind[kind].append(fields)
    if by_kind["unknown"]:
        return [message]

    results = [_tool_message(part) for part in by_kind["result"]]
    texts = [as_text(first_value(part, "text", "content")) for part in by_kind["text"]]
    calls = by_kind["call"] or message.get("tool_calls")
    if results and not (texts or calls):
        return results
    rest = {"role": message.get("role") or "user", "content": "\n".join(texts)}
    if calls:
        rest |= {"content": rest["content"] or None, "tool_calls": calls}
    if "tool_call_id" in message:
        rest["tool_call_id"] = message["tool_call_id"]
    return [*results, rest]


def _read_part(part: Json) -> tuple[str, Json]:
    """Return the part's kind, and its fields by their plain names."""
    fields = by_plain_name(part)
    if "type" in fields:
        name = plain_name(as_text(fields["type"]))
        return "reasoning" if "reasoning" in name else _PART_KINDS.get(name, "unknown"), fields
    for name, kind in _PART_KINDS.items():
        if fields.get(name):
            return kind, by_plain_name(inner(fields, name)) or fields
    is_empty = fields.keys() <= {"thought", "thoughtsignature"}
    return "reasoning" if is_empty else "unknown", fields


def _tool_message(part: Json) -> Json:
    output = first_value(part, "output", "response", "result")
    if isinstance(output, dict) and output.get("type") in _VERCEL_RESULT_TYPES:
        output = output.get("value", output)
    return {
        "role": "tool",
        "tool_call_id": first_value(part, "id", "toolcallid", "tooluseid"),
        "name": first_value(part, "name", "toolname"),
        "content": part.get("content") or as_text(output),
    }


def _cleaned(logged: Json) -> Json:
    """Return the message with the API's role, calls and result, and without a logger's fields or dotted attributes."""
    message = {name: value for name, value in logged.items() if "." not in name and name != "additional_kwargs"}
    if role := _ROLES.get(as_text(logged.get("role"))):
        message["role"] = role
    if calls := _calls_logged_as_result(logged):
        message = {"role": "assistant", "content": None}
    else:
        calls = as_objects(logged.get("tool_calls") or inner(logged, "additional_kwargs").get("tool_calls") or None)

    if calls:
        message["tool_calls"] = list(map(_tool_call, calls))
        if "tool_use" in types_in([message]):  # LangChain repeats Claude's calls in the content.
            parts = as_objects(message["content"])
            message["content"] = [part for part in parts if part.get("type") != "tool_use"] or None
    elif message.get("role") == "tool":
        message = {name: value for name, value in message.items() if value is not None or name == "content"}
        if isinstance(message.get("content"), dict):  # The logger kept the object that the tool returned.
            message["content"] = as_text(message["content"])
    return message


def _calls_logged_as_result(message: Json) -> list[Json]:
    """Return the model's calls if they are the text of a tool's message, which is how Koog logs them."""
    if message.get("role") != "tool" or "tool_call_id" in message:
        return []
    calls = objects_among(decoded(message.get("content")))
    return calls if all("arguments" in inner(call, "function") for call in calls) else []


def _tool_call(call: Json) -> Json:
    if "custom" in call:
        return call
    if "function" in call:
        return call | {"type": call.get("type", "function")}
    fields = by_plain_name(call)
    arguments = first_value(fields, "arguments", "args", "input") or {}
    function = {"name": first_value(fields, "name", "toolname"), "arguments": as_text(arguments)}
    return {"id": first_value(fields, "id", "toolcallid"), "type": "function", "function": function}


class _CallPairing:
    """Pairs tool calls with their results where a log has no ids for them.

    A call is numbered by its place in the history, so that it has the same id in every later request. A result answers
    the first waiting call of its tool. If there is none, it answers the first waiting call of any tool.
    """

    def __init__(self) -> None:
        self._count = 0
        self._waiting: dict[str, str] = {}  # the tool of each of the latest calls that has no result yet, by call id

    def with_ids(self, message: Json) -> Json:
        if calls := objects_among(message.get("tool_calls")):
            self._waiting = {}
            return message | {"tool_calls": list(map(self._call, calls))}
        role = as_text(message.get("role"))
        if role not in ROLES and role in self._waiting.values():  # LangChain.js uses the tool's name as the role.
            return self._result(message | {"role": "tool", "name": role})
        return self._result(message) if role == "tool" else message

    def _call(self, call: Json) -> Json:
        self._count += 1
        call = call | {"id": call.get("id") or f"call_{self._count}"}
        self._waiting[as_text(call["id"])] = as_text(inner(call, "function").get("name"))
        return call

    def _result(self, message: Json) -> Json:
        answered = as_text(message.get("tool_call_id"))
        if not answered and as_text(message.get("id")) in self._waiting:  # as in OpenTelemetry's events
            message = {"tool_call_id" if name == "id" else name: value for name, value in message.items()}
            answered = as_text(message["tool_call_id"])
        if not answered and self._waiting:
            of_its_tool = [call for call, tool in self._waiting.items() if tool == message.get("name")]
            answered = (of_its_tool or list(self._waiting))[0]
            message = message | {"tool_call_id": answered}
        self._waiting.pop(answered, None)
        return message
