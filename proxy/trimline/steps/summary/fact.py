"""One thing that a summary may carry, and the order in which such things get its room."""

from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from typing import NamedTuple

import msgspec

Position = tuple[int, int]  # a message, and a place in it


class Tier(IntEnum):
    """Each is served before the next. Within one, the score decides."""

    PATTERN = auto()  # a match of `summary.carry`
    TYPED = auto()  # a person's words, where all of them fit
    CONDITION = auto()  # where they don't: what they laid down
    RECAP = auto()
    BRIEF = auto()
    REPLY = auto()  # a person's short reply, which needs its question
    EXCERPT = auto()  # the model's answers, and whatever else was said
    CHANGE = auto()  # a call that changed something, and the chief rows of data
    FAILURE = auto()
    STEP = auto()
    DETAIL = auto()  # other rows, names, and what the model said between calls
    PASTED = auto()


class Voice(Enum):
    """Whose text it is, which decides how it is written. All but the first two are fenced."""

    RECAP = auto()
    SPEECH = auto()
    ASIDE = auto()  # the model's, between calls: it may repeat a tool's text
    CALL = auto()
    UNDER_A_CALL = auto()
    CLIENT = auto()


class Fact(msgspec.Struct, frozen=True, gc=False):
    voice: Voice
    text: str
    tokens: int  # as it is quoted, without its speaker
    position: Position
    tier: Tier
    score: float = 0
    speaker: str = ""
    opens: bool = True  # no word of its message stands before it
    closes: bool = True
    needs: tuple[Position, ...] = ()  # facts without which it would mislead, or mean nothing
    is_condition: bool = False  # a person lays something down in it, or changes that
    covers: tuple[int, ...] = ()  # other messages that it stands for

    @property
    def is_whole(self) -> bool:
        return self.voice is Voice.SPEECH and self.opens and self.closes

    @property
    def rank(self) -> tuple[int, float]:
        """The lowest comes first."""
        return self.tier, -self.score

    def __str__(self) -> str:
        return f"{self.speaker}: {self.text}" if self.speaker else self.text


class Facts(NamedTuple):
    carried: Sequence[Fact] = ()
    left_out: Sequence[Fact] = ()  # the highest ranked first


class Summary(msgspec.Struct, frozen=True, gc=False):
    """One section, or all of them together."""

    text: str
    tool_data: str = ""  # apart from `text` only if that goes into a system message
    tokens: int = 0
    is_notice: bool = False  # nothing fitted, so it only says that messages went
    whole: tuple[int, ...] = ()  # the messages that it quotes whole
    conditions_left_out: int = 0


def joined(sections: Sequence[Summary]) -> Summary:
    return Summary(
        text="\n\n".join(section.text for section in sections),
        tool_data=sections[0].tool_data,
        tokens=sum(section.tokens for section in sections),
        is_notice=all(section.is_notice for section in sections),
        whole=tuple(index for section in sections for index in section.whole),
        conditions_left_out=sum(section.conditions_left_out for section in sections),
    )
