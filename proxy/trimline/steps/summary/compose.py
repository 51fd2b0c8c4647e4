"""Writes one section: gathers its facts, has them picked, and sees that the text is within the allowance."""

from collections.abc import Sequence

from trimline.fold.entry import History
from trimline.fold.standing import Section
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.summary.bulk import brief_facts, bulk_facts, bulk_in_full
from trimline.steps.summary.fact import Fact, Facts, Summary, Tier, Voice
from trimline.steps.summary.patterns import pattern_facts
from trimline.steps.summary.picking import cost_of, pick
from trimline.steps.summary.sections import may_fit_whole
from trimline.steps.summary.speech import speech_in_full, spoken_facts
from trimline.steps.summary.writing import Page, write
from trimline.text.conditions import Strength, judge
from trimline.text.spans import sentences
from trimline.wire.message import SYSTEM_ROLES

_FOR_A_RECAP = 0.6  # of the room, at most, before a person's words are fitted in
_OF_THE_SPARE_ROOM = 0.9  # that longer answers take, since the size of a gap or a fence is only estimated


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

    above = "\n".join(earlier)
    lines = enumerate(sentences(recap))
    facts = [Fact(Voice.RECAP, text, work.count(text), (-1, place), Tier.RECAP, -place) for place, text in lines]

    if indexes and work.policy.has_fixed_limit and may_fit_whole(history, indexes, allowance):
        in_full = [*facts, *speech_in_full(history, indexes, work), *bulk_in_full(history, indexes, work)]
        summary, found = _within_allowance(page, in_full, [in_full], above, work)
        if not summary.is_notice:
            return summary, found

    room = allowance - work.count(page.heading) - notices.CLOSING_TOKENS
    if any(history[index].admitted.steps for index in indexes):
        room -= work.count(notices.TOOL_DATA_OPEN + notices.TOOL_DATA_CLOSE)
    facts = _facts(page, facts, above, room, work) if indexes else []
    return _within_allowance(page, facts, pick(facts, room), above, work)


def _facts(page: Page, recap: list[Fact], earlier: str, room: int, work: Work) -> list[Fact]:
    history, indexes = page.history, page.indexes
    for_speech = max(room - min(cost_of(recap), int(_FOR_A_RECAP * room)), 0)
    said = spoken_facts(history, indexes, for_speech, work)

    whole = {fact.position[0] for fact in said if fact.tier is Tier.TYPED and fact.is_whole}
    matches = pattern_facts(history, indexes, work)
    matches = [fact for fact in matches if not (fact.voice is Voice.SPEECH and fact.position[0] in whole)]
    for_briefs = for_speech - cost_of([fact for fact in said if fact.tier <= Tier.CONDITION])
    briefs = brief_facts(history, indexes, earlier, for_briefs, page.allowance, work)
    others = [*recap, *matches, *briefs, *bulk_facts(history, indexes, work)]

    spare = int(_OF_THE_SPARE_ROOM * (room - cost_of([*said, *others])))
    cut_short = [fact for fact in said if fact.tier is not Tier.TYPED and not fact.closes]
    if work.policy.has_fixed_limit and spare > 0 and cut_short:
        said = spoken_facts(history, indexes, for_speech, work, longer_by=spare // len(cut_short))
    return [*said, *others]


def _within_allowance(
    page: Page, facts: list[Fact], groups: list[list[Fact]], earlier: str, work: Work
) -> tuple[Summary, Facts]:
    """The facts' costs were estimates, so the least important go until the text itself fits."""
    while True:
        chosen = sorted([fact for group in groups for fact in group], key=lambda fact: fact.position)
        taken = {fact.position for fact in chosen}
        missed = [fact for fact in facts if fact.position not in taken and fact.voice is not Voice.RECAP]
        conditions = _conditions_among(missed, chosen, earlier)
        text, tool_data = write(page, chosen, conditions) if chosen else (notices.cut(len(page.indexes)), "")
        tokens = work.count(text) + work.count(tool_data) + (notices.CLOSING_TOKENS if chosen else 0)
        if (excess := tokens - page.allowance) <= 0 or not chosen:
            whole = tuple([fact.position[0] for fact in chosen if fact.is_whole])
            return Summary(text, tool_data, tokens, not chosen, whole, conditions), Facts(chosen, missed)
        while groups and excess > 0:
            excess -= cost_of(groups.pop())


def _conditions_among(missed: list[Fact], chosen: list[Fact], earlier: str) -> int:
    """Count the conditions that the summary lacks. One that it quotes from another message is not lacking."""
    conditions = {fact.text.strip() for fact in missed if _is_condition(fact)}
    conditions -= {fact.text.strip() for fact in chosen}
    return len([text for text in conditions if notices.quoted(text) not in earlier])


def _is_condition(fact: Fact) -> bool:
    if fact.tier is Tier.TYPED:  # it was expected to fit, so it has not been judged
        return any(judge(sentence).strength >= Strength.RULE for sentence in sentences(fact.text))
    return fact.is_condition
