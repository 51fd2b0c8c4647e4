"""Picks the passages that best match a question, and writes them as one block.

A place is the position of a passage in the index. A passage is hidden if the model no longer sees it.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from trimline.steps import notices
from trimline.steps.recall.near_misses import near_misses
from trimline.steps.recall.passages import Index, Passage
from trimline.steps.ties import changes_subject
from trimline.text.ranking import bm25, query_terms, rarity, scored
from trimline.text.terms import term_counts
from trimline.text.tokens import TokenCounter

_NEIGHBOUR_SHARES = (0.5, 0.35, 0.2, 0.1)  # of a match's score, lent to the passages 1, 2, 3 and 4 places away
_SHARES = (*reversed(_NEIGHBOUR_SHARES), 1, *_NEIGHBOUR_SHARES)
_MOST_MATCHES = 80  # only the best matches are ranked and lend to their neighbours, which bounds the work
_SHARPNESS = 1.3  # the power that scores are raised to, so that one good match outranks a run of weak ones
_DATE_WEIGHT = 0.4  # how much a passage gains from a date that matches the question
_WEAKEST = 0.07  # the share of the best score below which a passage is noise
_MOST_CHANGES = 50  # only the user's latest changes are compared with each match, which bounds the work
_NEAR = 2  # passages over which a date that is only mentioned still counts as near
_JOINT_TOKENS = 2  # allowed for the line break, and any "…", before a passage
# The budget is scaled from nothing to the whole by the best hidden match, as a share of the best in view, and again
# by its share of a perfect match: small talk matches something in any long history, but little of itself.
_BESIDE_THE_VIEW = (0.1, 0.5)
_OF_A_PERFECT_MATCH = (0.21, 0.47)
# Recall that lasts one turn is scaled only if even its best match holds very little of the question's rarest terms.
_WEAK_MATCH = (0.05, 0.2)
_MAX_KEY_TERMS = 15

_date_terms = functools.lru_cache(maxsize=4096)(term_counts)


class Excerpts(NamedTuple):
    block: str
    texts: Sequence[str]
    tokens: int


_NOTHING = Excerpts("", (), 0)


def search(
    index: Index, is_hidden: Callable[[int], bool], question: str, budget: int, counter: TokenCounter, *, sparing: bool
) -> Excerpts:
    """If `sparing`, the less the hidden passages stand out, the less comes back."""
    passages = index.passages
    query = query_terms(question)
    postings = [index.holders(term) for term in sorted(query)]
    matches = scored(postings, [passage.length for passage in passages])
    if not any(map(is_hidden, matches)):
        return _NOTHING
    misses = near_misses(index, question, query, postings)
    matches = {place: score for place, score in matches.items() if place not in misses}
    hidden = {place: score for place, score in matches.items() if is_hidden(place)}
    if not hidden:
        return _NOTHING

    weights = sorted([rarity(len(holders), len(passages)) for holders in postings], reverse=True)
    if sparing:
        budget = _spared(budget, matches, hidden, perfect=sum(weights))
    else:
        budget = int(budget * _ramp(max(hidden.values()) / sum(weights[:_MAX_KEY_TERMS]), *_WEAK_MATCH))
    room = budget - counter.count(notices.RECALL_OPEN + notices.RECALL_CLOSE)
    if room <= 0:
        return _NOTHING

    ranking = [place for place in _ranked(matches if sparing else hidden, passages, query) if place not in misses]
    groups = _groups_that_fit(index, ranking, is_hidden, room, counter)
    return _written_within(budget, index, groups, counter)


def _spared(budget: int, matches: dict[int, float], hidden: dict[int, float], perfect: float) -> int:
    """The part of the budget that the hidden matches earn. They get all of it if nothing in view matches."""
    best_in_view = max([matches[place] for place in matches.keys() - hidden.keys()], default=0)
    if not best_in_view:
        return budget
    best_hidden = max(hidden.values())
    beside_the_view = _ramp(best_hidden / best_in_view, *_BESIDE_THE_VIEW)
    of_a_perfect_match = _ramp(best_hidden / perfect, *_OF_A_PERFECT_MATCH)
    return int(budget * beside_the_view * of_a_perfect_match)


def _ramp(value: float, low: float, high: float) -> float:
    """0 up to `low`, 1 from `high`, and a straight line between them."""
    return min(max(value - low, 0) / (high - low), 1)


def _ranked(matches: dict[int, float], passages: Sequence[Passage], query: frozenset[str]) -> list[int]:
    """Places, the best first, by their own scores and what their neighbours and their dates add."""
    scores = _with_neighbours(matches, len(passages))
    scores = _with_dates(scores, passages, query)
    least = _WEAKEST * max(scores.values())
    strong = [place for place, score in scores.items() if score > least]
    return sorted(strong, key=scores.__getitem__, reverse=True)


def _with_neighbours(matches: dict[int, float], passage_count: int) -> dict[int, float]:
    """An answer seldom repeats its question, but it stands near it."""
    scores: dict[int, float] = {}
    best_first = sorted(matches, key=matches.__getitem__, reverse=True)
    for place in best_first[:_MOST_MATCHES]:
        sharpened = matches[place] ** _SHARPNESS
        for neighbour, share in enumerate(_SHARES, place - len(_NEIGHBOUR_SHARES)):
            if 0 <= neighbour < passage_count:
                scores[neighbour] = scores.get(neighbour, 0) + share * sharpened
    return scores


def _with_dates(scores: dict[int, float], passages: Sequence[Passage], query: frozenset[str]) -> dict[int, float]:
    """A question that names a month or a day favours what was said then."""
    dates = list(dict.fromkeys([passage.stamp for passage in passages]))
    if not any(dates):
        return scores
    date_scores = dict(zip(dates, bm25(query, list(map(_date_terms, dates))), strict=True))
    return {place: score * (1 + _DATE_WEIGHT * date_scores[passages[place].stamp]) for place, score in scores.items()}


def _groups_that_fit(
    index: Index, ranking: Iterable[int], is_hidden: Callable[[int], bool], room: int, counter: TokenCounter
) -> list[list[int]]:
    """Each group is a hidden passage with its context, and is taken whole or not at all. No text is taken twice."""
    passages = index.passages
    changes = _latest_changes(index)
    groups = []
    taken_texts: set[str] = set()
    paid_dates = {""}  # having no date costs nothing
    for place in ranking:
        passage = passages[place]
        if passage.tokens + _JOINT_TOKENS > room or not is_hidden(place) or index.text_of(place) in taken_texts:
            continue
        group = [at for at in _with_context(index, place, changes) if index.text_of(at) not in taken_texts]
        new_dates = {_date_of(passages, at) for at in group} - paid_dates
        cost = sum([passages[at].tokens + _JOINT_TOKENS for at in group]) + sum(map(counter.count, new_dates))
        if cost <= room:
            groups.append(group)
            taken_texts.update(map(index.text_of, group))
            paid_dates |= new_dates
            room -= cost
    return groups


def _latest_changes(index: Index) -> dict[int, set[str]]:
    """The places where the user changes something, each with its terms."""
    places = [place for place, passage in enumerate(index.passages) if passage.revises]
    return {place: index.terms_of(place) for place in places[-_MOST_CHANGES:]}


def _with_context(index: Index, place: int, changes: dict[int, set[str]]) -> list[int]:
    """A passage comes back with the messages that it is tied to, and the user's latest change to its subject."""
    tied = [at for message in index.tied(index.messages[place]) for at in index.places_of(message)[-1:]]
    subject = index.terms_of(place) if changes else set()
    later = [at for at, terms in changes.items() if at > place and changes_subject(terms, subject)]
    return [place, *tied, *later[-1:]]


def _written_within(budget: int, index: Index, groups: list[list[int]], counter: TokenCounter) -> Excerpts:
    """The groups' costs were estimates, so the weakest go until the block itself fits."""
    for count in range(len(groups), 0, -1):
        chosen = sorted({place for group in groups[:count] for place in group})
        block = _block(index, chosen)
        tokens = counter.count(block)
        if tokens <= budget:
            return Excerpts(block, list(map(index.text_of, chosen)), tokens)
    return _NOTHING


def _date_of(passages: Sequence[Passage], place: int) -> str:
    """When it was said, or else a date that was named just before. One that names a date itself needs none."""
    passage = passages[place]
    if passage.stamp:
        return passage.stamp
    if passage.mention:
        return ""
    for earlier in reversed(passages[max(place - _NEAR, 0) : place]):
        if earlier.mention:
            return f"near a mention of {earlier.mention}"
    return ""


def _block(index: Index, chosen: list[int]) -> str:
    """A line for each passage. A date stands where it changes, and "…" where passages were skipped."""
    lines = [notices.RECALL_OPEN]
    shown_date = ""
    previous = -1
    for place in chosen:
        date = _date_of(index.passages, place)
        after_gap = place != previous + 1
        if date != shown_date and (date or after_gap):
            lines.append(f"({date or 'later'})")
            shown_date = date
        elif after_gap and previous >= 0:
            lines.append("…")
        lines.append(f"{index.passages[place].speaker}: {notices.quoted(index.text_of(place))}")
        previous = place
    lines.append(notices.RECALL_CLOSE)
    return "\n".join(lines)
