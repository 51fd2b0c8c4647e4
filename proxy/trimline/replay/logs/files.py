"""Takes the records out of a file of JSON Lines, JSON, CSV or TSV, with or without gzip.

Files are streamed, because logs are often larger than memory. A damaged record becomes an `Unreadable`, and reading
continues after it wherever that is possible.
"""

import ast
import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import charset_normalizer

from trimline.replay.transcript import Warn
from trimline.text import exact_json
from trimline.text.decoding import NOT_UTF8, encoding_of

LIST_END = object()  # stands among the records where an outer JSON list ends, and at the end of a JSON file

# A longer line is read in blocks. A whole JSON array may be one line, and damage loses only the block that it is in.
_BLOCK_CHARS = 2**13
_BETWEEN_VALUES = re.compile(r"[\s,\[\ufeff\x1a\x1e]*")
_MAX_CELL_CHARS = 2**31 - 1
_DELIMITERS = "\t;|,"  # The earlier ones are preferred, because they are less likely to occur in a column's name.
_MAX_SNIFFED_CHARS = 1000  # The time that csv.Sniffer takes grows with the square of this.
_HEAD_LINES = 50  # These are searched for a table's header, and as many are used to guess its encoding.
_HISTORY_COLUMNS = {"messages", "input"}
_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a byte that it cannot decode
_PYTHON_LITERAL = re.compile(r"[\[{]+'")


class Unreadable(NamedTuple):
    """A damaged record."""

    cause: str


class TableRow(dict[str, str]):
    """A table's cells that are not empty, by their columns' names."""


def read_records(file: io.BufferedReader, name: str, warn: Warn) -> Iterator[tuple[int, Any]]:
    """Yield each record with its line number. The elements of an outer list come one by one, and then `LIST_END`."""
    damage: list[Exception] = []
    is_csv = name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    if is_csv:
        lines = _read_blocks(file, damage, size=-1)
        records = _read_rows(_in_detected_encoding(lines, name, warn))
    else:
        records = _JsonScanner(_read_blocks(file, damage, _BLOCK_CHARS)).values()
    line = 1
    try:
        for line, record in records:
            yield line, record
    except UnicodeError as error:
        damage.append(error)
    for cause in damage:
        yield line, Unreadable(f"the rest of the file cannot be read: {cause}")


def _in_detected_encoding(lines: Iterator[str], name: str, warn: Warn) -> Iterator[str]:
    """Yield a table's lines. If the first non-ASCII line is not UTF-8, guess the code page that Excel saved it in."""
    for line in lines:
        if not line.isascii():
            break
        yield line
    else:
        return
    head = [line, *itertools.islice(lines, _HEAD_LINES)]
    lines = itertools.chain(head, lines)
    if _UNDECODED.search(line):
        sample = "".join(head).encode(errors="surrogateescape")
        if guess := charset_normalizer.from_bytes(sample, preemptive_behaviour=False).best():
            warn(name, f"is not UTF-8, so it is read as {guess.encoding}. If that is wrong, save it as UTF-8")
            lines = (each.encode(errors="surrogateescape").decode(guess.encoding, "surrogateescape") for each in lines)
    yield from lines


def _read_rows(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    """Yield each row below a table's header, with the line on which it ends."""
    csv.field_size_limit(_MAX_CELL_CHARS)
    head = list(itertools.islice(lines, _HEAD_LINES)) or [""]
    above = _lines_above_header(head)
    lines = itertools.chain(head[above:], lines)
    rows = csv.reader(lines, delimiter=_delimiter(head[above]), skipinitialspace=True, strict=True)
    line = above
    try:
        names = [name.strip() for name in next(rows)]
        line = above + rows.line_num
        for cells in rows:
            line = above + rows.line_num
            if row := _row(names, [cell.strip() for cell in cells]):
                yield line, row
    except csv.Error as error:
        yield line + 1, Unreadable(f"not valid CSV: {error}")


def _lines_above_header(head: list[str]) -> int:
    """Count the titles, notes and `sep=` lines above a table's header.

    The header comes before any line with JSON or an open quote. A line that names a column for the history is
    preferred. After that, the first line that names the most columns wins.
    """
    scores = []
    for line in head:
        if "{" in line or line.count('"') % 2:
            break
        cells = next(csv.reader([line], delimiter=_delimiter(line), skipinitialspace=True))
        names = [cell.strip().lower() for cell in cells if any(map(str.isalpha, cell))]
        scores.append((not _HISTORY_COLUMNS.isdisjoint(names), len(names)))
    return scores.index(max(scores)) if scores else 0


def _row(names: list[str], cells: list[str]) -> TableRow | Unreadable:
    try:
        "".join(cells).encode()
    except UnicodeEncodeError:
        return Unreadable(NOT_UTF8)
    if any(cells[len(names) :]):
        return Unreadable("the row has more cells than the header. Put quotes around a value such as 1,200")
    return TableRow((name, _as_json(cell)) for name, cell in zip(names, cells, strict=False) if name and cell)


def _as_json(cell: str) -> str:
    """Turn a list or dict as Python prints it, which is how pandas saves one, into JSON. Other cells stay the same."""
    if not _PYTHON_LITERAL.match(cell):
        return cell
    try:
        return json.dumps(ast.literal_eval(cell), ensure_ascii=False)
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        return cell


def _delimiter(header: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    sample = header[:_MAX_SNIFFED_CHARS].strip()
    return sniffer.sniff(f"{sample},", _DELIMITERS).delimiter  # The comma serves a table with only one column.


def _read_blocks(file: io.BufferedReader, damage: list[Exception], size: int) -> Iterator[str]:
    """Yield the text by lines, or by blocks of `size` characters. An error ends it, and is added to `damage`."""
    try:
        binary = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        with io.TextIOWrapper(binary, encoding_of(binary.peek(4)), "surrogateescape") as text:
            while block := text.readline(size):
                yield block
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        damage.append(error)


class _JsonScanner:
    """Parses one JSON value after another, and holds little more than the current value in memory."""

    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._text, self._at, self._line = "", 0, 1
        self._indent = ""  # the current line's

    def values(self) -> Iterator[tuple[int, Any]]:
        while True:
            between = _BETWEEN_VALUES.match(self._text, self._at)
            self._advance(between.end() if between else self._at)
            if self._at == len(self._text):
                if not self._read_more():
                    yield self._line, LIST_END
                    return
            elif self._text[self._at] == "]":
                self._advance(self._at + 1)
                yield self._line, LIST_END
            else:
                yield self._line, self._value()

    def _value(self) -> Any:
        while True:
            try:
                value, end = exact_json.DECODER.raw_decode(self._text, self._at)
                self._text[self._at : end].encode()
            except json.JSONDecodeError as error:
                is_unfinished = error.pos > len(self._text) - 12 or error.msg.startswith("Unterminated")
                if is_unfinished and self._read_more():
                    continue
                return self._skip(error.msg.removesuffix(" at"), error.pos)
            except UnicodeEncodeError:
                self._advance(end)
                return Unreadable(NOT_UTF8)
            except ValueError as error:
                return self._skip(str(error), self._at)
            except RecursionError:
                return self._skip(str(exact_json.TooDeep()), self._at)
            self._advance(end)
            return value

    def _skip(self, fault: str, position: int) -> Unreadable:
        """Skip a bad value, up to the next line that opens an object and has the same indentation."""
        next_object = f"\n{self._indent}{{"
        line = self._line + self._text.count("\n", self._at, position)
        while (following := self._text.find(next_object, self._at)) < 0:
            self._advance(max(len(self._text) - len(next_object), self._at))
            if not self._read_more():
                following = len(self._text)
                break
        self._advance(following)
        return Unreadable(f"not valid JSON: {fault} (noticed on line {line})")

    def _advance(self, to: int) -> None:
        if (last := self._text.rfind("\n", self._at, to)) >= 0:
            self._line += self._text.count("\n", self._at, to)
            start = self._text[last + 1 : last + 100]
            self._indent = start[: len(start) - len(start.lstrip(" \t"))]
        self._at = to

    def _read_more(self) -> bool:
        """Double the unread text, so that a large value is parsed only a few times. Return false at the file's end."""
        parts, size = [self._text[self._at :]], 0
        for block in self._blocks:
            parts.append(block)
            size += len(block)
            if size > len(parts[0]):
                break
        if size:
            self._text, self._at = "".join(parts), 0
        return size > 0
