"""Finds how far a long text agrees with an earlier one, as where the same document comes with another question."""

from array import array
from bisect import bisect_left
from collections.abc import Callable
from typing import NamedTuple
from zlib import crc32

from trimline.cache import ByteCache

_BLOCK = 64  # bytes. An eighth of what OpenAI caches at a time, so that our own rounding adds little to that
_FEWEST_BLOCKS = 8
_LONGEST = 2**21  # bytes that are read of a text: more than most windows hold
_MOST_BYTES = 2**22


def is_long(text: bytes) -> bool:
    return len(text) >= _FEWEST_BLOCKS * _BLOCK


class LongText(NamedTuple):
    sums: "array[int]"  # a checksum up to the end of each block
    size: int  # bytes
    before: int  # stands for the prompt up to its start
    through: int  # and up to its end

    @classmethod
    def of(cls, text: bytes, before: int, through: int) -> "LongText":
        sums, so_far = array("I"), 0
        for end in range(_BLOCK, min(len(text), _LONGEST) + 1, _BLOCK):
            so_far = crc32(text[end - _BLOCK : end], so_far)
            sums.append(so_far)
        return cls(sums, len(text), before, through)

    def anchors(self) -> list[tuple[int, int]]:
        """Its beginnings by which it is filed, longest first. Each is twice as long as the next."""
        lengths = [_FEWEST_BLOCKS << step for step in range((len(self.sums) // _FEWEST_BLOCKS).bit_length())]
        return [(self.before, self.sums[length - 1]) for length in reversed(lengths)]

    def blocks_shared_with(self, other: "LongText") -> int:
        blocks = range(min(len(self.sums), len(other.sums)))
        return bisect_left(blocks, True, key=lambda block: self.sums[block] != other.sums[block])


class LongTexts:
    def __init__(self) -> None:
        self._by_anchor = ByteCache(_MOST_BYTES)

    def add(self, text: LongText) -> None:
        anchors = text.anchors()
        for anchor in anchors:
            self._by_anchor.put(anchor, text, len(text.sums) * text.sums.itemsize // len(anchors))

    def share_found(self, text: LongText, is_cached: Callable[[int], bool]) -> float:
        """`is_cached` is asked of an earlier text's `through`."""
        for anchor in text.anchors():
            earlier: LongText | None = self._by_anchor.get(anchor)
            if earlier and is_cached(earlier.through):
                return min((text.blocks_shared_with(earlier) + 1 / 2) * _BLOCK / text.size, 1)
        return 0
