"""Asks a chat stream for its usage on the caller's behalf, and takes that out of the answer again."""

import contextlib
import re
from typing import Any

from trimline.text import exact_json
from trimline.wire.body import BadRequest, UnknownShape, parse, skim
from trimline.wire.dialects import CHAT
from trimline.wire.dialects.answers import Usage
from trimline.wire.dialects.base import field_value

_OPTIONS, _OPTION = "stream_options", "include_usage"
# Inside a JSON string these quotes would be escaped, so a model's text cannot match.
_NO_USAGE_YET = re.compile(rb', ?"usage": ?null|"usage": ?null, ?')
_DATA = b"data:"
_LONGEST_LINE = 2**20  # bytes, past which a line is passed on unread


def asking_for_usage(data: bytes) -> bytes | None:
    """None unless it is a request for a stream that would state none."""
    with contextlib.suppress(BadRequest, UnknownShape):
        body = CHAT.split(data)
        options = field_value(body.fields, _OPTIONS) or {}
        if field_value(body.fields, "stream") is True and isinstance(options, dict) and not options.get(_OPTION):
            asking = exact_json.encode(options | {_OPTION: True})
            return body.with_fields({_OPTIONS: asking, CHAT.history_field: body.history})
    return None


def is_about_asking(refusal: bytes) -> bool:
    return _OPTIONS.encode() in refusal or _OPTION.encode() in refusal


class UsageHider:
    """Makes a stream what it would have been, had nobody asked."""

    def __init__(self) -> None:
        self.usage: Usage | None = None
        self.unfinished = b""  # line
        self._has_dropped = False  # the last line, so the blank one that ends its event goes too

    def feed(self, chunk: bytes) -> bytes:
        lines = (self.unfinished + chunk).split(b"\n")
        self.unfinished = lines.pop()
        shown = b"".join(map(self._shown, lines))
        if len(self.unfinished) > _LONGEST_LINE:
            shown, self.unfinished = shown + self.unfinished, b""
        return shown

    def _shown(self, line: bytes) -> bytes:
        follows_a_drop, self._has_dropped = self._has_dropped, False
        if follows_a_drop and not line.strip():
            return b""
        line = _NO_USAGE_YET.sub(b"", line)
        if line.startswith(_DATA) and b'"usage"' in line:
            with contextlib.suppress(BadRequest):
                return self._without_usage(line)
        return line + b"\n"

    def _without_usage(self, line: bytes) -> bytes:
        event = skim(line.removeprefix(_DATA), 0)
        if not (isinstance(event, dict) and isinstance(event.get("usage"), dict)):
            return line + b"\n"
        self.usage = CHAT.answers.usage([event["usage"]])
        if not (event.get("error") or _says_more(event.get("choices"))):
            self._has_dropped = True
            return b""
        rest = {name: value for name, value in parse(line.removeprefix(_DATA), 0).items() if name != "usage"}
        return b"data: %b%b\n" % (exact_json.encode(rest), line[len(line.rstrip(b"\r")) :])


def _says_more(value: Any) -> bool:
    """Some servers state the usage with their last words, and some beside a choice that is empty."""
    if isinstance(value, dict):
        return any(_says_more(each) for name, each in value.items() if name not in ("index", "role"))
    return any(map(_says_more, value)) if isinstance(value, list) else bool(value)
