"""Shortens a tool result to a number of tokens, for `max_tokens` and for results that do not fit the context window.

A piece is what stays or goes whole: a line, a sentence of a long line, a list's row or a map's entry. The notable
pieces stay first, and then those at the ends. A notice at each gap counts what was left out. Sizes are worked out in
characters, and the number that a text or value may take is called its room.
"""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse, groupby
from typing import Any

from trimline.conversation.context import StepContext
from trimline.formats.message import Message
from trimline.text import exact_json
from trimline.text.notable import notable
from trimline.text.spans import sentence_spans
from trimline.text.structured import parsed
from trimline.text.tokens import TokenCounter
from trimline.transforms import notices
from trimline.transforms.view import View

MIN_RESULT_TOKENS = 24  # The notice alone needs this many.

_NOTICE_CHARS = 50  # This is allowed for the notice at one gap.
_MIN_GAP_CHARS = _NOTICE_CHARS // 2  # Less text than this is shorter than its notice, and so it stays.
_MAX_NOTABLE_SHARE = 0.65  # Notable pieces leave some of the room to the head and the tail.
_MAX_NOTABLE_PIECES = 200  # Only this many are tried, which bounds the work.
_MAX_WHOLE_LINE_CHARS = 200  # A line up to this long is never divided.
_MAX_FIELDS = 40  # An object with more is a map, whose entries are rows.
_MIN_FIELD_CHARS = 12  # A field needs this much beside its key in order to show anything.
_FIELD_PUNCTUATION_CHARS = 4  # A field has two quotes, a colon and a comma.
_MAX_OVERRUN_CHARS = 4 * _NOTICE_CHARS  # A shortened field may pass its share by this much, and is measured that far.

_MAX_CHARS_PER_TOKEN = 40  # A text with more for each token allowed is taken as too long, without being counted.
_GUESSED_CHARS_PER_TOKEN = 5  # This is a little more than prose has, since the room is only ever shrunk.
_MAX_TRIES = 12
_MAX_RETAINED_SHARE = 0.95  # A failed try shrinks the room at least this much, so a near miss also makes progress.
_MARGIN = 0.97  # Each try aims a little under the limit.

_MIN_BASE64_CHARS = 300  # A shorter run may be a key or a hash that the model needs.
_BASE64 = re.compile(r"(?<![\w+/-])(?:[\w+/-]{60,}+(?:\r?\n(?=[\w+/-]{60}))?)++(?:\r?\n[\w+/-]*+(?==))?=*", re.ASCII)


def shorten_results(view: View, context: StepContext) -> None:
    """Shorten the results that are too large for the window, to the size that the cut has decided."""
    cut = view.cut
    if not cut.max_result_tokens:
        return
    for index in range(cut.at, cut.point):
        message = view.kept[index]
        if message.results and message.tokens > cut.max_result_tokens:
            view.kept[index] = view.conversation.derive(_shortened, context, message, cut.max_result_tokens)
            view.add(index, "window")
            view.explain("results_shortened")


def _shortened(context: StepContext, message: Message, max_tokens: int) -> Message:
    context.spend(len(message.raw))
    texts = list(message.texts)
    places = [place for result in message.results for place in range(result.start, result.end)]
    sizes = {place: context.count(texts[place]) for place in places}
    left = max_tokens - (message.tokens - sum(sizes.values()))
    # What a short result leaves of its share goes to the others.
    for done, place in enumerate(sorted(places, key=sizes.__getitem__)):
        room = max(left // (len(places) - done), MIN_RESULT_TOKENS)
        if sizes[place] > room:
            texts[place] = within_tokens(texts[place], exact_json.container_in(texts[place]), room, context.counter)
        left -= min(sizes[place], room)
    return context.with_texts(message, texts).packed()


def within_tokens(text: str, value: Any, max_tokens: int, counter: TokenCounter, query: str = "") -> str:
    """Return the text within `max_tokens`. If it is JSON, `value` is what it holds, and the result is JSON too."""
    if len(text) <= _MAX_CHARS_PER_TOKEN * max_tokens and counter.count(text) <= max_tokens:
        return text
    shortener = _Shortener(query)
    content = _without_base64(text if value is None else value)
    room = max_tokens * _GUESSED_CHARS_PER_TOKEN
    for _ in range(_MAX_TRIES):  # Characters per token are known only after counting, so each try has less room.
        shortened = shortener.text(content, room) if value is None else exact_json.dumps(shortener.value(content, room))
        tokens = counter.count(shortened)
        if tokens <= max_tokens:
            return shortened
        retained = min(max_tokens / tokens, _MAX_RETAINED_SHARE)
        room = int(min(room, len(shortened)) * retained * _MARGIN)
    all_omitted = notices.omitted(len(text), "characters")
    return all_omitted if value is None else json.dumps(all_omitted)


def _without_base64(value: Any) -> Any:
    """Return the value with a notice in place of each long run of base64, since a part of one cannot be decoded."""
    if isinstance(value, dict):
        return {key: _without_base64(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_without_base64, value))
    if isinstance(value, str) and len(value) >= _MIN_BASE64_CHARS:
        return _BASE64.sub(_notice_if_encoded, value)
    return value


def _notice_if_encoded(run: re.Match[str]) -> str:
    """Return a notice if the run is long and mixes the cases, unlike hexadecimal or a line of dashes."""
    head = run[0][:_MIN_BASE64_CHARS]
    mixes_cases = head != head.lower() and head != head.upper()
    if len(head) == _MIN_BASE64_CHARS and mixes_cases:
        return notices.omitted(len(run[0]), "base64 characters")
    return run[0]


class _Shortener:
    """A shortener of one result. It remembers what is notable, since it runs several times to find the right room."""

    def __init__(self, query: str) -> None:
        self._query = query
        self._divide = functools.cache(_divide)
        self._notable_by_id: dict[int, list[int]] = {}
        self._parsed = functools.cache(parsed)

    def text(self, text: str, room: int) -> str:
        if len(text) <= room + _NOTICE_CHARS:
            return text
        pieces, notable_pieces = self._divide(text, _max_piece_chars(room), self._query)
        kept = _choose(lambda index: len(pieces[index]), len(pieces), notable_pieces, room, tail=True)
        written: list[str] = []
        for stays, run in _runs(pieces, kept):
            written += run if stays else [_gap("".join(run), before=written)]
        return "".join(written)

    def value(self, value: Any, room: int) -> Any:
        if _size(value, room + _NOTICE_CHARS) <= room + _NOTICE_CHARS:
            return value
        if isinstance(value, str):  # If it holds JSON, it still does afterwards.
            inner = self._parsed(value)
            return self.text(value, room) if inner is None else exact_json.dumps(self.value(inner, room))
        if isinstance(value, list):
            return self._list(value, room)
        if isinstance(value, dict):
            return self._fewer_entries(value, room) or self._share_room(value, room)
        return value

    def _list(self, rows: list[Any], room: int) -> list[Any]:
        notable_rows = self._notable(rows, rows) if len(rows) > 1 else []
        kept = _choose_rows(rows, notable_rows, room)
        best = notable_rows[0] if notable_rows else 0
        if best not in kept and room > _NOTICE_CHARS:  # It is too large, so it is shown alone and in part.
            rows = rows.copy()
            rows[best] = self.value(rows[best], room - _NOTICE_CHARS)
            kept = {best}
        written: list[Any] = []
        for stays, run in _runs(rows, kept):
            written += run if stays else [notices.omitted(len(run), "rows")]
        return written

    def _fewer_entries(self, fields: dict[str, Any], room: int) -> dict[str, Any] | None:
        """Return a map with fewer entries, or None if the object can show all its keys or all its entries fit."""
        if len(fields) <= _MAX_FIELDS and sum(len(key) + _MIN_FIELD_CHARS for key in fields) <= room:
            return None
        entries = [[str(key), item] for key, item in fields.items()]
        kept = _choose_rows(entries, self._notable(fields, entries), room)
        if len(kept) == len(fields):
            return None
        left = {key: fields[key] for index, key in enumerate(fields) if index in kept}
        return {**left, "…": notices.omitted(len(fields) - len(kept), "fields")}

    def _share_room(self, fields: dict[str, Any], room: int) -> dict[str, Any]:
        """Shorten the large fields to equal shares of the room. Small fields and a table's columns stay whole."""
        fitted = {}
        by_size = sorted(fields, key=lambda key: (key != "columns", _size(fields[key], room)))
        for done, key in enumerate(by_size):
            sharers = 1 if key == "columns" else len(fields) - done
            share = max(room // sharers, 0)
            fitted[key] = self.value(fields[key], share)
            room -= _size(fitted[key], share + _MAX_OVERRUN_CHARS) + len(key) + _FIELD_PUNCTUATION_CHARS
        return {key: fitted[key] for key in fields}

    def _notable(self, owner: object, rows: Iterable[Any]) -> list[int]:
        if id(owner) not in self._notable_by_id:
            self._notable_by_id[id(owner)] = notable(list(map(exact_json.dumps, rows)), self._query)
        return self._notable_by_id[id(owner)]


def _max_piece_chars(room: int) -> int:
    """Return a size at which several pieces fit. There are few sizes, so that a text is seldom divided again."""
    if room >= 1200:
        return 400
    if room > 500:
        return 200
    return 80


def _divide(text: str, max_chars: int, query: str) -> tuple[list[str], list[int]]:
    """Return the pieces of a text, and the indexes of the notable ones."""
    pieces = []
    for line in text.splitlines(keepends=True):
        if len(line) <= max(max_chars, _MAX_WHOLE_LINE_CHARS):
            pieces.append(line)
        else:
            pieces += [line[start:end] for start, end in sentence_spans(line, longest=max_chars)]
    return pieces, notable(pieces, query)


def _gap(left_out: str, before: list[str]) -> str:
    """Return what stands for text that is left out. `before` holds the pieces written so far."""
    if before and len(left_out) < _MIN_GAP_CHARS:
        return left_out
    opens_line = not before or before[-1].endswith("\n")
    if opens_line and left_out.endswith("\n"):
        return notices.omitted(left_out.count("\n"), "lines") + "\n"
    return f" {notices.omitted(len(left_out), 'characters')} "


def _size(value: Any, limit: int) -> int:
    """Return the characters of a value when it is written, counting no further than just past `limit`."""
    if isinstance(value, dict):
        value = (part for member in value.items() for part in member)
    elif isinstance(value, str):
        return len(value) + 2  # It has two quotes.
    elif not isinstance(value, list):
        return len(str(value))
    total = 1  # This is the opening bracket. Each item brings a comma, a colon or the closing bracket.
    for item in value:
        total += _size(item, limit - total) + 1
        if total > limit:
            break
    return total


def _choose_rows(rows: list[Any], notable_rows: Sequence[int], room: int) -> set[int]:
    return _choose(lambda index: _size(rows[index], room) + 1, len(rows), notable_rows, room, tail=False)


def _choose(
    size: Callable[[int], int], count: int, notable_pieces: Sequence[int], room: int, *, tail: bool
) -> set[int]:
    """Choose the notable pieces, then the tail of a text, where verdicts and totals stand, and then the head."""
    kept: set[int] = set()

    def take(indexes: Iterable[int], allowed: float, *, is_run: bool) -> int:
        """Take pieces within `allowed` characters, and return how many were spent. A run skips no piece."""
        spent = 0
        for index in filterfalse(kept.__contains__, indexes):
            cost = size(index)
            if not is_run and kept.isdisjoint((index - 1, index + 1)):  # It makes another gap.
                cost += _NOTICE_CHARS
            if spent + cost <= allowed:
                kept.add(index)
                spent += cost
            elif is_run:
                break
        return spent

    room -= take(notable_pieces[:1], room, is_run=False)
    room -= take(notable_pieces[1:_MAX_NOTABLE_PIECES], room * _MAX_NOTABLE_SHARE, is_run=False)
    if tail:
        room -= take([count - 1], room, is_run=True)
        room -= take(reversed(range(count)), room / 3, is_run=True)  # The head gets twice as much.
    take(range(count), room, is_run=True)
    return kept


def _runs(items: list[Any], kept: set[int]) -> Iterator[tuple[bool, list[Any]]]:
    """Yield the items in runs, each with whether it stays."""
    for stays, run in groupby(range(len(items)), kept.__contains__):
        yield stays, [items[index] for index in run]
