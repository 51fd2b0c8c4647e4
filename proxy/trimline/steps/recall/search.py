"""Picks the passages that best match a question, and writes them as one block."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trimline.steps import notices
from trimline.steps.recall.passages import Index, Passage
from trimline.text.ranking import bm25, query_terms, rarity, scored
from trimline.text.terms import term_counts
from trimline.text.tokens import TokenCounter

_NEIGHBOUR_SHARES = (0.5, 0.35, 0.2, 0.1)
_SHARES = (*reversed(_NEIGHBOUR_SHARES), 1, *_NEIGHBOUR_SHARES)
_SHARPNESS = 1.3  # so that one good match outranks a run of weak ones
_WEAKEST = 0.07  # of the best score
_SAME_SUBJECT, _MOST_CHANGES = 4, 50  # a quarter of its words
_MOST_MATCHES = 80  # that lend their neighbours a share
_NEAR = 2  # passages over which a date that is only mentioned still counts as near
# The budget is scaled from nothing to the whole by the best hidden match, as a share of the best in view, and again
# by its share of a perfect match: small talk matches something in any long history, but little of itself.
_BESIDE_THE_VIEW, _OF_A_PERFECT_MATCH = (0.1, 0.5), (0.21, 0.47)

_date_terms = functools.lru_cache(maxsize=4096)(term_counts)


class Excerpts(NamedTuple):
    block: str
    texts: Sequence[str]
    tokens: int


def search(
    index: Index, is_hidden: Callable[[int], bool], question: str, budget: int, counter: TokenCounter, *, sparing: bool
) -> Excerpts:
    """If `sparing`, the less the hidden passages stand out, the less comes back."""
    passages, query = index.passages, query_terms(question)
    postings = [index.holders(term) for term in sorted(query)]
    own = scored(postings, [passage.length for passage in passages])
    hidden = {place: score for place, score in own.items() if is_hidden(place)}
    if not hidden:
        return Excerpts("", (), 0)
    if sparing and (in_view := max([own[place] for place in own.keys() - hidden.keys()], default=0)):
        best, perfect = max(hidden.values()), sum([rarity(len(holders), len(passages)) for holders in postings])
        budget = int(budget * _ramp(best / in_view, *_BESIDE_THE_VIEW) * _ramp(best / perfect, *_OF_A_PERFECT_MATCH))
    changes = [place for place, passage in enumerate(passages) if passage.revises][-_MOST_CHANGES:]
    subjects = {place: index.terms_of(place) for place in changes}
    groups: list[list[int]] = []
    texts: set[str] = set()
    dates = {""}
    left = budget - counter.count(notices.RECALL_OPEN + notices.RECALL_CLOSE)
    for place in _ranked(own if sparing else hidden, passages, query) if left > 0 else ():
        if passages[place].tokens + 2 > left or not is_hidden(place) or passages[place].text in texts:
            continue
        group = [at for at in _with_context(index, place, subjects) if at == place or passages[at].text not in texts]
        new_dates = {_date_of(passages, at) for at in group} - dates
        cost = sum([passages[at].tokens + 2 for at in group]) + sum(map(counter.count, new_dates))
        if cost <= left:
            groups.append(group)
            texts.update(passages[at].text for at in group)
            dates |= new_dates
            left -= cost
    while groups:
        chosen = sorted({at for group in groups for at in group})
        block = _block(passages, chosen)
        if (tokens := counter.count(block)) <= budget:
            return Excerpts(block, [passages[at].text for at in chosen], tokens)
        groups.pop()
    return Excerpts("", (), 0)


def _with_context(index: Index, place: int, changes: dict[int, set[str]]) -> list[int]:
    """A withdrawal or a bare answer comes back with the exchange before it, or neither does.

    So does the user's latest change to the same subject.
    """
    passages, own = index.passages, index.terms_of(place) if changes else set()
    later = [at for at in (place + 1, place + 2) if at < len(passages) and passages[at].leans]
    later += [at for at, terms in changes.items() if at > place and _SAME_SUBJECT * len(own & terms) >= len(own) > 0][
        -1:
    ]
    return [*range(max(place - 2, 0) if passages[place].leans else place, place), place, *later]


def _ramp(value: float, low: float, high: float) -> float:
    return min(max(value - low, 0) / (high - low), 1)


def _ranked(own: dict[int, float], passages: Sequence[Passage], query: frozenset[str]) -> list[int]:
    """By their own scores, with what their neighbours and their dates add: an answer seldom repeats its question."""
    scores: dict[int, float] = {}
    for place in sorted(own, key=own.__getitem__, reverse=True)[:_MOST_MATCHES]:
        sharpened = own[place] ** _SHARPNESS
        for at, share in enumerate(_SHARES, place - len(_NEIGHBOUR_SHARES)):
            if 0 <= at < len(passages):
                scores[at] = scores.get(at, 0) + share * sharpened
    dates = list(dict.fromkeys([passage.stamp for passage in passages]))
    if any(dates):  # a question that names a month or a day favours what was said then
        matches = dict(zip(dates, bm25(query, list(map(_date_terms, dates))), strict=True))
        scores = {at: score * (1 + 0.4 * matches[passages[at].stamp]) for at, score in scores.items()}
    least = _WEAKEST * max(scores.values())
    return sorted([at for at, score in scores.items() if score > least], key=scores.__getitem__, reverse=True)


def _date_of(passages: Sequence[Passage], index: int) -> str:
    if passages[index].stamp:
        return passages[index].stamp
    near = next((p.mention for p in reversed(passages[max(index - _NEAR, 0) : index + 1]) if p.mention), "")
    return "" if not near or passages[index].mention else f"near a mention of {near}"


def _block(passages: Sequence[Passage], chosen: list[int]) -> str:
    lines, shown, previous = [notices.RECALL_OPEN], "", -1
    for index in chosen:
        date = _date_of(passages, index)
        if date != shown and (date or index != previous + 1):
            lines.append(f"({date or 'later'})")
            shown = date
        elif previous >= 0 and index != previous + 1:
            lines.append("…")
        lines.append(f"{passages[index].speaker}: {notices.quoted(passages[index].text)}")
        previous = index
    return "\n".join([*lines, notices.RECALL_CLOSE])
