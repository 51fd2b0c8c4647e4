"""The two places where a conversation keeps what steps have worked out. Neither ever changes a result."""

from collections.abc import Callable, Hashable
from sys import getsizeof
from typing import Any, TypeVar

import msgspec

from trimline.fold.footprint import Footprint

T = TypeVar("T")


class Notes(dict[Hashable, Any]):
    """What has been read from one message, by the function that read it. It lasts as long as the message."""

    __slots__ = ("_measured", "_size")

    def __init__(self) -> None:
        self._measured, self._size = 0, getsizeof(self)

    def size(self, footprint: Footprint) -> int:
        if len(self) != self._measured:
            values = list(self.values())
            self._measured, self._size = len(values), getsizeof(self) + footprint.of(*values)
        return self._size


class _Shelved(msgspec.Struct, gc=False):
    value: Any
    size: int = 0  # until it is measured


class Shelf:
    """What the latest view was made of, such as its summary's sections. What a view no longer uses is let go."""

    def __init__(self, earlier: "Shelf | None" = None) -> None:
        self._all: dict[int, _Shelved] = earlier._all.copy() if earlier else {}
        self._used: dict[int, _Shelved] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        """Only the hash of `key` is kept, so that it holds no message in memory."""
        number = hash(key)
        if (shelved := self._all.get(number)) is None:
            shelved = self._all[number] = _Shelved(make())
        self._used[number] = shelved
        value: T = shelved.value
        return value

    def let_go_of_unused(self) -> None:
        self._all, self._used = self._used, {}

    def size(self, footprint: Footprint) -> int:
        total = getsizeof(self._all)
        for shelved in list(self._all.values()):
            shelved.size = shelved.size or footprint.of(shelved)
            total += shelved.size
        return total
