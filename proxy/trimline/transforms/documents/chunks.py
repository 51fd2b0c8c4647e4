"""Keeps the chunks of documents that best match a question, within a token budget, and puts a notice at each gap."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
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
    """Return what stays of the parts, within `share` of their documents. The `pieces` must be in order.

    The `required` spans stay, whatever their pieces are taken for. `titles` count towards the match of their parts.
    """
    tokens = {piece: counter.count(piece.text) for piece in pieces}
    kept = {piece for piece in pieces if piece.kind in (PieceKind.OWN, PieceKind.CODE)}
    total = sum(tokens[piece] for piece in pieces if piece not in kept)
    budget = max(total * share.size / 100, _MIN_BUDGET_TOKENS) if share.unit == "%" else share.size
    if total < MIN_DOCUMENT_TOKENS or total <= budget:
        return Selected()

    chunks = [piece for piece in pieces if piece.kind in (PieceKind.CHUNK, PieceKind.TABLE)]
    scores = _scores(questions, [_terms_of(chunk, titles) for chunk in chunks])
    if not any(scores):  # Search has nothing to go by, as with a question in another language.
        return Selected(reason="documents_unmatched")

    best_match = scores.index(max(scores))
    foreign = foreign_passages(questions[0], [chunk.text for chunk in chunks], best_match)
    kept.update(chunks[position] for position in foreign)
    # Each table that may be meant stays whole. Words cannot tell a look-up from a question about every row.
    for chunk, score in zip(chunks, scores, strict=True):
        if chunk.kind is PieceKind.TABLE and (score or tokens[chunk] > budget):
            kept.add(chunk)
    kept = _with_frames(kept)

    # Only the best chunks are charged to the budget. The very best stays whatever it costs.
    for rank, position in enumerate(_ranked(scores)):
        needed = _with_frames([chunks[position]]) - kept
        cost = sum(tokens[piece] for piece in needed) + _JOINT_TOKENS
        if cost <= budget or rank == 0:
            kept |= needed
            budget -= cost
    kept |= _with_frames(_citing(chunks[best_match], [chunk for chunk in chunks if chunk not in kept]))
    kept.update(_needed_around(required, pieces))

    left_out = tuple(_excerpt(chunk) for chunk in chunks if chunk not in kept)
    spans = [(piece.part, (piece.start, piece.end)) for piece in kept]
    texts = _with_gap_notices(parts, [*required, *spans]) if left_out else ()
    return Selected(texts, left_out, "documents_unmatched" if foreign else "")


def _terms_of(chunk: Piece, titles: Sequence[str]) -> dict[str, int]:
    """Return the terms of a chunk, with those of its headings and of its part's title."""
    title = titles[chunk.part] if titles else ""
    return term_counts(f"{title} {_headings_of(chunk)} {chunk.text}")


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


def _ranked(scores: list[float]) -> list[int]:
    """Return the positions of the chunks that match or stand beside a match, the best first."""
    neighbours = zip([0.0, *scores], scores, [*scores[1:], 0.0], strict=False)
    return best_first([own + _NEIGHBOUR_SHARE * (before + after) for before, own, after in neighbours])


def _citing(cited: Piece, chunks: list[Piece]) -> list[Piece]:
    """Return the last chunks that cite this one by its number, as "Article 7" or "제7조", since they may amend it."""
    title = cited.frames[-1].text.lstrip("# ") if cited.frames else cited.text
    number = _NUMBERED.match(title)
    if not number:
        return []
    cites = re.compile(rf"{re.escape(number[0])}(?!\d)", re.IGNORECASE)
    return [chunk for chunk in chunks if cites.search(chunk.text)][-_MAX_CITING_CHUNKS:]


def _needed_around(required: Sequence[tuple[int, Span]], pieces: list[Piece]) -> Iterator[Piece]:
    """Yield each piece that a required span touches, with its frames. Of a chunk, only the span itself is needed."""
    starts = [(piece.part, piece.start) for piece in pieces]
    for part, (start, end) in required:
        first = max(bisect_right(starts, (part, start)) - 1, 0)
        stop = bisect_right(starts, (part, end - 1))
        for piece in _with_frames(pieces[first:stop]):
            if piece.kind is not PieceKind.CHUNK:
                yield piece


def _with_frames(pieces: Iterable[Piece]) -> set[Piece]:
    """Return the pieces with their headings and opening tags, and through those their closing tags."""
    needed = set()
    for piece in pieces:
        needed.add(piece)
        for frame in piece.frames:
            needed.update([frame, *frame.frames])
    return needed


def _excerpt(chunk: Piece) -> Excerpt:
    return Excerpt(clip(_headings_of(chunk), _MAX_HEADING_CHARS), chunk.text.strip())


def _headings_of(chunk: Piece) -> str:
    """Return the headings above a chunk as one line."""
    return " ".join(frame.text.strip() for frame in chunk.frames if not _is_bare_tag(frame.text))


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
