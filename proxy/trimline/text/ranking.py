"""BM25 over a sequence of passages, where a passage also gains from its neighbours."""

import math
from collections import Counter
from collections.abc import Sequence

from trimline.text.terms import term_counts

_K1, _B = 1.0, 0.4
_LONGEST_QUERY = 1200


def query_terms(question: str) -> frozenset[str]:
    """A long message asks its question at the start or the end."""
    if len(question) > _LONGEST_QUERY:
        question = f"{question[: _LONGEST_QUERY // 2]} {question[-_LONGEST_QUERY // 2 :]}"
    return frozenset(term_counts(question))


def bm25(query: frozenset[str], passages: Sequence[dict[str, int]]) -> list[float]:
    postings: dict[str, list[int]] = {}
    for index, terms in enumerate(passages):
        for term in query.intersection(terms):
            postings.setdefault(term, []).append(index)
    scores = [0.0] * len(passages)
    mean_length = sum(map(len, passages)) / max(len(passages), 1)
    for term in sorted(postings):  # a fixed order of additions, so that every process gets the same floats
        holders = postings[term]
        rarity = _rarity(len(holders), len(passages))
        for index in holders:
            terms = passages[index]
            damping = _K1 * (1 - _B + _B * len(terms) / mean_length)
            scores[index] += rarity * terms[term] * (_K1 + 1) / (terms[term] + damping)
    return scores


def perfect_score(query: frozenset[str], passages: Sequence[dict[str, int]]) -> float:
    """About what a passage that held every term once would score."""
    holders = Counter([term for terms in passages for term in query.intersection(terms)])
    return sum([_rarity(holders[term], len(passages)) for term in sorted(query)])


def _rarity(holders: int, passages: int) -> float:
    return math.log(1 + (passages - holders + 0.5) / (holders + 0.5))


def with_neighbours(scores: Sequence[float], shares: Sequence[float]) -> list[float]:
    """Add to each score `shares[d - 1]` of the scores at distance d: an answer seldom repeats its question."""
    total = list(scores)
    for distance, share in enumerate(shares, 1):
        padding = [0.0] * distance
        before, after = [*padding, *scores], [*scores[distance:], *padding]
        total = [own + share * (left + right) for own, left, right in zip(total, before, after, strict=False)]
    return total


def best_first(scores: Sequence[float], floor: float = 0.0) -> list[int]:
    """Indexes of the scores above `floor` times the best one."""
    least = floor * max(scores, default=0.0)
    return sorted([i for i, score in enumerate(scores) if score > least], key=scores.__getitem__, reverse=True)
