"""Reads conversations from JSON Lines, a JSON array, a batch file or one request, gzipped or not.

One scanner serves them all: it takes JSON values one after another, and steps over the brackets and commas between.
"""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from trimline.text import exact_json
from trimline.text.decoding import encoding_of
from trimline.wire.body import SINGLE_REQUEST
from trimline.wire.dialects import CHAT, DIALECTS, RESPONSES, Dialect, dialect_of, route_at
from trimline.wire.dialects.chat import ROLES

_BLOCK = 2**13  # a longer line is read in pieces: an array may be one line, and damage loses the piece it is in
_BETWEEN = re.compile(r"[\s,\[\ufeff\x1a\x1e]*")
_LIST_END = object()
_APIS = {dialect.name: dialect for dialect in DIALECTS}


class Conversation(NamedTuple):
    source: str  # FILE:LINE
    fields: dict[str, Any]  # all but the history
    messages: list[dict[str, Any]]  # in Responses, items
    single: bool = False  # one recorded request, whose earlier turns have lines of their own
    dialect: Dialect = CHAT


class BadLine(NamedTuple):
    source: str
    cause: str

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class _Unreadable(NamedTuple):
    cause: str


def read_conversations(file: io.BufferedReader, name: str) -> Iterator[Conversation | BadLine]:
    damage: list[Exception] = []
    line = 1
    loose: list[tuple[int, Any]] = []  # a bare list of messages is one conversation
    for line, value in _Scanner(_blocks(file, damage)).values():
        if isinstance(value, dict) and ("role" in value or (loose and "type" in value)) and "messages" not in value:
            loose.append((line, value))
            continue
        if loose and not isinstance(value, _Unreadable):
            yield _conversation(f"{name}:{loose[0][0]}", {"messages": [message for _, message in loose]})
            loose = []
        if value is not _LIST_END:
            yield _conversation(f"{name}:{line}", value)
    for error in damage:
        yield BadLine(f"{name}:{line}", f"the rest of the file cannot be read: {error}")


def _blocks(file: io.BufferedReader, damage: list[Exception]) -> Iterator[str]:
    """The text up to the end, or up to an error, which is added to `damage`."""
    try:
        binary = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        with io.TextIOWrapper(binary, encoding_of(binary.peek(4)), "surrogateescape") as text:
            while block := text.readline(_BLOCK):
                yield block
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        damage.append(error)


def _conversation(source: str, value: Any) -> Conversation | BadLine:
    if isinstance(value, _Unreadable):
        return BadLine(source, value.cause)
    record = value if isinstance(value, dict) else {}
    request = record if "messages" in record else record.get("body", record.get("params", record))
    request = request if isinstance(request, dict) else {}
    api, route = record.get("api"), route_at(str(record.get("url")))
    if api is not None and str(api) not in _APIS:
        return BadLine(source, f'"api" is none of {", ".join(_APIS)}')
    dialect = _APIS[api] if api else route.dialect if route else dialect_of(request)
    field = dialect.history_field if dialect.history_field in request else "messages"
    messages = request.get(field)
    if isinstance(messages, str) and not dialect.needs_history:
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, list) or not messages:
        return BadLine(source, 'expected an object with a list of "messages", or an "input"')
    for index, message in enumerate(messages):
        if fault := _fault_in(message, dialect):
            return BadLine(source, f"{field}[{index}] {fault}")
    fields = {name: each for name, each in request.items() if each and name not in (field, "api", SINGLE_REQUEST)}
    return Conversation(source, fields, messages, request.get(SINGLE_REQUEST) is True, dialect)


def _fault_in(message: Any, dialect: Dialect) -> str:
    if dialect is RESPONSES:
        return "" if isinstance(message, dict) else "is not an object"
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        return 'is not an object with a "role"'
    if message["role"] not in ROLES:
        role = json.dumps(message["role"][:40], ensure_ascii=False)
        return f"has the role {role}, which is none of {', '.join(ROLES)}"
    return ""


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
                    yield self._line, _LIST_END
                    return
            elif self._text[self._at] == "]":
                self._advance(self._at + 1)
                yield self._line, _LIST_END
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
                return _Unreadable("this is not UTF-8 text. Save the file as UTF-8")
            except (ValueError, RecursionError) as error:
                return self._skip(str(error if isinstance(error, ValueError) else exact_json.TooDeep()), self._at)
            self._advance(end)
            return value

    def _skip(self, fault: str, position: int) -> _Unreadable:
        """Goes on at the next line that opens an object as far indented as the bad one."""
        opening = f"\n{self._indent}{{"
        line = self._line + self._text.count("\n", self._at, position)
        while (following := self._text.find(opening, self._at)) < 0:
            self._advance(max(len(self._text) - len(opening), self._at))
            if not self._read_more():
                following = len(self._text)
                break
        self._advance(following)
        return _Unreadable(f"not valid JSON: {fault} (noticed on line {line})")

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
