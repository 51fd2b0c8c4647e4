"""Facts from what was said. What a person typed stays whole whenever all of it fits, and then nothing is ranked."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from trimline.fold.entry import History
from trimline.fold.work import Work
from trimline.steps.remarks import spoken, spoken_tokens
from trimline.steps.summary.answers import answer_limit, aside_of, offer_in, start_of
from trimline.steps.summary.excerpts import by_news, excerpts_of
from trimline.steps.summary.fact import Fact, Position, Tier, Voice
from trimline.steps.summary.picking import cost_of
from trimline.steps.ties import lean_of, leans_on, tied_with

_OFFER = 10_000  # the place of an answer's ending, after its start
_SURE = 100  # a score above that of any condition


def spoken_facts(history: History, indexes: Sequence[int], room: int, work: Work) -> list[Fact]:
    """For the messages at `indexes`, in about `room` tokens. The last message of `history` stays in view."""
    typed = [fact for index in indexes for fact in _typed(history, index, work)]
    said = [fact for index in indexes for fact in _by_the_model(history, index, work)]
    if cost_of(typed) > room:
        typed = excerpts_of(history, [fact.position[0] for fact in typed], room, work)
    facts = sorted([*typed, *said], key=lambda fact: fact.position)
    if cost_of([fact for fact in facts if fact.tier <= Tier.EXCERPT]) > room:
        facts = by_news(facts, history, work)
    return _tied(facts, history, work)


def _typed(history: History, index: int, work: Work) -> Iterator[Fact]:
    admitted = history[index].admitted
    if admitted.by_person and (text := spoken(admitted)):
        tokens = spoken_tokens(admitted, text, work)
        yield Fact(Voice.SPEECH, text, tokens, (index, 0), Tier.TYPED, index, admitted.speaker)


def _by_the_model(history: History, index: int, work: Work) -> Iterator[Fact]:
    admitted = history[index].admitted
    if admitted.message.role != "assistant":
        return
    voice, speaker = Voice.ASIDE if admitted.calling else Voice.SPEECH, admitted.speaker
    if limit := answer_limit(admitted, history, index, work):
        text, tokens, is_all = start_of(admitted, limit, work)
        if text:
            yield Fact(voice, text, tokens, (index, 0), Tier.EXCERPT, index, speaker, closes=is_all)
        is_answered = not is_all and index in leans_on(history, index + 1, work)
        if is_answered and (offer := offer_in(spoken(admitted)[len(text) :])):
            tokens = work.count(offer) + offer.count("\n")
            yield Fact(voice, offer, tokens, (index, _OFFER), Tier.DETAIL, index, speaker, opens=False)
    elif text := work.note(aside_of, admitted):
        yield Fact(voice, text, work.count(text), (index, 0), Tier.DETAIL, index - len(history), speaker)


def _tied(facts: list[Fact], history: History, work: Work) -> list[Fact]:
    """Each needs the messages that its own is tied to. What is sure to be in view makes them as sure as it can."""
    by_message: dict[int, list[Fact]] = {}
    for fact in facts:
        by_message.setdefault(fact.position[0], []).append(fact)

    def ends_of(indexes: list[int]) -> list[Position]:
        return [fact.position for index in indexes for fact in by_message.get(index, ())[-2:]]

    promoted = set(ends_of(leans_on(history, len(history) - 1, work)))
    needs = {}
    for index, own in by_message.items():
        if own[0].tier is Tier.TYPED:
            promoted.update(ends_of(leans_on(history, index, work)))
        elif own[0].tier <= Tier.EXCERPT:
            needs[index] = tuple(ends_of(tied_with(history, index, work)))
        takes_back = lean_of(history[index].admitted, work).may_take_back
        if takes_back and min(leans_on(history, index, work), default=index) < facts[0].position[0]:
            promoted.update(ends_of([index]))  # an earlier section has quoted what it takes back

    tied = []
    for fact in facts:
        if fact.position in promoted and fact.tier >= Tier.CONDITION:
            fact = replace(fact, tier=Tier.CONDITION, score=_SURE)
        tied.append(replace(fact, needs=(*fact.needs, *needs.get(fact.position[0], ()))))
    return tied
