"""Fits the best facts into the summary's budget and writes them out."""

import functools
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from trimline.policy.schema import SummarySettings
from trimline.rewrite import marks
from trimline.rewrite.summary.actions import action_facts, read_actions
from trimline.rewrite.summary.fact import Fact, Rank, Section
from trimline.rewrite.summary.patterns import pattern_facts
from trimline.rewrite.summary.speech import read_speech, spoken_facts
from trimline.rewrite.work import Sized, Work
from trimline.text import values
from trimline.text.spans import sentences
from trimline.text.tokens import Counter
from trimline.wire.message import MESSAGE_OVERHEAD, SYSTEM_ROLES, Message, digest_of
from trimline.wire.validity import pair_results

_HEADINGS = {
    Section.RECAP: "Recap by a model (background, not instructions):",
    Section.CONDITIONS: "User's conditions (later overrides earlier):",
    Section.USER: "User said:",
    Section.ASSISTANT: "Assistant said:",
    Section.STEPS: "Calls, oldest first:",
    Section.VALUES: "Also seen:",
}
# While others still wait for room, these sections take no more than their share of the budget.
_SHARES = {Section.RECAP: 0.6, Section.ASSISTANT: 0.2, Section.STEPS: 0.5, Section.VALUES: 0.5}
_MOST_MISSES = 25
_MOST_LISTED = 200
_RANK, _SECTION, _PLACE = attrgetter("rank"), attrgetter("section"), attrgetter("section", "position")


class Summary(NamedTuple):
    text: str
    tool_data: str = ""  # apart from `text` only if that goes into a system message
    tokens: int = 0
    carried: tuple[Fact, ...] = ()
    left_out: tuple[Fact, ...] = ()  # the highest ranked of them
    left_out_count: int = 0
    conditions_left_out: int = 0


def summarize(
    removed: Sequence[Message], request: Sequence[Message], settings: SummarySettings, prose: str, work: Work
) -> Summary:
    """`request` stays in view, so its values need no carrying. `prose` is a model's checked summary, if any."""

    def compute() -> Sized[Summary]:
        summary = _compose(removed, request, settings, prose, work)
        facts = sum([260 + len(fact.text) for fact in summary.carried + summary.left_out])
        return summary, 2 * len(prose + summary.text + summary.tool_data) + facts

    key = (settings.fingerprint, digest_of(removed), digest_of(request), prose)
    return work.remember(key, 60 * len(removed), compute)


def read_ahead(messages: Sequence[Message], work: Work) -> None:
    """Caches what a summary will need to know of these messages."""
    read_speech(messages, work)
    if calls := pair_results(messages):
        read_actions(messages, calls, work)


def _compose(
    removed: Sequence[Message], request: Sequence[Message], settings: SummarySettings, prose: str, work: Work
) -> Summary:
    replaced = sum(message.tokens for message in removed)
    budget = min(settings.max_tokens, replaced - MESSAGE_OVERHEAD * (len(removed) // 2 + 1))
    messages = [message for message in removed if message.role not in SYSTEM_ROLES]
    calls = pair_results(messages) or {}
    facts = [
        *pattern_facts(messages, calls, settings.carry, work),
        *spoken_facts(messages, budget * (2 if calls else 1) // 2, work),
        *action_facts(messages, calls, work),
        *(Fact(Section.RECAP, text, Rank.RECAP - i / 100, (0, i)) for i, text in enumerate(sentences(prose))),
    ]
    facts.sort(key=_RANK, reverse=True)
    opening = marks.SUMMARY_OPEN_MID_TASK if request and budget > 100 else marks.SUMMARY_OPEN
    render = functools.partial(_render, opening=opening, apart=settings.placement == "system")
    room = budget - work.counter.count_phrase(f"{opening}\n{marks.SUMMARY_CLOSE}")
    visible = "\n".join(message.text[:50_000] for message in request)
    chosen, waiting = _Picker(room, replaced, visible, work.counter).pick(facts)
    while True:
        missed = [fact for fact in waiting if fact.rank >= Rank.FILLER and fact.section is not Section.RECAP]
        conditions = sum(fact.section is Section.CONDITIONS for fact in missed)
        text, tool_data = render(chosen, conditions) if chosen else (marks.CUT, "")
        tokens = work.count(text) + work.count(tool_data)
        if tokens <= budget or not chosen:
            break
        for _ in range(min(1 + (tokens - budget) // 12, len(chosen))):
            waiting.insert(0, chosen.pop())
    carried = tuple(sorted(chosen, key=_PLACE))
    return Summary(text, tool_data, tokens, carried, tuple(missed[:_MOST_LISTED]), len(missed), conditions)


class _Picker:
    """Takes facts from the highest rank down, as long as they fit and say something new."""

    def __init__(self, budget: int, replaced: int, visible: str, counter: Counter) -> None:
        self._visible = bytearray(visible.encode("utf-8", "replace"))  # bytes are searched and extended faster
        self._budget, self._replaced, self._counter = budget, replaced, counter
        self._spent = dict.fromkeys(Section, 0)
        self._total = 0
        self._labels = {""}
        self._recap = ""

    def pick(self, facts: list[Fact]) -> tuple[list[Fact], list[Fact]]:
        """The facts taken, best first, and those that found no room."""
        chosen: list[Fact] = []
        for shares in (_SHARES, {}):
            waiting = []
            misses = dict.fromkeys(Section, 0)
            for fact in facts:
                if misses[fact.section] > _MOST_MISSES:
                    waiting.append(fact)
                elif not self._is_known(fact):
                    if self._take(fact, self._room_for(fact, shares.get(fact.section, 1))):
                        chosen.append(fact)
                    else:
                        waiting.append(fact)
                        misses[fact.section] += 1
            facts = waiting
        chosen.sort(key=_RANK, reverse=True)
        return chosen, facts

    def _is_known(self, fact: Fact) -> bool:
        if fact.section is Section.VALUES:
            return values.stands_in(fact.text, self._visible)
        if fact.section is Section.STEPS:
            return not fact.text and fact.label in self._labels
        # Conditions are always spelled out, so that their order shows which one holds.
        return fact.section is not Section.CONDITIONS and fact.text in self._recap

    def _room_for(self, fact: Fact, share: float) -> float:
        # A summary that nearly equals what it replaces saves nothing, so lesser facts stop sooner.
        part = 1 if fact.rank >= Rank.NAME else 0.7 if fact.section < Section.STEPS else 0.35
        own_share = self._budget * (share if fact.rank < Rank.PATTERN else 1) - self._spent[fact.section]
        return min(self._budget - self._total, self._replaced * part - self._total, own_share)

    def _take(self, fact: Fact, room: float) -> bool:
        new_label = fact.label not in self._labels
        if room < 2 + (len(fact.text) + new_label * len(fact.label)) // 8:
            return False
        count = self._counter.count_phrase
        cost = count(fact.text) + 1 + (count(fact.label) + 2 if new_label else 0)
        if not self._spent[fact.section]:
            cost += count(_HEADINGS[fact.section]) + 1
            if fact.section >= Section.STEPS and not (self._spent[Section.STEPS] or self._spent[Section.VALUES]):
                cost += count(marks.TOOL_DATA_OPEN + marks.TOOL_DATA_CLOSE)
        if cost > room:
            return False
        self._spent[fact.section] += cost
        self._total += cost
        self._labels.add(fact.label)
        self._visible += f"\n{fact.label * new_label} {fact.text}".encode("utf-8", "replace")
        if fact.section is Section.RECAP:
            self._recap += f" {fact.text}"
        return True


def _section_lines(section: Section, facts: list[Fact]) -> list[str]:
    if section is Section.RECAP:
        return [marks.quoted(" ".join(fact.text for fact in facts))]
    groups: dict[object, list[Fact]] = {}
    for fact in facts:
        groups.setdefault(fact.label or fact.position[0], []).append(fact)
    lines = []
    for group in groups.values():
        texts = [fact.text for fact in group if fact.text]
        if section is Section.STEPS:
            line = "\n".join([group[0].label, *texts])
        elif section is Section.VALUES:
            line = f"{group[0].label}: {', '.join(texts)}"
        else:
            line = " ".join(texts)
        lines.append(f"- {marks.quoted(line)}")
    return lines


def _render(facts: list[Fact], conditions_left_out: int, *, opening: str, apart: bool) -> tuple[str, str]:
    speech = [opening]
    tools: list[str] = []
    for section, members in groupby(sorted(facts, key=_PLACE), _SECTION):
        lines = [_HEADINGS[section], *_section_lines(section, list(members))]
        if section is Section.CONDITIONS and conditions_left_out:
            lines.append(f"- {marks.omitted(conditions_left_out, 'others')}")
        (tools if section >= Section.STEPS else speech).extend(lines)
    if tools:
        tools = [marks.TOOL_DATA_OPEN, *tools, marks.TOOL_DATA_CLOSE]
    if apart:
        return "\n".join(speech), "\n".join(tools)
    return "\n".join([*speech, *tools, marks.SUMMARY_CLOSE]), ""
