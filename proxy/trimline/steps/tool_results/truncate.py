"""`max_tokens`: shortens a tool result by whole lines or rows, keeps the notable ones, and counts what went."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

from trimline.steps import notices
from trimline.text import exact_json
from trimline.text.notable import notable
from trimline.text.spans import sentence_spans
from trimline.text.structured import parsed
from trimline.text.tokens import TokenCounter

_MARK_ROOM = 50
_MOST_FIELDS = 40  # an object with more is a map, whose entries are rows
_NOTABLE_SHARE = 0.65  # of the room, at most
_LONGEST_PIECE = 400  # characters, of a line too long to be kept whole
_BASE64 = re.compile(r"(?<![\w+/-])(?:[\w+/-]{60,}+(?:\r?\n(?=[\w+/-]{60}))?)++(?:\r?\n[\w+/-]*+(?==))?=*", re.ASCII)
_SHORTEST_BASE64 = 300


def _without_base64(text: str) -> str:
    """A part of it cannot be decoded, so it goes whole."""

    def mark(match: re.Match[str]) -> str:
        head = match[0][:_SHORTEST_BASE64]
        is_encoded = len(head) == _SHORTEST_BASE64 and head != head.lower() and head != head.upper()
        return notices.omitted(len(match[0]), "base64 characters") if is_encoded else match[0]

    return _BASE64.sub(mark, text)


def _strings_changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _strings_changed(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [_strings_changed(item, change) for item in value]
    return change(value) if isinstance(value, str) and len(value) >= _SHORTEST_BASE64 else value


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


def _choose(size: Callable[[int], int], count: int, first: Sequence[int], room: int, *, tail: bool) -> set[int]:
    """The notable pieces, then the head, and of a text the tail, where verdicts and totals stand."""
    kept: set[int] = set()

    def take(indexes: Iterable[int], allowed: float, *, apart: bool = False) -> int:
        spent = 0
        for index in indexes:
            if index not in kept:
                cost = size(index) + (_MARK_ROOM if apart and not kept & {index - 1, index + 1} else 0)
                if spent + cost <= allowed:
                    kept.add(index)
                    spent += cost
                elif not apart:
                    break
        return spent

    room -= take(first[:1], room, apart=True)
    room -= take(first[1:200], room * _NOTABLE_SHARE, apart=True)
    if tail:
        room -= take([count - 1], room)
        room -= take(range(count - 1, -1, -1), room / 3)
    take(range(count), room)
    return kept


def _runs(count: int, kept: set[int]) -> list[tuple[bool, list[int]]]:
    return [(stays, list(run)) for stays, run in groupby(range(count), kept.__contains__)]


class _Shortener:
    """Remembers what is notable, since each result is shortened several times in search of the right room."""

    def __init__(self, query: str) -> None:
        self._query = query
        self._texts: dict[tuple[str, int], tuple[list[str], list[int]]] = {}
        self._rows: dict[int, list[int]] = {}
        self._inner: dict[str, Any] = {}

    def text(self, text: str, room: int) -> str:
        if len(text) <= room + _MARK_ROOM:
            return text
        longest = _LONGEST_PIECE if room >= 3 * _LONGEST_PIECE else _LONGEST_PIECE // 2 if room > 500 else 80
        if (text, longest) not in self._texts:
            pieces = [piece for line in text.splitlines(keepends=True) for piece in _pieces(line, longest)]
            self._texts[text, longest] = pieces, notable(pieces, self._query)
        pieces, first = self._texts[text, longest]
        kept = _choose(lambda index: len(pieces[index]), len(pieces), first, room, tail=True)
        written = []
        for stays, run in _runs(len(pieces), kept):
            joined = "".join([pieces[index] for index in run])
            opens_line = not run[0] or pieces[run[0] - 1].endswith("\n")
            if stays or (run[0] and len(joined) < _MARK_ROOM // 2):
                written.append(joined)
            elif opens_line and joined.endswith("\n"):
                written.append(notices.omitted(joined.count("\n"), "lines") + "\n")
            else:
                written.append(f" {notices.omitted(len(joined), 'characters')} ")
        return "".join(written)

    def value(self, value: Any, room: int) -> Any:
        if _size(value, room + _MARK_ROOM) <= room + _MARK_ROOM:
            return value
        if isinstance(value, str):
            if value not in self._inner:
                self._inner[value] = parsed(value)
            inner = self._inner[value]
            return self.text(value, room) if inner is None else exact_json.dumps(self.value(inner, room))
        if isinstance(value, list):
            return self._list(value, room)
        return self._object(value, room) if isinstance(value, dict) else value

    def _notable(self, owner: object, rows: Iterable[Any]) -> list[int]:
        if id(owner) not in self._rows:
            self._rows[id(owner)] = notable(list(map(exact_json.dumps, rows)), self._query)
        return self._rows[id(owner)]

    def _list(self, rows: list[Any], room: int) -> list[Any]:
        first = self._notable(rows, rows) if len(rows) > 1 else []
        kept = _choose(lambda index: _size(rows[index], room) + 1, len(rows), first, room, tail=False)
        best = first[0] if first else 0
        if best not in kept and room > _MARK_ROOM:  # too large for the room, and so shown in part
            rows, kept = [*rows[:best], self.value(rows[best], room - _MARK_ROOM), *rows[best + 1 :]], {best}
        written = []
        for stays, run in _runs(len(rows), kept):
            written += [rows[index] for index in run] if stays else [notices.omitted(len(run), "rows")]
        return written

    def _object(self, value: dict[str, Any], room: int) -> dict[str, Any]:
        if len(value) > _MOST_FIELDS or sum(len(key) + 12 for key in value) > room:
            entries = [[str(key), item] for key, item in value.items()]
            first = self._notable(value, entries)
            kept = _choose(lambda index: _size(entries[index], room) + 1, len(value), first, room, tail=False)
            if len(kept) < len(value):
                left = {key: value[key] for index, key in enumerate(value) if index in kept}
                return {**left, "…": notices.omitted(len(value) - len(kept), "fields")}
        # Small fields stay whole, as do a table's columns. The large ones share what room is left.
        fitted = {}
        by_size = sorted(value, key=lambda key: (key != "columns", _size(value[key], room)))
        for done, key in enumerate(by_size):
            share = max(room if key == "columns" else room // (len(value) - done), 0)
            fitted[key] = self.value(value[key], share)
            room -= _size(fitted[key], share + 4 * _MARK_ROOM) + len(key) + 4
        return {key: fitted[key] for key in value}


def _pieces(line: str, longest: int) -> list[str]:
    if len(line) <= max(longest, _LONGEST_PIECE // 2):
        return [line]
    return [line[start:end] for start, end in sentence_spans(line, longest=longest)]


def _search(render: Callable[[int], str], max_tokens: int, counter: TokenCounter) -> str | None:
    """Characters per token are known only after counting, so try a room and correct it."""
    room = max_tokens * 5
    for _ in range(12):
        text = render(room)
        if (tokens := counter.count(text)) <= max_tokens:
            return text
        room = int(min(room, len(text)) * min(max_tokens / tokens, 0.95) * 0.97)
    return None


def within_tokens(text: str, value: Any, max_tokens: int, counter: TokenCounter, query: str = "") -> str:
    """`value` is what `text` holds if it is JSON, and then the result is JSON too."""
    if len(text) <= 40 * max_tokens and counter.count(text) <= max_tokens:
        return text
    everything, shortener = notices.omitted(len(text), "characters"), _Shortener(query)
    if value is None:
        text = _without_base64(text)
        return _search(lambda room: shortener.text(text, room), max_tokens, counter) or everything
    value = _strings_changed(value, _without_base64)
    shortened = _search(lambda room: exact_json.dumps(shortener.value(value, room)), max_tokens, counter)
    return shortened or json.dumps(everything)
