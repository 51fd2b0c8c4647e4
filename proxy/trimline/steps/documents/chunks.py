"""Keeps the chunks of documents that best match a question, within a budget, and marks the gaps."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from trimline.fold.entry import Excerpt
from trimline.policy.kinds import Amount
from trimline.steps import notices
from trimline.text.documents import Piece, Role
from trimline.text.ranking import best_first, bm25, query_terms, with_neighbours
from trimline.text.spans import Span, clip
from trimline.text.terms import term_counts
from trimline.text.tokens import TokenCounter

SHORTEST = 600  # tokens of documents below which a miss would cost more than selecting saves
_LEAST_KEPT = 200
_NEIGHBOUR_SHARES = (0.15,)
_NUMBERED = re.compile(r"[제第] ?\d+ ?[조장항条章]|(?:§|[^\W\d]{3,12}\.?) ?\d{1,3}(?:\.\d+)*(?=[\s.:])")
_MOST_CITING = 2
_LESS_LIKELY = 0.5  # the weight of a question beside the one before it


class Selected(NamedTuple):
    texts: Sequence[str | None] = ()  # for each part; none at all if everything stays
    left_out: tuple[Excerpt, ...] = ()
    reason: str = ""


def select_chunks(
    parts: Sequence[str],
    pieces: list[Piece],
    questions: Sequence[str],
    share: Amount,
    counter: TokenCounter,
    pinned: Sequence[tuple[int, Span]] = (),
    titles: Sequence[str] = (),
) -> Selected:
    """`pinned` spans stay, whatever their pieces are taken for. `titles` count towards the match of their parts."""
    texts = [parts[piece.part][piece.start : piece.end] for piece in pieces]
    order = sorted(range(len(pieces)), key=lambda index: (pieces[index].part, pieces[index].start))
    chunks = [index for index in order if pieces[index].role in (Role.CHUNK, Role.TABLE)]
    kept = {index for index in order if pieces[index].role in (Role.OWN, Role.CODE)}
    costs = [counter.count(text) for text in texts]
    total = sum(cost for index, cost in enumerate(costs) if index not in kept)
    budget = max(total * share.size / 100, _LEAST_KEPT) if share.unit == "%" else share.size
    if total < SHORTEST or total <= budget:
        return Selected()
    headings = {
        i: " ".join(texts[at].strip() for at in pieces[i].frames if not _is_bare_tag(texts[at])) for i in chunks
    }
    terms = [term_counts(f"{titles[pieces[i].part] if titles else ''} {headings[i]} {texts[i]}") for i in chunks]
    scores = _scores(questions, terms)
    if not any(scores):  # search has nothing to go by, as with a question in another language
        return Selected(reason="documents_unmatched")
    # Words cannot tell a look-up from a question about every row, so a table that may be meant stays whole.
    for index, score in zip(chunks, scores, strict=True):
        if pieces[index].role is Role.TABLE and (score or costs[index] > budget):
            kept.add(index)
    for index in list(kept):
        kept |= _with_frames(index, pieces)
    for rank, position in enumerate(best_first(with_neighbours(scores, _NEIGHBOUR_SHARES))):
        needed = _with_frames(chunks[position], pieces) - kept
        cost = sum(costs[index] for index in needed) + 2
        if cost <= budget or rank == 0:
            kept |= needed
            budget -= cost
    # A passage that cites the best one by its number, as "Article 7" or "제7조", may amend it.
    best = chunks[scores.index(max(scores))]
    if label := _NUMBERED.match(texts[pieces[best].frames[-1]].lstrip("# ") if pieces[best].frames else texts[best]):
        cites = re.compile(rf"{re.escape(label[0])}(?!\d)", re.IGNORECASE)
        for index in [index for index in chunks if index not in kept and cites.search(texts[index])][-_MOST_CITING:]:
            kept |= _with_frames(index, pieces)
    starts = [(pieces[index].part, pieces[index].start) for index in order]
    for part, (start, end) in pinned:
        for index in order[max(bisect_right(starts, (part, start)) - 1, 0) : bisect_right(starts, (part, end - 1))]:
            kept |= _with_frames(index, pieces) - ({index} if pieces[index].role is Role.CHUNK else set())
    if not (gone := [index for index in chunks if index not in kept]):
        return Selected()
    spans = [*pinned, *((pieces[index].part, (pieces[index].start, pieces[index].end)) for index in kept)]
    return Selected(_render(parts, spans), tuple(Excerpt(clip(headings[i], 120), texts[i].strip()) for i in gone))


def _scores(questions: Sequence[str], terms: list[dict[str, int]]) -> list[float]:
    total, best = [0.0] * len(terms), 0.0
    for rank, question in enumerate(questions):
        scores = bm25(query_terms(question), terms)
        best = max([best, *scores])
        weight = _LESS_LIKELY**rank / (best or 1)
        total = [so_far + weight * score for so_far, score in zip(total, scores, strict=True)]
    return total


def _is_bare_tag(text: str) -> bool:
    return text.startswith("<") and text.count("<") == 1 and "=" not in text


def _with_frames(index: int, pieces: list[Piece]) -> set[int]:
    """A chunk, its headings and opening tags, and through those the closing tags."""
    frames = [index, *pieces[index].frames]
    return {*frames, *(outer for frame in frames for outer in pieces[frame].frames)}


def _render(parts: Sequence[str], spans: list[tuple[int, Span]]) -> list[str | None]:
    """Each part with its gaps marked. A part that goes whole, right after another gap, is removed."""
    written: list[list[str]] = [[] for _ in parts]
    ends = [0] * len(parts)
    mark, in_gap = notices.DOCUMENTS, False
    for part, (start, end) in sorted([*spans, *((part, (len(text), len(text))) for part, text in enumerate(parts))]):
        text, out = parts[part], written[part]
        if not text[ends[part] : start].strip():
            start = ends[part]
        elif not in_gap:
            out.append(f"\n{mark}\n" if out and not out[-1].endswith("\n") else f"{mark}\n")
            mark, in_gap = notices.GAP, True
        out += [text[start:end]] if start < end else []
        in_gap = in_gap and not text[start:end].strip()
        ends[part] = max(ends[part], end)
    return [text if (text := "".join(out)).strip() else None for out in written]
