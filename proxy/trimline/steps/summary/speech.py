"""Facts from what was said: ranks each quote beside the rest, and ties it to what gives it sense."""

from collections import Counter

from trimline.fold.entry import History
from trimline.fold.work import Work
from trimline.steps.summary.fact import Fact, Kind, Position, Rank
from trimline.steps.summary.quotes import Quote, quotes_of
from trimline.steps.summary.replies import tie_replies
from trimline.text import conditions

_CHATTER = 4  # quotes that differ only in their digits
_NEWS = 80  # points for a quote that is all new words
_Said = list[tuple[Fact, Quote]]
_Terms = dict[Position, list[str]]


def spoken_facts(history: History, start: int, end: int, task_room: int, work: Work) -> list[Fact]:
    """For `history[start:end]`, with any earlier quotes that they need. `task_room` is in characters.

    What was said before counts, since it may be withdrawn here. So does the message at `end`, which stays in view.
    """
    said: _Said = []
    for index in range(end):
        admitted = history[index].admitted
        for quote in quotes_of(admitted, work):
            kind = (
                Kind.CONDITION
                if quote.strength >= conditions.CONDITION and quote.rank >= Rank.PREFERENCE
                else Kind.SAID
            )
            position, speaker = (index, quote.place), admitted.speaker
            said.append(
                (Fact(kind, quote.text, quote.rank, position, speaker, (), not quote.place, quote.closes), quote)
            )
    by_user = [pair for pair in said if history[pair[0].position[0]].admitted.by_person]
    terms = {fact.position: quote.terms.split() for fact, quote in said}
    spread = Counter([term for fact, _ in by_user for term in terms[fact.position]])
    common = max(4, len(by_user) // 40)
    rare = {fact.position: [term for term in terms[fact.position] if spread[term] <= common] for fact, _ in by_user}
    _favour_news(said, terms, rare, start, end)
    _favour_the_task(by_user, task_room)
    for fact, _ in by_user:
        # Typed beside a result, it cannot stay in view as the request: that result would lack its call.
        if fact.position[0] > history[end - 1].last_user:
            fact.rank = max(fact.rank, Rank.RULE + 10)
    chatter = _demote_repeats(said, start)
    _tie_revisions([pair for pair in by_user if pair[0].position not in chatter], terms, rare)
    facts = tie_replies(said, history, start, end, work)
    for fact in facts:
        if fact.position[0] < start:  # an earlier section had its chance to carry it
            fact.rank = 0
    return facts


def _favour_news(said: _Said, terms: _Terms, rare: _Terms, start: int, end: int) -> None:
    """New words count, above all in the first person and from the side that says less."""
    volume: Counter[str] = Counter()
    for fact, quote in said:
        volume[fact.speaker] += quote.tokens
    mean = sum(volume.values()) / max(len(volume), 1)
    seen: Counter[str] = Counter()
    for fact, quote in said:
        own = terms[fact.position]
        if fact.position[0] >= start:
            news = sum([1 / (1 + seen[term]) ** 0.5 for term in own]) / (quote.tokens + 20) * 3
            news *= (1.7 if quote.personal else 1) * min(mean / volume[fact.speaker], 1.5)
            if fact.rank >= Rank.PREFERENCE:
                fact.rank += 6 * min(news, 1)
            elif fact.rank >= Rank.FILLER:  # however new, it stays below what a person laid down
                points = fact.rank - Rank.FILLER + _NEWS * news
                fact.rank = Rank.FILLER + (Rank.TASK - Rank.FILLER) * points / (points + 40)
            fact.rank += 6 * (fact.position[0] - start) / (end - start)
        if fact.position in rare and own and Rank.PREFERENCE <= quote.rank <= Rank.RULE:
            # Chatter keeps to the same few words, however it varies them.
            fact.rank -= (fact.rank - Rank.FILLER) * 0.5 * (1 - len(rare[fact.position]) / len(own)) ** 2
        seen.update(own)


def _favour_the_task(by_user: _Said, room: int) -> None:
    for fact, quote in by_user:
        if room <= 0 or fact.position[0] != by_user[0][0].position[0]:
            return
        opening = Rank.RULE + 8 if quote.rank >= Rank.PREFERENCE else Rank.TASK
        fact.rank = max(fact.rank + 6, opening - quote.place / 10)
        room -= len(quote.text)


def _demote_repeats(said: _Said, start: int) -> set[tuple[int, int]]:
    """Only the latest of a repeated quote counts, so that going back to an earlier choice reads as the last word."""
    repeats = Counter([quote.shape for _, quote in said])
    last_of_shape = {quote.shape: fact for fact, quote in said}
    last_of_text = {(fact.speaker, fact.text): fact for fact, _ in said}
    seen, demoted = set(), set()
    for fact, quote in said:
        repeated = repeats[quote.shape]
        if (latest := last_of_text[fact.speaker, fact.text]) is not fact:
            latest.rank, fact.rank = max(latest.rank, fact.rank), 0
            demoted.add(fact.position)
            continue
        if repeated >= _CHATTER and quote.shape in seen and last_of_shape[quote.shape] is not fact:
            is_noise = repeated > 3 * _CHATTER and fact.kind is not Kind.CONDITION
            fact.rank = 0 if is_noise else Rank.FILLER + fact.rank / 10
            demoted.add(fact.position)
        seen.add(quote.shape)
    return demoted


def _tie_revisions(by_user: _Said, terms: _Terms, rare: _Terms) -> None:
    """A later word on the same subject may override an earlier one, so it must never be the first to go."""
    latest: dict[str, Fact] = {}
    for fact, quote in by_user:
        if fact.kind is not Kind.CONDITION and not quote.revises and not quote.strength:
            continue
        earlier = [latest[term] for term in rare[fact.position] if term in latest]
        if earlier and len(earlier) * (10 if quote.revises else 3) >= len(terms[fact.position]):
            fact.rank, fact.kind = max(fact.rank, max(each.rank for each in earlier) + 0.01), Kind.CONDITION
            if quote.revises:
                earlier[-1].needs += (fact.position,)
        if fact.kind is Kind.CONDITION:
            latest.update(dict.fromkeys(rare[fact.position], fact))
