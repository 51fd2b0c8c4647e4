"""Shortens a text to a number of tokens. Clearing, `max_tokens`, fitting the window and the summary all use this.

A piece is what stays or goes whole: a line, a sentence of a long line, a list's row or a map's entry. The notable
pieces stay first, and then those at the ends. In data, long texts give way before numbers and ids do. Sizes are worked
out in characters, and the number that a text or value may take is called its room.

A notice at each gap counts what was left out. An excerpt has too little room for that, so its gaps are only marked, and
its caller says once that it is an excerpt.
"""

import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import filterfalse, groupby
from typing import Any

from trimline.text import exact_json
from trimline.text.failures import FAILURE_WORDS, states_a_failure
from trimline.text.notable import HIT_IN_A_FILE, is_a_fault, landmark_in, notable, telling_fields
from trimline.text.spans import sentence_spans
from trimline.text.structured import Data, parsed, unwrapped
from trimline.text.terminal import as_displayed, without_wrapper
from trimline.text.tokens import TokenCounter
from trimline.transforms import notices

MIN_RESULT_TOKENS = 24  # The notice alone needs this many.

_GAP = "…"
_NOTICE_CHARS = 40  # This is allowed for the notice at one gap.
_MARK_CHARS = 6  # In an excerpt, a gap takes about as many tokens as this much text.
_MAX_LABEL_CHARS = 40  # In a row of data, a longer text with spaces in it is a description.
_MAX_NOTABLE_SHARE = 0.85  # Notable pieces leave some of the room to the head and the tail.
_MAX_NOTABLE_PIECES = 200  # Only this many are tried, which bounds the work.
_MAX_REMARK_CHARS = 400
_MAX_MEASURED_CHARS = 10_000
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
# A line of code may hold only a bracket, after its number or a diff's sign.
_BLANK_LINE = re.compile(r"|(?:\d+[→:-]|[+-])\W{0,6}|[Ee]xit code:? 0")
_CHANGE = re.compile(r"^((?:-(?!-- ).*\n)++(?:\+(?!\+\+ ).*\n)++)", re.MULTILINE)
_PADDING = re.compile(r"([=\-_*#─━. \t])\1{3,}")
# A tool's word that something is in view is false once its result is old.
_CLAIMS_A_VIEW = re.compile(r"[^.()\n]*(?:in your context|no need to (?:re-?)?read|read it back)[^.)\n]*\.?", re.I)


def within_tokens(text: str, max_tokens: int, counter: TokenCounter, query: str = "") -> str:
    """Return the text within `max_tokens`, with a notice at each gap. JSON stays JSON."""
    if _fits(text, max_tokens, counter):
        return text
    return _shortened(text, max_tokens, counter, _Shortener(query))


def excerpt(text: str, max_tokens: int, counter: TokenCounter) -> str:
    """Return what an old result is about within `max_tokens`, without indents or blank lines. JSON stays JSON."""
    return _shortened(unwrapped(text), max_tokens, counter, _Excerpter("")).rstrip()


def size_of(result: str | Data) -> str:
    """Return the size of a text, or of the longest large list in data, so that an excerpt is not taken for all."""
    if isinstance(result, str):
        lines = notices.original_count(result.strip().split("\n"), "lines")
        return notices.counted(lines, "lines") if lines > 1 else f"{len(result)} characters"
    rows = _most_rows(result)
    return notices.counted(rows, "rows") if rows > 1 else "a record"


def _most_rows(value: Any) -> int:
    if isinstance(value, dict):
        sizes = {key: _size(item, _MAX_MEASURED_CHARS) for key, item in value.items() if key != "columns"}
        return max([_most_rows(value[key]) for key in sizes if 4 * sizes[key] > sum(sizes.values())], default=0)
    return notices.original_count(value, "rows") if isinstance(value, list) else 0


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


def _shortened(text: str, max_tokens: int, counter: TokenCounter, shortener: "_Shortener") -> str:
    output = without_wrapper(text)
    value = parsed(output)
    content = _without_base64(output if value is None else value)
    room = max_tokens * _GUESSED_CHARS_PER_TOKEN
    for _ in range(_MAX_TRIES):  # Characters per token are known only after counting, so each try has less room.
        shortened = shortener.text(content, room) if value is None else exact_json.dumps(shortener.value(content, room))
        tokens = counter.count(shortened)
        if tokens <= max_tokens:
            return shortened if shortened.strip() else _GAP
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
        if _size(value, room + self.gap_chars) <= room + self.gap_chars:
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
        return {**left, _GAP: self.notice(len(fields) - len(kept), "fields")}

    def _share_room(self, fields: dict[str, Any], room: int) -> dict[str, Any]:
        """Shorten the large fields to equal shares of the room. Small fields and a table's columns stay whole."""
        sizes = {key: _size(item, room) for key, item in fields.items()}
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
            return _size(shown[index], room) + 1

        best = notable_rows[0] if notable_rows else 0
        for_the_best = min(_size(rows[best], room) - size(best) + 1, room // 3) if rows else 0
        kept = self._choose(size, len(rows), notable_rows, room, skips=skips)
        if len(kept) < len(rows) and for_the_best:  # One row at least shows what the others would say.
            kept = self._choose(size, len(rows), notable_rows, room - for_the_best, skips=skips)

        left = room - sum([_size(shown[index], room) + 1 for index in kept])
        for index in dict.fromkeys([*filter(kept.__contains__, notable_rows), *sorted(kept)]):
            share = _size(shown[index], room) + left
            if _size(rows[index], share) <= share:
                shown[index] = rows[index]
            elif index == best and left > _MAX_LABEL_CHARS:
                shown[index] = self.value(rows[index], share)
            left = share - _size(shown[index], room)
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
        room -= take(notable_pieces[1:_MAX_NOTABLE_PIECES], room * _MAX_NOTABLE_SHARE, is_run=False)
        if tail:
            room -= take([count - 1], room, is_run=True)
            room -= take(reversed(range(count)), room / 3, is_run=True)  # The head gets twice as much.
        room -= take(range(count), room, is_run=True)
        take(range(min(count, _MAX_NOTABLE_PIECES) * skips), room, is_run=False)
        return kept


class _Excerpter(_Shortener):
    """A shortener for a few dozen tokens. Its result is only read, so it need not match a file's text exactly."""

    gap_chars = _MARK_CHARS
    max_line_chars = 130
    max_change_chars = math.inf

    def tidy(self, text: str) -> str:
        return f"{tidied(text)}\n"

    def divide(self, text: str, max_chars: int) -> tuple[list[str], list[int]]:
        """Also reduce each line with a landmark to that, unless it reports a failure or stands beside one."""
        pieces, notable_pieces = super().divide(text, self.max_line_chars)
        notable_pieces = [index for index in notable_pieces if _stands_alone(pieces, index)]
        for index in notable_pieces[:_MAX_NOTABLE_PIECES]:
            piece = pieces[index]
            is_a_cause = any(map(states_a_failure, pieces[max(index - 1, 0) : index + 2]))
            is_whole = is_a_cause or _must_be_whole(piece, is_best=index == notable_pieces[0])
            if not is_whole and (landmark := landmark_in(piece)):
                pieces[index] = f"{landmark}\n"
        return pieces, notable_pieces

    def divides(self, line: str, max_chars: int) -> bool:
        """Leave a search hit in one piece, since its end would be taken for a part of the hit shown before it."""
        return len(line) > max_chars and (is_a_fault(line) or not HIT_IN_A_FILE.match(line))

    def notice(self, count: int, unit: str) -> str:
        return _GAP


def tidied(text: str) -> str:
    """Return an old result's text without padding, lines that say nothing, or claims about what is in view."""
    is_a_diff = "@@ -" in text
    lines = [_unindented(line, is_a_diff) for line in _PADDING.sub(r"\1", as_displayed(text)).splitlines()]
    return "\n".join([_without_claims(line) for line in lines if not _BLANK_LINE.fullmatch(line)]).strip()


def _unindented(line: str, is_in_a_diff: bool) -> str:
    """Strip a line. In a diff, an unchanged item of a list keeps one space, or it would look deleted."""
    stripped = line.strip()
    return f" {stripped}" if is_in_a_diff and stripped.startswith(("+", "-")) and line[0].isspace() else stripped


def _stands_alone(pieces: list[str], index: int) -> bool:
    """Return whether a piece can be understood without the one before, unlike the last words of a long line."""
    piece = pieces[index]
    opens = index == 0 or pieces[index - 1].rstrip(" ").endswith(("\n", ".", "!", "?", "。"))
    return opens or bool(landmark_in(piece) or FAILURE_WORDS.search(piece.lower()))


def _must_be_whole(line: str, *, is_best: bool) -> bool:
    may_fail = is_best and len(line) <= _Shortener.max_line_chars and FAILURE_WORDS.search(line.lower()) is not None
    return may_fail or is_a_fault(line) or line.startswith(("+", "-"))


def _without_claims(line: str) -> str:
    is_a_remark = len(line) <= _MAX_REMARK_CHARS and ("context" in line or "ead" in line)
    return (
        _CLAIMS_A_VIEW.sub("", line).replace("()", "").strip() if is_a_remark and _CLAIMS_A_VIEW.search(line) else line
    )


def _without_descriptions(value: Any, *, is_row: bool = True) -> Any:
    """Return a row with a mark in place of each long text. A row that is only a text stays as it is."""
    if isinstance(value, dict):
        return {key: _without_descriptions(item, is_row=False) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_descriptions(item, is_row=False) for item in value]
    is_description = isinstance(value, str) and len(value) > _MAX_LABEL_CHARS and not _IDENTIFIER.fullmatch(value)
    return _GAP if is_description and not is_row else value


def _max_piece_chars(room: int) -> int:
    """Return a size at which several pieces fit. There are few sizes, so that a text is seldom divided again."""
    if room >= 1200:
        return 400
    if room > 500:
        return 200
    return 80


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


def _runs(items: list[Any], kept: set[int]) -> Iterator[tuple[bool, list[Any]]]:
    """Yield the items in runs, each with whether it stays."""
    for stays, run in groupby(range(len(items)), kept.__contains__):
        yield stays, [items[index] for index in run]
