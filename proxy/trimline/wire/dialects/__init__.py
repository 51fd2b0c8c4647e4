"""One module for each API. `base.Dialect` says what each must know; nothing outside this package knows any of it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from trimline.wire.dialects.base import Dialect
from trimline.wire.dialects.chat import Chat
from trimline.wire.dialects.messages import Messages
from trimline.wire.dialects.responses import Responses

__all__ = ["BY_NAME", "CHAT", "DIALECTS", "MESSAGES", "RESPONSES", "Dialect", "Route", "dialect_of", "route_at"]

CHAT, MESSAGES, RESPONSES = Chat(), Messages(), Responses()
DIALECTS: tuple[Dialect, ...] = (CHAT, MESSAGES, RESPONSES)
BY_NAME = {dialect.name: dialect for dialect in DIALECTS}

_OF_RESPONSES = ("input_text", "output_text", "input_image", "input_file")
_OF_MESSAGES = ("tool_use", "tool_result", "server_tool_use", "compaction")


class Route(NamedTuple):
    dialect: Dialect
    path: str  # at which that API answers a request: this one, less any ending that counts or compacts
    counts: bool  # the request is only counted


def route_at(path: str) -> Route | None:
    """By the path's ending, since vendors and gateways put roots of their own before it."""
    path = path.rstrip("/")
    for dialect in DIALECTS:
        for ending in ("", dialect.counting_route, dialect.compacting_route):
            if path.endswith(dialect.route + ending):
                return Route(dialect, path.removesuffix(ending), bool(ending) and ending == dialect.counting_route)
    return None


def dialect_of(request: Mapping[str, Any]) -> Dialect:
    """By its shape, for a request that came with no path. Plain text reads the same in all three."""
    if "messages" not in request and "input" in request:
        return RESPONSES
    history = request.get("messages")
    messages = [each for each in history if isinstance(each, dict)] if isinstance(history, list) else []
    parts = [part for each in messages if isinstance(each.get("content"), list) for part in each["content"]]
    kinds = [part.get("type") for part in parts if isinstance(part, dict)]
    if any("type" in each and "role" not in each for each in messages) or any(kind in _OF_RESPONSES for kind in kinds):
        return RESPONSES
    return MESSAGES if "system" in request or any(kind in _OF_MESSAGES for kind in kinds) else CHAT
