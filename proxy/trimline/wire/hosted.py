"""Tells a request that would have the provider do more than answer it: run a tool, or draw on what it holds."""

import re
from collections.abc import Iterator, Sequence

from trimline.wire.dialects import Dialect
from trimline.wire.dialects.parts import Json, as_text, inner, objects_among

# The types of tool that a client runs. New ones keep coming, and an unknown one may be the provider's.
_CLIENTS_TOOL = re.compile(
    r"|function|custom|namespace|local_shell|apply_patch|computer\w*|(?:bash|text_editor|memory)_\d+"
)
_SEARCHING_MODEL = re.compile(r"-search-|:online$|\bsonar\b|deep-research")


def has_hosted_tools(fields: Json, history: Sequence[Json], dialect: Dialect) -> bool:
    if any(name in fields for name in (*dialect.hosted_fields, "mcp_servers")):
        return True
    if _SEARCHING_MODEL.search(as_text(fields.get("model"))):
        return True
    return not all(map(_is_clients, tools_in(fields, history, dialect)))


def rests_on_provider(fields: Json, history: Sequence[Json], dialect: Dialect) -> bool:
    """On an earlier answer, its reasoning, or an uploaded file."""
    if any(fields.get(name) for name in dialect.state_fields):
        return True
    if any(
        item.get("type") == "reasoning" and item.get("id") and not item.get("encrypted_content") for item in history
    ):
        return True
    return any(map(_names_a_file, history))


def tools_in(fields: Json, history: Sequence[Json], dialect: Dialect) -> Iterator[Json]:
    """Their definitions, which some clients put in the history."""
    for name in dialect.tool_fields:
        yield from objects_among(fields.get(name))
    for item in history:
        yield from objects_among(item.get("tools"))


def _is_clients(tool: Json) -> bool:
    if tool.get("execution") == "client" or inner(tool, "environment").get("type") == "local":
        return True
    is_known = _CLIENTS_TOOL.fullmatch(as_text(tool.get("type"))) is not None
    return is_known and all(map(_is_clients, objects_among(tool.get("tools"))))


def _names_a_file(holder: Json) -> bool:
    if any(each.get("file_id") for each in (holder, inner(holder, "source"), inner(holder, "file"))):
        return True
    return any(map(_names_a_file, [*objects_among(holder.get("content")), *objects_among(holder.get("output"))]))
