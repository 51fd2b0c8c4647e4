"""Splits a request body into the bytes of its fields and messages, and splices new messages in."""

import codecs
import json
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from trimline.text import exact_json
from trimline.text.pauses import yield_gil

TOOL_FIELDS = ("tools", "functions")
PROMPT_FIELDS = ("model", *TOOL_FIELDS)  # what a recording keeps beside the messages
SINGLE_REQUEST = "single_request"  # marks a recorded line: its earlier turns have lines of their own

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_BEFORE_VALUE = re.compile(rb'\s*[{,]\s*"[^"\\]*"\s*:\s*')
_SPACE = re.compile(r"[ \t\r\n]*")


class BadRequest(ValueError):
    """The body is not JSON, or nests too deep. The message names the cause and quotes none of the body."""


class UnknownShape(Exception):
    """Well-formed JSON that is not a chat request as we know it, and so is forwarded as it is."""


class Envelope(NamedTuple):
    """A body, and where its `messages` array stands."""

    data: bytes
    start: int
    end: int
    last_end: int  # of the last message; 0 if there is none

    @classmethod
    def around(cls, data: bytes, start: int, end: int) -> "Envelope":
        ending = data[max(end - 200, start) : end - 1]
        last = ending.rstrip()
        return cls(data, start, end, end - 1 - len(ending) + len(last) if last.endswith(b"}") else 0)

    def with_messages(self, messages: Iterable[bytes]) -> bytes:
        return b"".join((self.data[: self.start], b"[", b",".join(messages), b"]", self.data[self.end :]))

    def carried_on(self, data: bytes) -> tuple["Envelope", list[bytes]] | None:
        """If `data` is this body with further messages at the end, its envelope and those messages."""
        own, end = memoryview(self.data), self.end + len(data) - len(self.data)
        if end < self.end or not data.startswith(own[: self.last_end]) or not data.endswith(own[self.end :]):
            return None
        try:
            added = _ITEMS.decode(b"[{}" + data[self.last_end : end])[1:]
        except (msgspec.MsgspecError, RecursionError, UnicodeDecodeError):
            return None
        return (Envelope.around(data, self.start, end), list(map(bytes, added))) if data[end - 1] == ord("]") else None


class Body(NamedTuple):
    envelope: Envelope
    fields: dict[str, bytes]  # all but `messages`
    messages: list[bytes]


def parse(raw: bytes, depth: int) -> Any:
    """The value of a piece of the body that stands `depth` levels down."""
    try:
        return exact_json.loads(raw.decode(), exact_json.MAX_DEPTH - depth)
    except ValueError as error:
        raise _bad_request(error) from None


def _bad_request(error: Exception) -> BadRequest:
    if isinstance(error, exact_json.TooDeep):
        return BadRequest(f"The request body is refused: {error}.")
    if isinstance(error, UnicodeDecodeError):
        return BadRequest("The request body is not valid JSON: it is not UTF-8.")
    if isinstance(error, json.JSONDecodeError):
        return BadRequest(f"The request body is not valid JSON: {error.msg}: line {error.lineno} column {error.colno}.")
    return BadRequest(f"The request body is not valid JSON: {error}.")


def split(data: bytes) -> Body:
    """Finds the pieces. Their insides are checked when they are parsed, which happens once for each."""
    try:
        return _split_quickly(data) or _split_carefully(data)
    except (msgspec.MsgspecError, RecursionError, UnicodeDecodeError):
        return _split_carefully(data)


def _split_quickly(data: bytes) -> Body | None:
    fields = _FIELDS.decode(data)
    yield_gil(len(data))
    position = start = end = 0
    # msgspec gives no offsets, so walk the fields by their lengths. Repeated or escaped keys throw the walk off.
    for name, value in fields.items():
        before = _BEFORE_VALUE.match(data, position)
        if not before or not data.startswith(memoryview(value), before.end()):
            return None
        position = before.end() + len(value)
        if name == "messages":
            start, end = before.end(), position
    if not end or data[position:].strip() != b"}":
        return None
    messages = list(map(bytes, _ITEMS.decode(fields.pop("messages"))))
    yield_gil(len(data))
    return Body(Envelope.around(data, start, end), {name: bytes(value) for name, value in fields.items()}, messages)


def _split_carefully(data: bytes) -> Body:
    """For what msgspec refuses, such as half a surrogate pair. Here the standard library is the judge."""
    offset = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    request = parse(data[offset:], 0)
    if not isinstance(request, dict) or not isinstance(request.get("messages"), list):
        raise UnknownShape
    text = data.decode("latin-1")  # one character a byte, so that positions are byte offsets
    spans = _children(text, offset)
    named = {parse(data[slice(*key)], 0): value for key, value in zip(spans[::2], spans[1::2], strict=True)}
    start, end = named.pop("messages")
    messages = [data[slice(*span)] for span in _children(text, start)]
    return Body(Envelope.around(data, start, end), {name: data[slice(*span)] for name, span in named.items()}, messages)


def _children(text: str, position: int) -> list[tuple[int, int]]:
    """The spans of the items, or of the keys and values, of the well-formed container at `position`."""

    def skip_space(at: int) -> int:
        match = _SPACE.match(text, at)
        return match.end() if match else at

    spans = []
    position = skip_space(position)
    while text[position] not in "]}" and text[position := skip_space(position + 1)] not in "]}":
        end = exact_json.DECODER.raw_decode(text, position)[1]
        spans.append((position, end))
        position = skip_space(end)
    return spans
