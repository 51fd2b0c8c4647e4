"""The passages of a history that recall can search.

Their terms are one string, which takes a tenth of the memory of a table for each, and is searched without Python code.
"""

import functools
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trimline.fold.entry import Admitted, Excerpt, History
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.remarks import whole_remark
from trimline.steps.ties import tied_with
from trimline.text.asking import ASKS
from trimline.text.conditions import judge
from trimline.text.cues import Cue, cues_in
from trimline.text.spans import chunk_size, chunk_spans
from trimline.text.terms import spelled_out, term_counts, wording_of
from trimline.text.values import calendar_date

_WHOLE_MESSAGE_TOKENS = 300
_PASSAGE_TOKENS = 160
_SPEAKER_TOKENS = 2
_MAX_QUESTION_TOKENS = 40


class Passage(msgspec.Struct, frozen=True, gc=False):
    speaker: str
    text: str  # empty if it is all of its message's words, which hold it once
    terms: str  # with a space on either side of each
    length: int  # in distinct terms
    tokens: int
    text_hash: int = 0  # so that its text can be recognised without being decoded
    stamp: str = ""  # when it was said
    mention: str = ""  # a date that it names
    pasted: bool = False  # it was left out of a message's documents
    revises: bool = False  # the user changes something in it
    wording: str = ""  # of a user's short question, with spaces between its words


class Index(NamedTuple):
    history: History
    passages: Sequence[Passage]
    messages: Sequence[int]  # the index of each one's message
    terms: str  # of each in turn
    ends: Sequence[int]  # of each one's terms
    tied: Callable[[int], Sequence[int]]  # the other messages that one must be quoted with

    def holders(self, term: str) -> dict[int, int]:
        """How often each passage has it."""
        found: dict[int, int] = {}
        position, wanted = -1, f" {term} "
        while (position := self.terms.find(wanted, position + 1)) >= 0:
            place = bisect_right(self.ends, position)
            found[place] = found.get(place, 0) + 1
        return found

    def places_of(self, message: int) -> range:
        return range(bisect_left(self.messages, message), bisect_right(self.messages, message))

    def text_of(self, place: int) -> str:
        return self.passages[place].text or _words(self.history[self.messages[place]].admitted)

    def terms_of(self, place: int) -> set[str]:
        return set(self.passages[place].terms.split())


def index_of(history: History, work: Work) -> Index:
    by_message = [work.note(_read_passages, entry.admitted) for entry in history]
    passages = list(chain.from_iterable(by_message))
    messages = [index for index, own in enumerate(by_message) for _ in own]
    tied = functools.partial(tied_with, history, work=work)
    terms = [passage.terms for passage in passages]
    return Index(history, passages, messages, "".join(terms), list(accumulate(map(len, terms))), tied)


def _read_passages(admitted: Admitted, work: Work) -> tuple[Passage, ...]:
    spoken = _spoken(admitted, work)
    if admitted.left_out:
        work.spend(sum([len(excerpt.text) for excerpt in admitted.left_out]))
    return (*spoken, *(_pasted(excerpt, work) for excerpt in admitted.left_out if excerpt.text.strip()))


def _spoken(admitted: Admitted, work: Work) -> list[Passage]:
    is_speech = (admitted.by_person or admitted.message.role == "assistant") and not admitted.calling
    if not (is_speech and (text := _words(admitted))):
        return []
    work.spend(2 * len(text))
    pieces = [text]
    if admitted.message.tokens > _WHOLE_MESSAGE_TOKENS and work.count(text) > _WHOLE_MESSAGE_TOKENS:
        pieces = [text[a:b].strip() for a, b in chunk_spans(text, 0, len(text), chunk_size(text, _PASSAGE_TOKENS))]

    name, speaker = admitted.speaker.partition(" ")[2], notices.speaker(admitted.speaker)
    remark = whole_remark(admitted, work) if not (name or admitted.left_out) else None
    passages = []
    for piece in filter(None, pieces):
        if remark:  # the summary has read it too
            tokens = remark.tokens + _SPEAKER_TOKENS
            length = len(set(remark.terms.split()))
            passage = Passage(speaker, piece, remark.terms, length, tokens, revises=remark.revises)
        else:
            passage = replace(_passage(speaker, piece, name, work), revises=admitted.by_person and judge(piece).revises)
        own = "" if len(pieces) == 1 and piece == text else piece
        if admitted.asks and passage.tokens <= _MAX_QUESTION_TOKENS and _asks_for_information(text):
            passage = replace(passage, wording=" ".join(wording_of(text)))
        passages.append(
            replace(passage, text=own, text_hash=hash(piece), stamp=admitted.date, mention=calendar_date(piece))
        )
    return passages


def _asks_for_information(text: str) -> bool:
    """A polite request, such as "Can you book it for Friday?", gives information as well."""
    return ASKS.search(text) is not None and Cue.POLITE not in cues_in(text)


def _words(admitted: Admitted) -> str:
    texts = admitted.own_words
    if texts and admitted.left_out and not (admitted.added or admitted.output):
        texts = admitted.message.texts  # the documents that stayed are the person's too
    return "\n".join(texts).strip()


def _pasted(excerpt: Excerpt, work: Work) -> Passage:
    speaker = "pasted document"
    if excerpt.heading:
        speaker += f" ({notices.quoted(excerpt.heading.lstrip('# '))})"
    return replace(_passage(speaker, excerpt.text, excerpt.heading, work), pasted=True, text_hash=hash(excerpt.text))


def _passage(speaker: str, text: str, context: str, work: Work) -> Passage:
    """It is found by the words of its `context` too."""
    tokens = work.counter.count(f"{speaker}: {notices.quoted(text)}")
    counts = term_counts(f"{context} {text}")
    return Passage(speaker, text, spelled_out(counts), len(counts), tokens)
