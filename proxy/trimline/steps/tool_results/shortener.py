"""Fits a text or a JSON value into a room, which is a number of characters, and marks what it leaves out.

A piece is what stays or goes whole: a line, a sentence of a long line, a list's row or a map's entry.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import Any

from trimline.steps import notices
from trimline.text import exact_json
from trimline.text.notable import notable
from trimline.text.spans import sentence_spans
from trimline.text.structured import parsed

_MARK_ROOM = 50  # characters allowed for the mark of one gap
_SHORTEST_GAP = _MARK_ROOM // 2  # less than this is shorter than its mark, and so stays
_NOTABLE_SHARE = 0.65  # the most of the room that notable pieces take, so that the head and the tail get some
_MOST_NOTABLE = 200  # pieces that are tried, which bounds the work
_WHOLE_LINE = 200  # characters up to which a line is never divided
_MOST_FIELDS = 40  # an object with more is a map, whose entries are rows
_LEAST_FIELD = 12  # characters that a field needs beside its key, to show anything
_FIELD_PUNCTUATION = 4  # characters: two quotes, a colon and a comma
_MOST_OVERRUN = 4 * _MARK_ROOM  # a shortened field may pass its share by a few marks, and is measured that far


class Shortener:
    """Remembers what is notable, since each result is shortened several times in search of the right room."""

    def __init__(self, query: str) -> None:
        self._query = query
        self._divided: dict[tuple[str, int], tuple[list[str], list[int]]] = {}
        self._notable_by_id: dict[int, list[int]] = {}
        self._parsed: dict[str, Any] = {}

    def text(self, text: str, room: int) -> str:
        if len(text) <= room + _MARK_ROOM:
            return text
        pieces, notable_pieces = self._divide(text, _longest_piece(room))
        kept = _choose(lambda index: len(pieces[index]), len(pieces), notable_pieces, room, tail=True)
        written = []
        for stays, run in _runs(len(pieces), kept):
            joined = "".join([pieces[index] for index in run])
            if stays:
                written.append(joined)
            else:
                written.append(_gap(joined, before=pieces[run[0] - 1] if run[0] else None))
        return "".join(written)

    def value(self, value: Any, room: int) -> Any:
        if _size(value, room + _MARK_ROOM) <= room + _MARK_ROOM:
            return value
        if isinstance(value, str):
            return self._string(value, room)
        if isinstance(value, list):
            return self._list(value, room)
        if isinstance(value, dict):
            return self._fewer_entries(value, room) or self._share_room(value, room)
        return value

    def _string(self, text: str, room: int) -> str:
        """One that holds JSON still does afterwards."""
        if text not in self._parsed:
            self._parsed[text] = parsed(text)
        inner = self._parsed[text]
        if inner is None:
            return self.text(text, room)
        return exact_json.dumps(self.value(inner, room))

    def _list(self, rows: list[Any], room: int) -> list[Any]:
        notable_rows = self._notable(rows, rows) if len(rows) > 1 else []
        kept = _choose_rows(rows, notable_rows, room)
        best = notable_rows[0] if notable_rows else 0
        if best not in kept and room > _MARK_ROOM:  # too large for the room, and so shown alone and in part
            rows = rows.copy()
            rows[best] = self.value(rows[best], room - _MARK_ROOM)
            kept = {best}
        written = []
        for stays, run in _runs(len(rows), kept):
            if stays:
                written += [rows[index] for index in run]
            else:
                written.append(notices.omitted(len(run), "rows"))
        return written

    def _fewer_entries(self, fields: dict[str, Any], room: int) -> dict[str, Any] | None:
        """A map loses whole entries. None for any other object, or if all entries fit."""
        if not _is_map(fields, room):
            return None
        entries = [[str(key), item] for key, item in fields.items()]
        kept = _choose_rows(entries, self._notable(fields, entries), room)
        if len(kept) == len(fields):
            return None
        left = {key: fields[key] for index, key in enumerate(fields) if index in kept}
        return {**left, "…": notices.omitted(len(fields) - len(kept), "fields")}

    def _share_room(self, fields: dict[str, Any], room: int) -> dict[str, Any]:
        """Small fields stay whole, as do a table's columns. The large ones share what room is left."""
        fitted = {}
        by_size = sorted(fields, key=lambda key: (key != "columns", _size(fields[key], room)))
        for done, key in enumerate(by_size):
            sharers = 1 if key == "columns" else len(fields) - done
            share = max(room // sharers, 0)
            fitted[key] = self.value(fields[key], share)
            room -= _size(fitted[key], share + _MOST_OVERRUN) + len(key) + _FIELD_PUNCTUATION
        return {key: fitted[key] for key in fields}

    def _divide(self, text: str, longest: int) -> tuple[list[str], list[int]]:
        """Its pieces, and the indexes of the notable ones."""
        if (text, longest) not in self._divided:
            pieces = [piece for line in text.splitlines(keepends=True) for piece in _pieces(line, longest)]
            self._divided[text, longest] = pieces, notable(pieces, self._query)
        return self._divided[text, longest]

    def _notable(self, owner: object, rows: Iterable[Any]) -> list[int]:
        if id(owner) not in self._notable_by_id:
            self._notable_by_id[id(owner)] = notable(list(map(exact_json.dumps, rows)), self._query)
        return self._notable_by_id[id(owner)]


def _longest_piece(room: int) -> int:
    """In characters. Several should fit the room. There are few sizes, so that a text is seldom divided again."""
    if room >= 1200:
        return 400
    if room > 500:
        return 200
    return 80


def _pieces(line: str, longest: int) -> list[str]:
    if len(line) <= max(longest, _WHOLE_LINE):
        return [line]
    return [line[start:end] for start, end in sentence_spans(line, longest=longest)]


def _gap(left_out: str, before: str | None) -> str:
    """What stands for text that is left out. `before` is the piece before it, if there is one."""
    if before is not None and len(left_out) < _SHORTEST_GAP:
        return left_out
    opens_line = before is None or before.endswith("\n")
    if opens_line and left_out.endswith("\n"):
        return notices.omitted(left_out.count("\n"), "lines") + "\n"
    return f" {notices.omitted(len(left_out), 'characters')} "


def _is_map(fields: dict[str, Any], room: int) -> bool:
    """It has too many keys to show them all."""
    return len(fields) > _MOST_FIELDS or sum(len(key) + _LEAST_FIELD for key in fields) > room


def _size(value: Any, most: int) -> int:
    """Characters when written, counted no further than just past `most`."""
    if isinstance(value, dict):
        value = (part for member in value.items() for part in member)
    elif isinstance(value, str):
        return len(value) + 2  # with its quotes
    elif not isinstance(value, list):
        return len(str(value))
    total = 1  # the opening bracket. Each item brings a comma, a colon or the closing one
    for item in value:
        total += _size(item, most - total) + 1
        if total > most:
            break
    return total


def _choose_rows(rows: list[Any], notable_rows: Sequence[int], room: int) -> set[int]:
    return _choose(lambda index: _size(rows[index], room) + 1, len(rows), notable_rows, room, tail=False)


def _choose(
    size: Callable[[int], int], count: int, notable_pieces: Sequence[int], room: int, *, tail: bool
) -> set[int]:
    """The notable pieces, then the tail of a text, where verdicts and totals stand, and then the head."""
    choice = _Choice(size)
    room -= choice.take_each(notable_pieces[:1], room)
    room -= choice.take_each(notable_pieces[1:_MOST_NOTABLE], room * _NOTABLE_SHARE)
    if tail:
        room -= choice.take_run([count - 1], room)
        room -= choice.take_run(reversed(range(count)), room / 3)  # the head gets twice as much
    choice.take_run(range(count), room)
    return choice.kept


class _Choice:
    """The pieces chosen so far. Each method adds some within `allowed` characters, and returns how many it spent."""

    def __init__(self, size: Callable[[int], int]) -> None:
        self.kept: set[int] = set()
        self._size = size

    def take_each(self, indexes: Iterable[int], allowed: float) -> int:
        """Skips those that do not fit. One with no neighbour also pays for the mark of the gap that it makes."""
        spent = 0
        for index in indexes:
            if index in self.kept:
                continue
            cost = self._size(index)
            if index - 1 not in self.kept and index + 1 not in self.kept:
                cost += _MARK_ROOM
            if spent + cost <= allowed:
                self.kept.add(index)
                spent += cost
        return spent

    def take_run(self, indexes: Iterable[int], allowed: float) -> int:
        """Stops at the first that does not fit."""
        spent = 0
        for index in indexes:
            if index in self.kept:
                continue
            cost = self._size(index)
            if spent + cost > allowed:
                break
            self.kept.add(index)
            spent += cost
        return spent


def _runs(count: int, kept: set[int]) -> list[tuple[bool, list[int]]]:
    """The indexes in runs, each with whether it stays."""
    return [(stays, list(run)) for stays, run in groupby(range(count), kept.__contains__)]
