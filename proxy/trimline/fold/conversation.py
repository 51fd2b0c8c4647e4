"""A history, and all that is derived from it. It is the unit that a worker remembers, and lets go."""

import functools
import operator
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from itertools import compress, count
from sys import getsizeof
from typing import Concatenate, ParamSpec, TypeVar

from trimline.fold.admission import AdmitStep, next_entry
from trimline.fold.derived import Shelf
from trimline.fold.entry import Entry, History
from trimline.fold.footprint import Footprint
from trimline.fold.links import LinkIndex
from trimline.fold.premises import Premises
from trimline.fold.standing import DecideStep, Point, Standing, decided_at
from trimline.fold.work import Work
from trimline.wire.body import Item, items_in, joined
from trimline.wire.message import Message

P = ParamSpec("P")
T = TypeVar("T")

_ITEM_SIZE = 120  # bytes of an item's place in its message, and of the numbers kept for that
_UNDECIDED = Standing()
_OWN_SIZE = 1800  # bytes of an empty conversation, its premises and the anchors by which it is found


class Conversation:
    """Only the request that made it adds to it. The next one makes another, which shares the entries that still hold.

    The system messages that open a history belong to the envelope. Here each has a stand-in with no text and no
    tokens, so that they can change on every turn and nothing derived can depend on them.
    """

    def __init__(self, scope: Hashable) -> None:
        self.scope = scope  # all that its entries depend on, apart from their messages
        self.history: list[Entry] = []
        self.standings: list[Standing] = []  # for each message, that of the latest request before it
        self.shelf = Shelf()
        self.items: list[Item] = []  # of its messages after the opening, where they lie in those
        self._item_ends: list[int] = []  # for each message, how many items have come once it is in
        self._premises: Premises | None = None
        self._latest = (b"", _UNDECIDED)  # the digest of the latest request, and what was decided for it
        self._entry_sizes: list[int] = []  # of those that have been measured
        self._standing_sizes: list[int] = []

    # From one request to the next

    @property
    def opening(self) -> int:
        """How many of its first messages are stand-ins."""
        return bisect_right(self._item_ends, 0)

    def shared_with(self, items: Sequence[Item]) -> int:
        """How many of its messages begin a request that has these items after its opening, byte for byte."""
        differences = compress(count(), map(operator.ne, self.items, items))
        same = next(differences, min(len(self.items), len(items)))
        return bisect_right(self._item_ends, same)

    def up_to(self, end: int) -> "Conversation":
        """A new conversation that begins with this one's first `end` messages."""
        new = Conversation(self.scope)
        new.history, new._item_ends = self.history[:end], self._item_ends[:end]
        new.items = self.items[: self._item_ends[end - 1]] if end else []
        new.standings, new._premises, new._latest = self.standings[:end], self._premises, self._latest
        new._entry_sizes, new._standing_sizes = self._entry_sizes[:end], self._standing_sizes[:end]
        new.shelf = Shelf(self.shelf)
        return new

    # The fold

    def admit_opening(self, opening: Sequence[Message], steps: Sequence[AdmitStep], work: Work) -> None:
        for message in opening[len(self.history) :]:
            self._add(Message(b"", message.role, sent=message.sent), (), steps, work)

    def admit(self, items: Sequence[Item], steps: Sequence[AdmitStep], work: Work) -> None:
        """Adds the message that these items make."""
        raw = joined(items)
        self._add(work.read(raw), items_in(raw, items), steps, work)

    def decide_past(self, premises: Premises, steps: Sequence[DecideStep]) -> None:
        """Decides for each request that the history shows: one was made before each message of the model's."""
        if premises != self._premises:
            self._premises, self._latest = premises, (b"", _UNDECIDED)
            self.standings, self._standing_sizes = [], []
        so_far = self.history[: len(self.standings)]
        for entry in self.history[len(self.standings) :]:
            standing = self.standing
            if entry.original.role == "assistant" and so_far:
                standing = self._decided(Point(so_far, premises, standing, self.links), steps)
            so_far.append(entry)
            if entry.floor == len(so_far):  # a compaction stands for all before it, so no cut is needed
                standing = Standing(account=standing.account)
            self.standings.append(standing)

    def decide_now(self, premises: Premises, steps: Sequence[DecideStep]) -> Standing:
        """For the request that the history is. That joins the past only if the next message turns out to answer it."""
        standing = self._decided(Point(self.history, premises, self.standing, self.links), steps)
        self._latest = (self.history[-1].digest, standing)
        return standing

    @functools.cached_property
    def links(self) -> LinkIndex:
        """The index of its links. It must not be read until all messages are in."""
        return LinkIndex(self.history)

    @property
    def standing(self) -> Standing:
        """For the latest request that has been answered."""
        return self.standings[-1] if self.standings else _UNDECIDED

    def _add(self, message: Message, items: Sequence[Item], steps: Sequence[AdmitStep], work: Work) -> None:
        self.history.append(next_entry(self.history, message, steps, work))
        self.items += items
        self._item_ends.append(len(self.items))

    def _decided(self, point: Point, steps: Sequence[DecideStep]) -> Standing:
        digest, standing = self._latest
        return standing if point.history[-1].digest == digest else decided_at(point, steps)

    # What is derived. A function is handed only what its result is remembered by, so it cannot read anything else.

    def derive(self, make: Callable[Concatenate[Work, P], T], work: Work, *args: P.args, **kwargs: P.kwargs) -> T:
        """`make(work, *args)`, remembered for as long as each view asks for it."""
        return self.shelf.get((make, args, *kwargs.items()), lambda: make(work, *args, **kwargs))

    def derive_from(
        self, end: int, make: Callable[Concatenate[History, Work, P], T], work: Work, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """The same, for a function that reads the first `end` messages too."""
        key = (make, self.history[end - 1].digest, args, *kwargs.items())
        return self.shelf.get(key, lambda: make(self.history[:end], work, *args, **kwargs))

    def size(self) -> int:
        """The bytes of memory that it holds. Only what is new since the last call is measured."""
        footprint = Footprint()
        _measure(self.history, self._entry_sizes, footprint)
        _measure(self.standings, self._standing_sizes, footprint)
        notes = sum([entry.admitted.notes.size(footprint) for entry in self.history])
        lists = (self.history, self.standings, self.items, self._item_ends, self._entry_sizes, self._standing_sizes)
        measured = sum(self._entry_sizes) + sum(self._standing_sizes) + notes + self.shelf.size(footprint)
        measured += footprint.of(*vars(self.links).values())
        return _OWN_SIZE + _ITEM_SIZE * len(self.items) + sum(map(getsizeof, lists)) + measured


def _measure(values: Sequence[object], sizes: list[int], footprint: Footprint) -> None:
    """Adds the sizes of the values that have none yet, less what they share with the one before."""
    done = len(sizes)
    if 0 < done < len(values):
        footprint.of(values[done - 1])
    sizes += map(footprint.of, values[done:])
