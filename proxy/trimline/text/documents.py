"""Finds the documents in a pasted prompt, and tells them from the question and the instructions around them.

In doubt a paragraph counts as an instruction, since instructions always stay and documents may not.
"""

import re
from enum import Enum
from typing import NamedTuple

import msgspec

from trimline.text.spans import chunk_size, chunk_spans, line_spans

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
_QUESTION_LABEL = re.compile(
    r"[#*< ]{0,8}(?:(?:user |my )?(?:question|query)|q|질문|问题|問題|質問)[* ]{0,3}(?:[:：>]|\n|$)", re.IGNORECASE
)
_DIRECTIVE = re.compile(
    r"[#*< -]{0,8}(?:(?:please|answer|respond|reply|cite|only use|use only|use the (?:following|above|doc|context)"
    r"|based on the (?:above|following|doc|context)|you are|if you (?:don|do not|can)|do not|don't)\b"
    r"|(?:instructions?|important|note|rules|task|format|constraints|지시|주의|답변)[* ]{0,3}(?:[:：>]|\n|$))",
    re.IGNORECASE,
)
_ASKS = re.compile(
    r"[?？][\"'”)]?\s*$|(?:까요|나요|가요|인가|는가|니까|무엇|누구|어디|언제|얼마|[은는]|吗|呢|ですか|ますか)[.。]?$"
    r"|^(?:what|which|who|whom|whose|where|why|how|tell me|give me|show me|explain|describe|find|name|list)\b",
    re.IGNORECASE,
)
_ADDRESSES = re.compile(
    r"\b(?:please|you|your|answer|respond|reply|cite|below|following|above|never|always|I|me|my)\b"
    r"|주세요|하세요|마세요|줘|시오|하라|답[하해변]|다음|아래|请|請|回答|ください",
    re.IGNORECASE,
)
_WANTS_ALL = re.compile(
    r"\b(?:summari[sz]e|summary|tl;?dr|translate|proofread|rewrite|rephrase|paraphrase|reformat|outline|overview|gist"
    r"|(?:review|edit|check|convert|critique|analy[sz]e|compare|classify|rank|improve|fix)"
    r" (?:this|these|the|my|it|them)"
    r"|(?:main|key) (?:points?|ideas?|themes?|takeaways?)|(?:list|extract|find|count) (?:all|every|each)"
    r"|(?:each|every|all|all the|all of the|whole|entire) (?:documents?|passages?|sections?|text)|typos"
    r"|(?:is|are) (?:this|these|it)(?: \w{1,12})? about)\b"
    r"|요약|번역(?:해|하[여세라고]|을|좀| )|정리해|교정|검토해|다듬어|총정리"
    r"|总结|總結|概括|摘要|翻译|翻譯|要約|翻訳|まとめ|校正",
    re.IGNORECASE,
)
_CODE_LINE = re.compile(
    r"[;{}]\s*$|^\s*(?:def|class|import|from|return|if|for)\b.{0,200}[:)]\s*$|^\s+\S+ = "
    r'|^[\s\[{]{0,40}"[^"]{1,60}":'
)


class Role(Enum):
    OWN = "the user's own words"
    FRAME = "a heading or tag, which stays if anything under it does"
    CHUNK = "document text"


class Piece(msgspec.Struct, gc=False):
    part: int
    start: int
    end: int
    role: Role
    frames: list[int] = []  # indexes of the pieces that must stay with this one
    tagged: bool = False


class Layout(NamedTuple):
    pieces: list[Piece]
    question: str


def read_layout(parts: tuple[str, ...]) -> Layout | None:
    """None unless the parts hold documents, and a question apart from them that needs only some of them."""
    if any(map(_is_code, parts)):
        return None
    pieces = [piece for index, text in enumerate(parts) for piece in _paragraphs(index, text)]

    def words(piece: Piece) -> str:
        return parts[piece.part][piece.start : min(piece.end, piece.start + _LONG + 1)].strip()

    texts = list(map(words, pieces))
    if not _mark_tagged(pieces, texts):
        _mark_own_words(pieces, texts)
    own = [text for piece, text in zip(pieces, texts, strict=True) if piece.role is Role.OWN]
    if not own or any(map(_WANTS_ALL.search, own)):
        return None
    asking = [text for text in own if _ASKS.search(text) or _QUESTION_LABEL.match(text)]
    if any(_QUESTION_LABEL.fullmatch(text) for text in asking):
        asking = own
    question = "\n".join(asking or [text for text in own if not _DIRECTIVE.match(text)] or own)
    return Layout(_chunked(pieces, texts, parts), question)


def _is_code(text: str) -> bool:
    """Source code and JSON mean nothing with pieces missing."""
    lines = [line[:300] for line in text[:20_000].splitlines() if line.strip()]
    return 4 * sum(bool(_CODE_LINE.search(line)) for line in lines) > len(lines) or text.count('":', 0, 20_000) > 100


def _paragraphs(part: int, text: str) -> list[Piece]:
    """Divide at blank lines and tags, and around headings, numbered passages and the lines that address the model."""
    pieces: list[Piece] = []
    joins = False
    for start, end in _lines_and_tags(text):
        line = text[start : min(end, start + 400)].strip()
        if not line and end - start <= 400:
            joins = False
            continue
        frame = end - start < 400 and bool(_HEADING.match(line) or _TAG.fullmatch(line) or _LABEL.match(line))
        edge = (start == 0 or end == len(text)) and end - start < _SHORT and bool(_ASKS.search(line))
        if joins and not (
            frame or edge or _NUMBERED.match(line) or _QUESTION_LABEL.match(line) or _DIRECTIVE.match(line)
        ):
            pieces[-1].end = end
        else:
            pieces.append(Piece(part, start, end, Role.FRAME if frame else Role.CHUNK))
        opens_documents = start == 0 and line.endswith((":", "："))
        joins = not (frame or edge or opens_documents)
    return pieces


def _lines_and_tags(text: str) -> list[tuple[int, int]]:
    spans = []
    for start, end in line_spans(text):
        if text.find("<", start, end) >= 0 and not _LABEL.fullmatch(text[start : min(end, start + 400)].strip()):
            for tag in _TAG.finditer(text, start, end):
                spans += [(start, tag.start()), tag.span()]
                start = tag.end()
        spans.append((start, end))
    return [span for span in spans if span[0] < span[1]]


def _mark_tagged(pieces: list[Piece], texts: list[str]) -> bool:
    """Where tags enclose the documents, everything outside them is the user's own."""
    opened: list[tuple[str, int]] = []
    closed = False
    for index, text in enumerate(texts):
        tag = _TAG.fullmatch(text)
        if tag and not tag[1] and len(opened) < 8:
            opened.append((tag[2].lower(), index))
        pieces[index].tagged = bool(opened)
        pieces[index].frames = [start for _, start in opened]
        if tag and tag[1] and opened and opened[-1][0] == tag[2].lower():
            pieces[opened.pop()[1]].frames.append(index)
            closed = True
    inside = sum(piece.end - piece.start for piece in pieces if piece.tagged)
    tagged = closed and not opened and 2 * inside > sum(piece.end - piece.start for piece in pieces)
    for piece, text in zip(pieces, texts, strict=True):
        if not tagged:
            piece.frames, piece.tagged = [], False
        elif not piece.tagged or (_QUESTION_LABEL.match(text) and piece is pieces[-1]):
            piece.role = Role.OWN
    return tagged


def _mark_own_words(pieces: list[Piece], texts: list[str]) -> None:
    def headed(index: int) -> bool:
        return index > 0 and pieces[index - 1].role is Role.FRAME

    def announces(index: int) -> bool:
        return bool(_QUESTION_LABEL.match(texts[index]) or _DIRECTIVE.match(texts[index]))

    def speaks(index: int) -> bool:
        text = texts[index]
        if len(text) > _LONG:
            return False
        if announces(index) or (headed(index) and announces(index - 1)):
            return True
        if pieces[index].role is Role.FRAME or headed(index):
            return False
        if _NUMBERED.match(text):
            return len(text) < _SHORT // 2 and text[0] in "123456789"  # a list of rules, not a passage
        return len(text) < _SHORT or bool(_ASKS.search(text[-200:]) or _ADDRESSES.search(text))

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
        or _ASKS.search(texts[i])
        or _ADDRESSES.search(texts[i])
        or (i == len(texts) - 1 and texts[i][-1:].isalnum())
        for i in own
    ):
        for index in own:
            pieces[index].role = Role.OWN


def _chunked(pieces: list[Piece], texts: list[str], parts: tuple[str, ...]) -> list[Piece]:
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
    """Where a table's header row or a passage's number ends: each chunk of that paragraph needs it."""
    if text.startswith("|") or _NUMBERED.match(text):
        line_end = source.find("\n", start, start + 200) + 1
        number = _NUMBERED.match(text)
        return line_end or (source.index(number[0], start) + len(number[0]) if number else 0)
    return 0
