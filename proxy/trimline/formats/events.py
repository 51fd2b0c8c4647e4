"""Reads server-sent events, in which all three APIs stream their answers."""

import contextlib
import json
from typing import Any

import msgspec

DATA = b"data:"
MAX_LINE_BYTES = 2**25  # The last event of Responses repeats the whole output, images included.


def object_in(data: bytes) -> dict[str, Any]:
    """Return the JSON object in a `data:` line or in a whole answer. It is empty if there is none."""
    text = data.removeprefix(DATA)
    for decode in (msgspec.json.decode, json.loads):  # msgspec is faster, but rejects NaN and half a surrogate pair.
        with contextlib.suppress(ValueError, RecursionError):
            value = decode(text)
            return value if isinstance(value, dict) else {}
    return {}


class LineSplitter:
    """Turns the chunks of a stream into whole lines, each with its ending."""

    def __init__(self) -> None:
        self.unfinished = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the lines that this chunk completes. An overlong line comes in pieces."""
        end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if not end and len(self.unfinished) <= MAX_LINE_BYTES:
            self.unfinished += chunk
            return []
        complete = bytes(self.unfinished) + chunk[:end]
        self.unfinished = bytearray(chunk[end:])
        return complete.splitlines(keepends=True)
