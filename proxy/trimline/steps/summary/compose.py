"""Fits the best facts into a section's allowance."""

from collections.abc import Sequence
from operator import attrgetter

from trimline.fold.entry import History
from trimline.fold.standing import Section
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.summary.actions import action_facts
from trimline.steps.summary.fact import MOST_LISTED, Fact, Kind, Position, Rank, Summary
from trimline.steps.summary.patterns import pattern_facts
from trimline.steps.summary.speech import spoken_facts
from trimline.steps.summary.writing import Page, write
from trimline.text import values
from trimline.text.spans import sentences
from trimline.wire.message import SYSTEM_ROLES, Count

_RECAP_SHARE = 0.6
_MOST_MISSES = 40
_MOST_TIES = 3
_RANK, _POSITION = attrgetter("rank"), attrgetter("position")


def compose(
    history: History,
    section: Section,
    request: Sequence[int],
    recap: str,
    work: Work,
    earlier: Sequence[str] = (),
) -> Summary:
    """The messages at `request` stay in view. `recap` is a model's checked summary, if there is one.

    Names that the `earlier` sections hold are not repeated.
    """
    (start, end, allowance), settings = section, work.policy.summary
    span = [index for index in range(start, end) if index not in request]
    indexes = [index for index in span if history[index].original.role not in SYSTEM_ROLES]
    actions = action_facts(history, indexes, work)
    spoken = spoken_facts(history, start, end, allowance if actions else allowance // 2, work)
    facts = [
        *pattern_facts(history, indexes, work),
        *(fact for fact in spoken if fact.position[0] not in request and fact.position[0] < end),
        *actions,
        *(Fact(Kind.RECAP, text, Rank.RECAP - i / 100, (-1, i)) for i, text in enumerate(sentences(recap))),
    ]
    facts.sort(key=_RANK, reverse=True)
    follows = bool(request) and request[0] < start
    page = Page(history, indexes or span, follows, bool(request) and start <= request[0] < end, settings.placement)
    visible = "\n".join(
        [*earlier, *(history[index].admitted.message.text[:50_000] for index in request if index < end)]
    )
    frame = work.count(page.heading(allowance)) + notices.CLOSING_TOKENS
    replaced = sum([history[index].admitted.message.tokens for index in span if not history[index].pinned])
    groups, waiting = _Picker(facts, allowance - frame, replaced, visible, work.count).pick()
    while True:
        chosen = sorted([fact for group in groups for fact in group], key=_POSITION)
        missed = [fact for fact in waiting if fact.rank >= Rank.FILLER and fact.kind is not Kind.RECAP]
        conditions = sum(fact.kind is Kind.CONDITION and fact.rank >= Rank.NAME for fact in missed)
        text, tool_data = write(page, chosen, conditions, allowance) if chosen else (notices.cut(len(page.indexes)), "")
        tokens = work.count(text) + work.count(tool_data) + (notices.CLOSING_TOKENS if chosen else 0)
        if (excess := tokens - allowance) <= 0 or not chosen:
            break
        while groups and excess > 0:
            excess -= sum([work.count(fact.text) + 1 for fact in groups[-1]])
            waiting[:0] = groups.pop()
    return Summary(text, tool_data, tokens, tuple(chosen), tuple(missed[:MOST_LISTED]), len(missed), conditions)


class _Picker:
    """Takes facts from the highest rank down, each with those it needs, as long as they fit and say something new."""

    def __init__(self, facts: list[Fact], allowance: int, replaced: int, visible: str, count: Count) -> None:
        self._facts, self._at = facts, {fact.position: fact for fact in facts}
        self._allowance, self._replaced, self._count = allowance, replaced, count
        self._visible = bytearray(visible.encode("utf-8", "replace"))  # bytes are searched and extended faster
        self._taken: set[Position] = set()
        self._spent = 0
        self._recap = ""
        self._fenced = False

    def pick(self) -> tuple[list[list[Fact]], list[Fact]]:
        """The groups of facts taken, best first, and the facts that found no room."""
        groups, waiting, misses, recap = [], [], 0, 0
        for fact in self._facts:
            if fact.position in self._taken or not fact.rank:
                continue
            if misses > _MOST_MISSES or (fact.kind is Kind.RECAP and recap > _RECAP_SHARE * self._allowance):
                waiting.append(fact)
            elif not self._is_known(fact):
                group, before = self._with_needs(fact), self._spent
                if self._take(group):
                    groups.append(group)
                    recap += self._spent - before if fact.kind is Kind.RECAP else 0
                else:
                    waiting.append(fact)
                    misses += 1
        return groups, [fact for fact in waiting if fact.position not in self._taken]

    def _is_known(self, fact: Fact) -> bool:
        if fact.kind is Kind.NAME:
            own_line = self._at[fact.needs[0]].text
            return values.stands_in(fact.text, own_line) or values.stands_in(fact.text, self._visible)
        # Conditions are always spelled out, so that their order shows which one holds.
        return fact.kind is Kind.SAID and fact.text in self._recap

    def _with_needs(self, fact: Fact) -> list[Fact]:
        """Ties are followed only so far, or a run of short messages would all stand or fall together."""
        group = latest = {fact.position: fact}
        for _ in range(_MOST_TIES):
            needs = [position for member in latest.values() for position in member.needs if position in self._at]
            latest = {each: self._at[each] for each in needs if each not in self._taken and each not in group}
            group = group | latest
        return list(group.values())

    def _take(self, group: list[Fact]) -> bool:
        # A summary that nearly equals what it replaces saves nothing, so lesser facts stop sooner.
        part = 1 if group[0].rank >= Rank.NAME else 0.7 if group[0].kind < Kind.STEP else 0.35
        left = min(self._allowance, self._replaced * part) - self._spent
        if left < sum([2 + len(fact.text) // 8 for fact in group]):
            return False
        count, fenced = self._count, any(fact.kind >= Kind.STEP for fact in group)
        cost = sum([count(fact.text) + (count(fact.speaker) + 3 if fact.speaker else 1) for fact in group])
        cost += count(notices.TOOL_DATA_OPEN + notices.TOOL_DATA_CLOSE) if fenced and not self._fenced else 0
        if cost > left:
            return False
        self._spent, self._fenced = self._spent + cost, self._fenced or fenced
        for fact in group:
            self._taken.add(fact.position)
            self._visible += f"\n{fact.text}".encode("utf-8", "replace")
            self._recap += f" {fact.text}" if fact.kind is Kind.RECAP else ""
        return True
