"""Reads an answer's token counts and text, and asks a chat stream for the counts on the caller's behalf."""

import contextlib
import re
from abc import ABC, abstractmethod
from typing import Any

from trimline.formats import CHAT
from trimline.formats.answers import AnswerFormat, Said, Usage, usage_of
from trimline.formats.base import field_value
from trimline.formats.body import BadRequest, UnknownShape, parse
from trimline.formats.events import DATA, MAX_LINE_BYTES, LineSplitter, object_in
from trimline.formats.parts import Json, objects_among
from trimline.text import exact_json

_MAX_SAID_CHARS = 2**20
_OPTIONS, _OPTION = "stream_options", "include_usage"
# Inside a JSON string these quotes would be escaped, so a model's text cannot match.
_USAGE_OBJECT = re.compile(rb'"usage"\s{0,20}:\s{0,20}\{')
_NO_USAGE_YET = re.compile(rb', ?"usage": ?null|"usage": ?null, ?')
_ON_A_USAGE_CHUNK = ("usage", "id", "object", "created", "model", "system_fingerprint", "service_tier", "obfuscation")


def asking_for_usage(data: bytes) -> bytes | None:
    """Return the request with `include_usage` set, or None if it is not for a stream or already asks for that."""
    if b'"stream"' not in data:
        return None
    with contextlib.suppress(BadRequest, UnknownShape):
        body = CHAT.split(data)
        options = field_value(body.fields, _OPTIONS) or {}
        if field_value(body.fields, "stream") is True and isinstance(options, dict) and not options.get(_OPTION):
            asking = exact_json.encode(options | {_OPTION: True})
            return body.with_fields({_OPTIONS: asking, CHAT.history_field: body.history})
    return None


def is_about_asking(error_body: bytes) -> bool:
    """Return whether an error names the option that asks for usage."""
    return _OPTIONS.encode() in error_body or _OPTION.encode() in error_body


class UsageHider:
    """Takes the usage that Trimline asked for out of a stream, and leaves everything else.

    Usage on the chunk that finishes the answer stays, because many servers put it there unasked, and apps read it.
    """

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self._lines = LineSplitter()
        self._is_dropping = False  # The blank line that ends a dropped event goes too.

    def feed(self, chunk: bytes) -> bytes:
        return b"".join(map(self._shown, self._lines.feed(chunk)))

    def finish(self) -> bytes:
        """Return what remains of a stream whose last line has no ending."""
        return self._shown(bytes(self._lines.unfinished))

    def _shown(self, line: bytes) -> bytes:
        if not line.strip():
            return b"" if self._is_dropping else line
        line = _NO_USAGE_YET.sub(b"", line)
        if line.startswith(DATA) and b'"usage"' in line:
            line = self._without_usage(line)
        self._is_dropping = not line
        return line

    def _without_usage(self, line: bytes) -> bytes:
        event = object_in(line)
        usage = usage_of(event)
        if usage is None:
            return line
        self.usage = CHAT.answers.usage([usage])
        choices = objects_among(event.get("choices"))
        if any(choice.get("finish_reason") for choice in choices):
            return line
        if not _has_content({name: value for name, value in event.items() if name not in _ON_A_USAGE_CHUNK}):
            return b""

        rest = parse(line.removeprefix(DATA), 0)
        del rest["usage"]
        if not (choices or rest.get("error")):  # An app that does not ask for usage relies on `choices[0]`.
            rest["choices"] = [{"index": 0, "delta": {}, "finish_reason": None}]
        ending = line[len(line.rstrip(b"\r\n")) :]
        return b"data: %b%b" % (exact_json.encode(rest), ending)


def _has_content(value: Any) -> bool:
    """Return whether a chunk, or a part of one, holds anything but empty values and the index of a choice."""
    if isinstance(value, dict):
        return any(_has_content(each) for name, each in value.items() if name != "index")
    if isinstance(value, list):
        return any(map(_has_content, value))
    return bool(value)


class _AnswerReader(ABC):
    """Reads a copy of an answer. It holds one event of a stream, or a whole answer that is not streamed."""

    def __init__(self, answers: AnswerFormat, *, is_events: bool) -> None:
        self._answers = answers
        self._lines = LineSplitter() if is_events else None
        self._body = bytearray()

    def feed(self, chunk: bytes) -> None:
        if self._lines:
            for line in self._lines.feed(chunk):
                self._read(line)
        elif len(self._body) <= MAX_LINE_BYTES:
            self._body += chunk

    def _unread(self) -> bytes:
        return bytes(self._lines.unfinished if self._lines else self._body)

    @abstractmethod
    def _read(self, data: bytes) -> None:
        """Read one line of a stream, or a whole answer."""


class UsageReader(_AnswerReader):
    """Finds the upstream's token counts in a copy of its answer."""

    def __init__(self, answers: AnswerFormat, *, is_events: bool) -> None:
        super().__init__(answers, is_events=is_events)
        self._found: list[Json] = []  # the first and the latest usage object
        self._has_outer_usage = False

    def usage(self) -> Usage | None:
        """Return the usage, once the answer has ended."""
        rest = self._unread()
        self._read(rest)
        if not self._found:  # Some servers send a stream under another content type.
            for line in rest.splitlines():
                self._read(line)
        return self._answers.usage(self._found) if self._found else None

    def _read(self, data: bytes) -> None:
        """Take an event's own usage, or else that of the answer which it wraps. Deeper ones belong to tools."""
        if not _USAGE_OBJECT.search(data):
            return
        outer = object_in(data)
        if (usage := usage_of(outer)) is not None:
            self._found[1:] = [usage]
            self._has_outer_usage = True
        elif not self._has_outer_usage:
            for usage in map(usage_of, objects_among(list(outer.values()))):
                if usage is not None:
                    self._found[1:] = [usage]


class TextReader(_AnswerReader):
    """Collects the text and the tool calls in a copy of an answer."""

    def __init__(self, answers: AnswerFormat, *, is_events: bool) -> None:
        super().__init__(answers, is_events=is_events)
        self._fragments: dict[object, list[Said]] = {}
        self._chars = 0

    def said(self) -> list[Said]:
        """Return the texts and calls in order, once the answer has ended."""
        self._read(self._unread())
        return [
            Said(max(each.tool for each in own), "".join([each.text for each in own]))
            for own in self._fragments.values()
        ]

    def _read(self, data: bytes) -> None:
        if self._chars < _MAX_SAID_CHARS and b"{" in data:
            for key, fragment in self._answers.fragments(object_in(data)):
                if any(fragment):
                    self._fragments.setdefault(key, []).append(fragment)
                    self._chars += len(fragment.tool + fragment.text)
