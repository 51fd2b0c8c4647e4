"""What every step is given: the policy, token counting, and ways to edit a message."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeVar, TypeVarTuple

from msgspec.structs import replace

from trimline.byte_cache import ByteCache
from trimline.config.schema import Policy
from trimline.conversation.entry import ProcessedMessage
from trimline.formats import ApiFormat
from trimline.formats.message import Block, Count, Message
from trimline.formats.validity import check_edit
from trimline.text.tokens import TokenCounter, slices

Args = TypeVarTuple("Args")
T = TypeVar("T")

# Which token counts are remembered depends on the text's length.
_MAX_NAME_CHARS = 24  # Names recur among all requests.
_MIN_LONG_TEXT_CHARS = 500  # A long text's count takes less memory than the text, and is kept for other requests.

_WORK_PER_TASK = 100  # however little text the task reads
_MAX_FREE_CHARS = 200  # Counting a text up to this long is not charged as a task.
_PARSING_SPEEDUP = 20  # Parsing JSON is this much faster than counting tokens.
_BYTES_PER_REPR_CHAR = 4  # The length of a small value's repr is a quick measure of its memory.


class WorkBudgetExceeded(Exception):
    """The rewrite is too much work for the event loop. The caller can continue it on a thread."""


class ClientBreakpoints(NamedTuple):
    """How the client places cache breakpoints in its history. Only a policy that selects documents reads this."""

    every_end: bool = False  # It marks the end of each request, so that breakpoint moves on with every turn.
    before: int = 0  # Otherwise, this many messages stand before a message with a breakpoint.


class StepContext:
    """The tools of the steps during one request. They give the same results on every turn of a conversation."""

    def __init__(
        self, policy: Policy, api_format: ApiFormat, counter: TokenCounter, cache: ByteCache, budget: float = math.inf
    ) -> None:
        self.policy = policy
        self.api_format = api_format
        self.counter = counter
        self.budget = budget  # The work that is left. One unit is the time that it takes to tokenize one character.
        self.client_breakpoints = ClientBreakpoints()
        self.among_policies: dict[Hashable, Any] | None = None  # See `shared`.
        self._cache = cache

    def spend(self, work: int) -> None:
        """Take work from the budget before doing it. Raises WorkBudgetExceeded."""
        self.budget -= work + _WORK_PER_TASK
        if self.budget < 0:
            raise WorkBudgetExceeded

    def unlimited(self) -> "StepContext":
        return StepContext(self.policy, self.api_format, self.counter, self._cache)

    def memoize(self, read: Callable[[ProcessedMessage, "StepContext"], T], processed: ProcessedMessage) -> T:
        """Return `read(processed, self)`, which is computed once and lasts as long as the message."""
        if read not in processed.memo:
            processed.memo[read] = read(processed, self)
        found: T = processed.memo[read]
        return found

    def shared(self, make: Callable[[*Args], T], *args: *Args) -> T:
        """Return `make(*args)`. A replay computes that once for all the policies that it tries on a conversation."""
        if self.among_policies is None:
            return make(*args)
        if (make, args) not in self.among_policies:
            self.among_policies[make, args] = make(*args)
        found: T = self.among_policies[make, args]
        return found

    # Counting tokens. Conversations share system prompts, tools and documents, so the worker's cache holds the counts.

    def count(self, text: str) -> int:
        if len(text) <= _MAX_NAME_CHARS:
            return self.counter.count_name(text)
        if len(text) >= _MIN_LONG_TEXT_CHARS:
            return sum(map(self._count_slice, slices(text)))
        if len(text) > _MAX_FREE_CHARS:
            self.spend(len(text))
        return self.counter.count(text)

    def measured(self, measure: Callable[[bytes, Count], T], raw: bytes) -> T:
        """Return `measure(raw, count)` for a system prompt or a list of tools, from the cache if it came before."""
        key = (self.counter.name, self.api_format.name, measure.__name__, hash(raw), len(raw))
        found: T | None = self._cache.get(key)
        if found is None:
            self.spend(len(raw) // _PARSING_SPEEDUP)
            found = measure(raw, self._count_by_lines)
            self._cache.put(key, found, _BYTES_PER_REPR_CHAR * len(repr(found)))
        return found

    def _count_by_lines(self, text: str) -> int:
        """Count a text a few lines at a time, because it may come again with one line changed."""
        if len(text) < _MIN_LONG_TEXT_CHARS:
            return self.count(text)
        return sum(map(self._count_slice, self.counter.pieces(text)))

    def _count_slice(self, text: str) -> int:
        key = (self.counter.name, hash(text), len(text))
        tokens: int | None = self._cache.get(key)
        if tokens is None:
            self.spend(len(text))
            tokens = self.counter.count_slice(text)
            self._cache.put(key, tokens, 0)
        return tokens

    # Reading and editing messages. Each edit returns a new message.

    def read(self, raw: bytes) -> Message:
        self.spend(len(raw) // _PARSING_SPEEDUP)
        if self.among_policies is None:
            return self.api_format.read(raw, self.count)
        if raw not in self.among_policies:
            self.among_policies[raw] = self.api_format.read(raw, self.count)
        message: Message = self.among_policies[raw]
        return message

    def new_message(self, role: str, text: str) -> Message:
        return self.read(self.api_format.new_message(role, text))

    def with_texts(self, message: Message, texts: Sequence[str | None]) -> Message:
        """Replace each of `message.texts`. None removes that part."""
        edited = self.read(self.api_format.with_texts(message.raw, texts))
        check_edit(message, edited, self.api_format)
        return edited

    def if_shorter(self, message: Message, texts: Sequence[str | None]) -> Message | None:
        """Return the message with these texts, or None if there are none or they save no tokens."""
        if not texts:
            return None
        edited = self.with_texts(message, texts)
        return edited if edited.tokens < message.tokens else None

    def with_blocks(self, message: Message, blocks: Sequence[Block]) -> Message:
        """Add text before or after a user message's own content."""
        self.spend(len(message.raw))
        raw = self.api_format.with_blocks(message.raw, blocks)
        edited = self.api_format.read(raw, lambda text: 0)  # Only the added text needs counting.
        check_edit(message, edited, self.api_format)
        added_tokens = sum([self.count(block.text) for block in blocks])
        return replace(edited, tokens=message.tokens + added_tokens)
