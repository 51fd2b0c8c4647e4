"""A history with its decisions. It is the unit that a worker caches and evicts."""

import functools
import operator
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from itertools import compress, count
from typing import Any, TypeVar, TypeVarTuple

from trimline.conversation.context import StepContext
from trimline.conversation.decisions import CutInputs, CutState, DecideStep, RequestPoint
from trimline.conversation.entry import Entry, History
from trimline.conversation.links import LinkIndex
from trimline.conversation.preprocess import PreprocessStep, next_entry
from trimline.formats import ApiFormat
from trimline.formats.body import Item, items_in, joined
from trimline.formats.message import Message

Args = TypeVarTuple("Args")
T = TypeVar("T")

_UNDECIDED = CutState()


class Conversation:
    """The entries and decisions of one history.

    Only the request that created a conversation adds to it. The next request creates another, which shares the entries
    that still hold.

    The system messages that open a history are represented by empty placeholders. Their text can then change on every
    turn, as when it holds a clock, and nothing that is cached depends on it.
    """

    def __init__(self, scope: Hashable) -> None:
        self.scope = scope  # everything besides the messages on which the entries depend, such as the policy
        self.history: list[Entry] = []
        self.messages: list[Message] = []  # the original of each entry
        self.states: list[CutState] = []  # for each message, what was decided for the latest request before it
        self.items: list[Item] = []  # the JSON items of the messages after the system prefix
        self._item_ends: list[int] = []  # for each message, the number of items up to its end
        self._has_links = False  # No entry is linked unless this is true.
        self._inputs: CutInputs | None = None
        self._latest = (b"", _UNDECIDED)  # the digest of the latest request, and what was decided for it
        self._memo: dict[int, Any] = {}  # See `derive`.
        self._earlier_memo: dict[int, Any] = {}

    @property
    def state(self) -> CutState:
        """What was decided for the latest request that the model has answered."""
        return self.states[-1] if self.states else _UNDECIDED

    @functools.cached_property
    def links(self) -> LinkIndex:
        """The index of the messages that depend on each other. It must not be read before `extend` has finished."""
        return LinkIndex(self.history if self._has_links else ())

    def branch(self, items: Sequence[Item], api_format: ApiFormat, *, is_continued: bool = False) -> "Conversation":
        """Return a new conversation that holds those first messages which `items` repeat byte for byte.

        With `is_continued`, the caller knows that only the last message can differ.
        """
        start = self._item_count(len(self.history) - 1) if is_continued and self.history else 0
        differences = compress(count(start), map(operator.ne, self.items[start:], items[start:]))
        same_items = next(differences, min(len(self.items), len(items)))
        end = bisect_right(self._item_ends, same_items)
        if item_end := self._item_count(end):
            boundary = items[item_end - 1 : item_end + 1]
            if len(api_format.group(boundary)) < len(boundary):  # The next item has joined the last shared message.
                end -= 1

        new = Conversation(self.scope)
        new.history = self.history[:end]
        new.messages = self.messages[:end]
        new.states = self.states[:end]
        new.items = self.items[: self._item_count(end)]
        new._item_ends = self._item_ends[:end]
        new._has_links = self._has_links
        new._inputs = self._inputs
        new._latest = self._latest
        new._earlier_memo = self._memo
        return new

    def extend(
        self,
        system_prefix: Sequence[Message],
        items: Sequence[Item],
        steps: Sequence[PreprocessStep],
        context: StepContext,
    ) -> None:
        """Preprocess and add the request's new messages. After WorkBudgetExceeded, another call carries on."""
        for message in system_prefix[len(self.history) :]:
            placeholder = Message(b"", message.role, sent=message.sent)
            self._add(next_entry(self.history, placeholder, steps, context))

        for group in context.api_format.group(items[len(self.items) :]):
            raw = joined(group)
            self._add(next_entry(self.history, context.read(raw), steps, context), items_in(raw, group))

    def decide_past(self, inputs: CutInputs, steps: Sequence[DecideStep]) -> None:
        """Decide for each earlier request that the history shows. One was made before each message of the model."""
        if inputs != self._inputs:
            self._inputs = inputs
            self._latest = (b"", _UNDECIDED)
            self.states = []
        so_far = self.history[: len(self.states)]
        for entry in self.history[len(self.states) :]:
            state = self.state
            if entry.original.role == "assistant" and so_far:
                state = self._decide(so_far, inputs, steps)
            so_far.append(entry)
            if entry.floor == len(so_far):  # A compaction stands for everything before it, so no cut is needed.
                state = CutState(estimate=state.estimate)
            self.states.append(state)

    def decide_now(self, inputs: CutInputs, steps: Sequence[DecideStep]) -> CutState:
        """Decide for the current request. The decision joins `states` only if the next message is an answer to it."""
        state = self._decide(self.history, inputs, steps)
        self._latest = (self.history[-1].digest, state)
        return state

    def derive(self, make: Callable[[StepContext, *Args], T], context: StepContext, *args: *Args) -> T:
        """Return `make(context, *args)`, which is remembered for as long as every request asks for it again.

        The function is given only the arguments by which its result is remembered, so a result is never stale.
        """
        return self._memoized((make, args), lambda: make(context, *args))

    def derive_from(
        self, end: int, make: Callable[[History, StepContext, *Args], T], context: StepContext, *args: *Args
    ) -> T:
        """Do the same as `derive`, for a function that also reads the first `end` entries."""
        key = (make, self.history[end - 1].digest, args)
        return self._memoized(key, lambda: make(self.history[:end], context, *args))

    def forget_unused(self) -> None:
        """Drop the results that the previous request derived and this one did not need."""
        self._earlier_memo = {}

    def _add(self, entry: Entry, items: Sequence[Item] = ()) -> None:
        self.history.append(entry)
        self.messages.append(entry.original)
        self.items += items
        self._item_ends.append(len(self.items))
        self._has_links |= entry.is_linked

    def _memoized(self, key: Hashable, make: Callable[[], T]) -> T:
        number = hash(key)  # The key itself would hold messages in memory.
        if number not in self._memo:
            self._memo[number] = self._earlier_memo[number] if number in self._earlier_memo else make()
        value: T = self._memo[number]
        return value

    def _decide(self, history: History, inputs: CutInputs, steps: Sequence[DecideStep]) -> CutState:
        digest, state = self._latest
        if history[-1].digest == digest:
            return state
        point = RequestPoint(history, inputs, self.state, self.links)
        state = point.before
        for step in steps:
            state = step(state, point)
        return state

    def _item_count(self, end: int) -> int:
        return self._item_ends[end - 1] if end else 0
