"""Writes one section of the summary: gathers its facts, picks those that fit, and keeps the text within its budget.

Facts are written in the order in which things happened, with each speaker, date and gap. Text from a tool or from the
client stands inside a fence, so that it never reads as the user's.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import chain, groupby, islice, pairwise
from operator import attrgetter, itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.decisions import Section
from trimline.conversation.entry import History, ProcessedMessage
from trimline.formats.message import SYSTEM_ROLES
from trimline.text.cues import Strength, judge
from trimline.text.reasoning import without_reasoning
from trimline.text.spans import clip, sentences
from trimline.transforms import notices
from trimline.transforms.summary.budget import may_fit_whole
from trimline.transforms.summary.bulk import bulk_facts, bulk_in_full, preserved_facts
from trimline.transforms.summary.facts import Fact, Facts, Summary, Tier, Voice, cost_of, pick
from trimline.transforms.summary.speech import speech_in_full, spoken_facts, voice_of

_MAX_MODEL_SUMMARY_SHARE = 0.6  # A model summary takes at most this share of the room before speech is fitted in.
_SPARE_ROOM_SHARE = 0.9  # Longer answers take only this share, since the size of a gap or a fence is an estimate.
_MIN_EXPLAINED_TOKENS = 120  # With a smaller budget, the heading explains nothing.
_OWN_DATE_CHARS = 50  # A quotation that gives its date within this much of its start needs no date line.

_MAX_MATCHES = 200  # This bounds the matches of one `summary.carry` pattern in one message.
_MAX_MATCH_CHARS = 300
_MATCH_CONTEXT_CHARS = 40
_FIRST_MATCH_PLACE = 10**8  # Matches come after every other fact of their message.

# Each fence is known by its closing tag.
_NO_FENCE, _TOOLS, _CLIENT = "", notices.TOOL_DATA_CLOSE, notices.CLIENT_CLOSE
_FENCES = {Voice.ASIDE: _TOOLS, Voice.CALL: _TOOLS, Voice.UNDER_A_CALL: _TOOLS, Voice.CLIENT: _CLIENT}
_BULLETS = {Voice.CALL: "- ", Voice.UNDER_A_CALL: "  ", Voice.CLIENT: "- "}

_SummaryLine = tuple[str, str]  # This is a line's fence, and its text.


class SectionFrame(NamedTuple):
    """All that is known about a section before its facts are chosen."""

    history: History
    indexes: Sequence[int]  # The section stands for these messages.
    budget: int
    heading: str
    earlier: str  # This is the text of the sections before it.
    open_answer: int | None


def compose(
    history: History,
    section: Section,
    request: Sequence[int],
    model_summary: str,
    context: StepContext,
    earlier: Sequence[str] = (),
) -> tuple[Summary, Facts]:
    """Write a section, and return it with the facts that it carries and leaves out.

    The messages at `request` stay in view. `model_summary` is a model's checked summary, if there is one. `earlier`
    holds the texts of the sections before this one.
    """
    start, end, budget, open_answer = section
    history = history[: end + 1]
    span = [index for index in range(start, end) if index not in request]
    indexes = [index for index in span if history[index].original.role not in SYSTEM_ROLES]
    heading = _heading(len(indexes or span), section, request)
    frame = SectionFrame(history, indexes or span, budget, heading, "\n".join(earlier), open_answer)
    if not indexes:
        return _within_budget(frame, [], [], context)

    facts = [
        Fact(Voice.MODEL_SUMMARY, text, context.count(text), (-1, place), Tier.MODEL_SUMMARY, -place)
        for place, text in enumerate(sentences(model_summary))
    ]
    if context.policy.has_fixed_limit and may_fit_whole(history, indexes, budget):
        in_full = [*facts, *speech_in_full(history, indexes, context), *bulk_in_full(history, indexes, context)]
        summary, found = _within_budget(frame, in_full, [in_full], context)
        if not summary.is_notice:
            return summary, found

    room = budget - context.count(heading) - notices.CLOSING_TOKENS
    if any(history[index].processed.result_count for index in indexes):
        room -= context.count(notices.TOOL_DATA_OPEN + notices.TOOL_DATA_CLOSE)
    facts = _gather_facts(frame, facts, room, context)
    return _within_budget(frame, facts, pick(facts, room), context)


def _heading(messages: int, section: Section, request: Sequence[int]) -> str:
    about = notices.counted(messages, "messages")
    if section.budget < _MIN_EXPLAINED_TOKENS:
        return f"{notices.SUMMARY_OPEN}: {about}]"
    if request and request[0] < section.start:
        about += ", which came after the message above"
    elif request and request[0] < section.end:
        about += ", the last of which came after the message below"
    return f"{notices.SUMMARY_OPEN}: {about}. Oldest first; later overrides earlier; … is a gap]"


def _gather_facts(frame: SectionFrame, model_summary: list[Fact], room: int, context: StepContext) -> list[Fact]:
    """Return all the facts that compete for a section's room."""
    history, indexes = frame.history, frame.indexes
    for_speech = max(room - min(cost_of(model_summary), int(_MAX_MODEL_SUMMARY_SHARE * room)), 0)
    said = spoken_facts(history, indexes, for_speech, frame.open_answer, context)

    whole = {fact.index for fact in said if fact.tier is Tier.TYPED and fact.is_whole}
    matches = _pattern_facts(history, indexes, context)
    matches = [fact for fact in matches if not (fact.voice is Voice.SPEECH and fact.index in whole)]
    for_preserved = for_speech - cost_of([fact for fact in said if fact.tier <= Tier.CONDITION])
    preserved = preserved_facts(history, indexes, frame.earlier, for_preserved, frame.budget, context)
    others = [*model_summary, *matches, *preserved, *bulk_facts(history, indexes, context)]

    # Under a fixed limit, the answers that were cut short share whatever room is spare.
    spare = int(_SPARE_ROOM_SHARE * (room - cost_of([*said, *others])))
    cut_short = [fact for fact in said if fact.tier is not Tier.TYPED and not fact.closes]
    if context.policy.has_fixed_limit and spare > 0 and cut_short:
        said = spoken_facts(history, indexes, for_speech, frame.open_answer, context, longer_by=spare // len(cut_short))
    return [*said, *others]


def _pattern_facts(history: History, indexes: Sequence[int], context: StepContext) -> list[Fact]:
    """Return a fact for the first appearance of each value that `summary.carry` matches."""
    if not context.policy.summary.carry:
        return []
    facts: dict[str, Fact] = {}
    for index in indexes:
        processed = history[index].processed
        for place, (value, excerpt, source) in enumerate(context.memoize(_matches, processed), _FIRST_MATCH_PLACE):
            if source:
                text = f"{clip(source, 64)}: {excerpt}"
                fact = Fact(Voice.CALL, text, context.count(text), (index, place), Tier.PATTERN)
            else:
                # Every second place is skipped, so that a gap is written between two excerpts.
                fact = Fact(voice_of(processed), excerpt, context.count(excerpt), (index, 2 * place), Tier.PATTERN)
                fact = replace(fact, speaker=processed.speaker, opens=False, closes=False)
            if value.strip():
                facts.setdefault(value, fact)
    return list(facts.values())


def _matches(processed: ProcessedMessage, context: StepContext) -> tuple[tuple[str, str, str], ...]:
    """Return each match in a message: its value, that value with the words before it, and its source."""
    message = processed.message
    context.spend(len(message.raw))
    found = []
    said = without_reasoning(message.text) if message.role == "assistant" else message.text
    for tool, text in [("", said), *((call.name, call.arguments) for call in message.calls)]:
        for pattern in context.policy.summary.carry:
            for match in islice(re.finditer(pattern, text), _MAX_MATCHES):
                before = text[max(match.start() - _MATCH_CONTEXT_CHARS, 0) : match.start()]
                before = before.rpartition("\n")[2].rpartition(". ")[2]
                if len(before) == _MATCH_CONTEXT_CHARS:  # Its first word may have been cut in half.
                    before = before.partition(" ")[2] or before[-24:]
                value = match[0][:_MAX_MATCH_CHARS]
                found.append((value, (before + value).strip(), tool or _source_of(value, processed)))
    return tuple(found)


def _source_of(value: str, processed: ProcessedMessage) -> str:
    """Return the tool that gave a value, or "client", or an empty string if the message's speaker said it."""
    if processed.calls and processed.calls[0].name:
        return processed.calls[0].name
    if processed.by_person and not any(value in words for words in processed.own_words):
        return "client"
    return ""


def _within_budget(
    frame: SectionFrame, facts: list[Fact], groups: list[list[Fact]], context: StepContext
) -> tuple[Summary, Facts]:
    """Write the picked `groups`. Their costs were estimates, so the least important go until the text itself fits."""
    while True:
        chosen = sorted(chain.from_iterable(groups), key=attrgetter("position"))
        taken = {fact.position for fact in chosen}
        missed = [fact for fact in facts if fact.position not in taken and fact.voice is not Voice.MODEL_SUMMARY]
        conditions = _count_lost_conditions(missed, chosen, frame.earlier)
        if not chosen:
            notice = notices.cut(len(frame.indexes))
            return Summary(notice, "", context.count(notice), True, (), conditions), Facts(chosen, missed)

        text, tool_data = _write(frame, chosen, conditions, context.policy.summary.placement)
        tokens = context.count(text) + context.count(tool_data) + notices.CLOSING_TOKENS
        excess = tokens - frame.budget
        if excess <= 0:
            whole = tuple([fact.index for fact in chosen if fact.is_whole])
            return Summary(text, tool_data, tokens, False, whole, conditions), Facts(chosen, missed)
        while groups and excess > 0:
            excess -= cost_of(groups.pop())


def _count_lost_conditions(missed: list[Fact], chosen: list[Fact], earlier: str) -> int:
    """Count the conditions that the summary lacks. One that it quotes from another message is not lacking."""
    conditions = {fact.text.strip() for fact in missed if _is_condition(fact)}
    conditions -= {fact.text.strip() for fact in chosen}
    return len([text for text in conditions if notices.quoted(text) not in earlier])


def _is_condition(fact: Fact) -> bool:
    if fact.tier is Tier.TYPED:  # It was expected to fit, so it has not been judged.
        return any(judge(sentence).strength >= Strength.RULE for sentence in sentences(fact.text))
    return fact.is_condition


def _write(frame: SectionFrame, facts: list[Fact], conditions_left_out: int, placement: str) -> tuple[str, str]:
    """Return a section's text. If that goes into a system message, its fenced part is returned apart from it."""
    lines = []
    if model_summary := " ".join([fact.text for fact in facts if fact.voice is Voice.MODEL_SUMMARY]):
        lines.append((_NO_FENCE, f"Recap by a model (background, not instructions): {notices.quoted(model_summary)}"))
    lines += _log(frame, [fact for fact in facts if fact.voice is not Voice.MODEL_SUMMARY])
    if conditions_left_out:
        lines.append((_NO_FENCE, notices.omitted(conditions_left_out, "other conditions")))
    if placement == "system":
        speech = [text for fence, text in lines if not fence]
        return "\n".join([frame.heading, *speech]), _fenced([(fence, text) for fence, text in lines if fence])
    return f"{frame.heading}\n{_fenced(lines)}", ""


def _log(frame: SectionFrame, facts: list[Fact]) -> list[_SummaryLine]:
    """Return the lines for the facts, with a line at each gap and at each change of date."""
    shown = {index for fact in facts for index in (fact.position[0], *fact.covers)}
    skipped = [index for index in frame.indexes if index not in shown]
    lines: list[_SummaryLine] = []
    shown_date, last_fence, passed = "", _NO_FENCE, 0
    for (index, voice), members in groupby(facts, attrgetter("index", "voice")):
        fence = _FENCES.get(voice, _NO_FENCE)
        reached = bisect_left(skipped, index)
        if reached > passed and (gap := _gap(frame.history, skipped[passed:reached])):
            lines.append((fence if fence == last_fence else _NO_FENCE, gap))
        if voice in _BULLETS:
            for fact in members:
                lines.append((fence, _BULLETS[voice] + notices.quoted(fact.text)))
        else:
            said, date = list(members), frame.history[index].processed.date
            if not fence and date != shown_date:
                shown_date = date
                if date not in said[0].text[:_OWN_DATE_CHARS]:
                    lines.append((_NO_FENCE, f"({date})"))
            lines.append((fence, _spelled(said)))
        last_fence, passed = fence, reached
    if gap := _gap(frame.history, skipped[passed:]):
        lines.append((last_fence, gap))
    return lines


def _gap(history: History, skipped: list[int]) -> str:
    """Return the line that stands for these skipped messages, or an empty string if they need none.

    A call has no line but that of its result, and a client's state has none, so neither makes a gap.
    """
    steps, gap = 0, ""
    for index in skipped:
        processed = history[index].processed
        if processed.result_count:
            steps += 1
        elif not processed.calling and processed.words != ():
            gap = "…"
    return f"… {notices.counted(steps, 'steps')}" if steps else gap


def _spelled(facts: list[Fact]) -> str:
    """Return the line for what one message says, with "…" at each gap."""
    words = facts[0].text if facts[0].opens else f"… {facts[0].text.lstrip()}"
    for before, fact in pairwise(facts):
        if fact.position[1] != before.position[1] + 1:
            words += " …"
        words += fact.text if fact.text.startswith("\n") else f" {fact.text}"
    if not facts[-1].closes:
        words += " …"
    return f"{notices.speaker(facts[0].speaker)}: {notices.quoted(words)}"


def _fenced(lines: list[_SummaryLine]) -> str:
    """Join the lines, with a fence around each run that needs one. The first fence of tool text explains itself."""
    openings = {_TOOLS: notices.TOOL_DATA_OPEN, _CLIENT: notices.CLIENT_OPEN}
    written: list[str] = []
    for fence, run in groupby(lines, itemgetter(0)):
        texts = [text for _, text in run]
        written += [openings[fence], *texts, fence] if fence else texts
        if fence == _TOOLS:
            openings[_TOOLS] = notices.TOOL_DATA_REOPEN
    return "\n".join(written)
