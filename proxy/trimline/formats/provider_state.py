"""Finds out what a request asks of the provider besides an answer: to run a tool, or to load something that it stores.

The two searches for ids err in opposite directions. A request is searched everywhere but in the app's own JSON, so that
an id in a new kind of tool is still found. An answer is searched only where the provider writes, so that a caller
cannot claim an id by having it repeated.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from trimline.formats import ApiFormat
from trimline.formats.body import BadRequest
from trimline.formats.parts import Json, as_text, inner, objects_among

# The types of tool that a client runs. New ones keep coming, and an unknown one may be the provider's.
_CLIENTS_TOOL = re.compile(
    r"|function|custom|namespace|local_shell|apply_patch|computer\w*|(?:bash|text_editor|memory)_\d+"
)
_SEARCHING_MODEL = re.compile(r"-search-|:online$|\bsonar\b|deep-research")

_ID_FIELDS = frozenset(
    "previous_response_id comparison_response_id previous_message_id conversation container container_id "
    "file_id file_ids vector_store_ids skill_id cached_content".split()
)
_OBJECTS_WITH_AN_ID = ("conversation", "container", "prompt", "audio")
# Free-form JSON, and notes on an earlier answer. The provider loads nothing by the ids in them.
_NOT_SEARCHED = frozenset(
    "parameters input_schema output_schema schema input_examples input arguments metadata headers filters attributes "
    "annotations citations results diagnostics".split()
)
_LABELS = ("type", "id", "status", "role", "summary")  # An item with nothing else is loaded by its id.
_WRITTEN_BY_THE_PROVIDER = (
    *("response", "output", "item", "part", "annotations", "annotation", "environment"),
    *("message", "content", "content_block", "container", "choices", "delta", "audio"),
)


def has_hosted_tools(fields: Json, history: Sequence[Json], api_format: ApiFormat) -> bool:
    """Return whether the provider would itself run a tool or a search for this request."""
    if any(name in fields for name in (*api_format.hosted_fields, "mcp_servers")):
        return True
    if _SEARCHING_MODEL.search(as_text(fields.get("model"))):
        return True
    return not all(map(_is_clients, tools_in(fields, history, api_format)))


def uses_provider_state(fields: Json, history: Sequence[Json], api_format: ApiFormat) -> bool:
    """Return whether the request needs an earlier answer, its reasoning, or an uploaded file."""
    if any(fields.get(name) for name in api_format.state_fields):
        return True
    for item in history:
        if item.get("type") == "reasoning" and item.get("id") and not item.get("encrypted_content"):
            return True
    return any(map(_names_a_file, history))


def tools_in(fields: Json, history: Sequence[Json], api_format: ApiFormat) -> Iterator[Json]:
    """Yield the definitions of the request's tools, including those that a client put into the history."""
    for name in api_format.tool_fields:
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


@dataclass
class UsedIds:
    loaded: set[str] = field(default_factory=set)  # The provider loads data by these ids.
    carried: set[str] = field(default_factory=set)  # These items bring their own content. Clients invent some ids.
    has_thread: bool = False  # The provider will store this answer of the Messages API under its id.


class _Object(dict[str, Any]):
    """A JSON object that keeps every member. Parsers differ on repeated names, and some ignore their case."""

    def __init__(self, members: list[tuple[str, Any]]) -> None:
        self.members = [(name.casefold(), value) for name, value in members]
        super().__init__(self.members)

    def every(self, name: str) -> list[Any]:
        return [value for each, value in self.members if each == name]


def ids_used_by(data: bytes) -> UsedIds:
    """Return the ids in a request of any of the three APIs. Raises BadRequest."""
    used = UsedIds()
    try:
        request = json.loads(data, object_pairs_hook=_Object, parse_int=str)
        if isinstance(request, _Object):
            used.has_thread = bool(request.get("thread"))
            used.loaded.update(_ids_within(request))
            for item in _objects(request.every("input")):
                used.loaded.update(_ids_within(item))
                ids = used.loaded if _is_a_reference(item) else used.carried
                ids.update(_texts(item.every("id")))
    except (ValueError, RecursionError):
        raise BadRequest("The request body is not valid JSON, or nests too deep.") from None
    return used


def _ids_within(holder: _Object) -> Iterator[str]:
    for name, value in holder.members:
        if name in _ID_FIELDS and not (name == "skill_id" and holder.every("type") == ["anthropic"]):
            yield from _texts(value)
        if name in _NOT_SEARCHED:
            continue
        for child in _objects(value):
            if name in _OBJECTS_WITH_AN_ID:
                yield from _texts(child.every("id"))
            if name == "variables":  # The app chooses the names of a stored prompt's variables.
                child = _Object([("content", each) for _, each in child.members])
            yield from _ids_within(child)


def _is_a_reference(item: _Object) -> bool:
    has_content = any(value for name, value in item.members if name not in _LABELS)
    return not has_content or "item_reference" in item.every("type") or not (item.get("type") or item.get("role"))


def ids_issued_in(answer: Json, *, stores_messages: bool) -> Iterator[str]:
    """Yield the ids of the files, containers and audio in an answer, or in one event of it.

    If the provider `stores_messages`, the ids of the answer itself and of its items are yielded too.
    """
    yield from _texts([answer.get("file_id"), answer.get("container_id"), stores_messages and answer.get("id")])
    for name in _WRITTEN_BY_THE_PROVIDER:
        for child in _objects(answer.get(name)):
            yield from ids_issued_in(child, stores_messages=stores_messages or name in _OBJECTS_WITH_AN_ID)


def _objects(value: object) -> list[Any]:
    return [each for each in _flattened(value) if isinstance(each, dict)]


def _texts(value: object) -> list[str]:
    return [each for each in _flattened(value) if each and isinstance(each, str)]


def _flattened(value: object) -> Iterable[object]:
    return [leaf for each in value for leaf in _flattened(each)] if isinstance(value, list) else [value]
