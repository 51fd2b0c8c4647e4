"""Divides a pasted text into pieces: paragraphs, headings, tags, tables and code.

The text is divided at blank lines and tags, and around headings, numbered passages and lines that address the model.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from itertools import pairwise

from trimline.text.asking import ASKS, DIRECTIVE, QUESTION_LABEL
from trimline.text.shapes import is_code, unbroken_spans
from trimline.text.spans import Span, line_spans

MAX_QUESTION_CHARS = 240  # A shorter paragraph may be a question without looking like one.
_MAX_INSTRUCTION_CHARS = 2000  # A longer paragraph is not an instruction, whatever it says.
_MAX_LINE_CHARS = 400  # Only this much of a line is read. A longer line is never a heading, nor taken for blank.
_MIN_RECORD_USES = 3  # A field's name that is used this often belongs to a record, and not to a template.
_MIN_ENCLOSED_CHARS = 80  # Two tags inside a sentence that enclose less are only being mentioned.
_MAX_INDENT_CHARS = 40  # This much before a tag is searched for the start of its line.

_TAG_NAMES = r"(?:documents?|docs?|document_contents?|context|passages?|sources?|articles?|files?|chunks?|results?)"
TAG = re.compile(rf"<(/?)({_TAG_NAMES})(?:\s[^<>\n]{{0,300}})?>", re.IGNORECASE)
_LABEL = re.compile(r"<(source|title|url|name|date)>[^<>\n]{0,300}</\1>|(?:title|source|제목|출처) ?:", re.IGNORECASE)
HEADING = re.compile(r"(#{1,6}) \S")
NUMBERED = re.compile(
    r"\[\d{1,4}\]|\[?(?:document|doc|passage|source|chunk|문서|자료|文档|文書) ?[\[#]?\d{1,4}|\(?\d{1,4}[.)] ",
    re.IGNORECASE,
)
_HORIZONTAL_RULE = re.compile(r"[-=]{3,}")
FIELD = re.compile(r"[#*]{0,4} ?([^\W\d][\w ]{0,24})\**[:：]")


class PieceKind(Enum):
    OWN = "the user's own words"
    FRAME = "a heading or tag, which stays if anything under it does"
    CHUNK = "document text"
    TABLE = "a table, which stays or goes whole"
    CODE = "code or JSON, which stays"


@dataclass(eq=False, slots=True)
class Piece:
    """A span of one part of a message."""

    part: int
    start: int
    end: int
    kind: PieceKind
    text: str = ""  # This is filled in once the piece's end is known.
    frames: list["Piece"] = field(default_factory=list)  # These headings and tags must stay with this piece.
    # A template names each slot once, whereas a record's fields or a FAQ's questions come again and again.
    is_slot: bool = False  # The piece opens with a field's name, such as "Context:", that is used once.
    is_in_record: bool = False  # The piece opens with a field's name that is used often.

    @property
    def head(self) -> str:
        """The text by which the piece is classified, which is cut off just past `_MAX_INSTRUCTION_CHARS`."""
        return self.text[: _MAX_INSTRUCTION_CHARS + 1].strip()

    @property
    def is_too_long_to_instruct(self) -> bool:
        return len(self.head) > _MAX_INSTRUCTION_CHARS


def paragraphs(part: int, text: str) -> list[Piece]:
    """Return the pieces of one part of a message, in order. None of them has the kind OWN yet."""
    if is_code(text):
        return [Piece(part, 0, len(text), PieceKind.CODE, text)]
    tags = _enclosing_tags(text)
    unbroken = _unbroken_between(tags, text)
    spans = _lines_and_tags(text, unbroken, tags)
    lines = [text[start : min(end, start + _MAX_LINE_CHARS)].strip() for start, end in spans]

    pieces: list[Piece] = []
    is_open = False  # The last piece can take another line.
    for (start, end), line, uses in zip(spans, lines, _field_uses(lines), strict=True):
        if not line and end - start <= _MAX_LINE_CHARS:
            is_open = False
        elif start in unbroken:
            kind = PieceKind.CODE if line.startswith("```") else PieceKind.TABLE
            pieces.append(Piece(part, start, end, kind))
            is_open = False
        else:
            piece = Piece(part, start, end, PieceKind.CHUNK, is_slot=uses == 1, is_in_record=uses >= _MIN_RECORD_USES)
            if start in tags or (end - start < _MAX_LINE_CHARS and (HEADING.match(line) or _LABEL.match(line))):
                piece.kind = PieceKind.FRAME
            is_open = _add_line(pieces, piece, line, len(text), is_open)
    for piece in pieces:
        piece.text = text[piece.start : piece.end]
    return pieces


def _add_line(pieces: list[Piece], piece: Piece, line: str, text_length: int, is_open: bool) -> bool:
    """Join the line to the last piece, or add it as a new piece. Return whether the next line may join it."""
    if _stands_alone(piece, line, text_length):
        pieces.append(piece)
        return False
    opens_paragraph = piece.is_slot or NUMBERED.match(line) or QUESTION_LABEL.match(line) or DIRECTIVE.match(line)
    if is_open and not opens_paragraph:
        pieces[-1].end = piece.end
    else:
        pieces.append(piece)
    is_whole_paragraph = piece.end - piece.start > MAX_QUESTION_CHARS and not pieces[-1].is_in_record
    introduces = piece.start == 0 and line.endswith((":", "："))
    return not (is_whole_paragraph or introduces)


def _stands_alone(piece: Piece, line: str, text_length: int) -> bool:
    """Return whether the line is a heading, a tag, a rule such as "---", or a short question at either end."""
    if piece.kind is PieceKind.FRAME or _HORIZONTAL_RULE.fullmatch(line):
        return True
    at_either_end = piece.start == 0 or piece.end == text_length
    return at_either_end and piece.end - piece.start < MAX_QUESTION_CHARS and bool(ASKS.search(line))


def _field_uses(lines: list[str]) -> list[int]:
    """Return, for each line, how many lines open with the same field's name, or 0 if it opens with none."""
    names = [match and match[1] for match in map(FIELD.match, lines)]
    uses = Counter(filter(None, names))
    return [uses[name] if name else 0 for name in names]


def _enclosing_tags(text: str) -> dict[int, int]:
    """Return the end, by the start, of each tag that is one of a pair around something."""
    opened: dict[str, list[re.Match[str]]] = {}
    spans: dict[int, int] = {}
    for tag in TAG.finditer(text):
        slash, name = tag.groups()
        waiting = opened.setdefault(name.lower(), [])
        if not slash:
            waiting.append(tag)
        elif waiting:
            opening = waiting.pop()
            if _encloses(text, opening, tag):
                spans.update([opening.span(), tag.span()])
    return spans


def _encloses(text: str, opening: re.Match[str], closing: re.Match[str]) -> bool:
    """Return whether two tags enclose a document. Instructions also mention tags, and a short pair may be a label."""
    if _LABEL.fullmatch(text, opening.start(), closing.end()):
        return False
    before = text[max(opening.start() - _MAX_INDENT_CHARS, 0) : opening.start()].rstrip(" \t")
    stands_apart = not before or before.endswith(("\n", ">"))
    return stands_apart or closing.start() - opening.end() >= _MIN_ENCLOSED_CHARS


def _unbroken_between(tags: dict[int, int], text: str) -> dict[int, int]:
    """Return the end, by the start, of each table and block of code. None reaches across a tag."""
    edges = sorted({0, *tags, *tags.values(), len(text)})
    unbroken = {}
    for offset, stop in pairwise(edges):
        for start, end in unbroken_spans(text[offset:stop]):
            unbroken[offset + start] = offset + end
    return unbroken


def _lines_and_tags(text: str, unbroken: dict[int, int], tags: dict[int, int]) -> list[Span]:
    """Return the spans of the lines. A table, a block of code or a tag counts as one line."""
    line_ends = [end for _, end in line_spans(text)]
    spans = []
    start = 0
    for edge in sorted({*tags, *tags.values(), *line_ends}):
        earliest_end = unbroken.get(start, start + 1)
        if edge >= earliest_end:
            spans.append((start, edge))
            start = edge
    return spans
