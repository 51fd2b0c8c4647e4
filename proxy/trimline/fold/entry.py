"""One message of a history, as it was admitted. An entry depends on the policy and the messages up to it alone."""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from trimline.fold.derived import Notes
from trimline.wire.marks import Mark
from trimline.wire.message import Call, Message
from trimline.wire.validity import Order


class Excerpt(NamedTuple):
    heading: str
    text: str


class Added(NamedTuple):
    """Text that the client put in a user message."""

    tag: str
    text: str


class Brief(msgspec.Struct, frozen=True, gc=False):
    """Text that no tool can give again, although no person typed it into a message of their own."""

    text: str
    tokens: int  # as it is quoted
    result: int = -1  # the one that it comes from, among its message's; -1 if the client added it to the message
    from_user: bool = False  # it passes on what a person said
    is_note: bool = False  # the client put it after that result, whose line it does not replace


class Pointer(NamedTuple):
    """A result that only points to an earlier one."""

    message: int  # the index of the one that holds it
    result: int  # its place among that one's results
    earlier: int  # the same two, of the result that it points to
    earlier_result: int
    tokens: int  # that quoting it takes


class Worth(msgspec.Struct, frozen=True, gc=False):
    """Tokens of a summary, from what it must hold most to what it may shrink."""

    typed: int = 0
    briefs: int = 0
    answers: int = 0
    bulk: int = 0
    whole: int = 0  # in place of all those, to quote the messages in full. Only a fixed limit counts it

    def __add__(self, other: "Worth") -> "Worth":
        return Worth(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, other: "Worth") -> "Worth":
        return Worth(*map(operator.sub, astuple(self), astuple(other)))

    @property
    def words(self) -> int:
        """What cannot be had again."""
        return self.typed + self.briefs

    @property
    def all(self) -> int:
        return self.words + self.answers + self.bulk


_NO_WORTH = Worth()


class Admitted(msgspec.Struct, frozen=True, gc=False):
    """A message as it is forwarded on every turn. The steps of ADMIT fill this in."""

    message: Message
    calls: tuple[Call, ...] = ()  # those that its results answer
    intents: tuple[int, ...] = ()  # stand for the calls that it makes
    words: tuple[str, ...] | None = None  # `own_words`; None if they are all of its texts
    output: tuple[str, ...] = ()  # a result that came as a user message
    added: tuple[Added, ...] = ()
    asks: bool = False  # it is a person's turn, and so a request
    wants_all: bool = False  # it asks for a whole document, so that search must leave out nothing
    calling: bool = False  # it calls a tool, by the API or in its text
    may_start: bool = False  # the part that a cut keeps may begin with it
    has_pinned_result: bool = False  # so it stays in view behind the cut, with its call
    rule: str = ""  # what changed it
    reason: str = ""  # why a rule or a selection left it whole
    left_out: tuple[Excerpt, ...] = ()  # of its documents
    date: str = ""  # when it was said, if the history tells
    briefs: tuple[Brief, ...] = ()
    pointers: tuple[Pointer, ...] = ()
    worth: Worth = _NO_WORTH  # until it is added to the totals
    notes: Notes = msgspec.field(default_factory=Notes)

    @property
    def own_words(self) -> tuple[str, ...]:
        """What its speaker said: of a user message, only what a person typed."""
        return self.message.texts if self.words is None else self.words

    @property
    def by_person(self) -> bool:
        return self.message.role == "user" or bool(self.message.results)

    @property
    def steps(self) -> int:
        """The calls whose outcomes it holds."""
        return len(self.calls) + self.message.served

    @property
    def speaker(self) -> str:
        """Of `own_words`."""
        if self.message.results:
            return "user"
        role, name = self.message.role, self.message.name
        return f"{role} ({name})" if name else role

    def packed(self) -> "Admitted":
        """For keeping: it holds no second copy of its message's texts."""
        words = None if self.words == self.message.texts else self.words
        return replace(self, message=self.message.packed(), words=words, worth=_NO_WORTH)


class Totals(msgspec.Struct, frozen=True, gc=False):
    """Of the messages so far."""

    received: int = 0  # tokens as they came
    admitted: int = 0  # tokens as they are forwarded
    results: int = 0  # those of them that tools gave
    worth: Worth = Worth()
    # How many messages are of each kind
    changed: int = 0
    selected: int = 0
    signed: int = 0
    added: int = 0
    reasons: int = 0
    with_attachments: int = 0
    # The units of a policy's lengths, which leave out pinned messages and all before the floor
    tokens: int = 0
    messages: int = 0
    turns: int = 0
    steps: int = 0


class Entry(msgspec.Struct, frozen=True, gc=False):
    """One message, and what is known of the history once it is in."""

    original: Message
    admitted: Admitted
    pinned: bool = False  # no cut removes it
    order: Order = Order()
    totals: Totals = Totals()
    # The index of the latest message of each kind, or -1
    last_user: int = -1  # a request
    last_wanting_all: int = -1
    last_call: int = -1
    last_start: int = -1  # where a kept part may start
    last_marked: int = -1  # with a cache mark
    floor: int = 0  # the index after the latest compaction
    earlier_calls: tuple[int, ...] = ()  # the messages whose calls it answers late, or once more
    is_linked: bool = False  # it depends on others or they on it, or no cut may remove it although it is not pinned
    pointers: tuple[Pointer, ...] = ()  # of all messages so far
    digest: bytes = b""  # of all that was said so far


History = Sequence[Entry]
_NO_TOTALS = Totals()


def totals_before(history: History, index: int) -> Totals:
    return history[index - 1].totals if index else _NO_TOTALS


def marks_of(history: History) -> list[Mark]:
    """The cache marks of its messages, in order."""
    marks: list[Mark] = []
    end = len(history)
    while end and (marked := history[end - 1].last_marked) >= 0:
        marks += reversed(history[marked].original.marks)
        end = marked
    return marks[::-1]


def growth(history: History, start: int, end: int, total: str) -> int:
    """What `history[start:end]` adds to one of the totals."""
    after: int = getattr(history[end - 1].totals, total) if end else 0
    before: int = getattr(history[start - 1].totals, total) if start else 0
    return after - before
