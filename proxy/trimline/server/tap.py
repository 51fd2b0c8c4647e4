"""Reads the upstream's usage from a copy of its answer, as that passes."""

import re
import zlib

from trimline.server.encodings import Inflater
from trimline.wire.dialects.answers import Answers, Usage
from trimline.wire.usage import UsageReader

_MOST_INFLATED = 8 * 2**20  # bytes from one chunk
_MOST_UNREAD = 4096  # bytes. So a short answer is read only once the client has it
_ERROR = re.compile(rb'"error" ?: ?\{')  # inside a JSON string these quotes would be escaped


class Tap:
    def __init__(self, answers: Answers, encoding: bytes, *, is_events: bool) -> None:
        self._reader = UsageReader(answers, is_events=is_events)
        self._inflater = Inflater(encoding)
        self._is_readable = self._inflater.is_supported
        self._unread = b""
        self.has_error = False  # in what has been read, which is all of it once its usage has been asked for

    def feed(self, chunk: bytes) -> None:
        self._unread += chunk
        if len(self._unread) > _MOST_UNREAD:
            self._read()

    def usage(self) -> Usage | None:
        self._read()
        return self._reader.usage()

    def _read(self) -> None:
        chunk, self._unread = self._unread, b""
        inflated = 0
        try:
            for plain in self._inflater.feed(chunk) if self._is_readable else ():
                self._reader.feed(plain)
                self.has_error |= _ERROR.search(plain) is not None
                if (inflated := inflated + len(plain)) > _MOST_INFLATED:
                    self._is_readable = False
                    return
        except zlib.error:
            self._is_readable = False
