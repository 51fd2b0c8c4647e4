"""What a step works with: counting, editing and memoizing, within a limit on uncached work."""

import math
from collections.abc import Callable, Sequence
from typing import Concatenate, ParamSpec, TypeVar

import msgspec

from trimline.cache import ByteCache
from trimline.text.tokens import TokenCounter
from trimline.wire.dialects.base import Dialect
from trimline.wire.message import Block, Message
from trimline.wire.validity import check_edit

P = ParamSpec("P")
T = TypeVar("T")
Sized = tuple[T, int]  # a value, and about how many bytes of memory it holds

_PHRASE = 200  # characters, up to which the counter itself remembers


class TooMuchWork(Exception):
    """The allowance is spent. What was done so far is cached, so the caller can start again on a thread."""


class Work:
    def __init__(self, cache: ByteCache, counter: TokenCounter, dialect: Dialect, allowance: float = math.inf) -> None:
        self.counter = counter
        self._cache, self._dialect, self._allowance = cache, dialect, allowance

    def spend(self, effort: int) -> None:
        """Call it before the work. Effort is measured in bytes of text to be read."""
        self._allowance -= effort + 100
        if self._allowance < 0:
            raise TooMuchWork

    def cached(self, function: Callable[Concatenate["Work", P], Sized[T]], *args: P.args, **kwargs: P.kwargs) -> T:
        """Calls `function` once for these arguments. One that has a `digest` is known by that."""
        key = (
            function,
            self.counter.name,
            self._dialect.name,
            *[getattr(each, "digest", each) for each in (*args, *kwargs.values())],
        )
        found: tuple[T] | None = self._cache.get(key)
        if found is None:
            value, size = function(self, *args, **kwargs)
            self._cache.put(key, found := (value,), size)
        return found[0]

    def count(self, text: str) -> int:
        """Remembered, since a message comes again in another spelling once a cache marker has moved on."""
        if len(text) <= _PHRASE:
            return self.counter.count_phrase(text)
        key = (self.counter.name, hash(text), len(text))
        tokens: int | None = self._cache.get(key)
        if tokens is None:
            self.spend(len(text))
            self._cache.put(key, tokens := self.counter.count(text), 0)
        return tokens

    def read(self, raw: bytes) -> Message:
        self.spend(len(raw) // 20)
        return self._dialect.read(raw, self.count)

    def new_message(self, role: str, text: str) -> Message:
        return self.read(self._dialect.new_message(role, text))

    def with_marker(self, message: Message, source: Message) -> Message:
        """Gives it the last cache mark of `source`."""
        raw = self._dialect.with_marker(message.raw, source.raw)
        return msgspec.structs.replace(message, raw=raw, markers=message.markers + (raw is not message.raw))

    def without_thinking(self, message: Message) -> Message:
        return self.cached(Work._without_thinking, message.raw)

    def _without_thinking(self, raw: bytes) -> Sized[Message]:
        edited = self.read(self._dialect.without_thinking(raw))
        return edited, edited.size + len(raw)

    def with_texts(self, message: Message, texts: Sequence[str | None]) -> Message:
        """Replaces each of `message.texts`. None removes that part."""
        edited = self.read(self._dialect.with_texts(message.raw, texts))
        check_edit(message, edited, self._dialect)
        return edited

    def with_blocks(self, message: Message, blocks: Sequence[Block]) -> Message:
        return self.cached(Work._with_blocks, message, message.raw, tuple(blocks))

    def _with_blocks(self, message: Message, raw: bytes, blocks: tuple[Block, ...]) -> Sized[Message]:
        self.spend(len(raw))
        edited = self._dialect.read(self._dialect.with_blocks(raw, blocks), lambda text: 0)
        check_edit(message, edited, self._dialect, sum([bool(block.marker) for block in blocks]))
        tokens = message.tokens + sum([self.count(block.text) for block in blocks])
        return msgspec.structs.replace(edited, tokens=tokens), edited.size
