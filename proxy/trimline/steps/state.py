"""What the steps read and write: the terms of a request, the history as admitted so far, and the view being made."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from trimline.policy.schema import Policy
from trimline.steps.summary.fact import Summary
from trimline.wire.message import Call, Message
from trimline.wire.validity import Order


class Terms(NamedTuple):
    """Everything but the history that a decision may read. A history is folded again if they change."""

    policy: Policy


class Excerpt(NamedTuple):
    heading: str
    text: str


class Admitted(msgspec.Struct, frozen=True, gc=False):
    """A message as it is forwarded on every turn."""

    message: Message
    calls: tuple[Call, ...]  # those that its results answer
    own_words: tuple[str, ...]  # the texts that no step may take out
    rule: str = ""  # what changed it
    left_out: tuple[Excerpt, ...] = ()  # of its documents


class Totals(msgspec.Struct, frozen=True, gc=False):
    """Of the messages so far."""

    received: int = 0  # tokens as they came
    admitted: int = 0  # tokens as they are forwarded
    changed: int = 0  # messages
    selected: int = 0
    signed: int = 0
    # The units of a policy's lengths, which leave pinned messages out.
    tokens: int = 0
    messages: int = 0
    turns: int = 0


class Cut(msgspec.Struct, frozen=True, gc=False):
    at: int = 0  # messages from this index on stay
    point: int = 0  # the request of this many messages moved it there


class Entry(msgspec.Struct, frozen=True, gc=False):
    """One message, and the state of the fold once it is in."""

    original: Message
    admitted: Admitted
    order: Order
    totals: Totals
    cut: Cut  # as it stood for the latest request before this message
    last_user: int  # indexes, or -1
    last_call: int
    last_start: int  # where a kept part may start
    digest: bytes  # of the policy and of all that was said so far, pinned messages aside


History = Sequence[Entry]
_NO_TOTALS = Totals()


def totals_before(history: History, index: int) -> Totals:
    return history[index - 1].totals if index else _NO_TOTALS


def messages_at(history: History, indexes: Iterable[int]) -> list[Message]:
    return [history[index].admitted.message for index in indexes]


class Prefix(NamedTuple):
    """A history's first `end` entries, as the argument of a cached function, which must read no others."""

    history: History
    end: int

    @property
    def digest(self) -> bytes:
        return self.history[self.end - 1].digest if self.end else b""


class Split(NamedTuple):
    """What a cut does with the messages before `at`."""

    at: int = 0
    pinned: tuple[int, ...] = ()  # system messages, which stay
    request: tuple[int, ...] = ()  # inside a tool loop, the messages that began it, which stay
    removed: tuple[int, ...] = ()

    @property
    def first(self) -> int:
        """The user message that opens the view."""
        return self.request[0] if self.request else self.at


@dataclass(slots=True)
class View:
    """One request's rewrite, which the render steps fill in."""

    history: History
    terms: Terms
    cut: Cut
    split: Split
    skipped: str  # why there is no cut and no recall
    recap: str = ""  # a model's summary of what the cut removes
    summary: Summary | None = None
    added_system: Message | None = None
    prefaces: dict[int, dict[str, str]] = field(default_factory=dict)  # by message and rule
    reasons: list[str] = field(default_factory=list)
