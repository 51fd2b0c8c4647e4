"""What a step works with: the policy, counting and editing, within a limit on the work that it may do."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from trimline.cache import ByteCache
from trimline.fold.entry import Admitted
from trimline.fold.footprint import Footprint
from trimline.policy.schema import Policy
from trimline.text.tokens import TokenCounter, slices
from trimline.wire import marking
from trimline.wire.dialects import Dialect
from trimline.wire.message import SYSTEM_ROLES, Block, Count, Message
from trimline.wire.validity import check_edit

T = TypeVar("T")

_NAME = 24  # characters
_PHRASE = 200  # characters. Such texts recur within one request, as the facts of a summary
_LONG = 500  # characters, from which a count takes less memory than its text, and is kept for other requests
_ANY_TASK = 100  # of effort, however little text it reads
_PARSING = 20  # times faster than counting


class TooMuchWork(Exception):
    """The allowance is spent. The caller can start again on a thread."""


class Marked(NamedTuple):
    """How the client marks its history for the cache. Only a policy that selects documents reads this."""

    every_end: bool = False  # of a request, and so that mark moves on
    before: int = 0  # or else, this many messages stand before one with a mark


class Work:
    """For one request. All that it offers is the same on every turn of a conversation."""

    def __init__(
        self, policy: Policy, dialect: Dialect, counter: TokenCounter, cache: ByteCache, allowance: float = math.inf
    ) -> None:
        self.policy, self.counter = policy, counter
        self.allowance = allowance  # of effort, which is measured in bytes of text to be read
        self.marked = Marked()
        self._dialect, self._cache = dialect, cache
        self._phrases: dict[str, int] = {}

    def spend(self, effort: int) -> None:
        """Call it before the work."""
        self.allowance -= effort + _ANY_TASK
        if self.allowance < 0:
            raise TooMuchWork

    def unlimited(self) -> "Work":
        return Work(self.policy, self._dialect, self.counter, self._cache)

    def note(self, read: Callable[[Admitted, "Work"], T], admitted: Admitted) -> T:
        """What `read` finds in a message, which it is asked only once."""
        if read not in admitted.notes:
            admitted.notes[read] = read(admitted, self)
        found: T = admitted.notes[read]
        return found

    # Counting. Conversations share their system prompts, tools and documents, so those counts belong to none of them.

    def count(self, text: str) -> int:
        if len(text) >= _LONG:
            return sum(map(self._count_slice, slices(text)))
        if len(text) > _PHRASE:
            self.spend(len(text))
            return self.counter.count(text)
        if len(text) <= _NAME:
            return self.counter.count_name(text)
        if text not in self._phrases:
            self._phrases[text] = self.counter.count(text)
        return self._phrases[text]

    def measured(self, measure: Callable[[bytes, Count], T], raw: bytes) -> T:
        """For a part of the envelope."""
        key = (self.counter.name, self._dialect.name, measure.__name__, hash(raw), len(raw))
        found: T | None = self._cache.get(key)
        if found is None:
            self.spend(len(raw) // _PARSING)
            found = measure(raw, self._count_in_pieces)
            self._cache.put(key, found, Footprint().of(found))
        return found

    def _count_in_pieces(self, text: str) -> int:
        """The same count, for a text that may come again with one line changed."""
        return sum(map(self._count_slice, self.counter.pieces(text))) if len(text) >= _LONG else self.count(text)

    def _count_slice(self, text: str) -> int:
        key = (self.counter.name, hash(text), len(text))
        tokens: int | None = self._cache.get(key)
        if tokens is None:
            self.spend(len(text))
            tokens = self.counter.count_slice(text)
            self._cache.put(key, tokens, 0)
        return tokens

    # Reading and editing messages

    def read(self, raw: bytes) -> Message:
        self.spend(len(raw) // _PARSING)
        return self._dialect.read(raw, self.count)

    def marked_texts(self, message: Message) -> int:
        """How many of its texts the client wants cached as they are."""
        moves = self.marked.every_end and message.role not in SYSTEM_ROLES
        return marking.marked_texts(message.raw, self._dialect, to_its_end=not moves) if message.marks else 0

    def new_message(self, role: str, text: str) -> Message:
        return self.read(self._dialect.new_message(role, text))

    def with_texts(self, message: Message, texts: Sequence[str | None]) -> Message:
        """Replaces each of `message.texts`. None removes that part."""
        edited = self.read(self._dialect.with_texts(message.raw, texts))
        check_edit(message, edited, self._dialect)
        return edited

    def with_blocks(self, message: Message, blocks: Sequence[Block]) -> Message:
        self.spend(len(message.raw))
        edited = self._dialect.read(self._dialect.with_blocks(message.raw, blocks), lambda text: 0)
        check_edit(message, edited, self._dialect)
        return replace(edited, tokens=message.tokens + sum([self.count(block.text) for block in blocks]))

    def with_mark(self, message: Message, source: Message) -> Message:
        """Gives it the last cache mark of `source`, if it can hold one."""
        raw = self._dialect.with_mark(message.raw, source.raw)
        return message if raw is message.raw else replace(message, raw=raw, marks=(*message.marks, source.marks[-1]))

    def are_updates(self, *messages: Message) -> bool:
        return all(self._dialect.is_update(message.raw) for message in messages)

    def merged_updates(self, earlier: Message, later: Message) -> Message | None:
        raw = self._dialect.merged_updates(earlier.raw, later.raw)
        return self.read(raw) if raw else None

    def followed_by(self, message: Message, other: Message) -> Message:
        """Return one message with the items of both."""
        return replace(message, raw=b"%b,%b" % (message.raw, other.raw), tokens=message.tokens + other.tokens)

    def without_citations(self, message: Message) -> Message:
        return self.read(self._dialect.without_citations(message.raw))

    def without_thinking(self, message: Message) -> Message:
        return self.read(self._dialect.without_thinking(message.raw))
