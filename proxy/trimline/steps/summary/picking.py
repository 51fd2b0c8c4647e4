"""Takes facts tier by tier, each with those that it needs, as long as they fit."""

from collections.abc import Sequence
from itertools import groupby

from trimline.steps.summary.fact import Fact, Position, Tier

_SPEAKER, _LINE = 4, 2  # tokens beside a quote that opens its message, and beside any other fact
_MOST_TIES = 3  # are followed in a row, or a run of short messages would all stand or fall together
_OF_THE_ROOM = 0.6  # that a recap takes, or excerpts that do not all fit, where other tiers are waiting


def cost_of(facts: Sequence[Fact]) -> int:
    return sum([fact.tokens + (_SPEAKER if fact.speaker and fact.opens else _LINE) for fact in facts])


def pick(facts: Sequence[Fact], room: int) -> list[list[Fact]]:
    """The groups of facts that are taken, the most important first."""
    picker = _Picker(facts, room)
    tiers = [list(tier) for _, tier in groupby(sorted(facts, key=lambda fact: fact.rank), lambda fact: fact.tier)]
    for place, tier in enumerate(tiers):
        waiting = cost_of([fact for later in tiers[place + 1 :] for fact in later if fact.tier < Tier.DETAIL])
        is_greedy = tier[0].tier is Tier.RECAP or (tier[0].tier is Tier.EXCERPT and cost_of(tier) > picker.room)
        picker.take(tier, leaving=min(waiting, int((1 - _OF_THE_ROOM) * picker.room)) if is_greedy else 0)
    return picker.groups


class _Picker:
    def __init__(self, facts: Sequence[Fact], room: int) -> None:
        self.room = room
        self.groups: list[list[Fact]] = []
        self._waiting: dict[Position, Fact] = {fact.position: fact for fact in facts}

    def take(self, facts: Sequence[Fact], leaving: int) -> None:
        for fact in facts:
            if fact.position not in self._waiting or fact.tokens > self.room - leaving:
                continue
            group = self._with_needs(fact)
            if (cost := cost_of(group)) <= self.room - leaving:
                self.room -= cost
                self.groups.append(group)
                for member in group:
                    del self._waiting[member.position]

    def _with_needs(self, fact: Fact) -> list[Fact]:
        group = latest = {fact.position: fact}
        for _ in range(_MOST_TIES):
            needs = [position for member in latest.values() for position in member.needs if position not in group]
            latest = {position: self._waiting[position] for position in needs if position in self._waiting}
            group = group | latest
        return list(group.values())
