"""The part of a request that is not its history. A dialect reads it anew from every request."""

from collections.abc import Callable
from typing import Literal, Protocol, TypeVar

import msgspec

from trimline.wire.marks import Mark
from trimline.wire.message import Count, Message

T = TypeVar("T")

# What signed thinking needs once a cut has changed the prefix that it is bound to: nothing, to be taken out here, a
# field that has the provider drop it, or no cut at all.
Stale = Literal["keep", "strip", "drop", "refuse"]

_REPLY_FRAMING = 3  # tokens that open the model's turn


class Extent(msgspec.Struct, frozen=True):
    """What one field adds to the prompt."""

    tokens: int = 0
    marks: tuple[Mark, ...] = ()
    parts: tuple[tuple[int, int], ...] = ()  # the hash and the tokens of each at whose end a mark can stand

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(self.tokens + other.tokens, self.marks + other.marks, self.parts + other.parts)


class Measurer(Protocol):
    def measured(self, measure: Callable[[bytes, Count], T], raw: bytes) -> T:
        """`measure(raw, count)`, which it may remember: many requests have the same system prompt and tools."""


class Envelope(msgspec.Struct, frozen=True):
    model: str
    user: str  # who the app says is asking
    tools: Extent
    system: Extent  # the system prompt, where the API has a field for it
    opening: tuple[Message, ...]  # the system messages that open the history, if they are pinned
    bare_history: Extent  # a string that stands in place of the history's list
    end_marks: tuple[Mark, ...]  # that the provider is asked to put at the prompt's end
    marks_only: bool  # the request has turned off the caching that needs no mark
    breakpoint: Mark  # OpenAI's, with the lifetime that the request's options give to all
    settings: int  # stands for the fields that must stay the same if a cache is to find the history
    reply_limit: int  # tokens; 0 if the request names none
    stale_thinking: Stale
    rests_on_provider: bool  # the provider holds a part of the history
    resumes: bool  # the request must match an earlier one, but for the reply so far

    @property
    def fixed_tokens(self) -> int:
        """Of the prompt outside the list of messages, which no rewrite changes."""
        return _REPLY_FRAMING + self.tools.tokens + self.system.tokens + self.bare_history.tokens

    @property
    def opening_tokens(self) -> int:
        return sum([message.tokens for message in self.opening])

    def marks_around(self, in_messages: list[Mark]) -> list[Mark]:
        """All the marks of a request with those in its messages, in the order of the prompt."""
        return [*self.tools.marks, *self.system.marks, *in_messages, *self.end_marks]
