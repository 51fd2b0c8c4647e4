"""Select by search, for pasted documents: keeps the chunks that match the message's own question.

A message is selected against its own question alone, so it never changes on a later turn.
"""

from typing import NamedTuple

from trimline.policy.kinds import Amount
from trimline.steps import marks
from trimline.steps.state import Admitted, Excerpt, History, Terms
from trimline.steps.work import Sized, Work
from trimline.text.documents import Piece, Role, read_layout
from trimline.text.ranking import best_first, bm25, query_terms, with_neighbours
from trimline.text.spans import clip
from trimline.text.terms import term_counts
from trimline.wire.message import Message

_SHORTEST = 600  # tokens of documents below which a miss would cost more than selecting saves
_LEAST_KEPT = 200
_NEIGHBOUR_SHARES = (0.15,)


class _Selected(NamedTuple):
    texts: list[str | None]
    own_words: tuple[str, ...]  # the question and the instructions
    left_out: tuple[Excerpt, ...]


def select_documents(admitted: Admitted, history: History, terms: Terms, work: Work) -> Admitted:
    message, share = admitted.message, terms.policy.select.keep_documents
    if share is None or message.role != "user" or message.tokens <= _SHORTEST:
        return admitted
    selected = work.cached(_select, message, share)
    if not selected or (edited := work.with_texts(message, selected.texts)).tokens >= message.tokens:
        return admitted
    return Admitted(edited, (), selected.own_words, "select.keep_documents", selected.left_out)


def _select(work: Work, message: Message, share: Amount) -> Sized[_Selected | None]:
    work.spend(2 * len(message.raw))
    if not (layout := read_layout(message.texts)):
        return None, 0
    pieces = layout.pieces
    texts = [message.texts[piece.part][piece.start : piece.end] for piece in pieces]
    order = sorted(range(len(pieces)), key=lambda index: (pieces[index].part, pieces[index].start))
    chunks = [index for index in order if pieces[index].role is Role.CHUNK]
    costs = [work.counter.count(text) for text in texts]
    total = sum(cost for cost, piece in zip(costs, pieces, strict=True) if piece.role is not Role.OWN)
    budget = max(total * share.size / 100, _LEAST_KEPT) if share.unit == "%" else share.size
    if total < _SHORTEST or total <= budget:
        return None, 0
    headings = {
        index: " ".join(texts[at].strip() for at in pieces[index].frames if not _is_bare_tag(texts[at]))
        for index in chunks
    }
    scores = bm25(query_terms(layout.question), [term_counts(f"{headings[i]} {texts[i]}") for i in chunks])
    if not any(scores):  # search has nothing to go by, as with a question in another language
        return None, 0
    own = [index for index in order if pieces[index].role is Role.OWN]
    kept = set(own)
    for rank, position in enumerate(best_first(with_neighbours(scores, _NEIGHBOUR_SHARES))):
        needed = _with_frames(chunks[position], pieces) - kept
        cost = sum(costs[index] for index in needed) + 2
        if cost <= budget or rank == 0:
            kept |= needed
            budget -= cost
    left_out = tuple(Excerpt(clip(headings[i], 120), texts[i].strip()) for i in chunks if i not in kept)
    own_words = tuple(texts[index].strip() for index in own)
    selected = _Selected(_render(message.texts, pieces, order, kept), own_words, left_out)
    return selected, 2 * len(message.raw) + 250 * len(left_out)


def _is_bare_tag(text: str) -> bool:
    return text.startswith("<") and text.count("<") == 1 and "=" not in text


def _with_frames(index: int, pieces: list[Piece]) -> set[int]:
    """A chunk, its headings and opening tags, and through those the closing tags."""
    frames = pieces[index].frames
    return {index, *frames, *(outer for frame in frames for outer in pieces[frame].frames)}


def _render(parts: tuple[str, ...], pieces: list[Piece], order: list[int], kept: set[int]) -> list[str | None]:
    """Each part with its gaps marked. A part that goes whole, right after another gap, is removed."""
    written: list[list[str]] = [[] for _ in parts]
    ends = [0] * len(parts)
    mark, in_gap = marks.DOCUMENTS, False
    for index in order:
        piece = pieces[index]
        out = written[piece.part]
        if index in kept:
            out.append(parts[piece.part][ends[piece.part] : piece.end])
            in_gap = False
        elif not in_gap:
            out.append(f"\n{mark}\n" if out and not out[-1].endswith("\n") else f"{mark}\n")
            mark, in_gap = marks.GAP, True
        ends[piece.part] = piece.end
    return [text if (text := "".join(out)).strip() else None for out in written]
