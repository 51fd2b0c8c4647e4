"""Finds the parts of a prompt that can hold a cache breakpoint, and writes Trimline's breakpoints into a request.

No text changes, although a string may become one part, and a part may be split in two.
"""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from trimline.formats import ApiFormat
from trimline.formats.body import Body, items_of, parse, skim
from trimline.formats.breakpoints import (
    BREAKPOINT_FIELDS,
    CACHE_CONTROL,
    SYSTEM,
    TOOLS,
    Breakpoint,
    Place,
    breakpoint_fields,
    marked_holders,
    marked_places,
    may_have_breakpoints,
)
from trimline.formats.message import Message
from trimline.formats.params import SYSTEM_FIELD_ROLE, TOOLS_ROLE
from trimline.formats.parts import RESULT_ROLES, Json, as_parts, is_loaded, is_text, objects_among
from trimline.text import exact_json

_MAX_CACHED_BYTES = 2**21  # of messages with breakpoints. The originals take as much again.

_Breakpoints = Sequence[tuple[Place, Breakpoint]]


class Part(NamedTuple):
    """A tool's definition, or a part of a message's content."""

    text: str  # or its JSON, if it is not text
    is_text: bool
    is_marked: bool
    can_be_marked: bool


def parts_of(segment: Message, api_format: ApiFormat) -> list[Part]:
    """Return the parts of a message, of the system prompt, or of the tools."""
    if segment.role in (TOOLS_ROLE, SYSTEM_FIELD_ROLE):
        content = skim(segment.raw, 1)
    else:
        message = skim(b"[%b]" % segment.raw, 1)[-1]
        content = message.get(api_format.text_field(message))
    can_hold = is_loaded if segment.role == TOOLS_ROLE else api_format.can_hold_breakpoint

    parts = []
    for part in objects_among(as_parts(content, api_format.text_type) if isinstance(content, str) else content):
        if is_text(part):
            text = part["text"]
        else:
            text = exact_json.dumps({name: value for name, value in part.items() if name not in BREAKPOINT_FIELDS})
        parts.append(Part(text, is_text(part), bool(segment.breakpoints and marked_holders(part)), can_hold(part)))
    return parts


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
    by_holder: dict[int, list[tuple[Place, Breakpoint]]] = {}
    for place, breakpoint in breakpoints.items():
        by_holder.setdefault(place.holder, []).append((place._replace(holder=0), breakpoint))

    marked = list(messages)
    fields: dict[str, bytes] = {}
    for holder, own in by_holder.items():
        if holder == TOOLS and "tools" in body.fields:
            fields["tools"] = exact_json.encode(_parts_with(parse(body.fields["tools"], 1), own, is_loaded))
        elif holder == SYSTEM and (name := api_format.system_field):
            fields[name] = exact_json.encode(_content_with(parse(body.fields[name], 1), own, api_format))
        elif holder >= 0:
            marked[holder] = _marked_message(messages[holder], tuple(own), api_format, on_results)
    return marked, fields


@cached(LRUCache(_MAX_CACHED_BYTES, getsizeof=sys.getsizeof), lock=threading.Lock())
def _marked_message(raw: bytes, breakpoints: _Breakpoints, api_format: ApiFormat, on_results: bool) -> bytes:
    """Return one message with its breakpoints. A summary or a system prompt gets the same ones on every turn."""
    message = items_of(raw)[0]
    field = api_format.text_field(message)
    if on_results and message.get("role") in RESULT_ROLES and breakpoints[-1][1].field == CACHE_CONTROL:
        return exact_json.encode(message | breakpoints[-1][1].written())
    if not (message.get(field) and api_format.can_be_marked(message)):
        return raw
    return exact_json.encode(message | {field: _content_with(message[field], breakpoints, api_format)})


def with_lifetime(
    body: Body, messages: Sequence[bytes], fields: Mapping[str, bytes], longer: Breakpoint, api_format: ApiFormat
) -> tuple[list[bytes], dict[str, bytes]]:
    """Give the lifetime of `longer` to every breakpoint of its kind. `fields` are those that have changed so far."""

    def lengthened(raw: bytes) -> bytes:
        items = items_of(raw) if may_have_breakpoints(raw) else []
        settings = [each[longer.field] for each in marked_holders(items) if isinstance(each.get(longer.field), dict)]
        for setting in settings:
            setting["ttl"] = longer.ttl
        return exact_json.encode(items)[1:-1] if settings else raw

    current, changed = {**body.fields, **fields}, dict(fields)
    for name in (api_format.system_field, *api_format.tool_fields):
        if name and name in current:
            changed[name] = lengthened(current[name])
    if longer.field == CACHE_CONTROL and current.get(CACHE_CONTROL, b"").startswith(b"{"):
        changed[CACHE_CONTROL] = exact_json.encode(longer.written()[CACHE_CONTROL])
    return list(map(lengthened, messages)), changed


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


def _content_with(content: Any, breakpoints: _Breakpoints, api_format: ApiFormat) -> Any:
    if isinstance(content, str):
        content = as_parts(content, api_format.text_type) or content
    return _parts_with(content, breakpoints, api_format.can_hold_breakpoint)


def _parts_with(parts: Any, breakpoints: _Breakpoints, can_hold: Callable[[Json], bool]) -> Any:
    """Put each breakpoint on its part, or else on the nearest earlier part that can hold one."""
    if not (isinstance(parts, list) and parts):
        return parts
    splits = {}
    for place, breakpoint in breakpoints:
        if place.offset:
            splits[place.part] = (place.offset, breakpoint)
            continue
        for part in reversed(parts[: place.part % len(parts) + 1]):
            if isinstance(part, dict) and can_hold(part):
                part.update(breakpoint.written())
                break

    for index, (offset, breakpoint) in sorted(splits.items(), reverse=True):
        part = parts[index]
        start = {"type": part["type"], "text": part["text"][:offset], **breakpoint.written()}
        parts[index : index + 1] = [start, part | {"text": part["text"][offset:]}]
    return parts
