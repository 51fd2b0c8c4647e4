"""Finds the documents in a pasted prompt, and tells them from the question and the instructions around them.

In doubt a paragraph counts as an instruction, since instructions always stay and documents may not.
"""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

import msgspec

from trimline.text.asking import ADDRESSES, ASKS, DIRECTIVE, QUESTION_LABEL, WANTS_ALL
from trimline.text.shapes import is_code, unbroken_spans
from trimline.text.spans import Span, chunk_size, chunk_spans, line_spans

_CHUNK_TOKENS = 130
_SHORT = 240  # characters of a paragraph that may be a question without looking like one
_LONG = 2000  # characters of a paragraph that is not an instruction, whatever it says
_MOST_AROUND = 12  # paragraphs of instructions at either end

_TAG_NAMES = r"(?:documents?|docs?|document_contents?|context|passages?|sources?|articles?|files?|chunks?|results?)"
_TAG = re.compile(rf"<(/?)({_TAG_NAMES})(?:\s[^<>\n]{{0,300}})?>", re.IGNORECASE)
_LABEL = re.compile(r"<(source|title|url|name|date)>[^<>\n]{0,300}</\1>|(?:title|source|제목|출처) ?:", re.IGNORECASE)
_HEADING = re.compile(r"(#{1,6}) \S")
_NUMBERED = re.compile(
    r"\[\d{1,4}\]|\[?(?:document|doc|passage|source|chunk|문서|자료|文档|文書) ?[\[#]?\d{1,4}|\(?\d{1,4}[.)] ",
    re.IGNORECASE,
)
_RULE = re.compile(r"[-=]{3,}")
_FIELD = re.compile(r"[#*]{0,4} ?([^\W\d][\w ]{0,24})\**[:：]")
_OPENS_DOCUMENTS = re.compile(
    r"[-=]{3,}$|[#* \[]{0,8}(?:\w+ ){0,2}"
    r"(?:[ck]ontext[eo]?|do[ck]ument\w*|passages|sources|knowledge|문서|자료|컨텍스트|资料|資料)"
    r"(?: \w+){0,3}[*\]]{0,2}(?:[:：]|$)",
    re.IGNORECASE,
)
_LEAST_ENCLOSED = 80  # characters between two tags inside a sentence, below which they are only mentioned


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
    tagged: bool = False
    slot: bool = False  # it opens with a label that is used once
    repeats: bool = False  # or with one that is used often


class Layout(NamedTuple):
    pieces: list[Piece]
    questions: tuple[str, ...] = ()  # the likeliest first; none if no question stands apart from the documents
    wants_all: bool = False


def read_layout(parts: Sequence[str]) -> Layout:
    """Of a user's message."""
    pieces, texts = _read(parts)
    if not _mark_tagged(pieces, texts):
        _mark_own_words(pieces, texts)
    own = [text for piece, text in zip(pieces, texts, strict=True) if piece.role is Role.OWN]
    return Layout(_chunked(pieces, texts, parts), _questions(own), any(map(WANTS_ALL.search, own)))


def read_instructions(parts: Sequence[str]) -> list[Piece] | None:
    """Of a system message. None unless tags or an opening line set its documents apart from its instructions."""
    pieces, texts = _read(parts)
    if not _mark_tagged(pieces, texts, least=0):
        opening = next((i for i, text in enumerate(texts) if _OPENS_DOCUMENTS.match(text.partition("\n")[0])), None)
        if opening is None:
            return None
        heading, ended = _HEADING.match(texts[opening]), False
        for index, (piece, text) in enumerate(zip(pieces, texts, strict=True)):
            later = _HEADING.match(text) if index > opening else None
            ended |= bool(heading and later and len(later[1]) <= len(heading[1]))
            if index < opening or ended or len(text) < _SHORT // 2 or DIRECTIVE.match(text) or ADDRESSES.search(text):
                piece.role = Role.OWN
    return _chunked(pieces, texts, parts)


def read_documents(parts: Sequence[str]) -> list[Piece]:
    """Of texts that are documents throughout."""
    pieces, texts = _read(parts)
    _mark_tagged(pieces, texts)
    return _chunked(pieces, texts, parts)


def _questions(own: list[str]) -> tuple[str, ...]:
    asking = [
        text
        for before, text in pairwise(["", *own])
        if ASKS.search(text) or QUESTION_LABEL.match(text) or QUESTION_LABEL.fullmatch(before)
    ]
    plain = [text for text in own if not (DIRECTIVE.match(text) or _FIELD.fullmatch(text))] or own
    found = ("\n".join(asking), *plain[-1:]) if asking else (*plain[-1:], "\n".join(plain))
    return tuple(filter(None, dict.fromkeys(found)))


def _read(parts: Sequence[str]) -> tuple[list[Piece], list[str]]:
    pieces = [piece for index, text in enumerate(parts) for piece in _paragraphs(index, text)]
    return pieces, [parts[p.part][p.start : min(p.end, p.start + _LONG + 1)].strip() for p in pieces]


def _paragraphs(part: int, text: str) -> list[Piece]:
    """Divide at blank lines and tags, and around headings, numbered passages and the lines that address the model."""
    if is_code(text):
        return [Piece(part, 0, len(text), Role.CODE)]
    tags = _enclosing_tags(text)
    between = pairwise(sorted({0, *tags, *tags.values(), len(text)}))
    unbroken = {at + start: at + end for at, stop in between for start, end in unbroken_spans(text[at:stop])}
    spans = _lines_and_tags(text, unbroken, tags)
    lines = [text[start : min(end, start + 400)].strip() for start, end in spans]
    fields = [match[1] if (match := _FIELD.match(line)) else "" for line in lines]
    uses = Counter(fields)
    pieces: list[Piece] = []
    joins = False
    for (start, end), line, field in zip(spans, lines, fields, strict=True):
        if not line and end - start <= 400:
            joins = False
        elif start in unbroken:
            pieces.append(Piece(part, start, end, Role.CODE if line.startswith("```") else Role.TABLE))
            joins = False
        else:
            frame = start in tags or (end - start < 400 and bool(_HEADING.match(line) or _LABEL.match(line)))
            edge = (start == 0 or end == len(text)) and end - start < _SHORT and bool(ASKS.search(line))
            edge |= bool(_RULE.fullmatch(line))
            # A template names each slot once, where a record's fields or a FAQ's questions come again and again.
            slot = bool(field) and uses[field] == 1
            opens = _NUMBERED.match(line) or QUESTION_LABEL.match(line) or DIRECTIVE.match(line)
            if joins and not (frame or edge or slot or opens):
                pieces[-1].end = end
            else:
                role = Role.FRAME if frame else Role.CHUNK
                pieces.append(Piece(part, start, end, role, repeats=bool(field) and uses[field] > 2, slot=slot))
            is_paragraph = end - start > _SHORT and not pieces[-1].repeats
            joins = not (frame or edge or is_paragraph or (start == 0 and line.endswith((":", "："))))
    return pieces


def _enclosing_tags(text: str) -> dict[int, int]:
    """The spans of tags that come in pairs around something. Instructions also mention tags, and those are words."""
    opened: dict[str, list[re.Match[str]]] = {}
    spans: dict[int, int] = {}
    for tag in _TAG.finditer(text):
        waiting = opened.setdefault(tag[2].lower(), [])
        if not tag[1]:
            waiting.append(tag)
        elif waiting:
            first = waiting.pop()
            stands_apart = text[max(first.start() - 40, 0) : first.start()].rstrip(" \t")[-1:] in ("", "\n", ">")
            is_label = _LABEL.fullmatch(text, first.start(), tag.end())
            if not is_label and (stands_apart or tag.start() - first.end() >= _LEAST_ENCLOSED):
                spans.update([first.span(), tag.span()])
    return spans


def _lines_and_tags(text: str, unbroken: dict[int, int], tags: dict[int, int]) -> list[Span]:
    """A table or a block of code counts as one line."""
    spans, at = [], 0
    for edge in sorted({*tags, *tags.values(), *(end for _, end in line_spans(text))}):
        if edge >= unbroken.get(at, at + 1):
            spans.append((at, edge))
            at = edge
    return spans


def _mark_tagged(pieces: list[Piece], texts: list[str], least: float = 0.25) -> bool:
    """Where tags enclose the documents, everything outside them is the user's own.

    They must enclose the share `least` of the text.
    """
    opened: list[tuple[str, int]] = []
    closed = False
    for index, text in enumerate(texts):
        tag = _TAG.fullmatch(text) if pieces[index].role is Role.FRAME else None
        if tag and not tag[1] and len(opened) < 8:
            opened.append((tag[2].lower(), index))
        pieces[index].tagged = bool(opened)
        pieces[index].frames = [start for _, start in opened]
        if tag and tag[1] and opened and opened[-1][0] == tag[2].lower():
            pieces[opened.pop()[1]].frames.append(index)
            closed = True
    inside = sum(piece.end - piece.start for piece in pieces if piece.tagged)
    tagged = closed and not opened and inside > least * sum(piece.end - piece.start for piece in pieces)
    for piece, text in zip(pieces, texts, strict=True):
        if not tagged:
            piece.frames, piece.tagged = [], False
        elif not piece.tagged or (QUESTION_LABEL.match(text) and piece is pieces[-1]):
            piece.role = Role.OWN
    return tagged


def _mark_own_words(pieces: list[Piece], texts: list[str]) -> None:
    def headed(index: int) -> bool:
        return index > 0 and pieces[index - 1].role is Role.FRAME

    def announces(index: int) -> bool:
        piece, text = pieces[index], texts[index]
        if piece.repeats and index < len(pieces) - 2:
            return False
        return bool(QUESTION_LABEL.match(text) or DIRECTIVE.match(text) or (piece.slot and text.endswith(("?", "？"))))

    def speaks(index: int) -> bool:
        text = texts[index]
        if len(text) > _LONG:
            return False
        if announces(index) or (headed(index) and announces(index - 1)):
            return True
        if pieces[index].role is not Role.CHUNK or headed(index) or (pieces[index].repeats and index < len(pieces) - 2):
            return False
        if _NUMBERED.match(text):
            return len(text) < _SHORT // 2 and text[0] in "123456789"  # a list of rules, not a passage
        return len(text) < _SHORT or bool(ASKS.search(text[-200:]) or ADDRESSES.search(text))

    own = {index for index, text in enumerate(texts) if len(text) <= _LONG and announces(index)}
    for order in (range(len(pieces)), range(len(pieces) - 1, -1, -1)):
        for index in order[:_MOST_AROUND]:
            if not speaks(index):
                break
            own.add(index)
    # Whatever stands before the first heading, or alone in a short part, introduces the documents.
    first_frame = next((i for i, piece in enumerate(pieces[:_MOST_AROUND]) if piece.role is Role.FRAME), 0)
    own.update(index for index in range(first_frame) if len(texts[index]) <= _LONG)
    # A short closing sentence of a document is no question: something must address the model, or trail off unstopped.
    if any(
        announces(i)
        or ASKS.search(texts[i])
        or ADDRESSES.search(texts[i])
        or (i == len(texts) - 1 and texts[i][-1:].isalnum())
        for i in own
    ):
        for index in own:
            pieces[index].role = Role.OWN


def _chunked(pieces: list[Piece], texts: list[str], parts: Sequence[str]) -> list[Piece]:
    """Give each paragraph the headings above it, and divide the long ones. Frames keep their indexes."""
    sizes = [chunk_size(text, _CHUNK_TOKENS) for text in parts]
    headings: list[tuple[int, int]] = []
    extra: list[Piece] = []
    for index, (piece, text) in enumerate(zip(pieces, texts, strict=True)):
        if piece.role is Role.FRAME:
            heading, tag = _HEADING.match(text), _TAG.fullmatch(text)
            if heading:
                headings = [entry for entry in headings if entry[0] < len(heading[1])] + [(len(heading[1]), index)]
            elif not tag:
                follows_label = bool(headings) and headings[-1][1] == index - 1
                headings = [*(h for h in headings[-8:] if follows_label or h[0] < 7), (7, index)]
            elif tag[1] or "content" not in tag[2].lower():
                headings = []
        elif piece.role is Role.TABLE:
            piece.frames = piece.frames + [at for _, at in headings]
        elif piece.role is Role.CHUNK:
            source = parts[piece.part]
            piece.frames = piece.frames + [at for _, at in headings]
            first, *rest = chunk_spans(source, piece.start, piece.end, sizes[piece.part])
            if rest and (label := _label_end(source, piece.start, text)) and label < first[1]:
                piece.role, piece.end = Role.FRAME, label
                rest.insert(0, (label, first[1]))
                frames = [*piece.frames, index]
            else:
                piece.end, frames = first[1], piece.frames
            extra += [Piece(piece.part, start, end, Role.CHUNK, frames) for start, end in rest]
    return pieces + extra


def _label_end(source: str, start: int, text: str) -> int:
    """Where a passage's number ends: each chunk of that paragraph needs it."""
    if not (number := _NUMBERED.match(text)):
        return 0
    return source.find("\n", start, start + 200) + 1 or source.index(number[0], start) + len(number[0])
