"""The one reading of what was said, for the summary and for recall. Each message is read once.

A short message is one remark, since half of it may say the opposite. A longer one that a person typed is divided into
their own sentences and runs of what they pasted.
"""

import re
from collections.abc import Iterator

import msgspec

from trimline.fold.entry import Admitted
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.text.conditions import Strength, judge
from trimline.text.cues import Cue, cues_in
from trimline.text.shapes import is_code, is_log, unbroken_spans
from trimline.text.spans import Span, chunk_spans, sentence_spans
from trimline.text.terms import spelled_out, term_counts
from trimline.wire.message import MESSAGE_OVERHEAD

WHOLE = 100  # tokens, up to which a message is one remark
_EDGE = 1200  # characters. Text that is further from both ends is taken as pasted, unless it has an "I" or a "you"
_SMALL_BLOCK = 400  # characters of a table or fenced block that is a part of what its writer says
_RUN = 600  # characters of pasted text in one remark
_READ = 20_000  # characters at either end of a message
_PARAGRAPH = re.compile(r"\S(?:.|\n(?!\s*\n))*")
_HEADING = re.compile(r"#{1,6} |\*\*[^*]+\*\*:?$|.{1,80}[:：]$")
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d{1,2}[.)]) ")


class Remark(msgspec.Struct, frozen=True, gc=False):
    start: int  # in the text that `spoken` gives
    end: int
    tokens: int
    terms: str  # spelled out
    strength: Strength = Strength.NONE
    revises: bool = False
    personal: bool = False  # it is in the first person
    pasted: bool = False
    heading: int = -1  # the place of the remark that it stands under


def spoken(admitted: Admitted) -> str:
    words, message = admitted.own_words, admitted.message
    if admitted.asks and (documents := message.links.documents):
        words += (f"({notices.counted(documents, 'documents')} attached)",)
    if admitted.asks and (others := message.attachments - message.links.documents):
        words += (f"({others} attached, no longer shown)",)
    return "\n".join(words).strip()


def spoken_tokens(admitted: Admitted, text: str, work: Work) -> int:
    """Of `spoken(admitted)`, as it is quoted: each further line is indented. Mostly no new count is needed."""
    message = admitted.message
    is_all = not (message.calls or message.attachments or message.signed) and admitted.own_words == message.texts
    return (message.tokens - MESSAGE_OVERHEAD if is_all else work.count(text)) + text.count("\n")


def whole_remark(admitted: Admitted, work: Work) -> Remark | None:
    """None for a message that is too long to be one."""
    return work.note(_read_whole, admitted)


def remarks_of(admitted: Admitted, work: Work) -> tuple[Remark, ...]:
    """Of what a person typed."""
    return (whole,) if (whole := whole_remark(admitted, work)) else work.note(_read_divided, admitted)


def remark(text: str, span: Span, tokens: int, *, by_person: bool) -> Remark:
    """Only a person's words can lay anything down."""
    words = text[slice(*span)]
    terms = spelled_out(term_counts(words))
    if not by_person:
        return Remark(*span, tokens, terms, personal=Cue.FIRST_PERSON in cues_in(words))
    strength, revises, cues = judge(words)
    return Remark(*span, tokens, terms, strength, revises, Cue.FIRST_PERSON in cues)


def _read_whole(admitted: Admitted, work: Work) -> Remark | None:
    text = spoken(admitted)
    if not text or len(text) > 8 * WHOLE or (tokens := spoken_tokens(admitted, text, work)) > WHOLE:
        return None
    work.spend(3 * len(text))
    return remark(text, (0, len(text)), tokens, by_person=admitted.by_person)


def _read_divided(admitted: Admitted, work: Work) -> tuple[Remark, ...]:
    text = spoken(admitted)
    work.spend(3 * min(len(text), 2 * _READ))
    remarks: list[Remark] = []
    title = lead_in = -1  # the latest heading, and the latest line that opens a list
    for span, pasted in _pieces(text):
        words = text[slice(*span)]
        tokens = work.count(words) + words.count("\n")
        found = Remark(*span, tokens, " ", pasted=True) if pasted else remark(text, span, tokens, by_person=True)
        line = text[text.rfind("\n", 0, span[0]) + 1 : span[1]]
        lead_in = lead_in if _LIST_ITEM.match(line) or pasted or lead_in == len(remarks) - 1 else -1
        remarks.append(msgspec.structs.replace(found, heading=-1 if words.startswith("#") else max(title, lead_in)))
        if _HEADING.match(words):
            title, lead_in = (title, len(remarks) - 1) if words.endswith((":", "：")) else (len(remarks) - 1, -1)
    return tuple(remarks)


def _pieces(text: str) -> Iterator[tuple[Span, bool]]:
    """Each with whether it was pasted. The middle of a very long text is left out."""
    parts = [(0, len(text))] if len(text) <= 2 * _READ else [(0, _READ), (len(text) - _READ, len(text))]
    for start, end in parts:
        position = start
        for first, last in unbroken_spans(text[start:end]):
            yield from _paragraph_pieces(text, position, start + first)
            position = start + last
            yield from _runs(text, start + first, position, pasted=last - first > _SMALL_BLOCK)
        yield from _paragraph_pieces(text, position, end)


def _paragraph_pieces(text: str, start: int, end: int) -> Iterator[tuple[Span, bool]]:
    for paragraph in _PARAGRAPH.finditer(text, start, end):
        words = paragraph[0]
        if len(words) > _SMALL_BLOCK and "\n" in words and (is_code(words) or is_log(words)):
            yield from _runs(text, *paragraph.span(), pasted=True)
            continue
        for first, last in sentence_spans(text, *paragraph.span()):
            is_inside = _EDGE < first < len(text) - _EDGE
            pasted = is_inside and cues_in(text[first:last]).isdisjoint((Cue.FIRST_PERSON, Cue.SECOND_PERSON))
            if span := _stripped(text, first, last):
                yield span, pasted


def _runs(text: str, start: int, end: int, *, pasted: bool) -> Iterator[tuple[Span, bool]]:
    for first, last in chunk_spans(text, start, end, _RUN):
        if span := _stripped(text, first, last):
            yield span, pasted


def _stripped(text: str, start: int, end: int) -> Span | None:
    words = text[start:end]
    if not words.strip():
        return None
    return end - len(words.lstrip()), start + len(words.rstrip())
