"""What is kept of a person's words where they do not all fit.

What they pasted goes first. If their own words are still too many, as in a long chat, their conditions come first,
and then their short replies with the questions. The rest competes with the model's answers by how much it says that is
new, and small talk comes last.
"""

from collections import Counter
from collections.abc import Hashable, Sequence

from msgspec.structs import replace

from trimline.fold.entry import History
from trimline.fold.work import Work
from trimline.steps.remarks import Remark, remark, remarks_of, spoken, whole_remark
from trimline.steps.summary.fact import Fact, Tier, Voice
from trimline.steps.summary.picking import cost_of
from trimline.steps.ties import changes_subject, is_short_reply
from trimline.text.conditions import Strength, asks
from trimline.text.cues import is_small_talk

CONTEXT = 40  # messages before a section, beside which its words are new or not
_COMMON = 4  # remarks. A term that more of them hold is the conversation's small change
_OWN_WORDS = 0.3  # the share of a condition's terms that must not be common, or it ranks last
_ACKNOWLEDGEMENT = 14  # tokens of a message
_OF_THE_ROOM = 0.5  # that the task which opened the conversation takes ahead of the rest
_SHORT_QUOTE = 20  # tokens added to each remark's length, so that a lone new word does not win
_PERSONAL = 1.7  # times as much, for what speakers say of themselves
_QUIET_SIDE = 1.5  # times as much at most, for the side that says less
_READ = 4000  # characters of a long quote


def excerpts_of(history: History, indexes: Sequence[int], room: int, for_questions: int, work: Work) -> list[Fact]:
    """Rank the messages at `indexes`, which a person typed. Of the room, their questions take `for_questions`."""
    said = [pair for index in indexes for pair in _divided(history, index, work)]
    if cost_of([fact for fact, each in said if not each.pasted]) + for_questions <= room:
        return [fact if each.pasted else replace(fact, tier=Tier.TYPED) for fact, each in said]
    replies = {index for index in indexes if is_short_reply(history, index, work)}
    said = _without_repeats(said, replies, history)
    facts = _conditions_first(said, _acknowledged(history, indexes), _common_terms(history, indexes[0], said, work))
    facts = [_as_a_reply(fact) if fact.position[0] in replies else fact for fact in facts]
    is_opening = not indexes[0] or history[indexes[0] - 1].last_user < 0
    return _task_first(facts, int(_OF_THE_ROOM * room)) if is_opening else facts


def by_news(facts: list[Fact], history: History, work: Work) -> list[Fact]:
    """Scores excerpts by their new words for each token, above all in the first person and from the quieter side."""
    volume: Counter[str] = Counter()
    for fact in facts:
        volume[fact.speaker] += fact.tokens
    mean = volume.total() / len(volume)
    seen = Counter([term for each in _context(history, facts[0].position[0], work) for term in _terms(each)])
    scored = []
    for fact in facts:
        if fact.tier <= Tier.EXCERPT:
            read = _remark_of(fact, history, work)
            terms = _terms(read)
            if fact.tier is Tier.EXCERPT and is_small_talk(fact.text):
                fact = replace(fact, score=0)
            elif fact.tier in (Tier.REPLY, Tier.EXCERPT):
                news = sum([(1 + seen[term]) ** -0.5 for term in terms]) / (fact.tokens + _SHORT_QUOTE)
                weight = (_PERSONAL if read.personal else 1) * min(mean / max(volume[fact.speaker], 1), _QUIET_SIDE)
                fact = replace(fact, score=news * weight)
            seen.update(terms)
        scored.append(fact)
    return scored


def _divided(history: History, index: int, work: Work) -> list[tuple[Fact, Remark]]:
    admitted = history[index].admitted
    text, remarks = spoken(admitted), remarks_of(admitted, work)
    said, place, end = [], 0, 0
    places = []
    for each in remarks:
        place += 2 if text[end : each.start].strip() else 1  # a place is skipped where text is
        places.append(place)
        tier, score = (Tier.PASTED, -min(each.start, len(text) - each.end)) if each.pasted else (Tier.EXCERPT, index)
        words = ("\n" if end and "\n" in text[end : each.start] else "") + text[each.start : each.end]
        needs = ((index, places[each.heading]),) if each.heading >= 0 else ()
        fact = Fact(Voice.SPEECH, words, each.tokens, (index, place), tier, score, admitted.speaker, needs=needs)
        said.append((replace(fact, opens=not each.start, closes=each.end == len(text)), each))
        end = each.end
    return said


def _without_repeats(said: list[tuple[Fact, Remark]], replies: set[int], history: History) -> list[tuple[Fact, Remark]]:
    """Keep only the latest of a repeated message, so that going back to an earlier choice reads as the last word.

    The same short reply to another question is not a repeat.
    """

    def meaning_of(fact: Fact) -> Hashable:
        index = fact.position[0]
        question = history[index - 1].original.digest if index in replies else None
        return fact.speaker, fact.text, question

    latest = {meaning_of(fact): fact for fact, _ in said}
    return [(fact, each) for fact, each in said if not fact.is_whole or latest[meaning_of(fact)] is fact]


def _as_a_reply(fact: Fact) -> Fact:
    return replace(fact, tier=min(fact.tier, Tier.REPLY))


def _conditions_first(said: list[tuple[Fact, Remark]], acknowledged: set[int], common: set[str]) -> list[Fact]:
    """A later change to the same subject may override a condition, so it ranks as high and is needed with it."""
    facts: list[Fact] = []
    conditions: dict[int, set[str]] = {}  # by place in `facts`, each with the terms that are its own
    for fact, each in said:
        terms = _terms(each)
        own = set(terms) - common
        strength = max(each.strength, Strength.RULE if fact.closes and fact.position[0] in acknowledged else 0)
        if strength and not each.pasted and (own or not terms):
            share = len(own) / max(len(terms), 1)
            score = share + (strength if share >= _OWN_WORDS or not terms else 0)
            changed = [place for place, subject in conditions.items() if each.revises and changes_subject(own, subject)]
            for place in changed:
                score = max(score, facts[place].score)
                facts[place] = replace(facts[place], needs=(*facts[place].needs, fact.position))
            if changed or strength >= Strength.RULE:
                conditions[len(facts)] = own
                fact = replace(fact, tier=Tier.CONDITION, score=score, is_condition=bool(changed))
        facts.append(replace(fact, is_condition=True) if each.strength >= Strength.RULE and not each.pasted else fact)
    return facts


def _task_first(facts: list[Fact], room: int) -> list[Fact]:
    opening = facts[0].position[0]
    for place, fact in enumerate(facts):
        room -= fact.tokens
        if room < 0 or fact.position[0] != opening:
            break
        if fact.tier in (Tier.REPLY, Tier.EXCERPT) and not is_small_talk(fact.text):
            facts[place] = replace(fact, tier=Tier.BRIEF, score=-place)
    return facts


def _acknowledged(history: History, indexes: Sequence[int]) -> set[int]:
    """An assistant that talks at length says "Noted" to an order, in any language."""
    replies = {index: history[index + 1].admitted for index in indexes}
    replies = {
        index: reply for index, reply in replies.items() if reply.message.role == "assistant" and not reply.calling
    }
    around = history[max(indexes[0] - CONTEXT, 0) :]
    lengths = sorted(entry.original.tokens for entry in around if entry.original.role == "assistant")
    brief = min(_ACKNOWLEDGEMENT, lengths[len(lengths) * 3 // 4] / 2) if lengths else 0
    short = [index for index, reply in replies.items() if reply.message.tokens <= brief]
    said = {index: spoken(history[index].admitted) for index in short if not asks(spoken(replies[index]))}
    return {index for index, text in said.items() if not (asks(text) or is_small_talk(text))}


def _common_terms(history: History, start: int, said: list[tuple[Fact, Remark]], work: Work) -> set[str]:
    """Chatter keeps to the same few words, however it varies them."""
    remarks = [*_context(history, start, work), *(each for _, each in said)]
    spread = Counter([term for each in remarks for term in _terms(each)])
    return {term for term, count in spread.items() if count > max(_COMMON, len(remarks) // CONTEXT)}


def _context(history: History, start: int, work: Work) -> list[Remark]:
    before = [entry.admitted for entry in history[max(start - CONTEXT, 0) : start] if not entry.pinned]
    return [each for admitted in before if not admitted.calling and (each := whole_remark(admitted, work))]


def _remark_of(fact: Fact, history: History, work: Work) -> Remark:
    whole = whole_remark(history[fact.position[0]].admitted, work) if fact.is_whole else None
    return whole or remark(fact.text, (0, min(len(fact.text), _READ)), fact.tokens, by_person=False)


def _terms(each: Remark) -> list[str]:
    """Return each term once. Numbers count, since two statements that differ in one are not repeats."""
    return list(dict.fromkeys(each.terms.split()))
