"""Finds the documents in a prompt, and tells them from the question and the instructions around them.

`paragraphs` divides the text into pieces. A `_classify_` function then gives the kind OWN to the pieces that are the
writer's own words, and the rest are divided into chunks. In doubt a paragraph counts as the writer's own, since those
always stay and documents may not.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from trimline.text.asking import ADDRESSES, ASKS, DIRECTIVE, QUESTION_LABEL, WANTS_ALL
from trimline.text.language import HAN, HANGUL, KANA
from trimline.text.paragraphs import FIELD, HEADING, MAX_QUESTION_CHARS, NUMBERED, TAG, Piece, PieceKind, paragraphs
from trimline.text.spans import chunk_size, chunk_spans

_MAX_RULE_CHARS = MAX_QUESTION_CHARS // 2  # A shorter paragraph is more likely a rule than a passage.
_MAX_EDGE_PARAGRAPHS = 12  # This many paragraphs at either end of a message may be instructions.
_QUESTION_ENDING_CHARS = 200  # Only the end of a long paragraph is searched for a question.
_CLOSING_PIECES = 2  # A last "Q:" and its empty "A:" are the user's, however often those labels came before.
_MIN_TAGGED_SHARE = 0.25  # Tags around a smaller share of a message hold an example, and not its documents.
_MAX_TAG_DEPTH = 8  # Each piece lists the tags around it, so their depth must be bounded.
_CHUNK_TOKENS = 130  # This is a few sentences.
_LABEL_LEVEL = 7  # A label such as "Title:" ranks below Markdown's six levels of heading.
_MAX_LABELS = 8  # Only this many headings and labels are carried past a new label.
_MAX_TITLE_CHARS = 200  # A numbered passage's first line counts as its title if it is shorter.

_CJK_CHARACTER = re.compile(f"[{KANA}{HAN}{HANGUL}]")
_OPENS_DOCUMENTS = re.compile(
    r"[-=]{3,}$|[#* \[]{0,8}(?:\w+ ){0,2}"
    r"(?:[ck]ontext[eo]?|do[ck]ument\w*|passages|sources|knowledge|문서|자료|컨텍스트|资料|資料)"
    r"(?: \w+){0,3}[*\]]{0,2}(?:[:：]|$)",
    re.IGNORECASE,
)


class Layout(NamedTuple):
    pieces: list[Piece]
    questions: tuple[str, ...]  # The likeliest is first. There are none if no question stands apart from the documents.
    wants_whole_document: bool  # The user asks for something that needs the whole text, such as a translation.


def read_layout(parts: Sequence[str]) -> Layout:
    """Return the pieces of a user's message, and the questions that it asks about its documents."""
    pieces = _read(parts)
    if not _classify_by_tags(pieces):
        _classify_by_wording(pieces)
    own = [piece.head for piece in pieces if piece.kind is PieceKind.OWN]
    return Layout(_chunked(pieces, parts), _questions(own), any(map(WANTS_ALL.search, own)))


def read_instructions(parts: Sequence[str]) -> list[Piece] | None:
    """Return the pieces of a system message, or None unless tags or a line such as "Context:" set documents apart."""
    pieces = _read(parts)
    if _classify_by_tags(pieces, min_share=0) or _classify_by_section(pieces):
        return _chunked(pieces, parts)
    return None


def read_documents(parts: Sequence[str]) -> list[Piece]:
    """Return the pieces of texts that are documents throughout."""
    pieces = _read(parts)
    _classify_by_tags(pieces)
    return _chunked(pieces, parts)


def _read(parts: Sequence[str]) -> list[Piece]:
    return [piece for index, text in enumerate(parts) for piece in paragraphs(index, text)]


def _questions(own: list[str]) -> tuple[str, ...]:
    """Return guesses at the question among the user's own paragraphs, the likeliest first."""
    asking = []
    for before, text in pairwise(["", *own]):
        if ASKS.search(text) or QUESTION_LABEL.match(text) or QUESTION_LABEL.fullmatch(before):
            asking.append(text)
    plain = [text for text in own if not (DIRECTIVE.match(text) or FIELD.fullmatch(text))] or own
    guesses = ["\n".join(asking), *plain[-1:]] if asking else [*plain[-1:], "\n".join(plain)]
    return tuple(filter(None, dict.fromkeys(guesses)))


def _classify_by_tags(pieces: list[Piece], min_share: float = _MIN_TAGGED_SHARE) -> bool:
    """Return whether tags enclose more than `min_share` of the text. If so, all outside them is the writer's own."""
    are_paired = _frame_by_tags(pieces)
    inside = sum(piece.end - piece.start for piece in pieces if piece.frames)
    total = sum(piece.end - piece.start for piece in pieces)
    if not are_paired or inside <= min_share * total:
        for piece in pieces:
            piece.frames = []
        return False

    for piece in pieces:
        if not piece.frames:
            piece.kind = PieceKind.OWN
    if QUESTION_LABEL.match(pieces[-1].head):
        pieces[-1].kind = PieceKind.OWN
    return True


def _frame_by_tags(pieces: list[Piece]) -> bool:
    """Give each piece the opening tags around it as frames, and each opening tag its closing one.

    Return whether there were tags, and all were closed.
    """
    open_names: list[str] = []
    open_tags: list[Piece] = []
    any_closed = False
    for piece in pieces:
        tag = piece.kind is PieceKind.FRAME and TAG.fullmatch(piece.head)
        if tag and not tag[1] and len(open_names) < _MAX_TAG_DEPTH:
            open_names.append(tag[2].lower())
            open_tags.append(piece)
        piece.frames = open_tags.copy()
        if tag and tag[1] and open_names[-1:] == [tag[2].lower()]:
            open_names.pop()
            open_tags.pop().frames.append(piece)
            any_closed = True
    return any_closed and not open_names


def _classify_by_section(pieces: list[Piece]) -> bool:
    """Return whether a line such as "Context:" opens the documents. If so, the rest are instructions."""
    texts = [piece.head for piece in pieces]
    openings = [index for index, text in enumerate(texts) if _OPENS_DOCUMENTS.match(text.partition("\n")[0])]
    if not openings:
        return False
    section = range(openings[0], _section_end(texts, openings[0]))
    for index, text in enumerate(texts):
        if index not in section or len(text) < _MAX_RULE_CHARS or DIRECTIVE.match(text) or ADDRESSES.search(text):
            pieces[index].kind = PieceKind.OWN
    return True


def _section_end(texts: list[str], start: int) -> int:
    """Return where a section ends: at the next heading of the same level or above, or else at the end of the text."""
    if heading := HEADING.match(texts[start]):
        for index in range(start + 1, len(texts)):
            later = HEADING.match(texts[index])
            if later and len(later[1]) <= len(heading[1]):
                return index
    return len(texts)


def _classify_by_wording(pieces: list[Piece]) -> None:
    """Recognise the user's own words by their wording and position, where nothing sets the documents apart."""
    for piece in pieces[-_CLOSING_PIECES:]:
        piece.is_in_record = False
    indexes = range(len(pieces))
    own = [*filter(_announces_itself, pieces), *_before_first_heading(pieces)]
    own += _own_from_an_end(pieces, indexes) + _own_from_an_end(pieces, indexes[::-1])
    own = [piece for piece in own if not piece.is_too_long_to_instruct]
    # A short closing sentence of a document is no question, so one of them must clearly speak to the model.
    if any(_speaks_to_model(piece, pieces) for piece in own):
        for piece in own:
            piece.kind = PieceKind.OWN


def _announces_itself(piece: Piece) -> bool:
    """Return whether the piece is a labelled question, opens as an instruction, or is a template's question."""
    if piece.is_in_record:
        return False
    if QUESTION_LABEL.match(piece.head) or DIRECTIVE.match(piece.head):
        return True
    return piece.is_slot and piece.head.endswith(("?", "？"))


def _before_first_heading(pieces: list[Piece]) -> list[Piece]:
    """Return the pieces that introduce the documents."""
    for index, piece in enumerate(pieces[:_MAX_EDGE_PARAGRAPHS]):
        if piece.kind is PieceKind.FRAME:
            return pieces[:index]
    return []


def _own_from_an_end(pieces: list[Piece], indexes: range) -> list[Piece]:
    """Return the user's own pieces at the start of `indexes`.

    Where short paragraphs go on and on, being short tells little, so only the shortest pass for rules.
    """
    run: list[Piece] = []
    for index in indexes:
        if not _may_be_own(pieces, index):
            break
        if len(run) == _MAX_EDGE_PARAGRAPHS:
            return [own for own in run if _latin_length(own.head) < _MAX_RULE_CHARS or _speaks_to_model(own, pieces)]
        run.append(pieces[index])
    return run


def _may_be_own(pieces: list[Piece], index: int) -> bool:
    """Return whether a piece at either end of the message gets the benefit of the doubt."""
    piece = pieces[index]
    if piece.is_too_long_to_instruct:
        return False
    if _announces_itself(piece):
        return True
    if index > 0 and pieces[index - 1].kind is PieceKind.FRAME:
        return _announces_itself(pieces[index - 1])
    return piece.kind is PieceKind.CHUNK and not piece.is_in_record and _reads_as_own(piece.head)


def _speaks_to_model(piece: Piece, pieces: list[Piece]) -> bool:
    """Return whether the piece asks, instructs, or ends the message with no full stop, as a typed query does."""
    if _announces_itself(piece) or ASKS.search(piece.head) or ADDRESSES.search(piece.head):
        return True
    return piece is pieces[-1] and piece.head[-1:].isalnum()


def _latin_length(text: str) -> int:
    """Return the length of the text, counting a Korean, Chinese or Japanese character as three letters."""
    return len(text) + 2 * len(_CJK_CHARACTER.findall(text))


def _reads_as_own(text: str) -> bool:
    if NUMBERED.match(text):
        return len(text) < _MAX_RULE_CHARS and text[0] in "123456789"  # It is in a list of rules, and is not a passage.
    is_short = _latin_length(text) < MAX_QUESTION_CHARS
    return bool(is_short or ASKS.search(text[-_QUESTION_ENDING_CHARS:]) or ADDRESSES.search(text))


def _chunked(pieces: list[Piece], parts: Sequence[str]) -> list[Piece]:
    """Give each paragraph the headings above it as frames, and divide the long ones into chunks."""
    sizes = [chunk_size(text, _CHUNK_TOKENS) for text in parts]
    headings: dict[Piece, int] = {}
    chunked: list[Piece] = []
    for piece in pieces:
        if piece.kind is PieceKind.FRAME:
            headings = _headings_after(headings, piece, chunked)
        elif piece.kind in (PieceKind.CHUNK, PieceKind.TABLE):
            piece.frames += headings
        chunked += _divided(piece, parts[piece.part], sizes[piece.part])
    return chunked


def _headings_after(headings: dict[Piece, int], frame: Piece, earlier: list[Piece]) -> dict[Piece, int]:
    """Return the level of each heading that applies once this heading, tag or label follows the `earlier` pieces."""
    if tag := TAG.fullmatch(frame.head):
        slash, name = tag.groups()
        goes_on = not slash and "content" in name.lower()  # <document_content> goes on with the document just named.
        return headings if goes_on else {}

    if hashes := HEADING.match(frame.head):
        level = len(hashes[1])
    else:
        level = _LABEL_LEVEL
        headings = dict(list(headings.items())[-_MAX_LABELS:])
        # Labels in a row, such as a title and a source, describe one document. One that follows text starts the next.
        if earlier and earlier[-1] in headings:
            return headings | {frame: level}
    return {above: its_level for above, its_level in headings.items() if its_level < level} | {frame: level}


def _divided(piece: Piece, source: str, size: int) -> list[Piece]:
    """Return the chunks of a long paragraph, or else the piece itself.

    A paragraph's number becomes a frame before its chunks, since each of them needs it.
    """
    if piece.kind is not PieceKind.CHUNK:
        return [piece]
    spans = chunk_spans(source, piece.start, piece.end, size)
    first_end = spans[0][1]
    number_end = _number_end(source, piece.start, piece.head)
    number = []
    if len(spans) > 1 and 0 < number_end < first_end:
        number = [replace(piece, kind=PieceKind.FRAME, end=number_end, text=source[piece.start : number_end])]
        spans[0] = (number_end, first_end)
    frames = piece.frames + number
    return number + [Piece(piece.part, start, end, piece.kind, source[start:end], frames) for start, end in spans]


def _number_end(source: str, start: int, text: str) -> int:
    """Return where a passage's number ends, with the rest of its line if that is short, or 0 if it has no number."""
    number = NUMBERED.match(text)
    if not number:
        return 0
    line_break = source.find("\n", start, start + _MAX_TITLE_CHARS)
    if line_break >= 0:
        return line_break + 1
    return source.index(number[0], start) + len(number[0])
