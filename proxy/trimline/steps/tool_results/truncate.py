"""`max_tokens`: shortens a tool result by whole lines or rows, and counts what went."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from trimline.steps import marks
from trimline.text import exact_json
from trimline.text.spans import break_before
from trimline.text.tokens import TokenCounter

_MARK_ROOM = 50
_MOST_FIELDS = 40  # an object with more is a map, whose entries are rows


def shorten_text(text: str, room: int) -> str:
    """Keep about `room` characters: the head, and the tail, where errors and totals stand."""
    if len(text) <= room + _MARK_ROOM:
        return text
    head_end = text.rfind("\n", 0, room * 2 // 3) + 1
    if not head_end:
        head_end = text.rfind("\n", 0, room) + 1
    tail_start = text.find("\n", len(text) - (room - head_end) - 1) + 1 or len(text)
    if head_end + len(text) - tail_start > room // 4 or (head_end and text.find("\n", head_end, head_end + room) > 0):
        lines = text.count("\n", head_end, tail_start) + (tail_start == len(text) and not text.endswith("\n"))
        return f"{text[:head_end]}{marks.omitted(lines, 'lines')}\n{text[tail_start:]}".removesuffix("\n")
    # No whole line fits. End between words, and never inside a number.
    head = text[: break_before(text, 0, room)]
    if len(head) == room:
        head = head.rstrip("0123456789.,")
    return f"{head} {marks.omitted(len(text) - len(head), 'characters')}"


def _size(value: Any, most: int) -> int:
    """Characters when written, counted no further than just past `most`."""
    if isinstance(value, dict):
        value = (part for member in value.items() for part in member)
    elif not isinstance(value, list):
        return len(value) + 2 if isinstance(value, str) else len(str(value))
    total = 1
    for item in value:
        total += _size(item, most - total) + 1
        if total > most:
            break
    return total


def _fitting(rows: Iterable[Any], room: int) -> int:
    count = 0
    for row in rows:
        room -= _size(row, room) + 1
        if room < 0:
            break
        count += 1
    return count


def _shorten_json(value: Any, room: int) -> Any:
    if _size(value, room + _MARK_ROOM) <= room + _MARK_ROOM:
        return value
    if isinstance(value, str):
        return shorten_text(value, room)
    if isinstance(value, list):
        rows = value[: _fitting(value, room)]
        if not rows and room > _MARK_ROOM:
            rows = [_shorten_json(value[0], room - _MARK_ROOM)]
        return [*rows, marks.omitted(len(value) - len(rows), "rows")] if len(rows) < len(value) else rows
    if not isinstance(value, dict):
        return value
    if len(value) > _MOST_FIELDS or sum(len(key) + 12 for key in value) > room:
        count = _fitting(map(list, value.items()), room)
        if count < len(value):
            return {**dict(list(value.items())[:count]), "…": marks.omitted(len(value) - count, "fields")}
    # Small fields stay whole, as do a table's columns. The large ones share what room is left.
    fitted = {}
    by_size = sorted(value, key=lambda key: (key != "columns", _size(value[key], room)))
    for done, key in enumerate(by_size):
        share = max(room if key == "columns" else room // (len(value) - done), 0)
        fitted[key] = _shorten_json(value[key], share)
        room -= _size(fitted[key], share + 4 * _MARK_ROOM) + len(key) + 4
    return {key: fitted[key] for key in value}


def _search(render: Callable[[int], str], max_tokens: int, counter: TokenCounter) -> str | None:
    """Characters per token are known only after counting, so try a room and correct it."""
    room = max_tokens * 5
    for _ in range(12):
        text = render(room)
        if (tokens := counter.count(text)) <= max_tokens:
            return text
        room = int(min(room, len(text)) * min(max_tokens / tokens, 0.95) * 0.97)
    return None


def within_tokens(text: str, value: Any, max_tokens: int, counter: TokenCounter) -> str:
    """`value` is what `text` holds if it is JSON, and then the result is JSON too."""
    if len(text) <= 40 * max_tokens and counter.count(text) <= max_tokens:
        return text
    everything = marks.omitted(len(text), "characters")
    if value is None:
        return _search(lambda room: shorten_text(text, room), max_tokens, counter) or everything
    shortened = _search(lambda room: exact_json.dumps(_shorten_json(value, room)), max_tokens, counter)
    return shortened or json.dumps(everything)
