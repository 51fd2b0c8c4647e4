"""What has been decided for one request: where the cut stands, and the bill so far."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import msgspec

from trimline.fold.entry import Entry, History
from trimline.fold.links import LinkIndex
from trimline.fold.premises import Premises

OPENER = -1  # stands for the index of a user message that the history does not have


class Section(NamedTuple):
    """A part of the summary."""

    start: int  # it stands for `history[start:end]`
    end: int
    allowance: int  # tokens


class Shed(NamedTuple):
    """Before these indexes, they are no longer held behind the cut: the window has no room for them."""

    documents: int = 0  # that the user attached, and results that the policy pins
    sources: int = 0  # that tools gave

    def spares(self, index: int, entry: Entry) -> bool:
        goes_last = entry.original.links.documents or entry.admitted.has_pinned_result
        return index >= (self.documents if goes_last else self.sources)


class Cut(msgspec.Struct, frozen=True, gc=False):
    at: int = 0  # messages from this index on stay
    point: int = 0  # the request of this many messages moved it there
    cause: str = ""  # length, price, reference or window
    request: tuple[int, ...] = ()  # inside a tool loop, the messages that began it, which stay
    held: tuple[int, ...] = ()  # other messages that stay, such as those which kept ones refer to
    floor: int = 0  # messages before this index stay, since a compaction stands for them
    opens: bool = False  # a new user message must open the view, to hold the summary or to precede the model's
    removed: int = 0  # messages
    removed_tokens: int = 0
    sections: tuple[Section, ...] = ()
    added_tokens: int = 0  # the most that the summary and the notices take
    longest_result: int = 0  # tokens, to which the results before `point` are shortened; 0 if they are not
    shortened_tokens: int = 0  # the least that this saves
    shed: Shed = Shed()
    first: int = OPENER  # the user message that holds the summary

    @property
    def staying(self) -> list[int]:
        """The messages behind the cut that stay, in order. Pinned ones do too."""
        return sorted((*self.request, *self.held))

    def keeps(self, index: int) -> bool:
        """Of a message that is not pinned."""
        return not self.floor <= index < self.at or index in self.request or index in self.held


class Account(msgspec.Struct, frozen=True, gc=False):
    """The conversation's bill, in ordinary prompt tokens. Summary and recall count by their allowances."""

    paid: float = 0
    unshrunk: float = 0  # what sending everything would have cost
    sent: int = 0  # tokens of the latest request
    received: int = 0
    recall: int = 0  # tokens that the recalled text in view may take
    rent: float = 0  # paid since the last move, to read again what a move would remove
    extra: float = 0  # what moving would add to this request's price
    blocked_by: str = ""  # why the cut did not move by price: short, rent, words, minimum or tenth
    rests_until: int = 0  # the model's step before which no move by length or price is considered


class Standing(NamedTuple):
    cut: Cut = Cut()
    account: Account = Account()


class Point(msgspec.Struct, frozen=True):
    """A point at which a request was made. It is all that a step of DECIDE may read."""

    history: History  # of that request
    premises: Premises
    before: Standing  # for the request before it
    links: LinkIndex  # it may reach beyond this history

    def has_moved(self, cut: Cut) -> bool:
        """Whether it is this request that moved the cut."""
        return cut.point == len(self.history)

    @property
    def is_within_a_reply(self) -> bool:
        """No request is made between the several messages of one reply, nor while a call waits for its result."""
        last = self.history[-1]
        return last.original.role == "assistant" or bool(last.order.waiting)


DecideStep = Callable[[Standing, Point], Standing]


def decided_at(point: Point, steps: Sequence[DecideStep]) -> Standing:
    standing = point.before
    for step in steps:
        standing = step(standing, point)
    return standing
