"""BM25 over a sequence of passages, where a passage also gains from its neighbours."""

import math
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
    postings: dict[str, dict[int, int]] = {}
    for index, terms in enumerate(passages):
        for term in query.intersection(terms):
            postings.setdefault(term, {})[index] = terms[term]
    # A fixed order of additions, so that every process gets the same floats.
    scores = scored([postings[term] for term in sorted(postings)], list(map(len, passages)))
    return [scores.get(index, 0.0) for index in range(len(passages))]


def scored(postings: Sequence[dict[int, int]], lengths: Sequence[int]) -> dict[int, float]:
    """The passages that hold any term. `postings` has, for each term, how often each passage holds it."""
    scores: dict[int, float] = {}
    mean_length = sum(lengths) / max(len(lengths), 1)
    for holders in postings:
        weight = rarity(len(holders), len(lengths))
        for index, count in holders.items():
            damping = _K1 * (1 - _B + _B * lengths[index] / mean_length)
            scores[index] = scores.get(index, 0.0) + weight * count * (_K1 + 1) / (count + damping)
    return scores


def rarity(holders: int, passages: int) -> float:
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
