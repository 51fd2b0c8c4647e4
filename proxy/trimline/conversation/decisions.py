"""What is decided at each request point: where the cut stands, and what the conversation has cost so far."""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from trimline.config.schema import Policy
from trimline.conversation.entry import Entry, History
from trimline.conversation.links import LinkIndex
from trimline.formats.breakpoints import Breakpoint
from trimline.formats.params import StaleThinking
from trimline.pricing.price import Pricing, Rates

OPENER = -1  # the index of a user message that Trimline adds to open the view
WHOLE = "compaction"  # the cause of a cut that leaves the history whole, for the client to compact


class CutInputs(msgspec.Struct, frozen=True):
    """Everything besides the history that a decision may read. If it changes, all decisions are made again."""

    policy: Policy
    pricing: Pricing  # under this request's cache breakpoints
    cut_pricing: Pricing  # the same, whatever lifetime the client gave them
    max_write: float  # the price of a write with the longest lifetime that the client might give them
    summary_rates: Rates  # the prices of a summary call, in ordinary prompt tokens of the request's model
    fixed_tokens: int  # outside the list of messages, such as those of the tools
    fixed_has_breakpoint: bool  # The client has a breakpoint at the end of the system prompt.
    system_prefix_tokens: int  # of the system messages that open the history, which `Totals` leaves out
    max_prompt_tokens: int | None  # what still leaves room for the reply in the context window
    whole_lengths: range  # A request with so many tokens is forwarded whole, so that its client compacts.
    max_history: float  # That client compacts at so many tokens even in a larger window. It is 0 for other clients.
    adds_breakpoints: bool  # Trimline marks what is likely to be read again, and not only the summary.
    breakpoint_field: str  # in which Trimline may add breakpoints, or "" if it may add none
    longer_breakpoint: Breakpoint | None  # Every breakpoint is to have this one's lifetime.
    summary_breakpoint_fits: bool  # The client's own breakpoints cannot crowd out the summary's.
    holds_documents: bool  # False after the upstream rejected the request as too long, as documents may be the cause.
    stale_thinking: StaleThinking
    alternates: bool  # User and assistant must take turns.
    system_follows_user: bool  # A system message cannot open the view.


def recall_stays(history: History, inputs: CutInputs) -> bool:
    """Return whether recalled text stays in later requests. Removing it would invalidate any signed thinking."""
    return inputs.policy.recall_stays or bool(history[-1].totals.signed)


class Section(NamedTuple):
    """The part of the summary that stands for `history[start:end]`."""

    start: int
    end: int
    budget: int  # tokens
    open_answer: int | None = None  # the index of the answer that the user was replying to when the cut moved


class Evicted(NamedTuple):
    """The indexes before which messages are no longer held behind the cut, because the window has no room."""

    documents: int = 0  # for documents that the user attached, and results that the policy pins
    sources: int = 0  # for sources that tools gave

    def spares(self, index: int, entry: Entry) -> bool:
        if entry.original.links.documents or entry.processed.has_pinned_result:
            return index >= self.documents
        return index >= self.sources


class Clearing(msgspec.Struct, frozen=True, gc=False):
    """The boundary before which old tool results are shortened where they stand."""

    at: int = 0
    point: int = 0  # the length of the history when it moved there
    cause: str = ""  # length, price or window
    previous: int = 0  # where it stood before
    start: int = 0  # Results before this index stay whole. `clear_by_price` says why.


class Cut(msgspec.Struct, frozen=True, gc=False):
    """The boundary between the old messages, which are removed, and the recent ones, which are forwarded."""

    at: int = 0  # Messages from this index on stay.
    point: int = 0  # the length of the history when the cut moved there
    cause: str = ""  # length, price, reference, window or `WHOLE`
    request: tuple[int, ...] = ()  # If the cut is inside a tool loop, the messages that began the loop stay.
    held: tuple[int, ...] = ()  # other old messages that stay, such as those to which recent ones refer
    floor: int = 0  # Messages before this index stay, because the provider's compaction stands for them.
    opens: bool = False  # A new user message must open the view, to hold the summary or to precede the model's.
    removed: int = 0  # messages
    removed_tokens: int = 0
    sections: tuple[Section, ...] = ()
    added_tokens: int = 0  # the most that the summary and the notices take
    max_result_tokens: int = 0  # Results before `point` are shortened to this size, unless it is 0.
    shortened_tokens: int = 0  # the least that this shortening saves
    evicted: Evicted = Evicted()
    first: int = OPENER  # the index of the user message that holds the summary
    clearing: Clearing = Clearing()
    cleared_tokens: int = 0  # the least that clearing saves in the messages that stay

    @property
    def is_whole(self) -> bool:
        return self.cause == WHOLE

    @property
    def changed_at(self) -> int:
        """The length of the history when old messages last changed, or 0 if they never have."""
        has_effect = self.removed or self.max_result_tokens or self.is_whole
        return max(self.point if has_effect else 0, self.clearing.point)

    @property
    def staying(self) -> list[int]:
        """The indexes of the old messages that stay, in order, apart from pinned ones."""
        return sorted((*self.request, *self.held))

    def keeps(self, index: int) -> bool:
        """Return whether a message that is not pinned stays in view."""
        return not self.floor <= index < self.at or index in self.request or index in self.held

    def clears(self, index: int, entry: Entry) -> bool:
        return self.clearing.start <= index < self.clearing.at and bool(entry.processed.clearable_tokens)


class Weighing(msgspec.Struct, frozen=True, gc=False):
    """The case for moving the cut, or the clearing boundary, by price."""

    carrying_cost: float = 0  # what was paid since the last move to read the text that a move would remove
    extra: float = 0  # what moving would add to this request's price
    blocked_by: str = ""  # why it did not move, as `trimline explain --json` shows it


class CostEstimate(msgspec.Struct, frozen=True, gc=False):
    """A conversation's bill so far, in ordinary prompt tokens.

    The summary and recall count by their token budgets, so that no earlier one has to be written to price it. The real
    bill is therefore at or below this estimate.
    """

    paid: float = 0
    untrimmed: float = 0  # what sending everything would have cost
    rewrites: float = 0  # the part of `paid` that moves and recall have added
    sent: int = 0  # the tokens forwarded in the latest request
    received: int = 0  # the tokens that the client sent in it
    recall: int = 0  # the tokens that recalled text may take in the view
    cutting: Weighing = Weighing()
    clearing: Weighing = Weighing()
    paused_until: int = 0  # No move by length or price is considered before this step of the model.


class CutState(NamedTuple):
    """All that has been decided for one request."""

    cut: Cut = Cut()
    estimate: CostEstimate = CostEstimate()


class RequestPoint(msgspec.Struct, frozen=True):
    """A place in the history at which a request was made. It is all that a step of DECIDE may read."""

    history: History  # as it was in that request
    inputs: CutInputs
    before: CutState  # what was decided for the previous request
    links: LinkIndex  # It may include messages beyond this history.

    def has_moved(self, cut: Cut) -> bool:
        """Return whether it was this request that moved the cut."""
        return cut.point == len(self.history)

    def has_changed(self, cut: Cut) -> bool:
        """Return whether this request changed old messages, by moving the cut or the clearing boundary."""
        return cut.changed_at == len(self.history)

    @property
    def is_within_a_reply(self) -> bool:
        """True between the messages of one reply, and while a call awaits its result. No request is made there."""
        last = self.history[-1]
        return last.original.role == "assistant" or bool(last.order.waiting)


DecideStep = Callable[[CutState, RequestPoint], CutState]
