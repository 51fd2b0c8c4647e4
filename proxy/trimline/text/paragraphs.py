"""Divides a pasted text into pieces: paragraphs, headings, tags, tables and code.

It divides at blank lines and tags, and around headings, numbered passages and the lines that address the model.
"""

import re
from collections import Counter
from enum import Enum
from itertools import pairwise

import msgspec

from trimline.text.asking import ASKS, DIRECTIVE, QUESTION_LABEL
from trimline.text.shapes import is_code, unbroken_spans
from trimline.text.spans import Span, line_spans

SHORT = 240  # characters of a paragraph that may be a question without looking like one
_LINE_READ = 400  # characters of a line that are looked at. A longer one is no heading, and is never taken for blank
_REPEATED = 3  # uses of a field's name that make it a record's, not a template's
_LEAST_ENCLOSED = 80  # characters between two tags inside a sentence, below which they are only mentioned
_DEEPEST_INDENT = 40  # characters before a tag that are searched for the start of its line

_TAG_NAMES = r"(?:documents?|docs?|document_contents?|context|passages?|sources?|articles?|files?|chunks?|results?)"
TAG = re.compile(rf"<(/?)({_TAG_NAMES})(?:\s[^<>\n]{{0,300}})?>", re.IGNORECASE)
LABEL = re.compile(r"<(source|title|url|name|date)>[^<>\n]{0,300}</\1>|(?:title|source|제목|출처) ?:", re.IGNORECASE)
HEADING = re.compile(r"(#{1,6}) \S")
NUMBERED = re.compile(
    r"\[\d{1,4}\]|\[?(?:document|doc|passage|source|chunk|문서|자료|文档|文書) ?[\[#]?\d{1,4}|\(?\d{1,4}[.)] ",
    re.IGNORECASE,
)
_RULE = re.compile(r"[-=]{3,}")
FIELD = re.compile(r"[#*]{0,4} ?([^\W\d][\w ]{0,24})\**[:：]")


class Role(Enum):
    OWN = "the user's own words"
    FRAME = "a heading or tag, which stays if anything under it does"
    CHUNK = "document text"
    TABLE = "a table, which stays or goes whole"
    CODE = "code or JSON, which stays"


class Piece(msgspec.Struct, gc=False):
    part: int
    start: int
    end: int
    role: Role
    frames: list[int] = []  # indexes of the pieces that must stay with this one
    tagged: bool = False  # it stands between document tags
    # A template names each slot once, where a record's fields or a FAQ's questions come again and again.
    slot: bool = False  # it opens with a field's name, such as "Context:", that is used once
    repeats: bool = False  # it opens with one that is used often


def paragraphs(part: int, text: str) -> list[Piece]:
    """The pieces of one part of a message, in order. None is yet marked as the user's own words."""
    if is_code(text):
        return [Piece(part, 0, len(text), Role.CODE)]
    tags = _enclosing_tags(text)
    unbroken = _unbroken_between(tags, text)
    spans = _lines_and_tags(text, unbroken, tags)
    lines = [text[start : min(end, start + _LINE_READ)].strip() for start, end in spans]

    pieces: list[Piece] = []
    is_open = False  # whether the last piece can take another line
    for (start, end), line, uses in zip(spans, lines, _field_uses(lines), strict=True):
        if not line and end - start <= _LINE_READ:
            is_open = False
        elif start in unbroken:
            role = Role.CODE if line.startswith("```") else Role.TABLE
            pieces.append(Piece(part, start, end, role))
            is_open = False
        else:
            piece = Piece(part, start, end, Role.CHUNK, slot=uses == 1, repeats=uses >= _REPEATED)
            if start in tags or _is_heading(line, end - start):
                piece.role = Role.FRAME
            is_open = _add_line(pieces, piece, line, len(text), is_open)
    return pieces


def _add_line(pieces: list[Piece], piece: Piece, line: str, text_length: int, is_open: bool) -> bool:
    """Joins the line to the last piece, or adds it as a new one. Returns whether the next line may join it."""
    if _stands_alone(piece, line, text_length):
        pieces.append(piece)
        return False
    if is_open and not _opens_paragraph(piece, line):
        pieces[-1].end = piece.end
    else:
        pieces.append(piece)
    is_whole_paragraph = piece.end - piece.start > SHORT and not pieces[-1].repeats
    introduces = piece.start == 0 and line.endswith((":", "："))
    return not (is_whole_paragraph or introduces)


def _is_heading(line: str, length: int) -> bool:
    return length < _LINE_READ and bool(HEADING.match(line) or LABEL.match(line))


def _stands_alone(piece: Piece, line: str, text_length: int) -> bool:
    """A heading, a tag, a rule such as "---", or a short question on the first or last line."""
    if piece.role is Role.FRAME or _RULE.fullmatch(line):
        return True
    at_either_end = piece.start == 0 or piece.end == text_length
    return at_either_end and piece.end - piece.start < SHORT and bool(ASKS.search(line))


def _opens_paragraph(piece: Piece, line: str) -> bool:
    return bool(piece.slot or NUMBERED.match(line) or QUESTION_LABEL.match(line) or DIRECTIVE.match(line))


def _field_uses(lines: list[str]) -> list[int]:
    """For each line, how many open with the same field's name. 0 if it opens with none."""
    names = [match and match[1] for match in map(FIELD.match, lines)]
    uses = Counter(filter(None, names))
    return [uses[name] if name else 0 for name in names]


def _enclosing_tags(text: str) -> dict[int, int]:
    """The start and end of each tag that is one of a pair around something."""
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
    """Instructions also mention tags, and those are words. A pair around a source's name is a label."""
    if LABEL.fullmatch(text, opening.start(), closing.end()):
        return False
    before = text[max(opening.start() - _DEEPEST_INDENT, 0) : opening.start()].rstrip(" \t")
    stands_apart = not before or before.endswith(("\n", ">"))
    return stands_apart or closing.start() - opening.end() >= _LEAST_ENCLOSED


def _unbroken_between(tags: dict[int, int], text: str) -> dict[int, int]:
    """The start and end of each table and block of code. None reaches across a tag."""
    edges = sorted({0, *tags, *tags.values(), len(text)})
    unbroken = {}
    for offset, stop in pairwise(edges):
        for start, end in unbroken_spans(text[offset:stop]):
            unbroken[offset + start] = offset + end
    return unbroken


def _lines_and_tags(text: str, unbroken: dict[int, int], tags: dict[int, int]) -> list[Span]:
    """A table or a block of code counts as one line, and so does a tag."""
    line_ends = [end for _, end in line_spans(text)]
    spans = []
    start = 0
    for edge in sorted({*tags, *tags.values(), *line_ends}):
        earliest_end = unbroken.get(start, start + 1)
        if edge >= earliest_end:
            spans.append((start, edge))
            start = edge
    return spans
