"""Finds the upstream's own token counts in a copy of its answer, streamed or not, holding only a few kilobytes."""

import json
import re
import zlib

from trimline.server.client import ANY_ZLIB_HEADER, ZLIB_ENCODINGS
from trimline.wire.dialects.base import Dialect, Usage

# Inside a JSON string these quotes would be escaped, so a model's text cannot match.
_OPENING = re.compile(rb'"usage"\s{0,20}:\s{0,20}(?=\{)')
_OVERLAP = 64
_LONGEST = 4096
_MOST_INFLATED = 8 * 2**20  # from one chunk
_DECODER = json.JSONDecoder()


class UsageReader:
    def __init__(self, encoding: bytes, dialect: Dialect) -> None:
        self._dialect = dialect
        self._inflater = zlib.decompressobj(ANY_ZLIB_HEADER) if encoding in ZLIB_ENCODINGS else None
        self._readable = not encoding or self._inflater is not None
        self._tail = self._found = b""

    def feed(self, chunk: bytes) -> None:
        if self._readable and self._inflater:
            try:
                chunk = self._inflater.decompress(chunk, _MOST_INFLATED)
                self._readable = not self._inflater.unconsumed_tail
            except zlib.error:
                self._readable = False
        if not self._readable:
            return
        if self._found and len(self._found) < _LONGEST:
            self._found += chunk[:_LONGEST]
        window = self._tail + chunk
        for match in _OPENING.finditer(window):
            self._found = window[match.end() : match.end() + _LONGEST]
        self._tail = window[-_OVERLAP:]

    def usage(self) -> Usage | None:
        """The last one stated: some servers send a running total with every chunk."""
        try:
            fields = _DECODER.raw_decode(self._found.decode("latin-1"))[0]
        except (ValueError, RecursionError):
            return None
        return self._dialect.usage([fields])
