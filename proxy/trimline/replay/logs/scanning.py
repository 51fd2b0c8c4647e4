"""Takes values one after another from JSON Lines, a JSON array, CSV or TSV, gzipped or not."""

import csv
import gzip
import io
import itertools
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from trimline.text import exact_json
from trimline.text.decoding import encoding_of

_BLOCK = 2**13  # a longer line is read in pieces: an array may be one line, and damage loses the piece it is in
_BETWEEN = re.compile(r"[\s,\[\ufeff\x1a\x1e]*")
LIST_END = object()
_LONGEST_CELL = 2**31 - 1
_DELIMITERS = "\t;,"  # a column's name is likelier to hold a later one than an earlier one
_SNIFFED = 1000  # characters of the header: the sniffer's time grows with their square


class Unreadable(NamedTuple):
    cause: str


class Row(dict[str, str]):
    """A table's cells that are not empty, by their columns' names."""


def values_in(file: io.BufferedReader, name: str) -> Iterator[tuple[int, Any]]:
    """Each with its line. The elements of an outer list come one by one, and then `LIST_END`."""
    damage: list[Exception] = []
    is_csv = name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    blocks = _blocks(file, damage, -1 if is_csv else _BLOCK)
    line = 1
    for line, value in _rows(blocks) if is_csv else _Scanner(blocks).values():
        yield line, value
    for error in damage:
        yield line, Unreadable(f"the rest of the file cannot be read: {error}")


def _rows(lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    csv.field_size_limit(_LONGEST_CELL)
    header = next(lines, "")
    lines = itertools.chain([header], lines)
    rows = csv.DictReader(lines, delimiter=_delimiter(header), skipinitialspace=True, strict=True)
    try:
        for row in rows:
            if cells := Row((key.strip(), cell.strip()) for key, cell in row.items() if key and cell):
                yield rows.line_num, cells
    except csv.Error as error:
        yield rows.line_num + 1, Unreadable(f"not valid CSV: {error}")


def _delimiter(header: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    sample = header[:_SNIFFED].strip()
    return sniffer.sniff(f"{sample},", _DELIMITERS).delimiter  # a lone column has no delimiter of its own


def _blocks(file: io.BufferedReader, damage: list[Exception], size: int) -> Iterator[str]:
    """The text up to the end, or up to an error, which is added to `damage`."""
    try:
        binary = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        with io.TextIOWrapper(binary, encoding_of(binary.peek(4)), "surrogateescape") as text:
            while block := text.readline(size):
                yield block
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        damage.append(error)


class _Scanner:
    def __init__(self, blocks: Iterator[str]) -> None:
        self._blocks = blocks
        self._text, self._at, self._line = "", 0, 1
        self._indent = ""  # of the line that the scanner is in

    def values(self) -> Iterator[tuple[int, Any]]:
        while True:
            between = _BETWEEN.match(self._text, self._at)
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
                unfinished = error.pos > len(self._text) - 12 or error.msg.startswith("Unterminated")
                if unfinished and self._read_more():
                    continue
                return self._skip(error.msg.removesuffix(" at"), error.pos)
            except UnicodeEncodeError:
                self._advance(end)
                return Unreadable("this is not UTF-8 text. Save the file as UTF-8")
            except (ValueError, RecursionError) as error:
                return self._skip(str(error if isinstance(error, ValueError) else exact_json.TooDeep()), self._at)
            self._advance(end)
            return value

    def _skip(self, fault: str, position: int) -> Unreadable:
        """Goes on at the next line that opens an object as far indented as the bad one."""
        opening = f"\n{self._indent}{{"
        line = self._line + self._text.count("\n", self._at, position)
        while (following := self._text.find(opening, self._at)) < 0:
            self._advance(max(len(self._text) - len(opening), self._at))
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
        """Doubles what is held, so that a large value is parsed only a few times."""
        parts, size = [self._text[self._at :]], 0
        for block in self._blocks:
            parts.append(block)
            if (size := size + len(block)) > len(parts[0]):
                break
        if size:
            self._text, self._at = "".join(parts), 0
        return size > 0
