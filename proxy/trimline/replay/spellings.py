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
    return [plain for each in messages for plain in (_plain(each) if is_message(each) else [each])]


def _langchain_role(message: Json) -> str:
    path = message.get("id")
    if "lc" in message and isinstance(path, list) and path and "Message" in as_text(path[-1]):
        return as_text(path[-1]).partition("Message")[0].lower()
    return as_text(message.get("type")) if {"additional_kwargs", "content"} <= message.keys() else ""


def _plain(message: Json) -> list[Json]:
    if "role" not in message and "from" in message:
        return [_message(as_text(message["from"]), message.get("value"), [])]
    if "role" not in message:
        fields = message["kwargs"] if isinstance(message.get("kwargs"), dict) else message
        plain = _message(_langchain_role(message), fields.get("content"), as_objects(fields.get("tool_calls")))
        return [plain | {name: fields[name] for name in ("tool_call_id",) if name in fields}]
    parts = as_objects(message.get("parts"))
    if "content" in message or not parts or any(part.get("type") not in _PARTS for part in parts):
        return [message]
    texts, calls, results, _ = ([part for part in parts if part["type"] == kind] for kind in _PARTS)
    answered = [
        {"role": "tool", "tool_call_id": each.get("id"), "content": _text(each.get("response", each.get("result")))}
        for each in results
    ]
    text = "\n".join(as_text(part.get("content")) for part in texts)
    return [*answered, *([_message(as_text(message["role"]), text, calls)] if texts or calls else [])] or [
        _message(as_text(message["role"]), "", [])
    ]


def _message(role: str, content: Any, calls: list[Json]) -> Json:
    tool_calls = [
        {
            "id": call.get("id"),
            "type": "function",
            "function": {"name": call.get("name"), "arguments": _text(call.get("arguments", call.get("args", {})))},
        }
        for call in calls
    ]
    return {"role": _ROLES.get(role, role), "content": content} | ({"tool_calls": tool_calls} if calls else {})


def _text(value: Any) -> str:
    return value if isinstance(value, str) else exact_json.dumps(value)
