"""Makes a request cost only what is new in it, by finding the longest history that was folded before.

A history is filed under a sample of its bytes and confirmed by comparing all of them. Its last few messages need not
match, since clients move cache markers there, and neither need the body's other fields.
"""

import random
from collections.abc import Hashable
from typing import NamedTuple

from trimline.cache import ByteCache
from trimline.steps.state import History, Standing

_STRIDE, _SAMPLE = 4096, 128  # the sample ends at a multiple of the stride
_UNSETTLED = 4  # messages at the end that may come again in another spelling
_ACTIVE, _ADMITTED = 60, 0.1  # seconds, and a share
_ENTRY_SIZE = 1100


class Folded(NamedTuple):
    data: memoryview  # the history as it came, from its "["
    ends: list[int]  # of each message in `data`
    history: History
    conditions: object  # under which `history` holds
    decided: Standing | None  # for its request

    def decided_for(self, history: History) -> Standing | None:
        """If `history` says the same, however its last messages are spelled."""
        if len(history) != len(self.history):
            return None
        own, other = self.history[-1], history[-1]
        return self.decided if (own.digest, own.totals) == (other.digest, other.totals) else None


def recall_prefix(data: bytes, start: int, scope: Hashable, cache: ByteCache) -> tuple[Folded, int] | None:
    """An earlier history, and with how many of its messages the one at `data[start:]` begins."""
    for offset in range((len(data) - start) // _STRIDE * _STRIDE, 0, -_STRIDE):
        earlier: Folded | None = cache.get((scope, offset, data[start + offset - _SAMPLE : start + offset]))
        if earlier:
            for count in range(len(earlier.ends), _settled(earlier) - 1, -1):
                if data.startswith(earlier.data[: earlier.ends[count - 1]], start):
                    return earlier, count
    return None


def remember(folded: Folded, earlier: Folded | None, scope: Hashable, cache: ByteCache) -> None:
    """A conversation takes one entry, however many turns it has had."""
    if earlier:
        cache.discard(_key(earlier, scope))
    if folded.ends and folded.ends[_settled(folded) - 1] >= _STRIDE:
        # The body, each message's bytes and its text, and as much again for edits and wide characters.
        cache.put(_key(folded, scope), folded, 4 * len(folded.data) + _ENTRY_SIZE * len(folded.ends))


def is_long(size: int) -> bool:
    return size >= 2 * _STRIDE


def cache_for_newcomer(cache: ByteCache, size: int) -> ByteCache:
    """With more active conversations than fit, taking each in would push out the one whose turn comes next.

    So most newcomers then work in a cache of their own, and those that are in stay warm.
    """
    if is_long(size) and cache.is_crowded(_ACTIVE) and random.random() > _ADMITTED:
        return ByteCache(cache.limit)
    return cache


def _settled(folded: Folded) -> int:
    return max(len(folded.ends) - _UNSETTLED, 1)


def _key(folded: Folded, scope: Hashable) -> Hashable:
    offset = folded.ends[_settled(folded) - 1] // _STRIDE * _STRIDE
    return scope, offset, bytes(folded.data[offset - _SAMPLE : offset])
