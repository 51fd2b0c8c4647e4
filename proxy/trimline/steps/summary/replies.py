"""A withdrawal, a "no" or "the second one" stays beside what it answers, or both go.

The signals need no word list where they can: how short a message is, and how briefly it was acknowledged.
"""

import re

from trimline.steps.state import Admitted, History
from trimline.steps.summary.fact import Fact, Kind, Rank
from trimline.steps.summary.quotes import WHOLE, Quote
from trimline.steps.work import Work
from trimline.text import conditions
from trimline.text.small_talk import is_small_talk
from trimline.text.spans import sentence_spans

_BARE = 12  # tokens, up to which a message says nothing by itself
_SHORT = 40  # tokens, up to which a message may take back the one before
_ACKNOWLEDGEMENT = 10  # tokens
_OFFER = 600  # characters at the end of a reply that hold its question or its list
_CONTEXT = 10_000  # the place of such an ending, after any sentence
_LIST_ITEM = re.compile(r"^\s{0,4}(?:[-*•]|\(?\d{1,2}[.)]|[A-Ea-e][.)]|[①-⑨])\s*\S.*", re.MULTILINE)
_LONGEST_ITEM, _MOST_ITEMS = 110, 10


def tie_replies(said: list[tuple[Fact, Quote]], history: History, start: int, end: int, work: Work) -> list[Fact]:
    facts: dict[int, list[Fact]] = {}
    for fact, _ in said:
        facts.setdefault(fact.position[0], []).append(fact)
    replies = [entry.original.tokens for entry in history[:end] if _is_reply(entry.admitted)]
    usual = sorted(replies)[len(replies) // 2] if replies else 0
    for index in range(start, end + 1):
        admitted = history[index].admitted
        if admitted.message.role != "user" or not (text := "\n".join(admitted.own_words).strip()):
            continue
        own = facts.get(index, []) if index < end else []
        if index + 1 < end and _is_acknowledged(text, history[index + 1].admitted, usual):
            for fact in own[-3:]:
                fact.rank, fact.kind = max(fact.rank, Rank.IDENTITY + fact.rank / 20), Kind.CONDITION
        if index and len(text) < 8 * _SHORT and (tokens := work.count(text)) <= _SHORT:
            _tie(index, text, tokens, facts, history, in_view=index == end)
    return [fact for each in facts.values() for fact in each]


def _is_reply(admitted: Admitted) -> bool:
    return admitted.message.role == "assistant" and not admitted.message.calls


def _is_acknowledged(text: str, reply: Admitted, usual: int) -> bool:
    """An assistant that talks at length says "Noted" to an order, in any language."""
    brief = _is_reply(reply) and reply.message.tokens <= min(_ACKNOWLEDGEMENT + 4, usual / 2.5)
    return brief and not conditions.asks(text) and not conditions.asks(reply.message.text)


def _tie(index: int, text: str, tokens: int, facts: dict[int, list[Fact]], history: History, in_view: bool) -> None:
    previous, asks, withdraws = history[index - 1].admitted, conditions.asks(text), conditions.revises(text)
    needed: list[Fact] = []
    rank: float = 0
    points = conditions.points(text)
    if _is_reply(previous) and (points or (tokens <= _BARE and not asks)) and (offer := _offer(previous, index - 1)):
        strength = max(conditions.strength(text), conditions.strength(f"{offer.text[-200:].rstrip('?？')} {text}"))
        if points or conditions.asks(offer.text):
            needed.append(_among(facts, offer))
            rank = Rank.RULE if strength >= conditions.FIRM else Rank.IDENTITY if points else Rank.USER_VALUE
    earlier = facts.get(history[index - 1].last_user, [])
    is_firm = any(fact.rank >= Rank.RULE and fact.kind is Kind.CONDITION for fact in earlier)
    own = facts.get(index, [])
    plain = not asks and not is_small_talk(text) and not any(fact.kind is Kind.CONDITION for fact in own)
    takes_back = (withdraws and conditions.leans_on(text)) or (not needed and plain and tokens <= _BARE // 2)
    if takes_back:
        needed += earlier[-2:]
    if in_view:  # what it answers must not be the one thing missing
        for fact in needed:
            fact.rank = max(fact.rank, Rank.RULE + 20)
        return
    if needed and not own:
        own = facts[index] = [Fact(Kind.SAID, text, Rank.FILLER, (index, 0), history[index].original.speaker)]
    for fact in own:
        fact.needs += tuple(each.position for each in needed)
        fact.rank = max(fact.rank, rank)
        # The next word after a rule may take it back, in words that no list holds.
        if takes_back or withdraws or (is_firm and plain and fact.rank):
            for each in earlier:
                each.needs += (fact.position,)
                fact.rank = max(fact.rank, each.rank)


def _offer(reply: Admitted, index: int) -> Fact | None:
    """The question or the list of choices that a reply ends in."""
    text, speaker = reply.message.text.strip(), reply.message.speaker
    items = _LIST_ITEM.findall(text[:20_000])
    if not (conditions.asks(text) or len(items) > 1 or reply.message.tokens <= WHOLE):
        return None
    if reply.message.tokens <= WHOLE:
        return Fact(Kind.SAID, text, 0, (index, 0), speaker)
    ending = text[-_OFFER:]
    lines = [
        item.strip() if len(item) <= _LONGEST_ITEM else f"{item[:_LONGEST_ITEM].rpartition(' ')[0]} …" for item in items
    ]
    lines = [*lines[:_MOST_ITEMS], "…"] if len(lines) > _MOST_ITEMS else lines
    lines += [ending[[*sentence_spans(ending)][-1][0] :].strip()] if conditions.asks(text) else []
    return Fact(Kind.SAID, "\n".join(lines), 0, (index, _CONTEXT), speaker, opens=False, closes=conditions.asks(text))


def _among(facts: dict[int, list[Fact]], new: Fact) -> Fact:
    """The fact at that position, which is `new` unless there was one."""
    of_message = facts.setdefault(new.position[0], [])
    if not (same := [fact for fact in of_message if fact.position == new.position]):
        of_message.append(new)
    return same[0] if same else new
