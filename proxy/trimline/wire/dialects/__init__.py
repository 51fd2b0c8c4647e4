"""One module for each API, with a `base.Dialect` for its requests and `answers.Answers` for what comes back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from trimline.wire.dialects.base import Dialect
from trimline.wire.dialects.chat import Chat
from trimline.wire.dialects.messages import Messages
from trimline.wire.dialects.responses import Responses

__all__ = ["CHAT", "DIALECTS", "MESSAGES", "RESPONSES", "Dialect", "Route", "dialect_of", "history_fields", "route_at"]

CHAT, MESSAGES, RESPONSES = Chat(), Messages(), Responses()
# By name. Where two recognise a request, the later one has it.
DIALECTS: dict[str, Dialect] = {dialect.name: dialect for dialect in (CHAT, MESSAGES, RESPONSES)}


class Route(NamedTuple):
    dialect: Dialect
    path: str  # at which that API answers a request: this one, less any ending that counts or compacts
    counts: bool  # the request is only counted


def route_at(path: str) -> Route | None:
    """By the path's ending, since vendors and gateways put roots of their own before it.

    Some clients take the version for a part of their base URL, and so send a route without it.
    """
    path = path.rstrip("/")
    for dialect in DIALECTS.values():
        for ending in ("", dialect.counting_route, dialect.compacting_route):
            if path.endswith(dialect.route + ending) or f"/v1{path}" == dialect.route + ending:
                return Route(dialect, path.removesuffix(ending), bool(ending) and ending == dialect.counting_route)
    return None


def history_fields(request: Mapping[str, Any]) -> list[str]:
    """Those of its fields in which some API has its history, the most usual first."""
    fields = dict.fromkeys(dialect.history_field for dialect in DIALECTS.values())
    return [field for field in fields if field in request]


def dialect_of(request: Mapping[str, Any]) -> Dialect:
    """By its shape, for a request that came with no path. Plain text reads the same in all, and is taken as chat."""
    return next((dialect for dialect in reversed(DIALECTS.values()) if dialect.recognises(request)), CHAT)
