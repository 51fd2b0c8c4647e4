"""Finds cache marks among a message's parts, and writes ours. No text changes, though a string becomes one part."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trimline.text import exact_json
from trimline.wire.body import Body, items_of, parse
from trimline.wire.dialects import Dialect
from trimline.wire.dialects.parts import RESULT_ROLES, Json, as_parts, is_text, objects_among
from trimline.wire.marks import LAST, SYSTEM, TOOLS, Mark, Place, mark_fields, marked_places


def with_marks(
    body: Body, messages: Sequence[bytes], marks: Mapping[Place, Mark], dialect: Dialect, *, on_results: bool
) -> tuple[list[bytes], dict[str, bytes]]:
    """The messages, and the body's fields that changed. A place where nothing can hold a mark gets none.

    Gateways differ on a result in a message of its own. Most take the mark on its text, and LiteLLM only `on_results`
    as a whole.
    """
    by_holder: dict[int, dict[int, Mark]] = {}
    for place, mark in marks.items():
        by_holder.setdefault(place.holder, {})[place.part] = mark

    marked = list(messages)
    fields: dict[str, bytes] = {}
    for holder, by_part in by_holder.items():
        if holder == TOOLS and "tools" in body.fields:
            tools = _with(parse(body.fields["tools"], 1), by_part, _is_loaded)
            fields["tools"] = exact_json.encode(tools)
        elif holder == SYSTEM and (name := dialect.system_field):
            fields[name] = exact_json.encode(_content_with(parse(body.fields[name], 1), by_part, dialect))
        elif holder >= 0:
            message = _message_with(parse(messages[holder], 2), by_part, dialect, on_results)
            marked[holder] = exact_json.encode(message)
    return marked, fields


def marked_texts(raw: bytes, dialect: Dialect, *, to_its_end: bool = True) -> int:
    """How many of a message's texts lie within its last cache mark, or else its last one short of its end."""
    message = items_of(raw)[-1]
    content = as_parts(message.get(dialect.text_field(message)), dialect.text_type)
    if to_its_end and ends_marked(raw, dialect):
        return len(dialect.parse(raw).texts)
    ends = [end for end, part in enumerate(content[:-1], 1) if marked_places(part)]
    return sum(map(is_text, content[: max(ends, default=0)]))


def ends_marked(raw: bytes, dialect: Dialect) -> bool:
    message = items_of(raw)[-1]
    last = objects_among(message.get(dialect.text_field(message)))[-1:]
    return bool(mark_fields(message) or marked_places(last))


def _message_with(message: Json, marks: Mapping[int, Mark], dialect: Dialect, on_results: bool) -> Json:
    if on_results and message["role"] in RESULT_ROLES:
        return message | marks[LAST].written()
    if not message.get("content"):
        return message
    return message | {"content": _content_with(message["content"], marks, dialect)}


def _content_with(content: Any, marks: Mapping[int, Mark], dialect: Dialect) -> Any:
    if isinstance(content, str):
        content = as_parts(content, dialect.text_type) or content
    return _with(content, marks, dialect.can_hold_mark)


def _with(parts: Any, marks: Mapping[int, Mark], can_hold: Callable[[Json], bool]) -> Any:
    """Each mark goes on its part, or else on the nearest before it that can hold one."""
    if not (isinstance(parts, list) and parts):
        return parts
    for place, mark in marks.items():
        for part in reversed(parts[: place % len(parts) + 1]):
            if isinstance(part, dict) and can_hold(part):
                part.update(mark.written())
                break
    return parts


def _is_loaded(tool: Json) -> bool:
    return not tool.get("defer_loading")
