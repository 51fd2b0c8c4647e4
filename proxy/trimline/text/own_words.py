"""Tells the writer's own words, a question or instructions, from the documents pasted beside them.

Each `mark_` function gives such pieces the role OWN. `texts` holds the text of each piece, cut off just past `LONG`.
"""

import re
from itertools import takewhile

from trimline.text.asking import ADDRESSES, ASKS, DIRECTIVE, QUESTION_LABEL
from trimline.text.paragraphs import HEADING, NUMBERED, SHORT, TAG, Piece, Role

LONG = 2000  # characters of a paragraph that is not an instruction, whatever it says
_ONE_RULE = SHORT // 2  # characters below which a paragraph is likelier a rule than a passage
_MOST_AROUND = 12  # paragraphs of instructions at either end
_ENDING = 200  # characters at the end of a long paragraph that are searched for a question
_CLOSING_PIECES = 2  # a last "Q:" and its empty "A:" are the user's, however often those names came before
_LEAST_TAGGED = 0.25  # tags around a smaller share of a message hold an example, and not its documents
_DEEPEST_TAGS = 8  # each piece lists the tags around it, so their depth is bounded

_DENSE = re.compile("[\u3040-\u30ff\u3400-\u9fff가-힣]")
_OPENS_DOCUMENTS = re.compile(
    r"[-=]{3,}$|[#* \[]{0,8}(?:\w+ ){0,2}"
    r"(?:[ck]ontext[eo]?|do[ck]ument\w*|passages|sources|knowledge|문서|자료|컨텍스트|资料|資料)"
    r"(?: \w+){0,3}[*\]]{0,2}(?:[:：]|$)",
    re.IGNORECASE,
)


def mark_outside_tags(pieces: list[Piece], texts: list[str], least: float = _LEAST_TAGGED) -> bool:
    """Where tags enclose the documents, everything outside them is the user's own. Returns whether they do.

    They must enclose more than the share `least` of the text.
    """
    are_paired = _frame_by_tags(pieces, texts)
    inside = sum(piece.end - piece.start for piece in pieces if piece.tagged)
    total = sum(piece.end - piece.start for piece in pieces)
    if not are_paired or inside <= least * total:
        for piece in pieces:
            piece.frames = []
            piece.tagged = False
        return False

    for piece in pieces:
        if not piece.tagged:
            piece.role = Role.OWN
    if QUESTION_LABEL.match(texts[-1]):
        pieces[-1].role = Role.OWN
    return True


def _frame_by_tags(pieces: list[Piece], texts: list[str]) -> bool:
    """Gives each piece the opening tags around it, and each opening tag its closing one.

    Returns whether there were tags, and all were closed.
    """
    open_names: list[str] = []
    open_indexes: list[int] = []
    any_closed = False
    for index, (piece, text) in enumerate(zip(pieces, texts, strict=True)):
        opens, closes = _tag_names(piece, text)
        if opens and len(open_names) < _DEEPEST_TAGS:
            open_names.append(opens)
            open_indexes.append(index)
        piece.tagged = bool(open_indexes)
        piece.frames = open_indexes.copy()
        if open_names and closes == open_names[-1]:
            open_names.pop()
            pieces[open_indexes.pop()].frames.append(index)
            any_closed = True
    return any_closed and not open_names


def _tag_names(piece: Piece, text: str) -> tuple[str, str]:
    """The name that the piece opens, and the name that it closes. At least one is empty."""
    if piece.role is not Role.FRAME or not (tag := TAG.fullmatch(text)):
        return "", ""
    slash, name = tag.groups()
    if slash:
        return "", name.lower()
    return name.lower(), ""


def mark_outside_section(pieces: list[Piece], texts: list[str]) -> bool:
    """Where a line such as "Context:" opens the documents, the rest are instructions. Returns whether one does."""
    section = _documents_section(texts)
    if section is None:
        return False
    for index, (piece, text) in enumerate(zip(pieces, texts, strict=True)):
        if index not in section or len(text) < _ONE_RULE or DIRECTIVE.match(text) or ADDRESSES.search(text):
            piece.role = Role.OWN
    return True


def _documents_section(texts: list[str]) -> range | None:
    for index, text in enumerate(texts):
        first_line = text.partition("\n")[0]
        if _OPENS_DOCUMENTS.match(first_line):
            return range(index, _section_end(texts, index))
    return None


def _section_end(texts: list[str], opening: int) -> int:
    """Under a heading, it ends at the next one of the same level or above. Otherwise it runs to the end."""
    if heading := HEADING.match(texts[opening]):
        for index in range(opening + 1, len(texts)):
            later = HEADING.match(texts[index])
            if later and len(later[1]) <= len(heading[1]):
                return index
    return len(texts)


def mark_by_wording(pieces: list[Piece], texts: list[str]) -> None:
    """Where nothing sets the documents apart, the user's words are known by their wording and their position."""
    message = _Message(pieces, texts)
    indexes = range(len(pieces))
    own = {index for index in indexes if message.is_short_enough(index) and message.announces_itself(index)}
    own.update(message.own_from_an_end(indexes), message.own_from_an_end(indexes[::-1]))
    own.update(filter(message.is_short_enough, message.before_first_heading()))
    # A short closing sentence of a document is no question, so one of them must clearly speak to the model.
    if any(map(message.speaks_to_model, own)):
        for index in own:
            pieces[index].role = Role.OWN


class _Message:
    """What can be asked about each piece of a user's message, by its index."""

    def __init__(self, pieces: list[Piece], texts: list[str]) -> None:
        self._pieces = pieces
        self._texts = texts

    def is_short_enough(self, index: int) -> bool:
        return len(self._texts[index]) <= LONG

    def announces_itself(self, index: int) -> bool:
        """It is labelled as a question, opens as an instruction does, or fills a template's slot with a question."""
        if self._is_in_a_record(index):
            return False
        text = self._texts[index]
        if QUESTION_LABEL.match(text) or DIRECTIVE.match(text):
            return True
        return self._pieces[index].slot and text.endswith(("?", "？"))

    def own_from_an_end(self, indexes: range) -> list[int]:
        """Where short paragraphs go on and on, being short tells little, and only the shortest pass for rules."""
        run = list(takewhile(self.may_be_own, indexes[: _MOST_AROUND + 1]))
        if len(run) <= _MOST_AROUND:
            return run
        return [at for at in run[:-1] if _latin_length(self._texts[at]) < _ONE_RULE or self.speaks_to_model(at)]

    def may_be_own(self, index: int) -> bool:
        """The benefit of the doubt, for a piece at either end of the message."""
        if not self.is_short_enough(index):
            return False
        if self.announces_itself(index):
            return True
        if self._follows_heading(index):
            return self.announces_itself(index - 1)
        if self._pieces[index].role is not Role.CHUNK or self._is_in_a_record(index):
            return False
        return _reads_as_own(self._texts[index])

    def before_first_heading(self) -> range:
        """Whatever stands there introduces the documents."""
        for index, piece in enumerate(self._pieces[:_MOST_AROUND]):
            if piece.role is Role.FRAME:
                return range(index)
        return range(0)

    def speaks_to_model(self, index: int) -> bool:
        """It asks or instructs, or it ends the message with no full stop, as a typed query does."""
        text = self._texts[index]
        if self.announces_itself(index) or ASKS.search(text) or ADDRESSES.search(text):
            return True
        return index == len(self._texts) - 1 and text[-1:].isalnum()

    def _follows_heading(self, index: int) -> bool:
        return index > 0 and self._pieces[index - 1].role is Role.FRAME

    def _is_in_a_record(self, index: int) -> bool:
        return self._pieces[index].repeats and index < len(self._pieces) - _CLOSING_PIECES


def _latin_length(text: str) -> int:
    """A Korean, Chinese or Japanese character says as much as about three letters."""
    return len(text) + 2 * len(_DENSE.findall(text))


def _reads_as_own(text: str) -> bool:
    if NUMBERED.match(text):
        return len(text) < _ONE_RULE and text[0] in "123456789"  # a list of rules, not a passage
    return _latin_length(text) < SHORT or bool(ASKS.search(text[-_ENDING:]) or ADDRESSES.search(text))
