"""One message of a history after preprocessing. It depends only on the policy and on the messages up to it."""

import operator
from collections.abc import Hashable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple, replace

from trimline.formats.breakpoints import Breakpoint
from trimline.formats.message import Call, Message
from trimline.formats.validity import Order


class Excerpt(NamedTuple):
    """A piece of a document that selection left out."""

    heading: str
    text: str


class ClientText(NamedTuple):
    """Text that the client program, and not a person, put into a user message."""

    tag: str
    text: str


class Source(Enum):
    """The place from which a preserved text comes."""

    RESULT = auto()
    ARGUMENT = auto()  # The model wrote it in the call.
    PERSON = auto()  # A person typed it, and the client passed it on in the result.
    CLIENT = auto()  # The client added it to the message, or after the result.


class PreservedText(msgspec.Struct, frozen=True, gc=False):
    """Text that no tool can give again, such as an approved plan. Clearing spares it, and a summary quotes it."""

    text: str
    tokens: int  # as it is quoted
    source: Source
    result: int  # which of the message's tool results it belongs to, or -1 if it belongs to none
    from_user: bool = False  # It passes on what a person said.
    kind: str = ""  # A later note of the same kind replaces it. This is empty for a text that lasts.


class Pointer(NamedTuple):
    """A tool result that only says "see the earlier result"."""

    message: int  # the index of the message that holds it
    result: int  # its position among that message's results
    earlier: int  # the index of the message that it points to
    earlier_result: int
    tokens: int  # what quoting the earlier result takes


class SummaryBudget(msgspec.Struct, frozen=True, gc=False):
    """The tokens that messages need in a summary, by kind, with the most important kind first."""

    typed: int = 0  # what a person typed
    preserved: int = 0
    answers: int = 0  # the model's replies, and the client's notes
    bulk: int = 0  # tool calls and their results
    whole: int = 0  # what quoting the messages in full would take instead, which only a fixed limit counts

    def __add__(self, other: "SummaryBudget") -> "SummaryBudget":
        return SummaryBudget(*map(operator.add, astuple(self), astuple(other)))

    def __sub__(self, other: "SummaryBudget") -> "SummaryBudget":
        return SummaryBudget(*map(operator.sub, astuple(self), astuple(other)))

    @property
    def words(self) -> int:
        """The tokens of the text that cannot be fetched again."""
        return self.typed + self.preserved

    @property
    def all(self) -> int:
        return self.words + self.answers + self.bulk


class ProcessedMessage(msgspec.Struct, frozen=True, gc=False):
    """A message as it is forwarded on every turn, with what the steps of PREPROCESS found in it."""

    message: Message
    calls: tuple[Call, ...] = ()  # the calls that its results answer
    call_hashes: tuple[int, ...] = ()  # a hash of each call that it makes, to recognise repeats
    words: tuple[str, ...] | None = None  # See `own_words`. None means all of its texts.
    output: tuple[str, ...] = ()  # a tool's result that came as a user message
    added: tuple[ClientText, ...] = ()
    has_user_text: bool = False  # A person speaks in it.
    wants_whole_document: bool = False  # It asks for a whole document, so selection must leave nothing out.
    calling: bool = False  # It calls a tool, through the API or in its text.
    may_cut_before: bool = False  # The cut may fall just before it.
    has_pinned_result: bool = False  # It stays in view behind the cut, with its call.
    rule: str = ""  # the policy's rule that changed it
    reason: str = ""  # the reason code, if a rule or a selection had to leave it whole
    left_out: tuple[Excerpt, ...] = ()
    date: str = ""  # when it was said, if the history tells
    preserved: tuple[PreservedText, ...] = ()
    writers: tuple[str, ...] = ()  # the tool of each of its results that somebody wrote, such as a report
    clearable: tuple[int, ...] = ()  # the places of the results that clearing shortens
    clearable_tokens: int = 0  # the least that clearing it saves
    pointers: tuple[Pointer, ...] = ()
    summary_budget: SummaryBudget = SummaryBudget()  # It is emptied once it has been added to the totals.
    memo: dict[Hashable, Any] = {}

    @property
    def own_words(self) -> tuple[str, ...]:
        """What the speaker said. In a user message, that is only what a person typed."""
        return self.message.texts if self.words is None else self.words

    @property
    def rules(self) -> list[str]:
        """The names of the rules that changed it, which `rule` holds with commas between them."""
        return self.rule.split(", ") if self.rule else []

    @property
    def by_person(self) -> bool:
        """True if `own_words` are a person's, and not the model's or the system's."""
        return self.message.role == "user" or bool(self.message.results)

    @property
    def result_count(self) -> int:
        """The number of tool calls whose results it holds."""
        return len(self.calls) + self.message.served

    @property
    def speaker(self) -> str:
        """The label under which `own_words` are quoted."""
        if self.message.results:
            return "user"
        if self.message.name:
            return f"{self.message.role} ({self.message.name})"
        return self.message.role

    def packed(self) -> "ProcessedMessage":
        """Return a copy for the cache, which holds the message's text only once."""
        words = None if self.words == self.message.texts else self.words
        return replace(self, message=self.message.packed(), words=words, summary_budget=_NO_TOTALS.summary_budget)


class Totals(msgspec.Struct, frozen=True, gc=False):
    """Running totals over a history, up to and including one message."""

    # Tokens
    received: int = 0  # as the client sent them
    processed: int = 0  # after preprocessing
    results: int = 0  # the part of `processed` that tools gave
    replies: int = 0  # the part of `received` that the model wrote
    clearable: int = 0  # the part of `results` that clearing saves
    summary_budget: SummaryBudget = SummaryBudget()
    # Numbers of messages
    changed: int = 0  # by a rule
    selected: int = 0  # with documents left out
    signed: int = 0  # with signed thinking
    added: int = 0  # with client text
    reasons: int = 0  # with a reason code
    with_attachments: int = 0
    # The units in which a policy states lengths. They leave out pinned messages, and all before a compaction.
    tokens: int = 0
    messages: int = 0
    turns: int = 0
    steps: int = 0


_NO_TOTALS = Totals()


class Entry(msgspec.Struct, frozen=True, gc=False):
    """One message, and what is known of the history up to it."""

    original: Message
    processed: ProcessedMessage
    is_pinned_system: bool = False  # No cut removes it. For `pin: true`, see `has_pinned_result`.
    order: Order = Order()
    totals: Totals = Totals()
    # The index of the latest message of each kind, or -1 if there is none.
    last_user: int = -1  # in which a person speaks
    last_wanting_whole_document: int = -1
    last_call: int = -1
    last_start: int = -1  # before which the cut may fall
    last_breakpoint: int = -1  # with a cache breakpoint
    floor: int = 0  # the index after the provider's latest compaction
    earlier_calls: tuple[int, ...] = ()  # the messages whose calls it answers late, or a second time
    is_linked: bool = False  # It belongs in the `LinkIndex`.
    pointers: tuple[Pointer, ...] = ()  # of all messages so far
    digest: bytes = b""  # a hash of the history so far


History = Sequence[Entry]


def totals_before(history: History, index: int) -> Totals:
    return history[index - 1].totals if index else _NO_TOTALS


def growth(history: History, start: int, end: int, total: str) -> int:
    """Return what `history[start:end]` adds to the named field of `Totals`."""
    after: int = getattr(totals_before(history, end), total)
    before: int = getattr(totals_before(history, start), total)
    return after - before


def latest_first(history: History, kind: str) -> Iterator[int]:
    """Yield the index of each message of one kind, and visit no other. `kind` names a `last_` field of `Entry`."""
    index = len(history)
    while index and (index := getattr(history[index - 1], kind)) >= 0:
        yield index


def breakpoints_of(history: History) -> list[Breakpoint]:
    """Return the client's cache breakpoints in order."""
    breakpoints: list[Breakpoint] = []
    for index in latest_first(history, "last_breakpoint"):
        breakpoints[:0] = history[index].original.breakpoints
    return breakpoints
