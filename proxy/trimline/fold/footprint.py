"""Measures the memory that plain values take."""

from collections.abc import Iterable
from sys import getsizeof

import msgspec

_LEAVES = frozenset((str, bytes, int, float))
_SHARED = frozenset(map(id, (None, True, False, "", b"", (), *range(-5, 257))))  # Python keeps one of each


class Footprint:
    """Counts each object once, however many of the measured values hold it.

    It looks into tuples, lists, sets, dicts and structs. Any other object is taken to belong to someone else.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def of(self, *values: object) -> int:
        """In bytes. The values must outlive this object."""
        seen, total, waiting = self._seen, 0, list(values)
        while waiting:
            value = waiting.pop()
            if (identity := id(value)) in _SHARED or identity in seen:
                continue
            seen.add(identity)
            if type(value) in _LEAVES:
                total += getsizeof(value)
            elif (inside := _inside(value)) is not None:
                total += getsizeof(value)
                waiting += inside
        return total


def _inside(value: object) -> Iterable[object] | None:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.astuple(value)
    if isinstance(value, tuple | list | frozenset | set):
        return value
    if type(value) is dict:
        return (*value, *value.values())
    return None
