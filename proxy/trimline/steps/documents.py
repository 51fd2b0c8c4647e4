"""Select by search, for pasted documents: keeps the chunks that match the message's own question.

A message is selected against its own question alone, so it never changes on a later turn.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from trimline.policy.kinds import Amount
from trimline.steps import marks
from trimline.steps.work import Sized, Work
from trimline.text.documents import Piece, Role, read_layout
from trimline.text.ranking import best_first, bm25, query_terms, with_neighbours
from trimline.text.spans import clip
from trimline.text.terms import term_counts
from trimline.text.tokens import TokenCounter
from trimline.wire.message import Message, with_texts

_SHORTEST = 600  # tokens of documents below which a miss would cost more than selecting saves
_LEAST_KEPT = 200
_NEIGHBOUR_SHARES = (0.15,)


class Excerpt(NamedTuple):
    heading: str
    text: str


class Selected(NamedTuple):
    message: Message
    own_words: tuple[str, ...]  # the question and the instructions
    left_out: tuple[Excerpt, ...]
    key: bytes  # stands for what was left out


def select_documents(messages: Sequence[Message], share: Amount | None, work: Work) -> dict[int, Selected]:
    if share is None:
        return {}
    selected = {}
    for index, message in enumerate(messages):
        if message.role == "user" and message.tokens > _SHORTEST:
            compute = functools.partial(_select, message, share, work.counter)
            if found := work.remember((share, message.fingerprint), 2 * len(message.raw), compute):
                selected[index] = found[0]
    return selected


def _select(message: Message, share: Amount, counter: TokenCounter) -> Sized[tuple[Selected, ...]]:
    if not (layout := read_layout(message.texts)):
        return (), 0
    pieces = layout.pieces
    texts = [message.texts[piece.part][piece.start : piece.end] for piece in pieces]
    order = sorted(range(len(pieces)), key=lambda index: (pieces[index].part, pieces[index].start))
    chunks = [index for index in order if pieces[index].role is Role.CHUNK]
    costs = [counter.count(text) for text in texts]
    total = sum(cost for cost, piece in zip(costs, pieces, strict=True) if piece.role is not Role.OWN)
    budget = max(total * share.size / 100, _LEAST_KEPT) if share.unit == "%" else share.size
    if total < _SHORTEST or total <= budget:
        return (), 0
    headings = {
        index: " ".join(texts[at].strip() for at in pieces[index].frames if not _is_bare_tag(texts[at]))
        for index in chunks
    }
    scores = bm25(query_terms(layout.question), [term_counts(f"{headings[i]} {texts[i]}") for i in chunks])
    if not any(scores):  # search has nothing to go by, as with a question in another language
        return (), 0
    own = [index for index in order if pieces[index].role is Role.OWN]
    kept = set(own)
    for rank, position in enumerate(best_first(with_neighbours(scores, _NEIGHBOUR_SHARES))):
        needed = _with_frames(chunks[position], pieces) - kept
        cost = sum(costs[index] for index in needed) + 2
        if cost <= budget or rank == 0:
            kept |= needed
            budget -= cost
    edited = with_texts(message, _render(message.texts, pieces, order, kept), counter)
    if edited.tokens >= message.tokens:
        return (), 0
    left_out = tuple(Excerpt(clip(headings[i], 120), texts[i].strip()) for i in chunks if i not in kept)
    selected = Selected(edited, tuple(texts[index].strip() for index in own), left_out, message.digest + edited.digest)
    return (selected,), edited.size + 2 * len(message.raw) + 250 * len(left_out)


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
            out.append("\n" * bool(out and not out[-1].endswith("\n")) + f"{mark}\n")
            mark, in_gap = marks.GAP, True
        ends[piece.part] = piece.end
    return [text if (text := "".join(out)).strip() else None for out in written]
