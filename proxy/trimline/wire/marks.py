"""Cache marks: the places at which a request asks the provider to keep its prompt."""

import re
from typing import Any, NamedTuple

CACHE_CONTROL = "cache_control"  # Anthropic's field
CACHE_BREAKPOINT = "prompt_cache_breakpoint"  # OpenAI's
MARK_FIELDS = (CACHE_CONTROL, CACHE_BREAKPOINT)
MOST_MARKS = 4  # of Anthropic's in one request. OpenAI takes any number, and writes at the last few
LOOKBACK = 20  # blocks before a mark, in which Anthropic looks for a cached prefix
HOUR = 3600

_USUAL_LIFETIME = 300  # seconds
_LIFETIME = re.compile(r"(\d{1,4})([mh])")
# The fields that hold parts of a prompt. Any other, such as a call's input or a tool's schema, holds the user's data.
_HOLDERS = ("thinking_blocks", "source", "content", "output", "tool_references", "tool_calls", "tools", "function")


class Mark(NamedTuple):
    field: str
    ttl: str = ""  # as the request spells it, where that is longer than usual

    @property
    def lifetime(self) -> int:
        """In seconds."""
        return _seconds(self.ttl)

    def written(self) -> dict[str, Any]:
        """As the field of a part."""
        if self.field == CACHE_BREAKPOINT:
            return {self.field: {"mode": "explicit"}}
        ttl = {"ttl": self.ttl} if self.ttl else {}
        return {self.field: {"type": "ephemeral", **ttl}}


TOOLS, SYSTEM = -2, -1  # stand for the index of a message, where the API has these beside the history
LAST = -1


class Place(NamedTuple):
    """In a forwarded prompt."""

    holder: int  # the index of a message
    part: int = LAST  # counted from its end if negative


def mark_fields(holder: dict[str, Any]) -> dict[str, Any]:
    """Those of its own fields that mark a part or a message."""
    return {field: holder[field] for field in MARK_FIELDS if holder.get(field)}


def marked_places(value: object) -> list[dict[str, Any]]:
    """The `mark_fields` of each marked message, item, tool or part in `value`, in the order of the prompt."""
    if isinstance(value, list):
        return [place for item in value for place in marked_places(item)]
    if not isinstance(value, dict):
        return []
    places = []
    for name in _HOLDERS:
        if name in value:
            places += marked_places(value[name])
    if own := mark_fields(value):
        places.append(own)
    return places


def take_marks_off(value: object) -> None:
    """Claude's, wherever `marked_places` finds them."""
    for item in value if isinstance(value, list) else ():
        take_marks_off(item)
    if isinstance(value, dict):
        value.pop(CACHE_CONTROL, None)
        for name in _HOLDERS:
            take_marks_off(value.get(name))


def marks_in(value: object) -> tuple[Mark, ...]:
    return tuple(mark_of(field, setting) for place in marked_places(value) for field, setting in place.items())


def mark_of(field: str, setting: object) -> Mark:
    ttl = setting.get("ttl") if isinstance(setting, dict) else None
    if isinstance(ttl, str) and _seconds(ttl) > _USUAL_LIFETIME:
        return Mark(field, ttl)
    return Mark(field)


def _seconds(ttl: str) -> int:
    if not (match := _LIFETIME.fullmatch(ttl)):
        return _USUAL_LIFETIME
    return int(match[1]) * (HOUR if match[2] == "h" else 60)
