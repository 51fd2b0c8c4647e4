"""Tool definitions and the choice among them, in any spelling, turned into those of one API."""

from typing import Any

from trimline.replay.logs.members import by_plain_name, decoded, decoded_object, first_stated
from trimline.wire.dialects import CHAT, MESSAGES, Dialect
from trimline.wire.dialects.parts import Json, as_text, inner

_SCHEMAS = ("parameters", "inputschema", "parametersjsonschema", "jsonschema")  # by their plain names
_MODES = {"auto": "auto", "none": "none", "required": "required", "any": "required"}


def is_definition(message: Any) -> bool:
    """Langfuse appends each of a request's tools to its history, as a tool's message that answers no call."""
    if not isinstance(message, dict) or message.get("role") != "tool" or "tool_call_id" in message:
        return False
    content = inner(message, "content")
    members = by_plain_name(content)
    has_schema = "name" in members and any(name in members for name in _SCHEMAS)
    return has_schema or "name" in inner(content, "function") or "functiondeclarations" in members


def tools_for(dialect: Dialect, logged: Any) -> list[Json]:
    """One that is in the API's spelling already stays as it is, and so does one that is no function."""
    logged = decoded(logged)
    if not isinstance(logged, list):
        return []
    tools = []
    for tool in filter(None, map(decoded_object, logged)):
        tools += _tools(dialect, tool)
    return tools


def _tools(dialect: Dialect, tool: Json) -> list[Json]:
    members = by_plain_name(tool)
    if "functiondeclarations" in members:
        return tools_for(dialect, _without_geminis_spelling(members["functiondeclarations"]))
    whole = decoded_object(members.get("jsonschema"))
    if whole and whole.get("type") != "object":  # OpenInference has the whole tool here, or else only its parameters
        return _tools(dialect, whole)
    function = inner(tool, "function") or tool
    is_function = "name" in function and tool.get("type") in (None, "function")
    if _is_native(dialect, tool) or not is_function:
        return [tool]
    return [_spelled(dialect, by_plain_name(function))]


def _is_native(dialect: Dialect, tool: Json) -> bool:
    if dialect is MESSAGES:
        return isinstance(tool.get("input_schema"), dict)
    if dialect is CHAT:
        return "function" in tool and "type" in tool
    return "type" in tool and isinstance(tool.get("parameters"), dict)


def _spelled(dialect: Dialect, members: Json) -> Json:
    function: Json = {name: members[name] for name in ("name", "description") if name in members}
    schema = decoded_object(first_stated(members, *_SCHEMAS)) or {"type": "object", "properties": {}}
    if dialect is MESSAGES:
        return function | {"input_schema": schema}
    function["parameters"] = schema
    if "strict" in members:
        function["strict"] = members["strict"] is True
    if dialect is CHAT:
        return {"type": "function", "function": function}
    return {"type": "function"} | function


def _without_geminis_spelling(value: Any) -> Any:
    """Its SDKs write a schema's types in capitals, and null for every keyword that is not set."""
    if isinstance(value, list):
        return [_without_geminis_spelling(each) for each in value]
    if not isinstance(value, dict):
        return value
    plain = {name: _without_geminis_spelling(each) for name, each in value.items() if each is not None}
    if isinstance(plain.get("type"), str):
        plain["type"] = plain["type"].lower()
    return plain


def tool_choice_for(dialect: Dialect, logged: Any) -> Any:
    """None if it is neither a mode nor one tool's name."""
    choice = decoded_object(logged) or {"type": logged}
    if name := first_stated(inner(choice, "function") or choice, "name", "toolName"):
        if dialect is CHAT:
            return {"type": "function", "function": {"name": name}}
        return {"type": "tool" if dialect is MESSAGES else "function", "name": name}
    mode = _MODES.get(as_text(choice.get("type")))
    if mode and dialect is MESSAGES:
        return {"type": "any" if mode == "required" else mode}
    return mode
