"""Shortens a text to a number of tokens. Clearing, `max_tokens`, fitting the window and the summary all use this.

A piece is what stays or goes whole: a line, a sentence of a long line, a list's row or a map's entry. The notable
pieces stay first, and then those at the ends. In data, long texts give way before numbers and ids do. Sizes are worked
out in characters, and the number that a text or value may take is called its room.

A notice at each gap counts what was left out.
"""

import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse, groupby
from typing import Any

from trimline.text import exact_json
from trimline.text.notable import notable, telling_fields
from trimline.text.spans import sentence_spans
from trimline.text.structured import parsed
from trimline.text.terminal import as_displayed, without_wrapper
from trimline.text.tokens import TokenCounter
from trimline.transforms import notices

MIN_RESULT_TOKENS = 24  # The notice alone needs this many.

GAP = "…"
_NOTICE_CHARS = 40  # This is allowed for the notice at one gap.
_MAX_LABEL_CHARS = 40  # In a row of data, a longer text with spaces in it is a description.
_MAX_NOTABLE_SHARE = 0.85  # Notable pieces leave some of the room to the head and the tail.
MAX_NOTABLE_PIECES = 200  # Only this many are tried, which bounds the work.
_MAX_FIELDS = 40  # An object with more is a map, whose entries are rows.
_MIN_FIELD_CHARS = 12  # A field needs this much beside its key in order to show anything.
_FIELD_PUNCTUATION_CHARS = 4  # A field has two quotes, a colon and a comma.

_MAX_CHARS_PER_TOKEN = 40  # A text with more for each token allowed is taken as too long, without being counted.
_GUESSED_CHARS_PER_TOKEN = 5  # This is a little more than prose has, since the room is only ever shrunk.
_MAX_TRIES = 12
_MAX_RETAINED_SHARE = 0.95  # A failed try shrinks the room at least this much, so a near miss also makes progress.
_MARGIN = 0.97  # Each try aims a little under the limit.

_MIN_BASE64_CHARS = 300  # A shorter run may be a key or a hash that the model needs.
_BASE64 = re.compile(r"(?<![\w+/-])(?:[\w+/-]{60,}+(?:\r?\n(?=[\w+/-]{60}))?)++(?:\r?\n[\w+/-]*+(?==))?=*", re.ASCII)
_IDENTIFIER = re.compile(r"[!-~]{1,300}")  # such as a URL, a path or a hash
_CHANGE = re.compile(r"^((?:-(?!-- ).*\n)++(?:\+(?!\+\+ ).*\n)++)", re.MULTILINE)


def within_tokens(text: str, max_tokens: int, counter: TokenCounter, query: str = "") -> str:
    """Return the text within `max_tokens`, with a notice at each gap. JSON stays JSON."""
    if _fits(text, max_tokens, counter):
        return text
    return shortened_by(text, max_tokens, counter, Shortener(query))


def equal_share(sizes: Sequence[int], room: int) -> int:
    """Return the largest size to which these must be cut in order to fit the room together. Smaller ones stay whole."""
    left = room
    for place, size in enumerate(sorted(sizes)):
        share = left // (len(sizes) - place)
        if size > share:
            return max(share, 0)
        left -= size
    return room


def _fits(text: str, max_tokens: int, counter: TokenCounter) -> bool:
    return len(text) <= _MAX_CHARS_PER_TOKEN * max_tokens and counter.count(text) <= max_tokens


def shortened_by(text: str, max_tokens: int, counter: TokenCounter, shortener: "Shortener") -> str:
    output = without_wrapper(text)
    value = parsed(output)
    content = _without_base64(output if value is None else value)
    room = max_tokens * _GUESSED_CHARS_PER_TOKEN
    for _ in range(_MAX_TRIES):  # Characters per token are known only after counting, so each try has less room.
        shortened = shortener.text(content, room) if value is None else exact_json.dumps(shortener.value(content, room))
        tokens = counter.count(shortened)
        if tokens <= max_tokens:
            return shortened if shortened.strip() else GAP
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


class Shortener:
    """A shortener of one result. It remembers what is notable, since it runs several times to find the right room."""

    gap_chars = _NOTICE_CHARS
    max_line_chars = 200  # A line up to this long is never divided.
    max_change_chars: float = 1000  # Nor is a diff's change up to this long, since half of one would mislead.

    def __init__(self, query: str) -> None:
        self._query = query
        self._tidy = functools.cache(self.tidy)
        self._divide = functools.cache(self.divide)
        self._notable_by_id: dict[int, list[int]] = {}
        self._parsed = functools.cache(parsed)

    def text(self, text: str, room: int) -> str:
        text = self._tidy(text)
        if len(text) <= room + self.gap_chars:
            return text
        pieces, notable_pieces = self._divide(text, _max_piece_chars(room))
        kept = self._choose(lambda index: len(pieces[index]), len(pieces), notable_pieces, room, tail=True)
        written: list[str] = []
        for stays, run in _runs(pieces, kept):
            written += run if stays else [self.gap("".join(run), before=written)]
        return "".join(written)

    def value(self, value: Any, room: int) -> Any:
        if written_size(value, room + self.gap_chars) <= room + self.gap_chars:
            return value
        if isinstance(value, str):  # If it holds JSON, it still does afterwards.
            inner = self._parsed(value)
            return self.text(value, room) if inner is None else exact_json.dumps(self.value(inner, room))
        if isinstance(value, list):
            return self._list(value, room)
        if isinstance(value, dict):
            return self._fewer_entries(value, room) or self._share_room(value, room)
        return value

    def tidy(self, text: str) -> str:
        return as_displayed(text)

    def divide(self, text: str, max_chars: int) -> tuple[list[str], list[int]]:
        """Return the pieces of a text, and the indexes of the notable ones."""
        pieces = []
        longest, max_chars = max_chars, max(max_chars, self.max_line_chars)
        for place, part in enumerate(_CHANGE.split(text) if "@@ -" in text else [text]):
            if place % 2 and len(part) <= self.max_change_chars:
                pieces.append(part)
                continue
            for line in part.splitlines(keepends=True):
                spans = sentence_spans(line, longest=longest) if self.divides(line, max_chars) else [(0, len(line))]
                pieces += [line[start:end] for start, end in spans]
        return pieces, notable(pieces, self._query)

    def divides(self, line: str, max_chars: int) -> bool:
        return len(line) > max_chars

    def gap(self, left_out: str, before: list[str]) -> str:
        """Return what stands for text that is left out. `before` holds the pieces written so far."""
        if before and len(left_out) < self.gap_chars // 2:  # It is shorter than its notice.
            return left_out
        opens_line = not before or before[-1].endswith("\n")
        if opens_line and left_out.endswith("\n"):
            return self.notice(left_out.count("\n"), "lines") + "\n"
        return f" {self.notice(len(left_out), 'characters')} "

    def notice(self, count: int, unit: str) -> str:
        return notices.omitted(count, unit)

    def _list(self, rows: list[Any], room: int) -> list[Any]:
        """Keep as many rows as fit without their descriptions, and then as many of those as fit whole."""
        notable_rows = self._notable(rows, rows) if len(rows) > 1 else []
        best = notable_rows[0] if notable_rows else 0
        shown, kept = self._choose_rows(rows, notable_rows, room)
        if best not in kept and room > self.gap_chars:  # It is too large, so it is shown alone and in part.
            shown[best], kept = self.value(rows[best], room - self.gap_chars), {best}
        written: list[Any] = []
        for stays, run in _runs(shown, kept):
            written += run if stays else [self.notice(notices.original_count(run, "rows"), "rows")]
        return written

    def _fewer_entries(self, fields: dict[str, Any], room: int) -> dict[str, Any] | None:
        """Return a map with fewer entries, or None if the object can show all its keys or all its entries fit."""
        if len(fields) <= _MAX_FIELDS and sum(len(key) + _MIN_FIELD_CHARS for key in fields) <= room:
            return None
        entries = [[str(key), item] for key, item in fields.items()]
        telling = telling_fields(fields, self._notable(fields, entries))
        shown, kept = self._choose_rows(entries, telling, room, skips=True)
        if len(kept) == len(fields):
            return None
        left = {key: shown[index][1] for index, key in enumerate(fields) if index in kept}
        return {**left, GAP: self.notice(len(fields) - len(kept), "fields")}

    def _share_room(self, fields: dict[str, Any], room: int) -> dict[str, Any]:
        """Shorten the large fields to equal shares of the room. Small fields and a table's columns stay whole."""
        sizes = {key: written_size(item, room) for key, item in fields.items()}
        room -= sum([len(key) + _FIELD_PUNCTUATION_CHARS for key in fields]) + sizes.pop("columns", 0)
        share = max(equal_share(list(sizes.values()), room), _MAX_LABEL_CHARS - self.gap_chars)
        return {key: self.value(item, share) if key in sizes else item for key, item in fields.items()}

    def _notable(self, owner: object, rows: Iterable[Any]) -> list[int]:
        if id(owner) not in self._notable_by_id:
            self._notable_by_id[id(owner)] = notable(list(map(exact_json.dumps, rows)), self._query, in_data=True)
        return self._notable_by_id[id(owner)]

    def _choose_rows(
        self, rows: list[Any], notable_rows: Sequence[int], room: int, *, skips: bool = False
    ) -> tuple[list[Any], set[int]]:
        """Return the rows as they are to be shown, and the indexes of those that stay."""
        shown = rows.copy()

        def size(index: int) -> int:
            shown[index] = _without_descriptions(rows[index])
            return written_size(shown[index], room) + 1

        best = notable_rows[0] if notable_rows else 0
        for_the_best = min(written_size(rows[best], room) - size(best) + 1, room // 3) if rows else 0
        kept = self._choose(size, len(rows), notable_rows, room, skips=skips)
        if len(kept) < len(rows) and for_the_best:  # One row at least shows what the others would say.
            kept = self._choose(size, len(rows), notable_rows, room - for_the_best, skips=skips)

        left = room - sum([written_size(shown[index], room) + 1 for index in kept])
        for index in dict.fromkeys([*filter(kept.__contains__, notable_rows), *sorted(kept)]):
            share = written_size(shown[index], room) + left
            if written_size(rows[index], share) <= share:
                shown[index] = rows[index]
            elif index == best and left > _MAX_LABEL_CHARS:
                shown[index] = self.value(rows[index], share)
            left = share - written_size(shown[index], room)
        return shown, kept

    def _choose(
        self,
        size: Callable[[int], int],
        count: int,
        notable_pieces: Sequence[int],
        room: int,
        *,
        tail: bool = False,
        skips: bool = False,
    ) -> set[int]:
        """Choose the notable pieces, then the tail of a text, where verdicts and totals stand, and then the head.

        With `skips`, the head goes on past a piece that is too large.
        """
        kept: set[int] = set()

        def take(indexes: Iterable[int], allowed: float, *, is_run: bool) -> int:
            """Take pieces within `allowed` characters, and return how many were spent. A run skips no piece."""
            spent = 0
            for index in filterfalse(kept.__contains__, indexes):
                cost = size(index)
                if not is_run and kept.isdisjoint((index - 1, index + 1)):  # It makes another gap.
                    cost += self.gap_chars
                if spent + cost <= allowed:
                    kept.add(index)
                    spent += cost
                elif is_run:
                    break
            return spent

        room -= take(notable_pieces[:1], room, is_run=False)
        room -= take(notable_pieces[1:MAX_NOTABLE_PIECES], room * _MAX_NOTABLE_SHARE, is_run=False)
        if tail:
            room -= take([count - 1], room, is_run=True)
            room -= take(reversed(range(count)), room / 3, is_run=True)  # The head gets twice as much.
        room -= take(range(count), room, is_run=True)
        take(range(min(count, MAX_NOTABLE_PIECES) * skips), room, is_run=False)
        return kept


def _without_descriptions(value: Any, *, is_row: bool = True) -> Any:
    """Return a row with a mark in place of each long text. A row that is only a text stays as it is."""
    if isinstance(value, dict):
        return {key: _without_descriptions(item, is_row=False) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_descriptions(item, is_row=False) for item in value]
    is_description = isinstance(value, str) and len(value) > _MAX_LABEL_CHARS and not _IDENTIFIER.fullmatch(value)
    return GAP if is_description and not is_row else value


def _max_piece_chars(room: int) -> int:
    """Return a size at which several pieces fit. There are few sizes, so that a text is seldom divided again."""
    if room >= 1200:
        return 400
    if room > 500:
        return 200
    return 80


def written_size(value: Any, limit: int) -> int:
    """Return the characters of a value when it is written, counting no further than just past `limit`."""
    if isinstance(value, dict):
        value = (part for member in value.items() for part in member)
    elif isinstance(value, str):
        return len(value) + 2  # It has two quotes.
    elif not isinstance(value, list):
        return len(str(value))
    total = 1  # This is the opening bracket. Each item brings a comma, a colon or the closing bracket.
    for item in value:
        total += written_size(item, limit - total) + 1
        if total > limit:
            break
    return total


def _runs(items: list[Any], kept: set[int]) -> Iterator[tuple[bool, list[Any]]]:
    """Yield the items in runs, each with whether it stays."""
    for stays, run in groupby(range(len(items)), kept.__contains__):
        yield stays, [items[index] for index in run]
