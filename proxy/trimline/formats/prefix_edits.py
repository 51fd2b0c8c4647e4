"""Edits a request's tools and system prompt so that its prefix is the same from one request to the next.

Each function returns the fields that it changes. An empty value removes a field.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from trimline.formats import ApiFormat
from trimline.formats.base import field_value
from trimline.formats.body import Body, items_of, parse
from trimline.formats.breakpoints import CACHE_CONTROL, breakpoint_fields, marked_places, remove_breakpoints
from trimline.formats.message import SYSTEM_ROLES
from trimline.formats.parts import RESULT_ROLES, Json, as_text, divided, inner, is_loaded, objects_among, with_texts
from trimline.text import exact_json
from trimline.text.spans import lines_of

_CHOICE_FIELDS = ("tool_choice", "function_call")
_FIELDS_THAT_NEED_TOOLS = (*_CHOICE_FIELDS, "parallel_tool_calls")
_DEMANDS_A_CALL = re.compile(rb'"(?:required|any)"')


def tool_name(tool: Json) -> str:
    """Return the name in a tool's definition. Some of the provider's own tools have none."""
    return as_text(tool.get("name") or inner(tool, "function").get("name") or inner(tool, "custom").get("name"))


def sorted_tools(body: Body, api_format: ApiFormat) -> dict[str, bytes]:
    """Put the tools in the order of their names. Deferred ones go last, so that loading one moves no other."""

    def in_order(tools: list[Json]) -> list[Json]:
        return sorted(tools, key=lambda tool: (not is_loaded(tool), tool_name(tool) or as_text(tool)))

    return _edited_tools(body, api_format, in_order)


def without_tools(body: Body, api_format: ApiFormat, is_unwanted: Callable[[str], bool]) -> dict[str, bytes]:
    """Remove the unwanted tools, except those that the request refers to, and as far as it stays valid."""
    choice = b"".join([body.fields.get(name, b"") for name in _CHOICE_FIELDS])

    def is_referred_to(name: str) -> bool:
        quoted = b"(?:%b|%b)" % (re.escape(exact_json.encode(name)), re.escape(json.dumps(name).encode()))
        in_history = re.compile(rb'(?:name|namespace)"\s*:\s*' + quoted).search(body.data, body.start, body.end)
        return bool(in_history or re.search(quoted, choice))

    def wanted(tools: list[Json]) -> list[Json]:
        names = list(map(tool_name, tools))
        dropped = {name for name in names if name and is_unwanted(name) and not is_referred_to(name)}
        kept = [tool for tool, name in zip(tools, names, strict=True) if name not in dropped]
        if not kept:
            return tools if _DEMANDS_A_CALL.search(choice) else []
        return kept if any(map(is_loaded, kept)) else tools

    changed = _edited_tools(body, api_format, wanted)
    if changed and not any(changed.get(name, body.fields.get(name)) for name in api_format.tool_fields):
        changed |= dict.fromkeys(_FIELDS_THAT_NEED_TOOLS, b"")
    return changed


def _edited_tools(body: Body, api_format: ApiFormat, edit: Callable[[list[Json]], list[Json]]) -> dict[str, bytes]:
    """Edit each list of tools, and the list in each namespace. The client's last breakpoint moves to the last tool."""

    def edited(tools: list[Json]) -> list[Json]:
        result = []
        for tool in edit(tools):
            if not (members := objects_among(tool.get("tools"))):
                result.append(tool)
            elif members := edited(members):
                result.append(tool | {"tools": members})
        return result

    changed = {}
    for name in api_format.tool_fields:
        tools = parse(body.fields[name], 1) if name in body.fields else None
        if not tools or tools != objects_among(tools):
            continue
        breakpoints = marked_places(tools)
        remove_breakpoints(tools)
        if (result := edited(tools)) == tools:
            continue
        loaded = [tool for tool in result if is_loaded(tool)]
        if breakpoints and loaded:
            loaded[-1].update(breakpoints[-1])
        changed[name] = exact_json.encode(result) if result else b""
    return changed


class TakenLines(NamedTuple):
    fields: dict[str, bytes]  # those that changed
    text: str


def without_lines(body: Body, api_format: ApiFormat, matches: Callable[[str], bool]) -> TakenLines:
    """Take the matching lines out of the system prompt, for `with_text_at_end`. What becomes empty is removed."""
    taken: list[str] = []

    def rest_of(text: str) -> str | None:
        kept = []
        lines = lines_of(text)
        for line in lines:
            if matches(line.rstrip("\r\n")):
                taken.append(line.rstrip("\r\n"))
            else:
                kept.append(line)
        rest = "".join(kept)
        return rest if rest.strip() or len(kept) == len(lines) else None

    def without(content: Any) -> Any:
        return with_texts(content, map(rest_of, divided(content)[0]))

    changed = {}
    if (field := api_format.system_field) and field in body.fields:
        system = without(parse(body.fields[field], 1))
        if taken:
            changed[field] = exact_json.encode(system) if system else b""

    items = list(map(bytes, body.items))
    for index, item in enumerate(items):
        if api_format.role_in(body.items[index]) not in SYSTEM_ROLES:
            break
        message, taken_before = parse(item, 2), len(taken)
        content = without(message.get("content"))
        if len(taken) > taken_before:
            items[index] = exact_json.encode(message | {"content": content}) if content else b""
    items = list(filter(None, items))
    if not taken or _last_from_the_client(items, api_format) < 0:
        return TakenLines({}, "")
    changed[api_format.history_field] = b"[%b]" % b",".join(items)
    return TakenLines(changed, "\n".join(taken))


def with_text_at_end(
    body: Body, messages: Sequence[bytes], fields: Mapping[str, bytes], text: str, api_format: ApiFormat
) -> tuple[list[bytes], dict[str, bytes]]:
    """Add user text behind the last message of the user or of a tool, and behind every cache breakpoint."""
    messages, changed = list(messages), dict(fields)
    last = _last_from_the_client(messages, api_format)
    if automatic := field_value({**body.fields, **fields}, CACHE_CONTROL):  # The provider would put it at the very end.
        messages[last] = api_format.with_breakpoint(messages[last], exact_json.encode({CACHE_CONTROL: automatic}))
        changed[CACHE_CONTROL] = b""

    message = items_of(messages[last])[0]
    content = message.get("content")
    if message.get("role") != "user" or breakpoint_fields(message):
        ending = [messages[last], api_format.new_message("user", text)]
    elif isinstance(content, str):  # Some chat templates reject a list of parts, and two user messages in a row.
        ending = [exact_json.encode(message | {"content": f"{content}\n\n{text}"})]
    else:
        part = {"type": api_format.text_type, "text": f"\n\n{text}"}
        ending = [exact_json.encode(message | {"content": [*objects_among(content), part]})]
    return [*messages[:last], *ending, *messages[last + 1 :]], changed


def _last_from_the_client(messages: Sequence[bytes], api_format: ApiFormat) -> int:
    """Return the index of the last message of the user or of a tool, or -1. The start of a reply may follow it."""
    for index in reversed(range(len(messages))):
        if api_format.parse(messages[index]).role in ("user", *RESULT_ROLES):
            return index
    return -1
