"""What the steps read and write: the terms of a request, the history as admitted so far, and the view being made."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from trimline.policy.schema import Policy
from trimline.pricing.models import Pricing
from trimline.steps.summary.fact import Summary
from trimline.wire.dialects.base import Stale
from trimline.wire.message import Block, Call, Message
from trimline.wire.validity import Order

OPENER = -1  # stands for the index of a user message that the history does not have


class Terms(NamedTuple):
    """Everything but the history that a decision may read. A history is folded again if they change."""

    policy: Policy
    pricing: Pricing
    fixed: int  # tokens that no rewrite changes: tool definitions and the reply's framing
    most_tokens: int | None  # of a prompt, so that the reply still fits the window
    marker: str  # the kind of cache mark for the summary, where one may be added
    fixed_marked: bool  # the client has a cache mark of its own after the system prompt
    stale_thinking: Stale
    alternates: bool  # user and assistant must take turns
    system_follows_user: bool  # so a pinned message cannot open the view
    recap_prices: tuple[float, float]  # of the summarizing model's input and output, in this model's tokens


class Excerpt(NamedTuple):
    heading: str
    text: str


class Added(NamedTuple):
    """Text that the client put in a user message."""

    tag: str
    text: str


class Admitted(msgspec.Struct, frozen=True, gc=False):
    """A message as it is forwarded on every turn."""

    message: Message
    calls: tuple[Call, ...]  # those that its results answer
    own_words: tuple[str, ...]  # what its speaker said: of a user message, only what a person typed
    rule: str = ""  # what changed it
    left_out: tuple[Excerpt, ...] = ()  # of its documents
    reason: str = ""  # why a rule or a selection left it whole
    date: str = ""  # when it was said, if the history tells
    share: int = 0  # tokens of a summary that it is worth
    asks: bool = False  # it is a person's turn, and so a request
    calling: bool = False  # it calls a tool, by the API or in its text
    output: tuple[str, ...] = ()  # a result that came as a user message
    added: tuple[Added, ...] = ()

    @property
    def by_person(self) -> bool:
        return self.message.role == "user" or bool(self.message.results)

    @property
    def speaker(self) -> str:
        """Of `own_words`."""
        role, name = "user" if self.by_person else self.message.role, "" if self.message.results else self.message.name
        return f"{role} ({name})" if name else role


class Totals(msgspec.Struct, frozen=True, gc=False):
    """Of the messages so far."""

    received: int = 0  # tokens as they came
    admitted: int = 0  # tokens as they are forwarded
    share: int = 0
    changed: int = 0  # messages
    selected: int = 0
    signed: int = 0
    added: int = 0
    reasons: int = 0
    # The units of a policy's lengths, which leave out pinned messages and all before the floor.
    tokens: int = 0
    messages: int = 0
    turns: int = 0
    steps: int = 0


class Section(NamedTuple):
    """A part of the summary."""

    start: int  # it stands for `history[start:end]`
    end: int
    allowance: int  # tokens


class Cut(msgspec.Struct, frozen=True, gc=False):
    at: int = 0  # messages from this index on stay
    point: int = 0  # the request of this many messages moved it there
    cause: str = ""  # length, price or window
    request: tuple[int, ...] = ()  # inside a tool loop, the messages that began it, which stay
    held: tuple[int, ...] = ()  # steps that loaded tools, which stay
    floor: int = 0  # messages before this index stay, since a compaction stands for them
    opens: bool = False  # a new user message must hold the summary
    removed: int = 0  # messages
    removed_tokens: int = 0
    sections: tuple[Section, ...] = ()
    added_tokens: int = 0  # at most, for the summary and the marks
    longest_result: int = 0  # tokens, to which the results before `point` are shortened; 0 if they are not
    shortened_tokens: int = 0  # what that saves, at least

    @property
    def first(self) -> int:
        """The user message that opens the view."""
        return OPENER if self.opens else self.request[0] if self.request else self.at


class Account(msgspec.Struct, frozen=True, gc=False):
    """The conversation's bill, in ordinary prompt tokens. Summary and recall count by their allowances."""

    paid: float = 0
    unshrunk: float = 0  # what sending everything would have cost
    sent: int = 0  # tokens of the latest request
    received: int = 0
    recall: int = 0  # tokens that the recalled text in view may take
    rent: float = 0  # paid since the last move, to read again what a move would remove
    extra: float = 0  # what moving would add to this request's price
    held: str = ""  # why the cut did not move by price: short, rent, tenth or minimum


class Standing(NamedTuple):
    """What has been decided."""

    cut: Cut = Cut()
    account: Account = Account()


class Entry(msgspec.Struct, frozen=True, gc=False):
    """One message, and the state of the fold once it is in."""

    original: Message
    admitted: Admitted
    order: Order
    totals: Totals
    standing: Standing  # for the latest request before this message
    last_user: int  # the latest request. Indexes, or -1
    last_call: int
    last_start: int  # where a kept part may start
    last_marked: int  # with a cache mark
    held: tuple[int, ...]  # the steps since the floor that loaded tools
    floor: int  # the index after the latest compaction
    digest: bytes  # of the policy and of all that was said so far, pinned messages aside


History = Sequence[Entry]
_NO_TOTALS = Totals()


def totals_before(history: History, index: int) -> Totals:
    return history[index - 1].totals if index else _NO_TOTALS


def recall_stays(history: History, terms: Terms) -> bool:
    """Taking recalled text out again would spoil the reasoning that was written with it in view."""
    return terms.policy.recall_stays or bool(history[-1].totals.signed)


class Prefix(NamedTuple):
    """A history's first `end` entries, as the argument of a cached function.

    That function must read no later entry, and nothing that was decided: those come as arguments of their own.
    """

    history: History
    end: int

    @property
    def digest(self) -> bytes:
        return self.history[self.end - 1].digest if self.end else b""


@dataclass(slots=True)
class View:
    """One request's rewrite, which the render steps fill in."""

    history: History
    terms: Terms
    standing: Standing
    skipped: str = ""  # why the history goes as it came
    recap: str = ""  # a model's summary of what the cut removes
    kept: dict[int, Message] = field(default_factory=dict)  # by index, in the order forwarded
    blocks: dict[int, list[Block]] = field(default_factory=dict)  # text to be added to kept messages
    rules: dict[int, list[str]] = field(default_factory=dict)  # what the render changed in them
    summary: Summary | None = None
    added_system: Message | None = None
    reasons: list[str] = field(default_factory=list)

    @property
    def cut(self) -> Cut:
        return self.standing.cut

    def add(self, index: int, rule: str, *blocks: Block) -> None:
        self.blocks.setdefault(index, []).extend(blocks)
        if rule not in (rules := self.rules.setdefault(index, [])):
            rules.append(rule)
