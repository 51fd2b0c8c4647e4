"""Finds the documents in a prompt, and tells them from the question and the instructions around them.

`paragraphs` divides the text into pieces. A `_classify_` function then gives the kind OWN to the pieces that are the
writer's own words, and the rest are divided into chunks. In doubt a paragraph counts as the writer's own, since those
always stay and documents may not.

Throughout this module, `texts` holds the text of each piece, cut off just past `_MAX_INSTRUCTION_CHARS`.
"""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import NamedTuple

from trimline.text.asking import ADDRESSES, ASKS, DIRECTIVE, QUESTION_LABEL, WANTS_ALL
from trimline.text.language import HAN, HANGUL, KANA
from trimline.text.paragraphs import FIELD, HEADING, MAX_QUESTION_CHARS, NUMBERED, TAG, Piece, PieceKind, paragraphs
from trimline.text.spans import chunk_size, chunk_spans

_MAX_INSTRUCTION_CHARS = 2000  # A longer paragraph is not an instruction, whatever it says.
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
    pieces, texts = _read(parts)
    if not _classify_by_tags(pieces, texts):
        _classify_by_wording(pieces, texts)
    own = [text for piece, text in zip(pieces, texts, strict=True) if piece.kind is PieceKind.OWN]
    return Layout(_chunked(pieces, texts, parts), _questions(own), any(map(WANTS_ALL.search, own)))


def read_instructions(parts: Sequence[str]) -> list[Piece] | None:
    """Return the pieces of a system message, or None unless tags or a line such as "Context:" set documents apart."""
    pieces, texts = _read(parts)
    if _classify_by_tags(pieces, texts, min_share=0) or _classify_by_section(pieces, texts):
        return _chunked(pieces, texts, parts)
    return None


def read_documents(parts: Sequence[str]) -> list[Piece]:
    """Return the pieces of texts that are documents throughout."""
    pieces, texts = _read(parts)
    _classify_by_tags(pieces, texts)
    return _chunked(pieces, texts, parts)


def _read(parts: Sequence[str]) -> tuple[list[Piece], list[str]]:
    pieces = [piece for index, text in enumerate(parts) for piece in paragraphs(index, text)]
    return pieces, [piece.text_in(parts)[: _MAX_INSTRUCTION_CHARS + 1].strip() for piece in pieces]


def _questions(own: list[str]) -> tuple[str, ...]:
    """Return guesses at the question among the user's own paragraphs, the likeliest first."""
    asking = []
    for before, text in pairwise(["", *own]):
        if ASKS.search(text) or QUESTION_LABEL.match(text) or QUESTION_LABEL.fullmatch(before):
            asking.append(text)
    plain = [text for text in own if not (DIRECTIVE.match(text) or FIELD.fullmatch(text))] or own
    guesses = ["\n".join(asking), *plain[-1:]] if asking else [*plain[-1:], "\n".join(plain)]
    return tuple(filter(None, dict.fromkeys(guesses)))


def _classify_by_tags(pieces: list[Piece], texts: list[str], min_share: float = _MIN_TAGGED_SHARE) -> bool:
    """Return whether tags enclose more than `min_share` of the text. If so, all outside them is the writer's own."""
    are_paired = _frame_by_tags(pieces, texts)
    inside = sum(piece.end - piece.start for piece in pieces if piece.frames)
    total = sum(piece.end - piece.start for piece in pieces)
    if not are_paired or inside <= min_share * total:
        for piece in pieces:
            piece.frames = []
        return False

    for piece in pieces:
        if not piece.frames:
            piece.kind = PieceKind.OWN
    if QUESTION_LABEL.match(texts[-1]):
        pieces[-1].kind = PieceKind.OWN
    return True


def _frame_by_tags(pieces: list[Piece], texts: list[str]) -> bool:
    """Give each piece the opening tags around it as frames, and each opening tag its closing one.

    Return whether there were tags, and all were closed.
    """
    open_names: list[str] = []
    open_indexes: list[int] = []
    any_closed = False
    for index, (piece, text) in enumerate(zip(pieces, texts, strict=True)):
        tag = piece.kind is PieceKind.FRAME and TAG.fullmatch(text)
        if tag and not tag[1] and len(open_names) < _MAX_TAG_DEPTH:
            open_names.append(tag[2].lower())
            open_indexes.append(index)
        piece.frames = open_indexes.copy()
        if tag and tag[1] and open_names[-1:] == [tag[2].lower()]:
            open_names.pop()
            pieces[open_indexes.pop()].frames.append(index)
            any_closed = True
    return any_closed and not open_names


def _classify_by_section(pieces: list[Piece], texts: list[str]) -> bool:
    """Return whether a line such as "Context:" opens the documents. If so, the rest are instructions."""
    openings = [index for index, text in enumerate(texts) if _OPENS_DOCUMENTS.match(text.partition("\n")[0])]
    if not openings:
        return False
    section = range(openings[0], _section_end(texts, openings[0]))
    for index, (piece, text) in enumerate(zip(pieces, texts, strict=True)):
        if index not in section or len(text) < _MAX_RULE_CHARS or DIRECTIVE.match(text) or ADDRESSES.search(text):
            piece.kind = PieceKind.OWN
    return True


def _section_end(texts: list[str], start: int) -> int:
    """Return where a section ends: at the next heading of the same level or above, or else at the end of the text."""
    if heading := HEADING.match(texts[start]):
        for index in range(start + 1, len(texts)):
            later = HEADING.match(texts[index])
            if later and len(later[1]) <= len(heading[1]):
                return index
    return len(texts)


def _classify_by_wording(pieces: list[Piece], texts: list[str]) -> None:
    """Recognise the user's own words by their wording and position, where nothing sets the documents apart."""
    clues = _WordingClues(pieces, texts)
    indexes = range(len(pieces))
    own = {index for index in indexes if clues.is_short_enough(index) and clues.announces_itself(index)}
    own.update(clues.own_from_an_end(indexes), clues.own_from_an_end(indexes[::-1]))
    own.update(filter(clues.is_short_enough, clues.before_first_heading()))
    # A short closing sentence of a document is no question, so one of them must clearly speak to the model.
    if any(map(clues.speaks_to_model, own)):
        for index in own:
            pieces[index].kind = PieceKind.OWN


class _WordingClues:
    """The signs that a piece of a user's message is their own words. Each method takes indexes of pieces."""

    def __init__(self, pieces: list[Piece], texts: list[str]) -> None:
        self._pieces = pieces
        self._texts = texts

    def is_short_enough(self, index: int) -> bool:
        return len(self._texts[index]) <= _MAX_INSTRUCTION_CHARS

    def announces_itself(self, index: int) -> bool:
        """Return whether the piece is a labelled question, opens as an instruction, or is a template's question."""
        if self._is_in_a_record(index):
            return False
        text = self._texts[index]
        if QUESTION_LABEL.match(text) or DIRECTIVE.match(text):
            return True
        return self._pieces[index].is_slot and text.endswith(("?", "？"))

    def own_from_an_end(self, indexes: range) -> list[int]:
        """Return the user's own pieces at the start of `indexes`.

        Where short paragraphs go on and on, being short tells little, so only the shortest pass for rules.
        """
        run = list(takewhile(self.may_be_own, indexes[: _MAX_EDGE_PARAGRAPHS + 1]))
        if len(run) <= _MAX_EDGE_PARAGRAPHS:
            return run
        return [at for at in run[:-1] if _latin_length(self._texts[at]) < _MAX_RULE_CHARS or self.speaks_to_model(at)]

    def may_be_own(self, index: int) -> bool:
        """Return whether a piece at either end of the message gets the benefit of the doubt."""
        if not self.is_short_enough(index):
            return False
        if self.announces_itself(index):
            return True
        if index > 0 and self._pieces[index - 1].kind is PieceKind.FRAME:
            return self.announces_itself(index - 1)
        if self._pieces[index].kind is not PieceKind.CHUNK or self._is_in_a_record(index):
            return False
        return _reads_as_own(self._texts[index])

    def before_first_heading(self) -> range:
        """Return the pieces that introduce the documents."""
        for index, piece in enumerate(self._pieces[:_MAX_EDGE_PARAGRAPHS]):
            if piece.kind is PieceKind.FRAME:
                return range(index)
        return range(0)

    def speaks_to_model(self, index: int) -> bool:
        """Return whether the piece asks, instructs, or ends the message with no full stop, as a typed query does."""
        text = self._texts[index]
        if self.announces_itself(index) or ASKS.search(text) or ADDRESSES.search(text):
            return True
        return index == len(self._texts) - 1 and text[-1:].isalnum()

    def _is_in_a_record(self, index: int) -> bool:
        return self._pieces[index].is_in_record and index < len(self._pieces) - _CLOSING_PIECES


def _latin_length(text: str) -> int:
    """Return the length of the text, counting a Korean, Chinese or Japanese character as three letters."""
    return len(text) + 2 * len(_CJK_CHARACTER.findall(text))


def _reads_as_own(text: str) -> bool:
    if NUMBERED.match(text):
        return len(text) < _MAX_RULE_CHARS and text[0] in "123456789"  # It is in a list of rules, and is not a passage.
    is_short = _latin_length(text) < MAX_QUESTION_CHARS
    return bool(is_short or ASKS.search(text[-_QUESTION_ENDING_CHARS:]) or ADDRESSES.search(text))


def _chunked(pieces: list[Piece], texts: list[str], parts: Sequence[str]) -> list[Piece]:
    """Give each paragraph the headings above it as frames, and divide the long ones into chunks.

    The new chunks go at the end of the list, since frames are referred to by their indexes.
    """
    sizes = [chunk_size(text, _CHUNK_TOKENS) for text in parts]
    headings: dict[int, int] = {}
    added: list[Piece] = []
    for index, (piece, text) in enumerate(zip(pieces, texts, strict=True)):
        if piece.kind is PieceKind.FRAME:
            headings = _headings_after(headings, index, text)
        elif piece.kind in (PieceKind.CHUNK, PieceKind.TABLE):
            piece.frames = [*piece.frames, *headings]
        if piece.kind is PieceKind.CHUNK:
            added += _divide(piece, index, text, parts[piece.part], sizes[piece.part])
    return pieces + added


def _headings_after(headings: dict[int, int], index: int, frame: str) -> dict[int, int]:
    """Return the level, by the index, of each heading that applies once this heading, tag or label has been read."""
    if tag := TAG.fullmatch(frame):
        slash, name = tag.groups()
        goes_on = not slash and "content" in name.lower()  # <document_content> goes on with the document just named.
        return headings if goes_on else {}

    if hashes := HEADING.match(frame):
        level = len(hashes[1])
    else:
        level = _LABEL_LEVEL
        headings = dict(list(headings.items())[-_MAX_LABELS:])
        # Labels in a row, such as a title and a source, describe one document. One that follows text starts the next.
        if index - 1 in headings:
            return headings | {index: level}
    return {above: its_level for above, its_level in headings.items() if its_level < level} | {index: level}


def _divide(piece: Piece, index: int, text: str, source: str, size: int) -> list[Piece]:
    """Shorten a paragraph to its first chunk, and return its other chunks.

    A numbered paragraph is shortened to its number instead, which becomes a frame, since each of its chunks needs it.
    """
    (_, first_end), *others = chunk_spans(source, piece.start, piece.end, size)
    piece.end = first_end
    if not others:
        return []
    frames = piece.frames
    number_end = _number_end(source, piece.start, text)
    if 0 < number_end < first_end:
        piece.kind = PieceKind.FRAME
        piece.end = number_end
        others.insert(0, (number_end, first_end))
        frames = [*frames, index]
    return [Piece(piece.part, start, end, PieceKind.CHUNK, frames) for start, end in others]


def _number_end(source: str, start: int, text: str) -> int:
    """Return where a passage's number ends, with the rest of its line if that is short, or 0 if it has no number."""
    number = NUMBERED.match(text)
    if not number:
        return 0
    line_break = source.find("\n", start, start + _MAX_TITLE_CHARS)
    if line_break >= 0:
        return line_break + 1
    return source.index(number[0], start) + len(number[0])
