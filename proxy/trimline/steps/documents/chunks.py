"""Keeps the chunks of documents that best match a question, within a budget, and marks the gaps."""

import functools
import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from trimline.fold.entry import Excerpt
from trimline.policy.kinds import Amount
from trimline.steps.documents.gaps import with_gaps_marked
from trimline.text.documents import Piece, Role
from trimline.text.language import foreign_passages
from trimline.text.ranking import best_first, bm25, query_terms, with_neighbours
from trimline.text.spans import Span, clip
from trimline.text.terms import term_counts
from trimline.text.tokens import TokenCounter

SHORTEST = 600  # tokens of documents below which a miss would cost more than selecting saves
_LEAST_KEPT = 200  # tokens, so that a small share still has room for a chunk
_JOINT_TOKENS = 2  # allowed for what joins a chunk to the one before it
_NEIGHBOUR_SHARES = (0.15,)  # of a chunk's score, lent to the chunks on either side
_NUMBERED = re.compile(r"[제第] ?\d+ ?[조장항条章]|(?:§|[^\W\d]{3,12}\.?) ?\d{1,3}(?:\.\d+)*(?=[\s.:])")
_MOST_CITING = 2  # chunks that stay beyond the budget because they cite the best one
_LESS_LIKELY = 0.5  # the weight of a question beside the one before it
_LONGEST_HEADING = 120  # characters, as recall repeats it with each chunk that it brings back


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
    selection = _Selection(parts, pieces, counter)
    total = selection.document_tokens()
    budget = _budget(share, total)
    if total < SHORTEST or total <= budget:
        return Selected()

    scores = _scores(questions, selection.chunk_terms(titles))
    if not any(scores):  # search has nothing to go by, as with a question in another language
        return Selected(reason="documents_unmatched")

    has_foreign = selection.keep_foreign(questions[0], scores)
    selection.keep_tables(scores, budget)
    selection.keep_frames()
    selection.keep_best(scores, budget)
    selection.keep_citing_the_best(scores)
    selection.keep_around(pinned)

    left_out = selection.left_out()
    if not left_out:
        return Selected(reason="documents_unmatched" if has_foreign else "")
    return Selected(with_gaps_marked(parts, [*pinned, *selection.kept_spans()]), left_out)


class _Selection:
    """The pieces that stay. It starts with the user's own words and code, and each `keep_` method adds to them.

    An index names one of the pieces. `scores` has one entry for each of `_chunks`, in the same order.
    """

    def __init__(self, parts: Sequence[str], pieces: list[Piece], counter: TokenCounter) -> None:
        self._pieces = pieces
        self._texts = [parts[piece.part][piece.start : piece.end] for piece in pieces]
        self._tokens = [counter.count(text) for text in self._texts]
        self._in_order = sorted(range(len(pieces)), key=self._start_of)
        self._chunks = self._having_role(Role.CHUNK, Role.TABLE)
        self._kept = set(self._having_role(Role.OWN, Role.CODE))

    def document_tokens(self) -> int:
        return sum(tokens for index, tokens in enumerate(self._tokens) if index not in self._kept)

    def chunk_terms(self, titles: Sequence[str]) -> list[dict[str, int]]:
        """A chunk is also found by its headings, and by the title of its part."""
        terms = []
        for index in self._chunks:
            title = titles[self._pieces[index].part] if titles else ""
            terms.append(term_counts(f"{title} {self._headings[index]} {self._texts[index]}"))
        return terms

    def keep_foreign(self, question: str, scores: list[float]) -> bool:
        """Keep the chunks in another language than the question's, and return whether there are any."""
        texts = [self._texts[index] for index in self._chunks]
        foreign = foreign_passages(question, texts, best_match=scores.index(max(scores)))
        self._kept.update([self._chunks[position] for position in foreign])
        return bool(foreign)

    def keep_tables(self, scores: list[float], budget: float) -> None:
        """Words cannot tell a look-up from a question about every row, so a table that may be meant stays whole."""
        for index, score in zip(self._chunks, scores, strict=True):
            if self._pieces[index].role is Role.TABLE and (score or self._tokens[index] > budget):
                self._kept.add(index)

    def keep_frames(self) -> None:
        """The headings and tags of all that stays so far, which are not charged to the budget."""
        for index in list(self._kept):
            self._kept |= self._with_frames(index)

    def keep_best(self, scores: list[float], budget: float) -> None:
        """Each that still fits, from the best down. The very best stays whatever it costs."""
        ranking = best_first(with_neighbours(scores, _NEIGHBOUR_SHARES))
        for rank, position in enumerate(ranking):
            needed = self._with_frames(self._chunks[position]) - self._kept
            cost = sum(self._tokens[index] for index in needed) + _JOINT_TOKENS
            if cost <= budget or rank == 0:
                self._kept |= needed
                budget -= cost

    def keep_citing_the_best(self, scores: list[float]) -> None:
        """A passage that cites the best one by its number, as "Article 7" or "제7조", may amend it."""
        best = self._chunks[scores.index(max(scores))]
        number = self._number_of(best)
        if not number:
            return
        cites = re.compile(rf"{re.escape(number[0])}(?!\d)", re.IGNORECASE)
        citing = [index for index in self._chunks_not_kept() if cites.search(self._texts[index])]
        for index in citing[-_MOST_CITING:]:
            self._kept |= self._with_frames(index)

    def keep_around(self, pinned: Sequence[tuple[int, Span]]) -> None:
        """Each piece that a pinned span touches stays with its frames, except that a chunk may stay only in part."""
        starts = [self._start_of(index) for index in self._in_order]
        for part, (start, end) in pinned:
            first = max(bisect_right(starts, (part, start)) - 1, 0)
            stop = bisect_right(starts, (part, end - 1))
            for index in self._in_order[first:stop]:
                needed = self._with_frames(index)
                if self._pieces[index].role is Role.CHUNK:
                    needed.discard(index)
                self._kept |= needed

    def kept_spans(self) -> list[tuple[int, Span]]:
        kept = [self._pieces[index] for index in self._kept]
        return [(piece.part, (piece.start, piece.end)) for piece in kept]

    def left_out(self) -> tuple[Excerpt, ...]:
        return tuple(
            Excerpt(clip(self._headings[index], _LONGEST_HEADING), self._texts[index].strip())
            for index in self._chunks_not_kept()
        )

    @functools.cached_property
    def _headings(self) -> dict[int, str]:
        """For each chunk, the headings above it as one line."""
        headings = {}
        for index in self._chunks:
            frames = [self._texts[frame] for frame in self._pieces[index].frames]
            headings[index] = " ".join(text.strip() for text in frames if not _is_bare_tag(text))
        return headings

    def _start_of(self, index: int) -> tuple[int, int]:
        piece = self._pieces[index]
        return piece.part, piece.start

    def _having_role(self, *roles: Role) -> list[int]:
        return [index for index in self._in_order if self._pieces[index].role in roles]

    def _chunks_not_kept(self) -> list[int]:
        return [index for index in self._chunks if index not in self._kept]

    def _number_of(self, index: int) -> re.Match[str] | None:
        """It opens the nearest heading, or the chunk itself if that has none."""
        if frames := self._pieces[index].frames:
            return _NUMBERED.match(self._texts[frames[-1]].lstrip("# "))
        return _NUMBERED.match(self._texts[index])

    def _with_frames(self, index: int) -> set[int]:
        """A piece, its headings and opening tags, and through those the closing tags."""
        frames = self._pieces[index].frames
        needed = {index, *frames}
        for frame in frames:
            needed.update(self._pieces[frame].frames)
        return needed


def _budget(share: Amount, document_tokens: int) -> float:
    if share.unit == "%":
        return max(document_tokens * share.size / 100, _LEAST_KEPT)
    return share.size


def _scores(questions: Sequence[str], terms: list[dict[str, int]]) -> list[float]:
    """The sum over the questions, each scaled by the best score so far, so that the first counts most."""
    total = [0.0] * len(terms)
    best = 0.0
    for rank, question in enumerate(questions):
        scores = bm25(query_terms(question), terms)
        best = max([best, *scores])
        weight = _LESS_LIKELY**rank / (best or 1)
        total = [so_far + weight * score for so_far, score in zip(total, scores, strict=True)]
    return total


def _is_bare_tag(text: str) -> bool:
    """Such as `<document>`, which says nothing of what it holds."""
    return text.startswith("<") and text.count("<") == 1 and "=" not in text
