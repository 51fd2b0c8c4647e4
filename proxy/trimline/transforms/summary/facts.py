"""Defines the facts that a summary may carry, and picks those that fit.

Facts are taken tier by tier, and by score within a tier. Each is taken together with the facts that it needs.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import msgspec

Position = tuple[int, int]  # This is a message's index, and a place within that message.

_SPEAKER_TOKENS = 4  # A quotation that opens its message comes with its speaker.
_LINE_TOKENS = 2  # Any other fact comes with a line break or a gap.
_MAX_DEPENDENCY_DEPTH = 3  # With no limit, a run of short messages would all stand or fall together.
_GREEDY_TIER_SHARE = 0.6  # A model summary, or excerpts that do not all fit, leave the rest of the room to later tiers.


class Tier(IntEnum):
    """The order in which facts get room."""

    PATTERN = auto()  # A match of `summary.carry`.
    TYPED = auto()  # A person's words, if all of them fit.
    CONDITION = auto()  # A person's conditions, if their words do not all fit.
    MODEL_SUMMARY = auto()
    PRESERVED = auto()  # Preserved text, the opening task and the latest to-do list.
    REPLY = auto()  # A person's short reply, which needs its question.
    EXCERPT = auto()  # The model's answers, and whatever else was said.
    NOTE = auto()  # The client's latest note of each kind.
    CHANGE = auto()  # A call that changed something, and a result's data.
    FAILURE = auto()
    STEP = auto()
    DETAIL = auto()  # Names, and what the model said between calls.
    PASTED = auto()
    ARGUMENTS = auto()  # A call's arguments in full.


class Voice(IntEnum):
    """The source of a fact's text, which decides how it is written. All but the first three are fenced."""

    MODEL_SUMMARY = auto()
    SPEECH = auto()
    RELAYED = auto()  # A person typed it through a tool.
    ASIDE = auto()  # The model said it beside a call, so it may repeat a tool's text.
    CALL = auto()
    UNDER_A_CALL = auto()
    CLIENT = auto()


class Fact(msgspec.Struct, frozen=True, gc=False):
    """A thing that a summary may carry."""

    voice: Voice
    text: str
    tokens: int  # This counts the text as it is quoted, without its speaker.
    position: Position
    tier: Tier
    score: float = 0
    speaker: str = ""
    opens: bool = True  # No word of its message stands before it.
    closes: bool = True  # No word of its message stands after it.
    needs: tuple[Position, ...] = ()  # Without these facts it would mislead, or mean nothing.
    is_condition: bool = False  # A person states or changes a condition in it.
    covers: tuple[int, ...] = ()  # It also stands for these messages.

    @property
    def index(self) -> int:
        """The index of its message."""
        return self.position[0]

    @property
    def is_whole(self) -> bool:
        return self.voice is Voice.SPEECH and self.opens and self.closes

    @property
    def rank(self) -> tuple[int, float]:
        """A key that sorts the most important fact first."""
        return self.tier, -self.score

    def __str__(self) -> str:
        return f"{self.speaker}: {self.text}" if self.speaker else self.text


class Facts(NamedTuple):
    carried: Sequence[Fact] = ()
    left_out: Sequence[Fact] = ()  # The highest ranked comes first.


class Summary(msgspec.Struct, frozen=True, gc=False):
    """The text of one section, or of all sections together."""

    text: str
    tool_data: str = ""  # This is apart from `text` only if that goes into a system message.
    tokens: int = 0
    is_notice: bool = False  # Nothing fitted, so the text only says that messages were removed.
    whole: tuple[int, ...] = ()  # These messages are quoted whole.
    conditions_left_out: int = 0


def join_summaries(sections: Sequence[Summary]) -> Summary:
    return Summary(
        text="\n\n".join(section.text for section in sections),
        tool_data=sections[0].tool_data,
        tokens=sum(section.tokens for section in sections),
        is_notice=all(section.is_notice for section in sections),
        whole=tuple(index for section in sections for index in section.whole),
        conditions_left_out=sum(section.conditions_left_out for section in sections),
    )


def cost_of(facts: Sequence[Fact]) -> int:
    cost = 0
    for fact in facts:
        cost += fact.tokens + (_SPEAKER_TOKENS if fact.speaker and fact.opens else _LINE_TOKENS)
    return cost


def pick(facts: Sequence[Fact], room: int) -> list[list[Fact]]:
    """Return the groups of facts that fit `room` tokens, the most important first."""
    groups = []
    untaken = {fact.position: fact for fact in facts}
    for tier, members in groupby(sorted(facts, key=attrgetter("rank")), attrgetter("tier")):
        candidates = list(members)
        reserved = 0
        if tier is Tier.MODEL_SUMMARY or (tier is Tier.EXCERPT and cost_of(candidates) > room):
            waiting = cost_of([fact for fact in facts if tier < fact.tier < Tier.DETAIL])
            reserved = min(waiting, int((1 - _GREEDY_TIER_SHARE) * room))
        for fact in candidates:
            if fact.position not in untaken or fact.tokens > room - reserved:
                continue
            group = _with_needs(fact, untaken) if fact.needs else [fact]
            cost = cost_of(group)
            if cost <= room - reserved:
                room -= cost
                groups.append(group)
                for member in group:
                    del untaken[member.position]
    return groups


def _with_needs(fact: Fact, untaken: dict[Position, Fact]) -> list[Fact]:
    """Return a fact with those of the `untaken` facts that it needs, directly or through others."""
    group = {fact.position: fact}
    for _ in range(_MAX_DEPENDENCY_DEPTH):
        for member in list(group.values()):
            for position in filter(untaken.__contains__, member.needs):
                group.setdefault(position, untaken[position])
    return list(group.values())
