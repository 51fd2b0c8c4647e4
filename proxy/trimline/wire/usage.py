"""Finds the upstream's own token counts in a copy of its answer, streamed or not, holding only a few kilobytes."""

import contextlib
import json
import re

from trimline.wire.dialects.answers import Answers, Usage

# Inside a JSON string these quotes would be escaped, so a model's text cannot match.
_OPENING = re.compile(rb'"usage"\s{0,20}:\s{0,20}(?=\{)')
_OVERLAP = 64  # bytes of one chunk that are searched again with the next
_LONGEST = 2**14  # bytes of a usage object
_DEEPEST = 2  # an event wraps the answer in one more object
_DECODER = json.JSONDecoder()


class UsageReader:
    """Tools, their schemas and a turn's iterations have `usage` objects too. The answer's own is the outermost."""

    def __init__(self, answers: Answers, *, is_events: bool) -> None:
        self._answers, self._is_events = answers, is_events
        self._nesting = _Nesting(is_events)  # where the tail begins
        self._tail = b""
        self._first = self._last = b""  # each from its opening brace on
        self._depth = _DEEPEST  # of the last

    def feed(self, chunk: bytes) -> None:
        self._first, self._last = _continued(self._first, chunk), _continued(self._last, chunk)
        window, position = self._tail + chunk, 0
        for match in _OPENING.finditer(window):
            self._nesting.advance(window[position : match.end()])
            position = match.end()
            if self._nesting.depth <= self._depth:
                self._depth, self._last = self._nesting.depth, window[position : position + _LONGEST]
                self._first = self._first or self._last
        tail_start = max(position, len(window) - _OVERLAP)
        self._nesting.advance(window[position:tail_start])
        self._tail = window[tail_start:]

    def usage(self) -> Usage | None:
        stated = []
        for found in (self._first, self._last) if self._is_events else (self._last,):
            with contextlib.suppress(ValueError, RecursionError):
                stated.append(_DECODER.raw_decode(found.decode("latin-1"))[0])
        return self._answers.usage(stated) if stated else None


def _continued(found: bytes, chunk: bytes) -> bytes:
    return found + chunk[: _LONGEST - len(found)] if found else found


class _Nesting:
    """How many JSON objects are open, in text that comes in pieces."""

    def __init__(self, by_line: bool) -> None:
        self._by_line = by_line  # each line of a stream stands alone
        self.depth, self._in_string, self._escape = 0, False, b""

    def advance(self, text: bytes) -> None:
        if self._by_line and (line := text.rfind(b"\n") + 1):
            text, self.depth, self._in_string, self._escape = text[line:], 0, False, b""
        text = (self._escape + text).replace(b"\\\\", b"").replace(b'\\"', b"")
        pieces = text.split(b'"')
        outside = b"".join(pieces[1::2] if self._in_string else pieces[::2])
        self.depth += outside.count(b"{") - outside.count(b"}")
        self._in_string ^= len(pieces) % 2 == 0
        self._escape = b"\\" if text.endswith(b"\\") else b""
