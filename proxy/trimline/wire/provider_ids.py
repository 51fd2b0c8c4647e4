"""Finds the ids of what a provider stores: those that a request uses, and those that an answer issues.

The two searches err in opposite directions. A request is searched everywhere but in the app's own JSON, so that an id
in a new kind of tool is still found. An answer is searched only where the provider writes, so that a caller cannot
claim an id by having it repeated.
"""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from trimline.wire.body import BadRequest
from trimline.wire.dialects.parts import Json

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
_LABELS = ("type", "id", "status", "role", "summary")  # an item with nothing else is loaded by its id
_WRITTEN_BY_THE_PROVIDER = (
    *("response", "output", "item", "part", "annotations", "annotation", "environment"),
    *("message", "content", "content_block", "container", "choices", "delta", "audio"),
)


@dataclass
class UsedIds:
    loaded: set[str] = field(default_factory=set)  # the provider loads data by these
    carried: set[str] = field(default_factory=set)  # of items that bring their content. Clients make up some of these
    has_thread: bool = False  # the provider will store this answer of Messages under its id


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
                (used.loaded if _is_a_reference(item) else used.carried).update(_texts(item.every("id")))
    except (ValueError, RecursionError):
        raise BadRequest("The request body is not valid JSON, or nests too deep.") from None
    return used


def _ids_within(holder: _Object) -> Iterator[str]:
    for name, value in holder.members:
        if name in _ID_FIELDS and not (name == "skill_id" and holder.every("type") == ["anthropic"]):
            yield from _texts(value)
        for inner in () if name in _NOT_SEARCHED else _objects(value):
            if name in _OBJECTS_WITH_AN_ID:
                yield from _texts(inner.every("id"))
            if name == "variables":  # of a stored prompt, whose names the app chooses
                inner = _Object([("content", each) for _, each in inner.members])
            yield from _ids_within(inner)


def _is_a_reference(item: _Object) -> bool:
    has_content = any(value for name, value in item.members if name not in _LABELS)
    return not has_content or "item_reference" in item.every("type") or not (item.get("type") or item.get("role"))


def ids_issued_in(answer: Json, *, stores_messages: bool) -> Iterator[str]:
    """Yield the ids of the files, containers and audio in an answer, or in one event of it.

    If the provider `stores_messages`, the ids of the answer itself and of its items are yielded too.
    """
    yield from _texts([answer.get("file_id"), answer.get("container_id"), stores_messages and answer.get("id")])
    for name in _WRITTEN_BY_THE_PROVIDER:
        for inner in _objects(answer.get(name)):
            yield from ids_issued_in(inner, stores_messages=stores_messages or name in _OBJECTS_WITH_AN_ID)


def _objects(value: object) -> list[Any]:
    return [each for each in _flattened(value) if isinstance(each, dict)]


def _texts(value: object) -> list[str]:
    return [each for each in _flattened(value) if each and isinstance(each, str)]


def _flattened(value: object) -> Iterable[object]:
    return [leaf for each in value for leaf in _flattened(each)] if isinstance(value, list) else [value]
