"""One thing that a summary may carry, and the scale on which all such things compete for its budget."""

from enum import IntEnum
from typing import NamedTuple

import msgspec


class Group(IntEnum):
    """In the order of the summary. From STEPS on, the text comes from tools and is fenced as data."""

    RECAP = 0
    CONDITIONS = 1
    USER = 2
    ASSISTANT = 3
    STEPS = 4
    VALUES = 5


class Rank:
    """Recency and mentions add a few points to these, and repetition takes some away."""

    PATTERN = 200
    RULE = 100  # a limit, a must or a never
    IDENTITY = 90
    TASK = 80
    PREFERENCE = 70
    RECAP = 65
    USER_VALUE = 55
    ACTION = 50  # a call that changed something or failed, or a value that a call used
    NAME = 42
    ASSISTANT_VALUE = 36
    USER_WORDS = 34
    SEEN = 30  # what a result only showed
    FILLER = 20  # below this, a fact is neither worth much room nor reported when left out


class Fact(msgspec.Struct, frozen=True, gc=False):
    group: Group
    text: str
    rank: float
    position: tuple[int, int]  # its message, and its place in that
    label: str = ""  # facts with one label are written together, after it

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.label, self.text)))


class Summary(NamedTuple):
    text: str
    tool_data: str = ""  # apart from `text` only if that goes into a system message
    tokens: int = 0
    carried: tuple[Fact, ...] = ()
    left_out: tuple[Fact, ...] = ()  # the highest ranked of them
    left_out_count: int = 0
    conditions_left_out: int = 0
