"""Everything that is known of the three APIs. No other package reads or writes their JSON.

An *API format* is a pair of classes: an `ApiFormat` for its requests (`base.py`), and an `AnswerFormat` for its answers
(`answers.py`). `chat.py`, `messages.py` and `responses.py` hold one pair each, and share `parts.py` and
`server_tools.py`.

- `body.py` splits a request into its fields and the JSON *items* of its history, and splices a new history in.
- `params.py` describes all of a request but its history. `message.py` describes one message, in any format. A message
  keeps the bytes in which it came, and is forwarded as those bytes unless a step edits it.
- `validity.py` has the rules that a rewritten history must obey.
- `breakpoints.py` finds cache breakpoints, and `breakpoint_edits.py` adds ours.
- `events.py`, `usage.py` and `upstream_errors.py` read what comes back.
- `addresses.py` knows the providers' URLs and headers, and `provider_state.py` the ids of what they store.
- `agents.py` recognises the coding agents that compact their own history.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from trimline.formats.base import ApiFormat
from trimline.formats.chat import Chat
from trimline.formats.messages import Messages
from trimline.formats.responses import Responses

__all__ = ["CHAT", "FORMATS", "MESSAGES", "RESPONSES", "ApiFormat", "Route", "format_of", "history_fields", "route_at"]

CHAT, MESSAGES, RESPONSES = Chat(), Messages(), Responses()
# If two formats recognise a request, the later one wins.
FORMATS: dict[str, ApiFormat] = {api_format.name: api_format for api_format in (CHAT, MESSAGES, RESPONSES)}


class Route(NamedTuple):
    api_format: ApiFormat
    path: str  # the request's path, without any ending that asks to count or to compact
    is_token_count: bool  # The caller asks only for a token count.
    is_compaction: bool = False  # It asks the provider to compact the history.


def route_at(path: str) -> Route | None:
    """Return the API route of a path, judged by its ending, since vendors and gateways put their own roots before it.

    Some clients take the version to be a part of their base URL, and so send a route without it.
    """
    path = path.rstrip("/")
    for api_format in FORMATS.values():
        for ending in ("", api_format.counting_route, api_format.compacting_route):
            if path.endswith(api_format.route + ending) or f"/v1{path}" == api_format.route + ending:
                is_token_count = bool(ending) and ending == api_format.counting_route
                return Route(api_format, path.removesuffix(ending), is_token_count, bool(ending) and not is_token_count)
    return None


def history_fields(request: Mapping[str, Any]) -> list[str]:
    """Return those of the request's fields in which some API keeps its history, with the most usual first."""
    fields = dict.fromkeys(api_format.history_field for api_format in FORMATS.values())
    return [field for field in fields if field in request]


def format_of(request: Mapping[str, Any]) -> ApiFormat:
    """Return the format of a request that came with no path, by its shape. Plain text is taken to be chat."""
    for api_format in reversed(FORMATS.values()):
        if api_format.recognises(request):
            return api_format
    return CHAT
