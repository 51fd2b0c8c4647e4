"""Keeps the chunks of documents that best match a question, within a token budget, and puts a notice at each gap."""

import functools
import re
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from trimline.config.kinds import Amount
from trimline.conversation.entry import Excerpt
from trimline.text.language import foreign_passages
from trimline.text.paragraphs import Piece, PieceKind
from trimline.text.search import best_first, bm25, query_terms, term_counts
from trimline.text.spans import Span, clip
from trimline.text.tokens import TokenCounter
from trimline.transforms import notices

MIN_DOCUMENT_TOKENS = 600  # With fewer tokens of documents, a miss would cost more than selecting saves.
_MIN_BUDGET_TOKENS = 200  # Even a small share has room for a chunk.
_JOINT_TOKENS = 2  # This is allowed for what joins a chunk to the one before it.
_NEIGHBOUR_SHARE = 0.15  # A chunk gains this share of its neighbours' scores: an answer seldom repeats its question.
_MAX_CITING_CHUNKS = 2  # This many chunks stay beyond the budget because they cite the best one.
_NEXT_QUESTION_WEIGHT = 0.5  # Each guess at the question counts for this share of the one before it.
_MAX_HEADING_CHARS = 120  # Recall repeats the heading with each chunk that it brings back.

_NUMBERED = re.compile(r"[제第] ?\d+ ?[조장항条章]|(?:§|[^\W\d]{3,12}\.?) ?\d{1,3}(?:\.\d+)*(?=[\s.:])")


class Selected(NamedTuple):
    texts: Sequence[str | None] = ()  # There is a new text for each part, or none at all if everything stays.
    left_out: tuple[Excerpt, ...] = ()
    reason: str = ""  # This is the reason code if the message turns out no shorter.


def select_chunks(
    parts: Sequence[str],
    pieces: list[Piece],
    questions: Sequence[str],
    share: Amount,
    counter: TokenCounter,
    required: Sequence[tuple[int, Span]] = (),
    titles: Sequence[str] = (),
) -> Selected:
    """Return what stays of the parts, within `share` of their documents.

    The `required` spans stay, whatever their pieces are taken for. `titles` count towards the match of their parts.
    """
    selection = _KeptPieces(parts, pieces, counter)
    total = selection.document_tokens()
    budget = max(total * share.size / 100, _MIN_BUDGET_TOKENS) if share.unit == "%" else share.size
    if total < MIN_DOCUMENT_TOKENS or total <= budget:
        return Selected()

    scores = _scores(questions, selection.chunk_terms(titles))
    if not any(scores):  # Search has nothing to go by, as with a question in another language.
        return Selected(reason="documents_unmatched")

    best_match = scores.index(max(scores))
    has_foreign = selection.keep_foreign(questions[0], best_match)
    selection.keep_tables(scores, budget)
    selection.keep_best(scores, budget)
    selection.keep_citing(best_match)
    selection.keep_around(required)

    left_out = selection.left_out()
    texts = _with_gap_notices(parts, [*required, *selection.kept_spans()]) if left_out else ()
    return Selected(texts, left_out, "documents_unmatched" if has_foreign else "")


class _KeptPieces:
    """The pieces that stay. These are at first the user's own words and code, and each `keep_` method adds to them.

    An index names one of the pieces. A position names one of `_chunks`, and `scores` has an entry for each position.
    """

    def __init__(self, parts: Sequence[str], pieces: list[Piece], counter: TokenCounter) -> None:
        self._pieces = pieces
        self._texts = [piece.text_in(parts) for piece in pieces]
        self._tokens = [counter.count(text) for text in self._texts]
        self._starts = [(piece.part, piece.start) for piece in pieces]
        self._in_order = sorted(range(len(pieces)), key=self._starts.__getitem__)
        self._chunks = [index for index in self._in_order if pieces[index].kind in (PieceKind.CHUNK, PieceKind.TABLE)]
        self._kept = {index for index in self._in_order if pieces[index].kind in (PieceKind.OWN, PieceKind.CODE)}

    def document_tokens(self) -> int:
        return sum(tokens for index, tokens in enumerate(self._tokens) if index not in self._kept)

    def chunk_terms(self, titles: Sequence[str]) -> list[dict[str, int]]:
        """Return the terms of each chunk, with those of its headings and of its part's title."""
        terms = []
        for index in self._chunks:
            title = titles[self._pieces[index].part] if titles else ""
            terms.append(term_counts(f"{title} {self._headings[index]} {self._texts[index]}"))
        return terms

    def keep_foreign(self, question: str, best_match: int) -> bool:
        """Keep the chunks in another language than the question's, and return whether there are any."""
        foreign = foreign_passages(question, [self._texts[index] for index in self._chunks], best_match)
        self._kept.update([self._chunks[position] for position in foreign])
        return bool(foreign)

    def keep_tables(self, scores: list[float], budget: float) -> None:
        """Keep each table that may be meant, whole. Words cannot tell a look-up from a question about every row."""
        for index, score in zip(self._chunks, scores, strict=True):
            if self._pieces[index].kind is PieceKind.TABLE and (score or self._tokens[index] > budget):
                self._kept.add(index)

    def keep_best(self, scores: list[float], budget: float) -> None:
        """Keep each chunk that still fits the budget, from the best down. The very best stays whatever it costs."""
        for index in list(self._kept):  # The frames of what stays already are not charged to the budget.
            self._kept |= self._with_frames(index)
        neighbours = zip([0.0, *scores], scores, [*scores[1:], 0.0], strict=False)
        ranking = best_first([own + _NEIGHBOUR_SHARE * (before + after) for before, own, after in neighbours])
        for rank, position in enumerate(ranking):
            needed = self._with_frames(self._chunks[position]) - self._kept
            cost = sum(self._tokens[index] for index in needed) + _JOINT_TOKENS
            if cost <= budget or rank == 0:
                self._kept |= needed
                budget -= cost

    def keep_citing(self, position: int) -> None:
        """Keep the last chunks that cite this one by its number, as "Article 7" or "제7조", since they may amend it."""
        cited = self._chunks[position]
        frames = self._pieces[cited].frames
        title = self._texts[frames[-1]].lstrip("# ") if frames else self._texts[cited]
        number = _NUMBERED.match(title)
        if not number:
            return
        cites = re.compile(rf"{re.escape(number[0])}(?!\d)", re.IGNORECASE)
        citing = [index for index in self._chunks if index not in self._kept and cites.search(self._texts[index])]
        for index in citing[-_MAX_CITING_CHUNKS:]:
            self._kept |= self._with_frames(index)

    def keep_around(self, required: Sequence[tuple[int, Span]]) -> None:
        """Keep each piece that a required span touches, with its frames. Of a chunk, only the span itself is needed."""
        starts = sorted(self._starts)
        for part, (start, end) in required:
            first = max(bisect_right(starts, (part, start)) - 1, 0)
            stop = bisect_right(starts, (part, end - 1))
            for index in self._in_order[first:stop]:
                needed = self._with_frames(index)
                if self._pieces[index].kind is PieceKind.CHUNK:
                    needed.discard(index)
                self._kept |= needed

    def kept_spans(self) -> list[tuple[int, Span]]:
        kept = [self._pieces[index] for index in self._kept]
        return [(piece.part, (piece.start, piece.end)) for piece in kept]

    def left_out(self) -> tuple[Excerpt, ...]:
        return tuple(
            Excerpt(clip(self._headings[index], _MAX_HEADING_CHARS), self._texts[index].strip())
            for index in self._chunks
            if index not in self._kept
        )

    @functools.cached_property
    def _headings(self) -> dict[int, str]:
        """The headings above each chunk, as one line."""
        headings = {}
        for index in self._chunks:
            frames = [self._texts[frame] for frame in self._pieces[index].frames]
            headings[index] = " ".join(text.strip() for text in frames if not _is_bare_tag(text))
        return headings

    def _with_frames(self, index: int) -> set[int]:
        """Return a piece with its headings and opening tags, and through those its closing tags."""
        frames = self._pieces[index].frames
        needed = {index, *frames}
        for frame in frames:
            needed.update(self._pieces[frame].frames)
        return needed


def _scores(questions: Sequence[str], terms: list[dict[str, int]]) -> list[float]:
    """Return each chunk's score, summed over the questions. They are scaled so that the first counts most."""
    total = [0.0] * len(terms)
    best = 0.0
    for rank, question in enumerate(questions):
        scores = bm25(query_terms(question), terms)
        best = max([best, *scores])
        weight = _NEXT_QUESTION_WEIGHT**rank / (best or 1)
        total = [so_far + weight * score for so_far, score in zip(total, scores, strict=True)]
    return total


def _is_bare_tag(text: str) -> bool:
    """Return whether the text is a tag such as `<document>`, which says nothing about what it holds."""
    return text.startswith("<") and text.count("<") == 1 and "=" not in text


def _with_gap_notices(parts: Sequence[str], kept: list[tuple[int, Span]]) -> list[str | None]:
    """Return each part with only its `kept` spans. A part that goes whole, right after another gap, becomes None."""
    # An empty span at the end of each part makes the loop see a gap that runs to that end.
    endings = [(part, (len(text), len(text))) for part, text in enumerate(parts)]
    written: list[list[str]] = [[] for _ in parts]
    read_to = [0] * len(parts)
    notice = notices.DOCUMENTS  # Only the first gap is explained.
    in_gap = False
    for part, (start, end) in sorted([*kept, *endings]):
        text, output = parts[part], written[part]
        if not text[read_to[part] : start].strip():  # White space is no gap, and an overlap is not written twice.
            start = read_to[part]
        elif not in_gap:
            if output and not output[-1].endswith("\n"):
                output.append("\n")
            output.append(f"{notice}\n")
            notice = notices.GAP
            in_gap = True

        shown = text[start:end]
        if shown:
            output.append(shown)
        if shown.strip():
            in_gap = False
        read_to[part] = max(read_to[part], end)
    return [text if text.strip() else None for text in map("".join, written)]
