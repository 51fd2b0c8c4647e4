"""A withdrawal, a "no" or "the second one" stays beside what it answers, or both go.

The signals need no word list where they can: how short a message is, and how briefly it was acknowledged.
"""

import re

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.steps.summary.fact import Fact, Kind, Rank
from trimline.steps.summary.quotes import WHOLE, Quote
from trimline.text import conditions
from trimline.text.small_talk import is_small_talk
from trimline.text.spans import sentence_spans, sentences

_BARE = 12  # tokens, up to which a message may say nothing by itself
_SHORT = 60  # tokens, up to which a message may take back the one before
_ACKNOWLEDGEMENT = 14  # tokens of a message
_OFFER = 600  # characters at the end of a reply that hold its question
_CONTEXT = 10_000  # the place of such an ending, after any sentence
_LIST_ITEM = re.compile(r"^[ \t]{0,4}(?:[-*•] |\**\(?\d{1,2}[.)]|[A-Ea-e][.)] |[①-⑨]|\|).*\w.*", re.MULTILINE)
_LONGEST_ITEM, _MOST_ITEMS = 110, 10


def tie_replies(said: list[tuple[Fact, Quote]], history: History, start: int, end: int, work: Work) -> list[Fact]:
    """The message at `end` stays in view, so what it answers must not be the one thing missing."""
    facts: dict[int, list[Fact]] = {}
    for fact, _ in said:
        facts.setdefault(fact.position[0], []).append(fact)
    cued = {fact.position[0] for fact, quote in said if quote.strength >= conditions.FIRM}
    replies = sorted(entry.original.tokens for entry in history[:end] if _is_reply(entry.admitted))
    usual = replies[len(replies) * 3 // 4] if replies else 0
    for index in range(start, end + 1):
        admitted = history[index].admitted
        if not admitted.by_person or not (text := "\n".join(admitted.own_words).strip()):
            continue
        if ordered := index + 1 < end and _is_acknowledged(text, history[index + 1].admitted, usual):
            for fact in [fact for fact in facts.get(index, ()) if fact.rank][-3:]:
                fact.rank, fact.kind = max(fact.rank, Rank.IDENTITY + fact.rank / 20), Kind.CONDITION
        if not index or len(text) > 8 * _SHORT or (tokens := work.count(text)) > _SHORT:
            continue
        previous = history[index - 1].admitted
        is_bare = tokens <= _BARE and not conditions.asks(text)
        is_answer = conditions.points(text) or conditions.objects(text) or (is_bare and _offers(previous, text))
        answered = _offer(previous, index - 1, facts) if is_answer else []
        # "You're right" is worth no room by itself, but if it is quoted, so is what it agreed with.
        context = _offer(previous, index - 1, facts) if is_bare and index < end and _agrees(text) else []
        before = facts.get(_previous_words(history, index), [])
        is_plain = not (conditions.asks(text) or is_small_talk(text) or index in cued)
        weak = is_plain and not answered and (tokens <= _BARE // 2 or (ordered and tokens <= 2 * _BARE))
        takes_back = weak or (conditions.revises(text) and conditions.leans_on(text))
        needed = [*answered, *(before[-2:] if takes_back else ())]
        if index == end:
            for fact in needed:
                fact.rank = max(fact.rank, Rank.RULE + 20)
            continue
        if answered and index not in facts:
            facts[index] = [Fact(Kind.SAID, text, Rank.FILLER, (index, 0), admitted.speaker)]
        # The next word after a rule may take it back, in words that no list holds.
        after_a_rule = is_plain and any(fact.rank >= Rank.IDENTITY and fact.kind is Kind.CONDITION for fact in before)
        corrects = takes_back or conditions.revises(text) or conditions.objects(text)
        changed = [
            *(before if corrects or after_a_rule else ()),
            *(facts.get(index - 1, ()) if answered or corrects else ()),
        ]
        for fact in facts.get(index, ()):
            fact.rank = max(fact.rank, _rank_as_answer(text, answered))
            fact.needs += tuple(each.position for each in (*needed, *context))
            for each in changed if fact.rank or corrects else ():
                each.needs += (fact.position,)
                if each.position[0] < start:  # an earlier section may have quoted it
                    fact.rank = max(fact.rank, each.rank)
    return [fact for each in facts.values() for fact in each]


def _is_reply(admitted: Admitted) -> bool:
    return admitted.message.role == "assistant" and not admitted.calling


def _previous_words(history: History, index: int) -> int:
    """In a group, the same person's, if they spoke just before."""
    name, earlier = history[index].original.name, history[index - 1].last_user
    near = (i for i in range(earlier, max(earlier - 6, -1), -1) if history[i].admitted.by_person)
    return next((i for i in near if history[i].original.name == name), earlier)


def _is_acknowledged(text: str, reply: Admitted, usual: int) -> bool:
    """An assistant that talks at length says "Noted" to an order, in any language."""
    brief = _is_reply(reply) and reply.message.tokens <= min(_ACKNOWLEDGEMENT, usual / 2)
    return brief and not conditions.asks(text) and not conditions.asks(reply.message.text)


def _agrees(text: str) -> bool:
    words = text.split()
    return len(words) <= 2 or is_small_talk(words[0]) or words[0].endswith(",") or conditions.refers_back(text)


def _offers(previous: Admitted, answer: str) -> bool:
    reply = previous.message.text
    return conditions.asks(reply) or (len(_LIST_ITEM.findall(reply[:20_000])) > 1 and not is_small_talk(answer))


def _offer(previous: Admitted, index: int, facts: dict[int, list[Fact]]) -> list[Fact]:
    """The question, the proposal or the list of choices that a reply holds."""
    reply = previous.message.text.strip()
    if not _is_reply(previous) or not reply:
        return []
    items = _LIST_ITEM.findall(reply[:20_000])
    offer = Fact(Kind.SAID, reply, 0, (index, 0), previous.speaker)
    if previous.message.tokens > WHOLE:
        lines = (
            [_clipped(item.strip()) for item in items[:_MOST_ITEMS]]
            if len(items) > 1
            else sentences(reply[:_OFFER])[:1]
        )
        ending = reply[-_OFFER:]
        ending = ending[[*sentence_spans(ending)][-1][0] :].strip()
        lines += [] if ending in lines[-1] else ["…", ending]
        offer = Fact(Kind.SAID, "\n".join(lines), 0, (index, _CONTEXT), previous.speaker, opens=False)
    of_message = facts.setdefault(index, [])
    if not (same := [fact for fact in of_message if fact.position == offer.position]):
        of_message.append(offer)
    return same or [offer]


def _clipped(item: str) -> str:
    return item if len(item) <= _LONGEST_ITEM else f"{item[:_LONGEST_ITEM].rpartition(' ')[0]} …"


def _rank_as_answer(text: str, answered: list[Fact]) -> float:
    if not answered:
        return 0
    if conditions.strength(f"{answered[0].text[-200:].rstrip('?？')} {text}.") >= conditions.FIRM:
        return Rank.RULE
    return Rank.IDENTITY if conditions.points(text) or conditions.objects(text) else Rank.RECAP
