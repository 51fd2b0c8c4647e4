"""Finds cache breakpoints: the places at which a request asks the provider to cache its prompt."""

import re
from typing import Any, NamedTuple

CACHE_CONTROL = "cache_control"  # Anthropic's field
CACHE_BREAKPOINT = "prompt_cache_breakpoint"  # OpenAI's
BREAKPOINT_FIELDS = (CACHE_CONTROL, CACHE_BREAKPOINT)
MAX_BREAKPOINTS = 4  # This is Anthropic's limit. OpenAI takes any number, and writes at the last few.
LOOKBACK = 20  # Anthropic looks for a cached prefix in this many blocks before a breakpoint.
CACHE_OPTIONS = "prompt_cache_options"  # OpenAI's settings for a whole request
EXPLICIT_MODE = b'{"mode":"explicit"}'  # With these settings, it writes only at the request's breakpoints.
HOUR = 3600

_DEFAULT_LIFETIME_SECONDS = 300
_LIFETIME = re.compile(r"(\d{1,4})([mh])")
# The fields that hold parts of a prompt. Any other, such as a call's input or a tool's schema, holds the user's data.
_HOLDERS = ("thinking_blocks", "source", "content", "output", "tool_references", "tool_calls", "tools", "function")

TOOLS, SYSTEM = -2, -1  # These stand for a message's index, where the API keeps them outside the history.
LAST = -1


class Breakpoint(NamedTuple):
    field: str
    ttl: str = ""  # as the request spells it, where that is longer than usual

    @property
    def lifetime(self) -> int:
        """The seconds for which the provider keeps the prefix."""
        return _seconds(self.ttl)

    def written(self) -> dict[str, Any]:
        """Return the field that puts this breakpoint on a content part."""
        kind = {"mode": "explicit"} if self.field == CACHE_BREAKPOINT else {"type": "ephemeral"}
        ttl = {"ttl": self.ttl} if self.ttl else {}
        return {self.field: kind | ttl}


LONGEST = {CACHE_CONTROL: Breakpoint(CACHE_CONTROL, "1h"), CACHE_BREAKPOINT: Breakpoint(CACHE_BREAKPOINT, "12h")}


class Place(NamedTuple):
    """A position in a forwarded prompt."""

    holder: int  # the index of a message
    part: int = LAST  # A negative number counts from the message's end.
    offset: int = 0  # Unless this is 0, the part's text is split after so many characters.


def breakpoint_fields(holder: dict[str, Any]) -> dict[str, Any]:
    """Return the fields with which this very part or message has a breakpoint."""
    return {field: holder[field] for field in BREAKPOINT_FIELDS if holder.get(field)}


def marked_holders(value: object) -> list[dict[str, Any]]:
    """Return each message, item, tool or part in `value` that has a breakpoint, in order."""
    if isinstance(value, list):
        return [holder for item in value for holder in marked_holders(item)]
    if not isinstance(value, dict):
        return []
    holders = []
    for name in _HOLDERS:
        if name in value:
            holders += marked_holders(value[name])
    if breakpoint_fields(value):
        holders.append(value)
    return holders


def marked_places(value: object) -> list[dict[str, Any]]:
    """Return the `breakpoint_fields` of each of the `marked_holders`."""
    return list(map(breakpoint_fields, marked_holders(value)))


def remove_breakpoints(value: object) -> None:
    """Remove Claude's breakpoints."""
    for holder in marked_holders(value):
        holder.pop(CACHE_CONTROL, None)


def may_have_breakpoints(raw: bytes) -> bool:
    """Return False if this JSON surely has none. Both fields' names contain "cache_", unless it is escaped."""
    return b"cache_" in raw or b"\\u00" in raw


def breakpoints_in(value: object) -> tuple[Breakpoint, ...]:
    return tuple(breakpoint_of(field, setting) for place in marked_places(value) for field, setting in place.items())


def breakpoint_of(field: str, setting: object) -> Breakpoint:
    ttl = setting.get("ttl") if isinstance(setting, dict) else None
    if isinstance(ttl, str) and _seconds(ttl) > _DEFAULT_LIFETIME_SECONDS:
        return Breakpoint(field, ttl)
    return Breakpoint(field)


def _seconds(ttl: str) -> int:
    match = _LIFETIME.fullmatch(ttl)
    if not match:
        return _DEFAULT_LIFETIME_SECONDS
    return int(match[1]) * (HOUR if match[2] == "h" else 60)
