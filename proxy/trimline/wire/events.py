"""Reads server-sent events, in which all three APIs stream their answers."""

import contextlib
from collections.abc import Mapping
from typing import Any

from trimline.wire.body import BadRequest, skim

DATA = b"data:"
MAX_LINE_BYTES = 2**25  # the last event of Responses repeats the whole output, images included


def is_event_stream(headers: Mapping[str, str]) -> bool:
    return headers.get("content-type", "").lower().startswith("text/event-stream")


def object_in(data: bytes) -> dict[str, Any]:
    """Return the JSON object in a `data:` line or in a whole answer. It is empty if there is none."""
    with contextlib.suppress(BadRequest):
        if isinstance(value := skim(data.removeprefix(DATA), 0), dict):
            return value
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
