"""The passages of a history that recall can search.

Their terms are one string, which takes a tenth of the memory of a table for each, and is searched without Python code.
"""

import sys
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import msgspec

from trimline.steps import notices
from trimline.steps.state import Excerpt, History, Prefix
from trimline.steps.work import Sized, Work
from trimline.text import conditions
from trimline.text.small_talk import is_small_talk
from trimline.text.spans import chunk_size, chunk_spans
from trimline.text.terms import term_counts
from trimline.text.values import calendar_date

_WHOLE_MESSAGE_TOKENS = 300
_PASSAGE_TOKENS = 160
_BARE, _SHORT = 9, 60  # tokens
_BATCH = 32  # messages that are indexed together


class Passage(msgspec.Struct, frozen=True, gc=False):
    speaker: str
    text: str
    length: int  # in distinct terms
    tokens: int
    stamp: str = ""  # when it was said
    mention: str = ""  # a date that it names
    pasted: bool = False  # it was left out of a message's documents
    leans: bool = False  # it answers or takes back what came just before, and means nothing alone
    revises: bool = False  # the user changes something in it


class Index(NamedTuple):
    passages: Sequence[Passage]
    messages: Sequence[int]  # the index of each one's message
    terms: str  # of each in turn, with a space on either side of every term
    ends: Sequence[int]  # of each one's terms

    def holders(self, term: str) -> dict[int, int]:
        """How often each passage has it."""
        found: dict[int, int] = {}
        position, wanted = -1, f" {term} "
        while (position := self.terms.find(wanted, position + 1)) >= 0:
            place = bisect_right(self.ends, position)
            found[place] = found.get(place, 0) + 1
        return found

    def terms_of(self, place: int) -> set[str]:
        return set(self.terms[self.ends[place - 1] if place else 0 : self.ends[place]].split())


_Read = tuple[Passage, str]  # with its terms


def index_before(history: History, end: int, work: Work) -> Index:
    whole = end - end % _BATCH
    batches = [work.cached(_batch, Prefix(history, stop)) for stop in range(_BATCH, whole + 1, _BATCH)]
    batches.append(_indexed(history, range(whole, end), work))
    passages: list[Passage] = []
    messages: list[int] = []
    ends: list[int] = []
    for batch in batches:
        passages += batch.passages
        messages += batch.messages
        ends += map((ends[-1] if ends else 0).__add__, batch.ends)
    return Index(passages, messages, "".join([batch.terms for batch in batches]), ends)


def _batch(work: Work, seen: Prefix) -> Sized[Index]:
    index = _indexed(seen.history, range(seen.end - _BATCH, seen.end), work)
    copied = sum([sys.getsizeof(p.text) for p in index.passages if p.pasted or p.tokens > _PASSAGE_TOKENS // 2])
    return index, sys.getsizeof(index.terms) + 200 * len(index.passages) + copied


def _indexed(history: History, indexes: range, work: Work) -> Index:
    read: list[_Read] = []
    messages: list[int] = []
    for index in indexes:
        admitted = history[index].admitted
        message = admitted.message
        if (admitted.by_person or message.role == "assistant") and admitted.own_words and not admitted.calling:
            with_documents = admitted.left_out and not (admitted.added or admitted.output)
            read += work.cached(
                _read_speech, message.texts if with_documents else admitted.own_words, admitted.speaker, admitted.date
            )
        read += work.cached(_read_excerpts, admitted.left_out) if admitted.left_out else ()
        messages += [index] * (len(read) - len(messages))
    terms = [terms for _, terms in read]
    return Index([passage for passage, _ in read], messages, "".join(terms), list(accumulate(map(len, terms))))


def _read_speech(work: Work, texts: tuple[str, ...], speaker: str, stamp: str) -> Sized[list[_Read]]:
    text = "\n".join(texts).strip()
    work.spend(2 * len(text))
    pieces = [text]
    if work.count(text) > _WHOLE_MESSAGE_TOKENS:
        pieces = [text[a:b].strip() for a, b in chunk_spans(text, 0, len(text), chunk_size(text, _PASSAGE_TOKENS))]
    name, speaker = speaker.partition(" ")[2], notices.speaker(speaker)
    passages = [_passage(speaker, piece, name, work, stamp, calendar_date(piece)) for piece in pieces if piece]
    for place, (each, terms) in enumerate(passages) if speaker.startswith("user") else ():
        revises = conditions.revises(each.text) or conditions.reports_change(each.text)
        leans = len(pieces) == 1 and _leans(text, each.tokens)
        passages[place] = msgspec.structs.replace(each, leans=leans, revises=revises), terms
    return _sized(passages)


def _leans(text: str, tokens: int) -> bool:
    if tokens <= _BARE:
        return not (is_small_talk(text) or conditions.asks(text))
    takes_back = conditions.revises(text) and conditions.leans_on(text)
    return tokens <= _SHORT and (takes_back or conditions.objects(text) or conditions.points(text))


def _read_excerpts(work: Work, excerpts: Sequence[Excerpt]) -> Sized[list[_Read]]:
    work.spend(sum(len(excerpt.text) for excerpt in excerpts))
    passages = []
    for heading, text in excerpts:
        speaker = f"pasted document ({notices.quoted(heading.lstrip('# '))})" if heading else "pasted document"
        passage, terms = _passage(speaker, text, heading, work)
        passages.append((msgspec.structs.replace(passage, pasted=True), terms))
    return _sized(passages)


def _passage(speaker: str, text: str, context: str, work: Work, stamp: str = "", mention: str = "") -> _Read:
    tokens = work.counter.count(f"{speaker}: {notices.quoted(text)}")
    counts = term_counts(f"{context} {text}")
    terms = "".join([f" {term}" * count for term, count in counts.items()])
    return Passage(speaker, text, len(counts), tokens, stamp, mention), f"{terms} "


def _sized(passages: list[_Read]) -> Sized[list[_Read]]:
    return passages, sum(250 + sys.getsizeof(passage.text) + len(terms) for passage, terms in passages)
