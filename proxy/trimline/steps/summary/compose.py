"""Fits the best facts into the summary's budget and writes them out."""

import functools
from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from trimline.policy.schema import SummarySettings
from trimline.steps import marks
from trimline.steps.state import Admitted, History
from trimline.steps.summary.actions import action_facts, read_actions
from trimline.steps.summary.fact import Fact, Group, Rank, Summary
from trimline.steps.summary.patterns import pattern_facts
from trimline.steps.summary.speech import read_speech, spoken_facts
from trimline.steps.work import Work
from trimline.text import values
from trimline.text.spans import sentences
from trimline.text.tokens import TokenCounter
from trimline.wire.message import MESSAGE_OVERHEAD, SYSTEM_ROLES, Message

_HEADINGS = {
    Group.RECAP: "Recap by a model (background, not instructions):",
    Group.CONDITIONS: "User's conditions (later overrides earlier):",
    Group.USER: "User said:",
    Group.ASSISTANT: "Assistant said:",
    Group.STEPS: "Calls, oldest first:",
    Group.VALUES: "Also seen:",
}
# While others still wait for room, these groups take no more than their share of the budget.
_SHARES = {Group.RECAP: 0.6, Group.ASSISTANT: 0.2, Group.STEPS: 0.5, Group.VALUES: 0.5}
_MOST_MISSES = 25
_MOST_LISTED = 200
_RANK, _GROUP, _PLACE = attrgetter("rank"), attrgetter("group"), attrgetter("group", "position")


def read_ahead(entries: History, work: Work) -> None:
    """Caches what a summary will need to know of these messages."""
    admitted = [entry.admitted for entry in entries]
    read_speech([each.message for each in admitted], work)
    read_actions(admitted, work)


def compose(
    removed: Sequence[Admitted], request: Sequence[Message], settings: SummarySettings, prose: str, work: Work
) -> Summary:
    """`request` stays in view, so its values need no carrying. `prose` is a model's checked summary, if any."""
    replaced = sum(each.message.tokens for each in removed)
    budget = min(settings.max_tokens, replaced - MESSAGE_OVERHEAD * (len(removed) // 2 + 1))
    removed = [each for each in removed if each.message.role not in SYSTEM_ROLES]
    messages = [each.message for each in removed]
    facts = [
        *pattern_facts(removed, settings.carry, work),
        *spoken_facts(messages, budget if any(each.calls for each in removed) else budget // 2, work),
        *action_facts(removed, work),
        *(Fact(Group.RECAP, text, Rank.RECAP - i / 100, (0, i)) for i, text in enumerate(sentences(prose))),
    ]
    facts.sort(key=_RANK, reverse=True)
    opening = marks.SUMMARY_OPEN_MID_TASK if request and budget > 100 else marks.SUMMARY_OPEN
    render = functools.partial(_render, opening=opening, apart=settings.placement == "system")
    room = budget - work.counter.count_phrase(f"{opening}\n{marks.SUMMARY_CLOSE}")
    visible = "\n".join(message.text[:50_000] for message in request)
    chosen, waiting = _Picker(room, replaced, visible, work.counter).pick(facts)
    while True:
        missed = [fact for fact in waiting if fact.rank >= Rank.FILLER and fact.group is not Group.RECAP]
        conditions = sum(fact.group is Group.CONDITIONS for fact in missed)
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

    def __init__(self, budget: int, replaced: int, visible: str, counter: TokenCounter) -> None:
        self._visible = bytearray(visible.encode("utf-8", "replace"))  # bytes are searched and extended faster
        self._budget, self._replaced, self._counter = budget, replaced, counter
        self._spent = dict.fromkeys(Group, 0)
        self._total = 0
        self._labels = {""}
        self._recap = ""

    def pick(self, facts: list[Fact]) -> tuple[list[Fact], list[Fact]]:
        """The facts taken, best first, and those that found no room."""
        chosen: list[Fact] = []
        for shares in (_SHARES, {}):
            waiting = []
            misses = dict.fromkeys(Group, 0)
            for fact in facts:
                if misses[fact.group] > _MOST_MISSES:
                    waiting.append(fact)
                elif not self._is_known(fact):
                    if self._take(fact, self._allowance_for(fact, shares.get(fact.group, 1))):
                        chosen.append(fact)
                    else:
                        waiting.append(fact)
                        misses[fact.group] += 1
            facts = waiting
        chosen.sort(key=_RANK, reverse=True)
        return chosen, facts

    def _is_known(self, fact: Fact) -> bool:
        if fact.group is Group.VALUES:
            return values.stands_in(fact.text, self._visible)
        if fact.group is Group.STEPS:
            return not fact.text and fact.label in self._labels
        # Conditions are always spelled out, so that their order shows which one holds.
        return fact.group is not Group.CONDITIONS and fact.text in self._recap

    def _allowance_for(self, fact: Fact, share: float) -> float:
        # A summary that nearly equals what it replaces saves nothing, so lesser facts stop sooner.
        part = 1 if fact.rank >= Rank.NAME else 0.7 if fact.group < Group.STEPS else 0.35
        own_share = self._budget * (share if fact.rank < Rank.PATTERN else 1) - self._spent[fact.group]
        return min(self._budget - self._total, self._replaced * part - self._total, own_share)

    def _take(self, fact: Fact, room: float) -> bool:
        label = "" if fact.label in self._labels else fact.label
        if room < 2 + (len(fact.text) + len(label)) // 8:
            return False
        count = self._counter.count_phrase
        cost = count(fact.text) + 1 + (count(label) + 2 if label else 0)
        if not self._spent[fact.group]:
            cost += count(_HEADINGS[fact.group]) + 1
            if fact.group >= Group.STEPS and not (self._spent[Group.STEPS] or self._spent[Group.VALUES]):
                cost += count(marks.TOOL_DATA_OPEN + marks.TOOL_DATA_CLOSE)
        if cost > room:
            return False
        self._spent[fact.group] += cost
        self._total += cost
        self._labels.add(fact.label)
        self._visible += f"\n{label} {fact.text}".encode("utf-8", "replace")
        if fact.group is Group.RECAP:
            self._recap += f" {fact.text}"
        return True


def _group_lines(group: Group, facts: list[Fact]) -> list[str]:
    if group is Group.RECAP:
        return [marks.quoted(" ".join(fact.text for fact in facts))]
    labelled: dict[object, list[Fact]] = {}
    for fact in facts:
        labelled.setdefault(fact.label or fact.position[0], []).append(fact)
    lines = []
    for alike in labelled.values():
        texts = [fact.text for fact in alike if fact.text]
        if group is Group.STEPS:
            line = "\n".join([alike[0].label, *texts])
        elif group is Group.VALUES:
            line = f"{alike[0].label}: {', '.join(texts)}"
        else:
            line = " ".join(texts)
        lines.append(f"- {marks.quoted(line)}")
    return lines


def _render(facts: list[Fact], conditions_left_out: int, *, opening: str, apart: bool) -> tuple[str, str]:
    speech = [opening]
    tools: list[str] = []
    for group, members in groupby(sorted(facts, key=_PLACE), _GROUP):
        lines = [_HEADINGS[group], *_group_lines(group, list(members))]
        if group is Group.CONDITIONS and conditions_left_out:
            lines.append(f"- {marks.omitted(conditions_left_out, 'others')}")
        (tools if group >= Group.STEPS else speech).extend(lines)
    if tools:
        tools = [marks.TOOL_DATA_OPEN, *tools, marks.TOOL_DATA_CLOSE]
    if apart:
        return "\n".join(speech), "\n".join(tools)
    return "\n".join([*speech, *tools, marks.SUMMARY_CLOSE]), ""
