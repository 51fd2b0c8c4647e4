"""One thing that a summary may carry, and the scale on which all such things compete for its allowance."""

from enum import IntEnum
from typing import NamedTuple

import msgspec

Position = tuple[int, int]  # a message, and a place in it


class Kind(IntEnum):
    """From STEP on, the text comes from tools and is fenced as data."""

    RECAP = 0
    CONDITION = 1
    SAID = 2
    STEP = 3  # a call, and how it came out
    RECORD = 4  # labelled values that its result showed
    NAME = 5


class Rank:
    """Recency and mentions add a few points to these, and repetition takes some away."""

    PATTERN = 200
    RULE = 100  # a limit, a must or a never
    IDENTITY = 90
    TASK = 80
    PREFERENCE = 70
    RECAP = 65
    ACTION = 60  # a call that changed something or failed
    USER_VALUE = 55
    STEP = 48
    NAME = 42
    USER_WORDS = 34
    SEEN = 30  # what a result only showed
    FILLER = 20  # below this, a fact is neither worth much room nor reported when left out


class Fact(msgspec.Struct, gc=False):
    kind: Kind
    text: str
    rank: float
    position: Position
    speaker: str = ""
    needs: tuple[Position, ...] = ()  # facts without which it would mislead, or mean nothing
    opens: bool = True  # no word of its message stands before it
    closes: bool = True

    def __str__(self) -> str:
        return f"{self.speaker}: {self.text}" if self.speaker else self.text


class Summary(NamedTuple):
    """One section, or all of them together."""

    text: str
    tool_data: str = ""  # apart from `text` only if that goes into a system message
    tokens: int = 0
    carried: tuple[Fact, ...] = ()
    left_out: tuple[Fact, ...] = ()  # the highest ranked of them
    left_out_count: int = 0
    conditions_left_out: int = 0
