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
from trimline.steps.ties import (
    LIST_ITEM,
    closing_question,
    is_short_reply,
    lean_of,
    leans_on,
    needs_only_the_question,
    tied_with,
)
from trimline.text.cues import is_pleasantry
from trimline.text.spans import sentence_spans

_QUESTION = 1  # the place of a closing question that follows the rest of its message
_OFFER = 10_000  # the place of an answer's ending, after its start and a gap
_SURE = 100  # a score above that of any condition
_AFTER_THE_REPLIES = -1  # a score below that of any reply
_MAX_LEAD_TOKENS = 10  # before a closing question, up to which the message stays in one piece


def speech_in_full(history: History, indexes: Sequence[int], work: Work) -> list[Fact]:
    """Return a fact for all that each message says, on both sides."""
    return [fact for index in indexes for fact in _whole(history, index, work)]


def spoken_facts(history: History, indexes: Sequence[int], room: int, work: Work, longer_by: int = 0) -> list[Fact]:
    """Return the facts of the messages at `indexes`, for about `room` tokens.

    The last message of `history` stays in view. Each answer may be `longer_by` so many tokens than usual.
    """
    typed = [fact for index in indexes if history[index].admitted.by_person for fact in _whole(history, index, work)]
    said = [fact for index in indexes for fact in _by_the_model(history, index, longer_by, work)]
    if cost_of([*typed, *said]) > room:
        said = [part for fact in said for part in _with_its_question_apart(fact, history, work)]

    # Under `auto` the room is reckoned from the typed words, which must not give way to the model's questions.
    for_questions = _cost_of_questions(said, history, work) if work.policy.has_fixed_limit else 0
    if typed and cost_of(typed) + for_questions > room:
        typed = excerpts_of(history, [fact.position[0] for fact in typed], room, for_questions, work)
    facts = sorted([*typed, *said], key=lambda fact: fact.position)
    if cost_of([fact for fact in facts if fact.tier <= Tier.EXCERPT]) > room:
        facts = by_news(facts, history, work)
    return _tied(facts, history, work)


def _whole(history: History, index: int, work: Work) -> Iterator[Fact]:
    admitted = history[index].admitted
    if text := spoken(admitted):
        voice = Voice.ASIDE if admitted.calling else Voice.SPEECH
        tier = Tier.TYPED if admitted.by_person else Tier.EXCERPT
        yield Fact(voice, text, spoken_tokens(admitted, text, work), (index, 0), tier, index, admitted.speaker)


def _by_the_model(history: History, index: int, longer_by: int, work: Work) -> Iterator[Fact]:
    admitted = history[index].admitted
    if admitted.message.role != "assistant":
        return
    voice, speaker = Voice.ASIDE if admitted.calling else Voice.SPEECH, admitted.speaker
    if limit := answer_limit(admitted, history, index, work):
        text, tokens, is_all = start_of(admitted, limit + longer_by, work)
        if text:
            yield Fact(voice, text, tokens, (index, 0), Tier.EXCERPT, index, speaker, closes=is_all)
        is_answered = not is_all and index in leans_on(history, index + 1, work)
        if is_answered and (offer := offer_in(spoken(admitted)[len(text) :])):
            tokens = work.count(offer) + offer.count("\n")
            yield Fact(voice, offer, tokens, (index, _OFFER), Tier.DETAIL, index, speaker, opens=False)
    elif text := work.note(aside_of, admitted):
        yield Fact(voice, text, work.count(text), (index, 0), Tier.DETAIL, index - len(history), speaker)


def _with_its_question_apart(fact: Fact, history: History, work: Work) -> list[Fact]:
    """Split a whole answer before its closing question, so that a short reply can stay with that question alone."""
    index = fact.position[0]
    if not (fact.is_whole and fact.tokens > _MAX_LEAD_TOKENS and is_short_reply(history, index + 1, work)):
        return [fact]
    question = _question_with_choices(fact.text)
    lead, tokens = fact.text.removesuffix(question).rstrip(), work.count(question) + question.count("\n")
    if not question or fact.tokens - tokens <= _MAX_LEAD_TOKENS:
        return [fact]
    return [
        replace(fact, text=lead, tokens=fact.tokens - tokens, closes=False),
        replace(fact, text=question, tokens=tokens, position=(index, _QUESTION), tier=Tier.DETAIL, opens=False),
    ]


def _question_with_choices(text: str) -> str:
    """Return the end of a text from its question on. A list of choices comes with the sentence that introduces it."""
    if not (item := LIST_ITEM.search(text)):
        return closing_question(text)
    starts = [start for start, _ in sentence_spans(text, 0, len(text[: item.start()].rstrip()))]
    return text[max(starts, default=0) :].lstrip()


def _leads_up_to_a_yes(fact: Fact, history: History, work: Work) -> bool:
    """Return whether it is the text before a question whose reply, such as "Yes", may be about that text too."""
    reply = fact.position[0] + 1
    is_lead = not fact.closes and is_short_reply(history, reply, work)
    return is_lead and not needs_only_the_question(history, reply, work)


def _cost_of_questions(said: list[Fact], history: History, work: Work) -> int:
    endings = {fact.position[0]: fact for fact in said}
    return cost_of([fact for index, fact in endings.items() if is_short_reply(history, index + 1, work)])


def _tied(facts: list[Fact], history: History, work: Work) -> list[Fact]:
    """Each needs the messages that its own is tied to. What is sure to be in view makes them as sure as it can."""
    by_message: dict[int, list[Fact]] = {}
    for fact in facts:
        by_message.setdefault(fact.position[0], []).append(fact)

    def ends_of(indexes: list[int], needed_by: int) -> list[Position]:
        count = 1 if is_short_reply(history, needed_by, work) else 2
        return [fact.position for index in indexes for fact in by_message.get(index, ())[-count:]]

    last = len(history) - 1
    promoted = set(ends_of(leans_on(history, last, work), last))
    needs = {}
    answered = {}
    for index, own in by_message.items():
        if own[0].tier is Tier.TYPED:
            if not is_pleasantry(spoken(history[index].admitted)):
                promoted.update(ends_of(leans_on(history, index, work), index))
        elif own[0].tier <= Tier.EXCERPT:
            needs[index] = tuple(ends_of(tied_with(history, index, work), index))
        if is_short_reply(history, index, work):  # without the reply, its question would look unanswered
            answered[index - 1] = own[0].position
        takes_back = lean_of(history[index].admitted, work).may_take_back
        if takes_back and min(leans_on(history, index, work), default=index) < facts[0].position[0]:
            promoted.update(ends_of([index], index))  # an earlier section has quoted what it takes back

    tied = []
    for fact in facts:
        index = fact.position[0]
        ending = by_message[index][-1].position
        if fact.position in promoted and fact.tier >= Tier.CONDITION:
            fact = replace(fact, tier=Tier.CONDITION, score=_SURE)
        elif (index in answered or ending in promoted) and _leads_up_to_a_yes(fact, history, work):
            fact = replace(fact, tier=Tier.REPLY, score=_AFTER_THE_REPLIES, needs=(ending,))
        reply = [answered[index]] if fact.closes and index in answered else []
        tied.append(replace(fact, needs=(*fact.needs, *needs.get(index, ()), *reply)))
    return tied
