"""Writes a section's facts in the order in which things happened, with each speaker, date and gap."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from trimline.fold.entry import History
from trimline.steps import notices
from trimline.steps.summary.fact import Fact, Voice

_TERSE = 120  # tokens of allowance, below which the heading explains nothing
_OWN_DATE = 50  # characters in which a quote may give its date itself
_OPEN, _TOOLS, _CLIENT = "", notices.TOOL_DATA_CLOSE, notices.CLIENT_CLOSE  # each fence, by how it closes
_FENCES = {Voice.ASIDE: _TOOLS, Voice.CALL: _TOOLS, Voice.UNDER_A_CALL: _TOOLS, Voice.CLIENT: _CLIENT}


class Page(NamedTuple):
    history: History
    indexes: Sequence[int]  # of the messages that the section stands for
    allowance: int
    follows_request: bool
    holds_request: bool  # part of it came after the request that is shown below it
    placement: str

    @property
    def heading(self) -> str:
        count = notices.counted(len(self.indexes), "messages")
        if self.allowance < _TERSE:
            return f"{notices.SUMMARY_OPEN}: {count}]"
        if self.holds_request:
            count += ", the last of which came after the message below"
        elif self.follows_request:
            count += ", which came after the message above"
        return f"{notices.SUMMARY_OPEN}: {count}. Oldest first; later overrides earlier; … is a gap]"


class _Line(NamedTuple):
    text: str
    fence: str = _OPEN


def write(page: Page, facts: list[Fact], conditions_left_out: int) -> tuple[str, str]:
    """The text and, if that goes into a system message, the fenced part apart from it."""
    lines = []
    if recap := " ".join(fact.text for fact in facts if fact.voice is Voice.RECAP):
        lines.append(_Line(f"Recap by a model (background, not instructions): {notices.quoted(recap)}"))
    lines += _log(page, [fact for fact in facts if fact.voice is not Voice.RECAP])
    if conditions_left_out:
        lines.append(_Line(notices.omitted(conditions_left_out, "other conditions")))
    if page.placement == "system":
        speech = [line.text for line in lines if not line.fence]
        return "\n".join([page.heading, *speech]), _fenced([line for line in lines if line.fence])
    return f"{page.heading}\n{_fenced(lines)}", ""


def _log(page: Page, facts: list[Fact]) -> list[_Line]:
    covered = {index for fact in facts for index in fact.covers}
    lines: list[_Line] = []
    date, previous = "", page.indexes[0] - 1
    for (index, voice), members in groupby(facts, lambda fact: (fact.position[0], fact.voice)):
        alike, fence = list(members), _FENCES.get(voice, _OPEN)
        if gap := _gap(page, previous, index, covered):
            lines.append(_Line(gap, fence if lines and lines[-1].fence == fence else _OPEN))
        if not fence and page.history[index].admitted.date != date:
            date = page.history[index].admitted.date
            if date not in alike[0].text[:_OWN_DATE]:
                lines.append(_Line(f"({date})"))
        lines += [_Line(text, fence) for text in _spelled(alike, voice)]
        previous = index
    if gap := _gap(page, previous, page.indexes[-1] + 1, covered):
        lines.append(_Line(gap, lines[-1].fence if lines else _OPEN))
    return lines


def _gap(page: Page, previous: int, following: int, covered: set[int]) -> str:
    """A call has no line but that of its result, and a client's state has none, so neither makes a gap."""
    between = page.indexes[bisect_left(page.indexes, previous + 1) : bisect_left(page.indexes, following)]
    skipped = [page.history[index].admitted for index in between if index not in covered]
    if steps := sum([bool(admitted.steps) for admitted in skipped]):
        return f"… {notices.counted(steps, 'steps')}"
    return "…" if any(not admitted.calling and admitted.words != () for admitted in skipped) else ""


def _spelled(facts: list[Fact], voice: Voice) -> list[str]:
    if voice is Voice.UNDER_A_CALL:
        return [f"  {notices.quoted(fact.text)}" for fact in facts]
    if voice in (Voice.CALL, Voice.CLIENT):
        return [f"- {notices.quoted(fact.text)}" for fact in facts]
    words = facts[0].text if facts[0].opens else f"… {facts[0].text.lstrip()}"
    for before, fact in pairwise(facts):
        if fact.position[1] != before.position[1] + 1:
            words += " …"
        words += fact.text if fact.text.startswith("\n") else f" {fact.text}"
    if not facts[-1].closes:
        words += " …"
    return [f"{notices.speaker(facts[0].speaker)}: {notices.quoted(words)}"]


def _fenced(lines: list[_Line]) -> str:
    """The first fence around tools' text says what it holds."""
    openings = {_TOOLS: notices.TOOL_DATA_OPEN, _CLIENT: notices.CLIENT_OPEN}
    written: list[str] = []
    for fence, run in groupby(lines, lambda line: line.fence):
        texts = [line.text for line in run]
        written += [openings[fence], *texts, fence] if fence else texts
        if fence == _TOOLS:
            openings[_TOOLS] = notices.TOOL_DATA_REOPEN
    return "\n".join(written)
