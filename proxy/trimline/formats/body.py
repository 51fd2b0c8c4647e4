"""Splits a request body into the bytes of its fields and of its history's items, and splices a new history in."""

import codecs
import functools
import json
import re
import secrets
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec

from trimline.text import exact_json
from trimline.text.threads import yield_gil

# Fields that a line of a recording has besides those of its request
SINGLE_REQUEST = "single_request"  # Its earlier turns have lines of their own.
POLICY_VERSION = "policy_version"  # Only Trimline's own recordings have this.
REFUSED = "refused_with"  # the status of a request that got no answer

Item = msgspec.Raw  # the bytes of one item of a history, where they lie in the body

_FIELDS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_VALUES = msgspec.json.Decoder(float_hook=exact_json.Number)
_PLACEHOLDER = b'"%b"' % secrets.token_hex(16).encode()  # a value that no request has
_SAMPLE_BYTES = 64  # An item is looked for by this many of its first bytes.
_SPACE = re.compile(r"[ \t\r\n]*")


class BadRequest(ValueError):
    """The body is not JSON, or nests too deep. The message names the cause and quotes none of the body."""


class UnknownShape(Exception):
    """The body is valid JSON, but not a request as we know it. It is forwarded as it is."""

    @property
    def reason(self) -> str:
        return str(self) or "unknown_shape"


class Body(NamedTuple):
    data: bytes
    start: int  # the offset of the history's array
    end: int
    fields: dict[str, bytes]  # all but the history
    items: list[Item]  # of the history

    @property
    def history(self) -> bytes:
        return self.data[self.start : self.end]

    def with_history(self, items: Iterable[bytes]) -> bytes:
        return b"".join((self.data[: self.start], b"[", b",".join(items), b"]", self.data[self.end :]))

    def with_fields(self, changed: dict[str, bytes]) -> bytes:
        """Return the body with these fields changed. They must include the history. An empty one is removed."""
        fields = [(key, raw) for key, raw in (self.fields | changed).items() if raw]
        return b"{%b}" % b",".join([b"%b:%b" % (exact_json.encode(key), raw) for key, raw in fields])


class Outgoing(NamedTuple):
    body: bytes
    headers: dict[bytes, bytes]  # values that must be added to the request's headers


def skim(raw: bytes, depth: int) -> Any:
    """Do the same as `parse`, several times faster, for a value that is read and never written back."""
    if raw.count(b"{") + raw.count(b"[") < exact_json.MAX_DEPTH - depth:
        try:
            return _VALUES.decode(raw)
        except ValueError:
            pass
    return parse(raw, depth)


def parse(raw: bytes, depth: int) -> Any:
    """Return the value of a piece of the body that stands `depth` levels down. Raises BadRequest."""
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


def split(data: bytes, history: str) -> Body:
    """Find a body's fields, and the items in its field `history`. Their insides are checked when they are parsed."""
    try:
        return _split_quickly(data, history) or _split_carefully(data, history)
    except (msgspec.MsgspecError, RecursionError, UnicodeDecodeError):
        return _split_carefully(data, history)


def without_list(data: bytes, history: str) -> Body:
    """Return a body whose history is missing, or is a bare string. That stands for one user message."""
    request = parse(data.removeprefix(codecs.BOM_UTF8), 0)
    if not isinstance(request, dict):
        raise UnknownShape
    if (text := request.get(history)) and isinstance(text, str):
        return split(exact_json.encode(request | {history: [{"role": "user", "content": text}]}), history)
    return Body(data, 0, 0, {name: exact_json.encode(value) for name, value in request.items()}, [])


def joined(items: Sequence[Item]) -> bytes:
    """Return the bytes of the message that these items make. They are a copy, and so do not keep the body alive."""
    return b",".join(items)


def items_in(raw: bytes, items: Sequence[Item]) -> list[Item]:
    """Return the same items as views into `raw`, which is `joined(items)`."""
    if len(items) == 1:
        return [Item(raw)]
    view, start, found = memoryview(raw), 0, []
    for item in items:
        found.append(Item(view[start : start + len(item)]))
        start += len(item) + 1
    return found


def items_of(raw: bytes) -> list[Any]:
    """Return the parsed items of a message."""
    return list(parse(b"[%b]" % raw, 1))


def _split_quickly(data: bytes, history: str) -> Body | None:
    """Split with msgspec, or return None if that cannot be trusted.

    msgspec gives no offsets, so the history is guessed to reach from its first item's bytes to its last one's. The
    other fields are then read with a placeholder there. The guess was right only if the placeholder turns out to be the
    history.
    """
    items: list[Item] = _decoder_of(history).decode(data).items
    yield_gil(len(data))
    if not items:
        return None
    first = data.find(memoryview(items[0])[:_SAMPLE_BYTES])
    last = data.find(items[-1], first + sum(map(len, items[:-1])) + len(items) - 1)
    start, end = data.rfind(b"[", 0, first), data.find(b"]", last + len(items[-1])) + 1
    fields = {name: bytes(raw) for name, raw in _FIELDS.decode(data[:start] + _PLACEHOLDER + data[end:]).items()}
    return Body(data, start, end, fields, items) if fields.pop(history, None) == _PLACEHOLDER else None


@functools.cache
def _decoder_of(history: str) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(msgspec.defstruct("Request", [("items", list[Item])], rename={"items": history}))


def _split_carefully(data: bytes, history: str) -> Body:
    """Split with the standard library, which also accepts what msgspec rejects, such as half a surrogate pair."""
    offset = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    request = parse(data[offset:], 0)
    if not isinstance(request, dict) or not isinstance(request.get(history), list):
        raise UnknownShape
    text = data.decode("latin-1")  # With one character for each byte, positions are byte offsets.
    spans = _children(text, offset)
    named = {parse(data[slice(*key)], 0): value for key, value in zip(spans[::2], spans[1::2], strict=True)}
    start, end = named.pop(history)
    items = [Item(data[slice(*span)]) for span in _children(text, start)]
    return Body(data, start, end, {name: data[slice(*span)] for name, span in named.items()}, items)


def _children(text: str, position: int) -> list[tuple[int, int]]:
    """Return the spans of the items, or of the keys and values, of the valid container at `position`."""

    def skip_space(at: int) -> int:
        match = _SPACE.match(text, at)
        return match.end() if match else at

    spans = []
    position = skip_space(position)
    while text[position] not in "]}":
        position = skip_space(position + 1)  # past the opening bracket, a comma or a colon
        if text[position] in "]}":
            break
        end = exact_json.DECODER.raw_decode(text, position)[1]
        spans.append((position, end))
        position = skip_space(end)
    return spans
