"""Messages as ShareGPT, LangChain and tracing libraries spell them, turned into those of chat completions."""

import re
from typing import Any

from trimline.replay.logs.members import by_plain_name, decoded, first_stated
from trimline.replay.logs.spellings.pairing import paired
from trimline.replay.logs.spellings.parts import from_parts, parts_of
from trimline.wire.dialects.parts import Json, as_objects, as_text, inner, objects_among, types_in

_ROLES = {"human": "user", "gpt": "assistant", "ai": "assistant", "model": "assistant"}
_CONTENTS = ("content", "contents", "parts", "tool_calls")
_SPEAKER = re.compile(r"(?:^|\n)(system|developer|user|human|assistant|ai|tool): ", re.IGNORECASE)


def is_message(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    has_role = "role" in value and any(name in value for name in _CONTENTS)
    is_geminis = value.keys() == {"parts"}  # where the user's role may be left out
    return has_role or is_geminis or {"from", "value"} <= value.keys() or bool(_langchain_role(value))


def plain_messages(messages: list[Any]) -> list[Any]:
    """What is no message stays as it is, so that its fault can be named later."""
    plain: list[Any] = []
    for message in messages:
        plain += map(_mended, _respelled(message)) if is_message(message) else [message]
    if any(message.get("tool_calls") for message in objects_among(plain)):
        plain = [each for message in plain for each in _with_results_apart(message)]
    return paired(plain)


def messages_in_text(text: str) -> list[Json]:
    """Some tracers write a history as lines that begin with a role. Any other text is what the user said."""
    before, *turns = _SPEAKER.split(text)
    if before or not turns:
        return [{"role": "user", "content": text}]
    return [{"role": role.lower(), "content": said} for role, said in zip(turns[::2], turns[1::2], strict=True)]


def _respelled(message: Json) -> list[Json]:
    if parts := parts_of(message):
        return from_parts(message, parts)
    if "role" in message or "parts" in message:
        return [message]
    if "from" in message:
        return [{"role": as_text(message["from"]), "content": message.get("value")}]
    return [_from_langchain(message)]


def _with_results_apart(message: Any) -> list[Any]:
    """OpenLLMetry logs Claude's calls as chat does, but leaves their results in the user's message."""
    if "tool_result" not in types_in([message]):
        return [message]
    return [_mended(each) for each in from_parts(message, as_objects(message["content"]))]


def _from_langchain(message: Json) -> Json:
    fields = inner(message, "kwargs") or message
    plain = {"role": _langchain_role(message), "content": fields.get("content")}
    return plain | {
        name: fields[name] for name in ("tool_calls", "tool_call_id", "additional_kwargs") if fields.get(name)
    }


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


def _mended(message: Json) -> Json:
    """With an API's role, calls and result, and without a logger's members. One with a dot is an attribute."""
    plain = {name: value for name, value in message.items() if "." not in name and name != "additional_kwargs"}
    if role := _ROLES.get(as_text(message.get("role"))):
        plain["role"] = role
    if calls := _calls_as_result(message):
        plain = {"role": "assistant", "content": None}
    else:
        calls = as_objects(message.get("tool_calls") or inner(message, "additional_kwargs").get("tool_calls") or None)
    if calls:
        return _with_calls(plain, calls)
    if plain.get("role") == "tool":
        return _as_result(plain)
    return plain


def _calls_as_result(message: Json) -> list[Json]:
    """Koog logs the model's calls as the text of a tool's message."""
    if message.get("role") != "tool" or "tool_call_id" in message:
        return []
    calls = objects_among(decoded(message.get("content")))
    return calls if all("arguments" in inner(call, "function") for call in calls) else []


def _with_calls(message: Json, calls: list[Json]) -> Json:
    """LangChain repeats Claude's calls in the content."""
    message = message | {"tool_calls": [_tool_call(call) for call in calls]}
    if "tool_use" in types_in([message]):
        message["content"] = [part for part in as_objects(message["content"]) if part.get("type") != "tool_use"] or None
    return message


def _tool_call(call: Json) -> Json:
    if "custom" in call:
        return call
    if "function" in call:
        return call if "type" in call else call | {"type": "function"}
    members = by_plain_name(call)
    arguments = first_stated(members, "arguments", "args", "input") or {}
    function = {"name": first_stated(members, "name", "toolname"), "arguments": as_text(arguments)}
    return {"id": first_stated(members, "id", "toolcallid"), "type": "function", "function": function}


def _as_result(message: Json) -> Json:
    """With its content as text, where a logger kept the object that the tool gave."""
    result = {name: value for name, value in message.items() if value is not None or name == "content"}
    if isinstance(result.get("content"), dict):
        result["content"] = as_text(result["content"])
    return result
