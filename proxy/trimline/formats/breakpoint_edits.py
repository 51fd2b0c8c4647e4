"""Writes Trimline's cache breakpoints into a request. No text changes, although a string may become one part."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cachetools import LRUCache, cached

from trimline.formats import ApiFormat
from trimline.formats.body import Body, items_of, parse
from trimline.formats.breakpoints import LAST, SYSTEM, TOOLS, Breakpoint, Place, breakpoint_fields, marked_places
from trimline.formats.parts import RESULT_ROLES, Json, as_parts, is_text, objects_among
from trimline.text import exact_json

_MAX_CACHED_BYTES = 2**21  # of messages with breakpoints. The originals take as much again.


def with_breakpoints(
    body: Body,
    messages: Sequence[bytes],
    breakpoints: Mapping[Place, Breakpoint],
    api_format: ApiFormat,
    *,
    on_results: bool,
) -> tuple[list[bytes], dict[str, bytes]]:
    """Return the messages with the breakpoints, and the body's other fields that changed.

    A place where nothing can hold a breakpoint gets none. Gateways differ on a tool result in a message of its own:
    most take the breakpoint on its text, but LiteLLM takes it only on the whole message, which `on_results` asks for.
    """
    by_holder: dict[int, dict[int, Breakpoint]] = {}
    for place, breakpoint in breakpoints.items():
        by_holder.setdefault(place.holder, {})[place.part] = breakpoint

    marked = list(messages)
    fields: dict[str, bytes] = {}
    for holder, by_part in by_holder.items():
        if holder == TOOLS and "tools" in body.fields:
            tools = _parts_with(parse(body.fields["tools"], 1), by_part, _is_loaded)
            fields["tools"] = exact_json.encode(tools)
        elif holder == SYSTEM and (name := api_format.system_field):
            fields[name] = exact_json.encode(_content_with(parse(body.fields[name], 1), by_part, api_format))
        elif holder >= 0:
            marked[holder] = _marked_message(messages[holder], tuple(by_part.items()), api_format, on_results)
    return marked, fields


@cached(LRUCache(_MAX_CACHED_BYTES, getsizeof=sys.getsizeof), lock=threading.Lock())
def _marked_message(
    raw: bytes, breakpoints: tuple[tuple[int, Breakpoint], ...], api_format: ApiFormat, on_results: bool
) -> bytes:
    """Return one message with its breakpoints. A summary or a system prompt gets the same ones on every turn."""
    return exact_json.encode(_message_with(parse(raw, 2), dict(breakpoints), api_format, on_results))


def marked_texts(raw: bytes, api_format: ApiFormat, *, to_its_end: bool = True) -> int:
    """Return how many of a message's texts lie before its last breakpoint.

    With `to_its_end` false, a breakpoint at the very end of the message does not count.
    """
    message = items_of(raw)[-1]
    content = as_parts(message.get(api_format.text_field(message)), api_format.text_type)
    if to_its_end and ends_marked(raw, api_format):
        return len(api_format.parse(raw).texts)
    ends = [end for end, part in enumerate(content[:-1], 1) if marked_places(part)]
    return sum(map(is_text, content[: max(ends, default=0)]))


def ends_marked(raw: bytes, api_format: ApiFormat) -> bool:
    """Return whether a message has a breakpoint at its very end."""
    message = items_of(raw)[-1]
    last = objects_among(message.get(api_format.text_field(message)))[-1:]
    return bool(breakpoint_fields(message) or marked_places(last))


def _message_with(
    message: Json, breakpoints: Mapping[int, Breakpoint], api_format: ApiFormat, on_results: bool
) -> Json:
    if on_results and message["role"] in RESULT_ROLES:
        return message | breakpoints[LAST].written()
    if not message.get("content"):
        return message
    return message | {"content": _content_with(message["content"], breakpoints, api_format)}


def _content_with(content: Any, breakpoints: Mapping[int, Breakpoint], api_format: ApiFormat) -> Any:
    if isinstance(content, str):
        content = as_parts(content, api_format.text_type) or content
    return _parts_with(content, breakpoints, api_format.can_hold_breakpoint)


def _parts_with(parts: Any, breakpoints: Mapping[int, Breakpoint], can_hold: Callable[[Json], bool]) -> Any:
    """Put each breakpoint on its part, or else on the nearest earlier part that can hold one."""
    if not (isinstance(parts, list) and parts):
        return parts
    for place, breakpoint in breakpoints.items():
        for part in reversed(parts[: place % len(parts) + 1]):
            if isinstance(part, dict) and can_hold(part):
                part.update(breakpoint.written())
                break
    return parts


def _is_loaded(tool: Json) -> bool:
    return not tool.get("defer_loading")
