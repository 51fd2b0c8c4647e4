"""Finds the documents in a pasted prompt, and tells them from the question and the instructions around them.

In doubt a paragraph counts as an instruction, since instructions always stay and documents may not.
`paragraphs` divides the text and `own_words` says which pieces are not documents. The rest become chunks here.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from trimline.text import own_words
from trimline.text.asking import ASKS, DIRECTIVE, QUESTION_LABEL, WANTS_ALL
from trimline.text.paragraphs import FIELD, HEADING, NUMBERED, TAG, Piece, Role, paragraphs
from trimline.text.spans import chunk_size, chunk_spans

__all__ = ["Layout", "Piece", "Role", "read_documents", "read_instructions", "read_layout"]

_CHUNK_TOKENS = 130  # a few sentences
_LABEL_LEVEL = 7  # a label such as "Title:" ranks below Markdown's six levels of heading
_MOST_ABOVE_LABEL = 8  # headings and labels that are carried past a new label, so that a run of them stays bounded
_LONGEST_TITLE = 200  # characters of a numbered passage's first line that can count as its title


class Layout(NamedTuple):
    pieces: list[Piece]
    questions: tuple[str, ...] = ()  # the likeliest first; none if no question stands apart from the documents
    wants_all: bool = False


def read_layout(parts: Sequence[str]) -> Layout:
    """Of a user's message."""
    pieces, texts = _read(parts)
    if not own_words.mark_outside_tags(pieces, texts):
        own_words.mark_by_wording(pieces, texts)
    own = [text for piece, text in zip(pieces, texts, strict=True) if piece.role is Role.OWN]
    return Layout(_chunked(pieces, texts, parts), _questions(own), any(map(WANTS_ALL.search, own)))


def read_instructions(parts: Sequence[str]) -> list[Piece] | None:
    """Of a system message. None unless tags or an opening line set its documents apart from its instructions."""
    pieces, texts = _read(parts)
    if own_words.mark_outside_tags(pieces, texts, least=0) or own_words.mark_outside_section(pieces, texts):
        return _chunked(pieces, texts, parts)
    return None


def read_documents(parts: Sequence[str]) -> list[Piece]:
    """Of texts that are documents throughout."""
    pieces, texts = _read(parts)
    own_words.mark_outside_tags(pieces, texts)
    return _chunked(pieces, texts, parts)


def _read(parts: Sequence[str]) -> tuple[list[Piece], list[str]]:
    """The pieces, and enough of each one's text to tell whether it is long."""
    pieces = [piece for index, text in enumerate(parts) for piece in paragraphs(index, text)]
    texts = []
    for piece in pieces:
        end = min(piece.end, piece.start + own_words.LONG + 1)
        texts.append(parts[piece.part][piece.start : end].strip())
    return pieces, texts


def _questions(own: list[str]) -> tuple[str, ...]:
    """Guesses at the question among the user's own paragraphs, the likeliest first."""
    asking = [text for before, text in pairwise(["", *own]) if _asks(text, before)]
    plain = [text for text in own if not (DIRECTIVE.match(text) or FIELD.fullmatch(text))] or own
    last = plain[-1:]
    if asking:
        return _distinct(["\n".join(asking), *last])
    return _distinct([*last, "\n".join(plain)])


def _asks(text: str, before: str) -> bool:
    return bool(ASKS.search(text) or QUESTION_LABEL.match(text) or QUESTION_LABEL.fullmatch(before))


def _distinct(texts: list[str]) -> tuple[str, ...]:
    return tuple(text for text in dict.fromkeys(texts) if text)


class _Heading(NamedTuple):
    level: int
    piece: int  # its index


def _chunked(pieces: list[Piece], texts: list[str], parts: Sequence[str]) -> list[Piece]:
    """Gives each paragraph the headings above it, and divides the long ones.

    The new chunks go at the end, since frames are referred to by their indexes.
    """
    sizes = [chunk_size(text, _CHUNK_TOKENS) for text in parts]
    headings: list[_Heading] = []
    added: list[Piece] = []
    for index, (piece, text) in enumerate(zip(pieces, texts, strict=True)):
        if piece.role is Role.FRAME:
            headings = _headings_after(headings, index, text)
        elif piece.role in (Role.CHUNK, Role.TABLE):
            piece.frames = piece.frames + [heading.piece for heading in headings]
        if piece.role is Role.CHUNK:
            added += _divide(piece, index, text, parts[piece.part], sizes[piece.part])
    return pieces + added


def _headings_after(headings: list[_Heading], index: int, frame: str) -> list[_Heading]:
    """The headings that hold once this heading, tag or label is read."""
    if hashes := HEADING.match(frame):
        level = len(hashes[1])
        above = [heading for heading in headings if heading.level < level]
        return [*above, _Heading(level, index)]

    if tag := TAG.fullmatch(frame):
        slash, name = tag.groups()
        if not slash and "content" in name.lower():  # <document_content> goes on with the document that was named
            return headings
        return []

    # Labels in a row, such as a title and a source, describe one document. One that follows text starts the next.
    above = headings[-_MOST_ABOVE_LABEL:]
    if above and above[-1].piece != index - 1:
        above = [heading for heading in above if heading.level < _LABEL_LEVEL]
    return [*above, _Heading(_LABEL_LEVEL, index)]


def _divide(piece: Piece, index: int, text: str, source: str, size: int) -> list[Piece]:
    """Shortens a paragraph to its first chunk, and returns the others.

    A numbered one is shortened to its number instead, which becomes a frame, since each of its chunks needs it.
    """
    (_, first_end), *others = chunk_spans(source, piece.start, piece.end, size)
    piece.end = first_end
    if not others:
        return []
    frames = piece.frames
    number_end = _number_end(source, piece.start, text)
    if 0 < number_end < first_end:
        piece.role = Role.FRAME
        piece.end = number_end
        others.insert(0, (number_end, first_end))
        frames = [*frames, index]
    return [Piece(piece.part, start, end, Role.CHUNK, frames) for start, end in others]


def _number_end(source: str, start: int, text: str) -> int:
    """Where a passage's number ends, with the rest of its line if that is short. 0 if it has no number."""
    number = NUMBERED.match(text)
    if not number:
        return 0
    line_break = source.find("\n", start, start + _LONGEST_TITLE)
    if line_break >= 0:
        return line_break + 1
    return source.index(number[0], start) + len(number[0])
