"""Writes one section: gathers its facts, has them picked, and sees that the text is within the allowance."""

from collections.abc import Sequence

from trimline.fold.entry import History
from trimline.fold.standing import Section
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.summary.bulk import brief_facts, bulk_facts
from trimline.steps.summary.fact import Fact, Facts, Summary, Tier, Voice
from trimline.steps.summary.patterns import pattern_facts
from trimline.steps.summary.picking import cost_of, pick
from trimline.steps.summary.speech import spoken_facts
from trimline.steps.summary.writing import Page, write
from trimline.text.spans import sentences
from trimline.wire.message import SYSTEM_ROLES

_FOR_A_RECAP = 0.6  # of the room, at most, before a person's words are fitted in


def compose(
    history: History, section: Section, request: Sequence[int], recap: str, work: Work, earlier: Sequence[str] = ()
) -> tuple[Summary, Facts]:
    """The messages at `request` stay in view. `recap` is a model's checked summary, if there is one.

    `earlier` holds the texts of the sections before this one.
    """
    start, end, allowance = section
    history = history[: end + 1]
    span = [index for index in range(start, end) if index not in request]
    indexes = [index for index in span if history[index].original.role not in SYSTEM_ROLES]
    follows_request = bool(request) and request[0] < start
    holds_request = bool(request) and start <= request[0] < end
    page = Page(history, indexes or span, allowance, follows_request, holds_request, work.policy.summary.placement)

    room = allowance - work.count(page.heading) - notices.CLOSING_TOKENS
    if any(history[index].admitted.steps for index in indexes):
        room -= work.count(notices.TOOL_DATA_OPEN + notices.TOOL_DATA_CLOSE)
    facts = _facts(page, recap, "\n".join(earlier), room, work) if indexes else []
    return _within_allowance(page, facts, pick(facts, room), work)


def _facts(page: Page, recap: str, earlier: str, room: int, work: Work) -> list[Fact]:
    history, indexes = page.history, page.indexes
    lines = enumerate(sentences(recap))
    facts = [Fact(Voice.RECAP, text, work.count(text), (-1, place), Tier.RECAP, -place) for place, text in lines]
    room -= min(cost_of(facts), int(_FOR_A_RECAP * room))

    said = spoken_facts(history, indexes, max(room, 0), work)
    whole = {fact.position[0] for fact in said if fact.tier is Tier.TYPED and fact.is_whole}
    matches = pattern_facts(history, indexes, work)
    facts += [fact for fact in matches if not (fact.voice is Voice.SPEECH and fact.position[0] in whole)]
    room -= cost_of([fact for fact in said if fact.tier <= Tier.CONDITION])
    briefs = brief_facts(history, indexes, earlier, room, page.allowance, work)
    return [*facts, *said, *briefs, *bulk_facts(history, indexes, work)]


def _within_allowance(page: Page, facts: list[Fact], groups: list[list[Fact]], work: Work) -> tuple[Summary, Facts]:
    """The facts' costs were estimates, so the least important go until the text itself fits."""
    while True:
        chosen = sorted([fact for group in groups for fact in group], key=lambda fact: fact.position)
        taken = {fact.position for fact in chosen}
        missed = [fact for fact in facts if fact.position not in taken and fact.voice is not Voice.RECAP]
        conditions = sum([fact.tier in (Tier.TYPED, Tier.CONDITION) for fact in missed])
        text, tool_data = write(page, chosen, conditions) if chosen else (notices.cut(len(page.indexes)), "")
        tokens = work.count(text) + work.count(tool_data) + (notices.CLOSING_TOKENS if chosen else 0)
        if (excess := tokens - page.allowance) <= 0 or not chosen:
            whole = tuple([fact.position[0] for fact in chosen if fact.is_whole])
            return Summary(text, tool_data, tokens, not chosen, whole, conditions), Facts(chosen, missed)
        while groups and excess > 0:
            excess -= cost_of(groups.pop())
