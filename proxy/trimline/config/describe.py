"""Writes the schema as JSON Schema, and resolved settings as plain YAML values."""

from typing import Any

from trimline.config.kinds import SHARE, Amount, Group, Kind, ListOf, MapOf, NameOr, Scalar
from trimline.config.schema import POLICY, Config, Upstream


def json_schema() -> dict[str, Any]:
    header = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "Trimline configuration"}
    return header | _schema(Group(Config)) | {"definitions": {"policy": _group_schema(POLICY)}}


def _schema(kind: Kind) -> dict[str, Any]:
    """Return the JSON Schema of one kind of value. Any setting may be null, which clears it."""
    if isinstance(kind, Scalar):
        if "enum" in kind.schema:
            return {"enum": [*kind.schema["enum"], None]}
        return kind.schema | {"type": [*kind.schema["type"], "null"]}
    if isinstance(kind, ListOf):
        return {"anyOf": [{"type": "array", "items": _schema(kind.item)}, _schema(kind.item)]}
    if isinstance(kind, MapOf):
        return {"type": ["object", "null"], "additionalProperties": _schema(kind.value)}
    if isinstance(kind, NameOr):
        return {"anyOf": [{"type": "string"}, _schema(kind.group)]}
    if kind == POLICY:
        return {"$ref": "#/definitions/policy"}
    return _group_schema(kind) if isinstance(kind, Group) else {}


def _group_schema(group: Group) -> dict[str, Any]:
    properties = {
        name: {"description": field.metadata["doc"]} | _schema(field.metadata["kind"])
        for name, field in group.settings.items()
    }
    types = ["object", "null", "string"] if group.shorthand else ["object", "null"]
    return {"type": types, "properties": properties, "additionalProperties": False}


def public_url(upstream: Upstream) -> str:
    """Return the upstream's URL without its query, which may hold a key."""
    return upstream.url.partition("?")[0]


def plain(value: Any) -> Any:
    """Return settings as they would be written in the file, without those that are unset."""
    if isinstance(value, Amount):
        return str(value)
    if isinstance(value, tuple):
        return list(map(plain, value))
    if hasattr(value, "__dataclass_fields__"):
        settings = {}
        for name, field in Group(type(value)).settings.items():
            item = _setting(value, name, field.metadata["kind"])
            is_unset = item in (None, {}) or (item == [] and field.default == ())  # `keep: []` counts as set.
            if name != "extends" and not is_unset:
                settings[name] = item
        return settings
    return value


def _setting(owner: object, name: str, kind: Kind) -> Any:
    value = plain(getattr(owner, name))
    if kind is SHARE:
        return None if value == 100 else f"{value:g}%"
    return value[0] if isinstance(kind, ListOf) and kind.bare and len(value) == 1 else value
