"""One thing that a summary may carry, and the scale on which all such things compete for its allowance."""

from collections.abc import Sequence
from enum import IntEnum

import msgspec

MOST_LISTED = 200  # of the facts that were left out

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


class Summary(msgspec.Struct, frozen=True, gc=False):
    """One section, or all of them together."""

    text: str
    tool_data: str = ""  # apart from `text` only if that goes into a system message
    tokens: int = 0
    carried: tuple[Fact, ...] = ()
    left_out: tuple[Fact, ...] = ()  # the highest ranked of them
    left_out_count: int = 0
    conditions_left_out: int = 0

    def __hash__(self) -> int:
        return hash((self.text, self.tool_data))


def joined(sections: Sequence[Summary]) -> Summary:
    left_out = sorted((fact for section in sections for fact in section.left_out), key=lambda fact: -fact.rank)
    return Summary(
        text="\n\n".join(section.text for section in sections),
        tool_data=sections[0].tool_data,
        tokens=sum(section.tokens for section in sections),
        carried=tuple(fact for section in sections for fact in section.carried),
        left_out=tuple(left_out[:MOST_LISTED]),
        left_out_count=sum(section.left_out_count for section in sections),
        conditions_left_out=sum(section.conditions_left_out for section in sections),
    )
