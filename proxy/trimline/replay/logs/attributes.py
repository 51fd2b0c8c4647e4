"""Turns OpenTelemetry's attributes into plain JSON: typed values are unwrapped, and flattened lists rebuilt."""

import re
from typing import Any

from trimline.replay.logs.members import decoded
from trimline.text import exact_json
from trimline.wire.dialects.parts import Json, as_text, inner, objects_among

_FLATTENED = re.compile(r"(.+?)\.([0-9]+(?:\..+)?)")  # the list's name, and the path from its first index on
_MOST_STEPS = 12  # of a path. OpenInference's longest, to an image's address, has 8
_WRAPPERS = ("message", "message_content", "tool_call", "tool")  # OpenInference names each element's kind
_SCALARS = ("stringValue", "doubleValue", "boolValue")
_PART_TYPES = ("text", "image", "image_url", "tool_use", "tool_result")


def with_attributes(record: Json, attributes: Any) -> Json:
    """The record with these among its members. Its own win."""
    attributes = decoded(attributes)
    if not isinstance(attributes, dict):
        attributes = _from_pairs(attributes)
    members = {name: value for name, value in record.items() if name != "attributes"}
    return _unflattened(attributes | members)


def _from_pairs(pairs: Any) -> Json:
    return {as_text(pair.get("key")): _untyped(pair.get("value")) for pair in objects_among(pairs)}


def _untyped(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "arrayValue" in value:
        return [_untyped(each) for each in objects_among(inner(value, "arrayValue").get("values"))]
    if "kvlistValue" in value:
        return _from_pairs(inner(value, "kvlistValue").get("values"))
    if "intValue" in value:
        return _integer(value["intValue"])
    return next((value[kind] for kind in _SCALARS if kind in value), None)


def _integer(value: Any) -> Any:
    """OTLP writes it as a string."""
    if isinstance(value, str) and re.fullmatch("0|-?[1-9][0-9]*", value):
        return exact_json.Number(value)
    return value


def _unflattened(members: Json) -> Json:
    plain: Json = {}
    trees: dict[str, Json] = {}
    for name, value in members.items():
        if flattened := _FLATTENED.fullmatch(name):
            tree = trees.setdefault(flattened[1], {})
            _put(tree, flattened[2].split(".", _MOST_STEPS), value)
        else:
            plain[name] = value
    return plain | {name: _with_lists(tree) for name, tree in trees.items()}


def _put(tree: Json, path: list[str], value: Any) -> None:
    *steps, last = path
    for step in steps:
        if step not in _WRAPPERS:
            tree[step] = inner(tree, step)
            tree = tree[step]
    tree[last] = _parts_or_text(value) if last == "content" else value


def _parts_or_text(content: Any) -> Any:
    """An attribute cannot hold a list of parts, so OpenLLMetry writes that as JSON."""
    parts = decoded(content)
    kinds = [part.get("type") for part in objects_among(parts)]
    if kinds and len(kinds) == len(parts) and all(kind in _PART_TYPES for kind in kinds):
        return parts
    return content


def _with_lists(tree: Any) -> Any:
    """An index only gives the order, so that a huge one costs nothing."""
    if not isinstance(tree, dict):
        return tree
    if tree and all(step.isdecimal() for step in tree):
        indexes = sorted(tree, key=lambda index: (len(index), index))
        return [_with_lists(tree[index]) for index in indexes]
    return {step: _with_lists(branch) for step, branch in tree.items()}
