"""The conversations that a worker remembers, so that a request costs only what is new in it.

Requests carry no conversation id. So a conversation is filed under a few anchors, each of which is a hash that stands
for its history up to one item. `Conversation.branch` then confirms a match by comparing bytes.
"""

import contextlib
import random
from collections import deque
from collections.abc import Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple
from weakref import WeakValueDictionary
from zlib import crc32

from trimline.byte_cache import ByteCache
from trimline.conversation.conversation import Conversation
from trimline.formats.body import Item, joined

# Clients move cache breakpoints among their last few messages, and some blank out older results or go back to an
# earlier turn. So there is an anchor at each of these distances from the end, counted in items.
_UNSETTLED_MESSAGES = 4
_ANCHOR_DISTANCES = (0, _UNSETTLED_MESSAGES, 16, 64, 256)

_ACTIVE_SECONDS = 60  # A conversation whose last turn is this recent is likely to have another.
_ADMITTED_SHARE = 0.1  # of new conversations, when the cache is crowded

# A conversation's memory is estimated from its size. `benchmarks/held.py` compares this with what it really holds.
_BYTES_PER_CONVERSATION = 4000
_BYTES_PER_MESSAGE = 1800
_BYTES_PER_JSON_BYTE = 2
_BYTES_PER_INDEXED_JSON_BYTE = 4.5  # in a conversation that has a search index for recall


class Newcomer(NamedTuple):
    """A conversation that is waiting to be cached."""

    conversation: Conversation
    earlier: Conversation | None  # the cached conversation from which it started
    is_indexed: bool  # It has a search index for recall.
    must_stay: bool  # Even a crowded cache must take it.


class _Anchors:
    """The anchors of one request's items."""

    def __init__(self, scope: Hashable, items: Sequence[Item]) -> None:
        self._items = items
        self._offsets = list(accumulate(map(len, items)))
        self._start = hash((scope, crc32(joined(items[:1]))))

    def at(self, index: int) -> int:
        return hash((self._start, self._offsets[index], crc32(self._items[index])))


class ConversationCache:
    def __init__(self, cache: ByteCache) -> None:
        self._cache = cache  # Only this keeps a conversation alive.
        self._by_anchor: WeakValueDictionary[int, Conversation] = WeakValueDictionary()
        self._waiting: deque[Newcomer] = deque()

    def find(self, scope: Hashable, items: Sequence[Item]) -> Conversation | None:
        """Return the conversation that seems to share the longest prefix with these items."""
        self.file_waiting()
        anchors = _Anchors(scope, items)
        for index in reversed(range(len(items))):
            earlier = self._by_anchor.get(anchors.at(index))
            if earlier and earlier.scope == scope:
                return earlier
        return None

    def add(self, newcomer: Newcomer) -> None:
        """Queue a conversation for the cache, so that its request need not wait. The next `find` will still see it."""
        self._waiting.append(newcomer)

    def file_waiting(self) -> None:
        """Put the queued conversations into the cache."""
        with contextlib.suppress(IndexError):  # Another thread may take the last one.
            while self._waiting:
                self._file(self._waiting.popleft())

    def _file(self, newcomer: Newcomer) -> None:
        """Put a conversation in place of the one that it continues. A crowded cache usually turns any other away.

        When more conversations are active than fit, keeping each new one would evict the one whose turn comes next.
        """
        conversation, earlier, is_indexed, must_stay = newcomer
        if earlier and continues(conversation, earlier):
            self._cache.discard(earlier)
            must_stay = True
        items = conversation.items
        factor = _BYTES_PER_INDEXED_JSON_BYTE if is_indexed else _BYTES_PER_JSON_BYTE
        size = _BYTES_PER_CONVERSATION + _BYTES_PER_MESSAGE * len(conversation.history)
        size += round(factor * sum(map(len, items)))
        is_crowded = not must_stay and self._cache.is_crowded(size, _ACTIVE_SECONDS)
        if not items or (is_crowded and random.random() >= _ADMITTED_SHARE):
            return
        self._cache.put(conversation, conversation, size)
        if self._cache.get(conversation):
            anchors = _Anchors(conversation.scope, items)
            for distance in _ANCHOR_DISTANCES:
                self._by_anchor[anchors.at(max(len(items) - 1 - distance, 0))] = conversation


def continues(conversation: Conversation, earlier: Conversation) -> bool:
    """Return whether a conversation has one of the last messages of `earlier`, and so replaces it.

    Otherwise it is a branch from an older turn, and both may go on.
    """
    start = max(len(earlier.history) - _UNSETTLED_MESSAGES, 0)
    pairs = zip(earlier.history[start:], conversation.history[start:], strict=False)
    return any(old.original.raw and old.original.digest == new.original.digest for old, new in pairs)
