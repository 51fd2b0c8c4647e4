"""The conversations that a worker remembers, so that a request costs only what is new in it.

Requests carry no conversation's id. So a conversation is filed under anchors, each of which stands for a history up
to one item, and a match is confirmed by comparing bytes.
"""

import random
from collections.abc import Hashable, Sequence
from itertools import accumulate
from weakref import WeakValueDictionary

from trimline.cache import ByteCache
from trimline.fold.conversation import Conversation
from trimline.wire.body import Item, joined

# Clients move cache marks among their last few messages, and some blank out older results or go back to an earlier
# turn. So there is an anchor at each of these distances from the end, in items.
_UNSETTLED = 4
_DISTANCES = (0, _UNSETTLED, 16, 64, 256)
_ACTIVE = 60  # seconds since its last turn, within which a conversation is likely to have another
_ADMITTED = 0.1  # the share of newcomers that a crowded cache takes in


class Anchors:
    """Of one request's items, after its opening."""

    def __init__(self, scope: Hashable, items: Sequence[Item]) -> None:
        self.scope, self.items = scope, items
        self._offsets = list(accumulate(map(len, items)))
        self.size = self._offsets[-1] if items else 0  # in bytes
        self._start = hash((scope, joined(items[:1])))

    def at(self, index: int) -> int:
        return hash((self._start, self._offsets[index], bytes(self.items[index])))


class Conversations:
    def __init__(self, cache: ByteCache) -> None:
        self._cache = cache  # which alone keeps them alive
        self._by_anchor: WeakValueDictionary[int, Conversation] = WeakValueDictionary()

    def find(self, anchors: Anchors) -> Conversation | None:
        """The one that seems to share the longest beginning with this request."""
        for index in reversed(range(len(anchors.items))):
            earlier = self._by_anchor.get(anchors.at(index))
            if earlier and earlier.scope == anchors.scope:
                return earlier
        return None

    def has_room(self) -> bool:
        """With more active conversations than fit, taking each in would push out the one whose turn comes next.

        So most newcomers are then turned away, and those that are in stay warm.
        """
        return not self._cache.is_crowded(_ACTIVE) or random.random() < _ADMITTED

    def keep(self, conversation: Conversation, anchors: Anchors) -> None:
        """Until `charge` has measured it, it counts as the bytes of its history."""
        self._cache.put(conversation, conversation, anchors.size)
        if not (conversation.items and self._cache.get(conversation)):
            return
        for distance in _DISTANCES:
            self._by_anchor[anchors.at(max(len(conversation.items) - 1 - distance, 0))] = conversation

    def charge(self, conversation: Conversation) -> None:
        """Brings its size up to date, if it is still kept."""
        self._cache.resize(conversation, conversation.size())

    def forget(self, conversation: Conversation) -> None:
        self._cache.discard(conversation)


def continues(conversation: Conversation, earlier: Conversation) -> bool:
    """Whether it takes the place of `earlier`, and is no branch beside it: it has one of that one's last messages."""
    start = max(len(earlier.history) - _UNSETTLED, 0)
    pairs = zip(earlier.history[start:], conversation.history[start:], strict=False)
    return any(old.original.raw and old.original.digest == new.original.digest for old, new in pairs)
