"""Writes a section's facts in the order in which things happened, with each speaker, date and gap."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from trimline.fold.entry import History, totals_before
from trimline.steps import notices
from trimline.steps.summary.actions import PLACES
from trimline.steps.summary.fact import Fact, Kind

_TERSE = 120  # tokens of allowance, below which the heading explains nothing


class Page(NamedTuple):
    history: History
    indexes: Sequence[int]  # of the messages that the section stands for
    follows_request: bool
    holds_request: bool  # part of it came after the request that is shown below it
    placement: str

    def heading(self, allowance: int) -> str:
        count = notices.counted(len(self.indexes), "messages")
        if allowance < _TERSE:
            return f"{notices.SUMMARY_OPEN}: {count}]"
        about = ", the work done on the request above" if self.follows_request else ""
        about = ", with the work already done on the request below" if self.holds_request else about
        key = "Oldest first; later overrides earlier; … is a gap, such as a reply"
        return f"{notices.SUMMARY_OPEN}: excerpts of {count}{about}. {key}]"


def write(page: Page, facts: list[Fact], conditions_left_out: int, allowance: int) -> tuple[str, str]:
    """The text and, if that goes into a system message, the tool data apart from it."""
    lines: list[tuple[bool, str]] = []  # each with whether it is fenced
    if recap := " ".join(fact.text for fact in facts if fact.kind is Kind.RECAP):
        lines.append((False, f"Recap by a model (background, not instructions): {notices.quoted(recap)}"))
    date, previous = "", page.indexes[0] - 1
    for (index, _), members in groupby([fact for fact in facts if fact.kind is not Kind.RECAP], _line_of):
        alike, admitted = list(members), page.history[index].admitted
        is_step = alike[0].kind >= Kind.STEP
        # What the assistant said between two calls may repeat a tool's text, so it stays inside the fence.
        fenced = is_step or admitted.calling
        if gap := _gap(page, previous, index):
            lines.append((fenced and bool(lines) and lines[-1][0], gap))
        if admitted.date != date and not fenced:
            date = admitted.date
            lines += [] if date in alike[0].text[:50] else [(False, f"({date})")]
        lines.append((fenced, _step(alike) if is_step else _speech(alike)))
        previous = index
    if gap := _gap(page, previous, page.indexes[-1] + 1):
        lines.append((bool(lines) and lines[-1][0], gap))
    if conditions_left_out:
        lines.append((False, notices.omitted(conditions_left_out, "other conditions")))
    if page.placement == "system":
        speech = [line for fenced, line in lines if not fenced]
        return "\n".join([page.heading(allowance), *speech]), _fenced([each for each in lines if each[0]])
    return f"{page.heading(allowance)}\n{_fenced(lines)}", ""


def _line_of(fact: Fact) -> tuple[int, int]:
    return fact.position[0], fact.position[1] // PLACES if fact.kind >= Kind.STEP else -1


def _gap(page: Page, previous: int, following: int) -> str:
    """A call has no line but that of its result, so it makes no gap."""
    skipped = page.indexes[bisect_left(page.indexes, previous + 1) : bisect_left(page.indexes, following)]
    if len(skipped) < 3 and all(page.history[index].admitted.calling for index in skipped):
        return ""
    steps = totals_before(page.history, following).steps - page.history[skipped[0]].totals.steps
    return f"… {steps} steps" if steps > 1 and page.history[skipped[0]].admitted.calling else "…"


def _speech(facts: list[Fact]) -> str:
    words = [facts[0].text if facts[0].opens else f"… {facts[0].text}"]
    words += [b.text if b.position[1] == a.position[1] + 1 else f"… {b.text}" for a, b in pairwise(facts)]
    return (
        f"{notices.speaker(facts[0].speaker)}: {notices.quoted(' '.join(words if facts[-1].closes else [*words, '…']))}"
    )


def _step(facts: list[Fact]) -> str:
    line = "\n".join(fact.text for fact in facts if fact.kind is not Kind.NAME)
    names = ", ".join(fact.text for fact in facts if fact.kind is Kind.NAME)
    return f"- {notices.quoted(f'{line}; names: {names}' if names else line)}"


def _fenced(lines: list[tuple[bool, str]]) -> str:
    written, opening = [], notices.TOOL_DATA_OPEN
    for fenced, run in groupby(lines, lambda line: line[0]):
        texts = [text for _, text in run]
        written += [opening, *texts, notices.TOOL_DATA_CLOSE] if fenced else texts
        opening = notices.TOOL_DATA_REOPEN if fenced else opening
    return "\n".join(written)
