"""JSON that comes out as it went in: number spellings, repeated keys, non-Latin text and lone surrogates."""

import json
from json.encoder import encode_basestring
from typing import Any

import msgspec

from trimline.text.threads import yield_gil

MAX_DEPTH = 200
_SLICE_CHARS = 2**17  # No other thread can run while a slice is escaped, so long strings are escaped in parts.


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"it nests more than {MAX_DEPTH} levels deep")


class Number(msgspec.Struct, frozen=True, gc=False):
    """A number as it was spelled. Python's own types would turn 1.10 into 1.1 and 1e400 into Infinity."""

    text: str

    def __str__(self) -> str:
        return self.text


def _number(text: str) -> Number:
    """Wrap a number. Calling Python code here lets other threads run in the middle of a long list of numbers."""
    return Number(text)


class _Shadowed(str):
    """A key that a later one repeats. It equals only itself, so both stay and a look-up finds the last."""

    __hash__ = object.__hash__

    def __eq__(self, other: object) -> bool:
        return self is other


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) == len(pairs):
        return members
    last = {key: index for index, (key, _) in enumerate(pairs)}
    return {key if last[key] == index else _Shadowed(key): value for index, (key, value) in enumerate(pairs)}


def _reject_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON value")


DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=_number, parse_float=_number, parse_constant=_reject_constant
)


def loads(text: str, max_depth: int = MAX_DEPTH) -> Any:
    """Return the value of a JSON text. Raise ValueError if it is not JSON or nests too deep."""
    yield_gil(len(text))
    try:
        value = DECODER.decode(text)
    except RecursionError:
        raise TooDeep from None
    yield_gil(len(text))
    if text.count("{") + text.count("[") <= max_depth:
        return value
    level = [value] if isinstance(value, (dict, list)) else []
    for _ in range(max_depth):
        if not level:
            break
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
    if level:
        raise TooDeep
    return value


def looks_like_container(text: str) -> bool:
    return text[:200].lstrip()[:1] in ("{", "[")


def container_in(text: str) -> dict[str, Any] | list[Any] | None:
    """Return the object or array that the text spells, or None if it spells neither."""
    if not looks_like_container(text):
        return None
    try:
        value: dict[str, Any] | list[Any] = loads(text)
    except ValueError:
        return None
    return value


def _joined(opening: str, items: list[str], closing: str) -> str:
    text = f"{opening}{','.join(items)}{closing}"
    yield_gil(len(text))
    return text


def _dump(value: Any) -> str:
    kind = type(value)
    if kind is str:
        if len(value) <= _SLICE_CHARS:
            return encode_basestring(value)
        slices = [encode_basestring(value[at : at + _SLICE_CHARS])[1:-1] for at in range(0, len(value), _SLICE_CHARS)]
        return "".join(['"', *slices, '"'])
    if kind is Number:
        return str(value.text)
    if kind is dict:
        return _joined("{", [f"{encode_basestring(key)}:{_dump(item)}" for key, item in value.items()], "}")
    if kind is list:
        return _joined("[", [_dump(item) for item in value], "]")
    return json.dumps(value, ensure_ascii=False)


def encode(value: Any) -> bytes:
    """Return minified UTF-8. Half a surrogate pair has no UTF-8 form, so it goes back to the escape that it came as."""
    return _dump(value).encode("utf-8", "backslashreplace")


def dumps(value: Any) -> str:
    text = _dump(value)
    return text if text.isascii() else text.encode("utf-8", "backslashreplace").decode()
