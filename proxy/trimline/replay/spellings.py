"""Messages as ShareGPT, LangChain and OpenTelemetry spell them, turned into those of chat completions."""

from typing import Any

from trimline.text import exact_json
from trimline.wire.dialects.parts import Json, as_objects, as_text

_ROLES = {"human": "user", "gpt": "assistant", "ai": "assistant", "model": "assistant"}
_PARTS = ("text", "tool_call", "tool_call_response", "reasoning")


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    has_role = "role" in value and any(name in value for name in ("content", "parts", "tool_calls"))
    return has_role or {"from", "value"} <= value.keys() or bool(_langchain_role(value))


def plain_messages(messages: list[Any]) -> list[Any]:
    """What is no message stays as it is, so that its fault can be named later."""
    return [plain for each in messages for plain in _plain(each)]


def _plain(message: Any) -> list[Any]:
    if not is_message(message):
        return [message]
    if "role" in message:
        return _from_opentelemetry(message) if _has_known_parts(message) else [message]
    if "from" in message:
        return [_from_sharegpt(message)]
    return [_from_langchain(message)]


def _from_sharegpt(message: Json) -> Json:
    return _message(as_text(message["from"]), message.get("value"), [])


def _from_langchain(message: Json) -> Json:
    fields = message
    if isinstance(message.get("kwargs"), dict):
        fields = message["kwargs"]
    plain = _message(_langchain_role(message), fields.get("content"), as_objects(fields.get("tool_calls")))
    if "tool_call_id" in fields:
        plain["tool_call_id"] = fields["tool_call_id"]
    return plain


def _langchain_role(message: Json) -> str:
    """From the class that a serialized message names, such as HumanMessage, or from a dumped one's type."""
    path = message.get("id")
    if "lc" in message and isinstance(path, list) and path:
        role, suffix, _ = as_text(path[-1]).partition("Message")
        if suffix:
            return role.lower()
    if {"additional_kwargs", "content"} <= message.keys():
        return as_text(message.get("type"))
    return ""


def _has_known_parts(message: Json) -> bool:
    parts = as_objects(message.get("parts"))
    return "content" not in message and bool(parts) and all(part.get("type") in _PARTS for part in parts)


def _from_opentelemetry(message: Json) -> list[Json]:
    """Each tool result becomes a message of its own, before the rest. Reasoning is left out."""
    texts = _parts(message, "text")
    calls = _parts(message, "tool_call")
    plain = [_tool_result(part) for part in _parts(message, "tool_call_response")]
    if texts or calls or not plain:
        text = "\n".join(as_text(part.get("content")) for part in texts)
        plain.append(_message(as_text(message["role"]), text, calls))
    return plain


def _parts(message: Json, kind: str) -> list[Json]:
    return [part for part in as_objects(message["parts"]) if part["type"] == kind]


def _tool_result(part: Json) -> Json:
    result = part.get("response", part.get("result"))
    return {"role": "tool", "tool_call_id": part.get("id"), "content": _text(result)}


def _message(role: str, content: Any, calls: list[Json]) -> Json:
    message = {"role": _ROLES.get(role, role), "content": content}
    if calls:
        message["tool_calls"] = [_tool_call(call) for call in calls]
    return message


def _tool_call(call: Json) -> Json:
    arguments = call.get("arguments", call.get("args", {}))
    function = {"name": call.get("name"), "arguments": _text(arguments)}
    return {"id": call.get("id"), "type": "function", "function": function}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value)
