"""What a step works with: the request's token counter, the cache, and a limit on uncached work."""

import math
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

from trimline.cache import ByteCache
from trimline.text.tokens import TokenCounter
from trimline.wire.message import Message, read_message, with_preface

T = TypeVar("T")
Sized = tuple[T, int]  # a value, and about how many bytes of memory it holds


class TooMuchWork(Exception):
    """The allowance is spent. What was done so far is cached, so the caller can start again on a thread."""


class Work:
    def __init__(self, cache: ByteCache, counter: TokenCounter, allowance: float = math.inf) -> None:
        self.counter = counter
        self._cache = cache
        self._allowance = allowance

    def _spend(self, effort: int) -> None:
        """Effort is measured in bytes of text to be read."""
        self._allowance -= effort + 100
        if self._allowance < 0:
            raise TooMuchWork

    def remember(self, key: Hashable, effort: int, compute: Callable[[], Sized[T]]) -> T:
        key = (self.counter.name, key)
        value: T | None = self._cache.get(key)
        if value is None:
            self._spend(effort)
            value, size = compute()
            self._cache.put(key, value, size)
        return value

    def each(self, kind: Hashable, messages: Sequence[Message], compute: Callable[[Message], Sized[T]]) -> list[T]:
        """`remember` for many messages, by what they say."""
        name = self.counter.name
        values: list[T] = self._cache.get_many([(name, kind, message.digest) for message in messages])
        for index in [index for index, value in enumerate(values) if value is None]:
            message = messages[index]
            self._spend(len(message.raw))
            values[index], size = compute(message)
            self._cache.put((name, kind, message.digest), values[index], size)
        return values

    def read(self, raws: Sequence[bytes]) -> list[Message]:
        name = self.counter.name
        messages: list[Message] = self._cache.get_many([(name, raw) for raw in raws])
        for index in [index for index, message in enumerate(messages) if message is None]:
            self._spend(len(raws[index]))
            message = messages[index] = read_message(raws[index], self.counter)
            self._cache.put((name, message.raw), message, message.size)
        return messages

    def count(self, block: str) -> int:
        """For a block that is counted when it is written, and again when it is placed."""
        return self.remember(("tokens", block), len(block), lambda: (self.counter.count(block), sys.getsizeof(block)))

    def prefaced(self, message: Message, blocks: tuple[str, ...]) -> Message:
        def compute() -> Sized[Message]:
            edited = with_preface(message, "\n\n".join(blocks), sum(map(self.count, blocks)))
            return edited, edited.size + sum(map(sys.getsizeof, blocks))

        return self.remember((message.fingerprint, blocks), len(message.raw), compute)
