"""The passages of a history that recall can search.

Their terms are one string, which takes a tenth of the memory of a table for each, and is searched without Python code.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trimline.fold.entry import Admitted, Excerpt, History
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.text import conditions
from trimline.text.small_talk import is_small_talk
from trimline.text.spans import chunk_size, chunk_spans
from trimline.text.terms import term_counts
from trimline.text.values import calendar_date

_WHOLE_MESSAGE_TOKENS = 300
_PASSAGE_TOKENS = 160
_BARE = 9  # tokens, up to which a message may say nothing by itself
_SHORT = 60  # tokens, up to which it may take back the one before


class Passage(msgspec.Struct, frozen=True, gc=False):
    speaker: str
    text: str
    terms: str  # with a space on either side of each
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
    terms: str  # of each in turn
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
        return set(self.passages[place].terms.split())


def index_of(history: History, work: Work) -> Index:
    by_message = [work.note(_read_passages, entry.admitted) for entry in history]
    passages = list(chain.from_iterable(by_message))
    messages = [index for index, own in enumerate(by_message) for _ in own]
    terms = [passage.terms for passage in passages]
    return Index(passages, messages, "".join(terms), list(accumulate(map(len, terms))))


def _read_passages(admitted: Admitted, work: Work) -> tuple[Passage, ...]:
    spoken = _spoken(admitted, work)
    if admitted.left_out:
        work.spend(sum([len(excerpt.text) for excerpt in admitted.left_out]))
    return (*spoken, *(_pasted(excerpt, work) for excerpt in admitted.left_out))


def _spoken(admitted: Admitted, work: Work) -> list[Passage]:
    is_speech = (admitted.by_person or admitted.message.role == "assistant") and not admitted.calling
    if not (is_speech and (texts := admitted.own_words)):
        return []
    if admitted.left_out and not (admitted.added or admitted.output):  # the documents that stayed are the person's too
        texts = admitted.message.texts
    text = "\n".join(texts).strip()
    work.spend(2 * len(text))
    pieces = [text]
    if work.count(text) > _WHOLE_MESSAGE_TOKENS:
        pieces = [text[a:b].strip() for a, b in chunk_spans(text, 0, len(text), chunk_size(text, _PASSAGE_TOKENS))]

    name, speaker = admitted.speaker.partition(" ")[2], notices.speaker(admitted.speaker)
    passages = []
    for piece in filter(None, pieces):
        passage = replace(_passage(speaker, piece, name, work), stamp=admitted.date, mention=calendar_date(piece))
        if admitted.by_person:
            leans = len(pieces) == 1 and _leans(text, passage.tokens)
            revises = conditions.revises(piece) or conditions.reports_change(piece)
            passage = replace(passage, leans=leans, revises=revises)
        passages.append(passage)
    return passages


def _leans(text: str, tokens: int) -> bool:
    if tokens <= _BARE:
        return not (is_small_talk(text) or conditions.asks(text))
    takes_back = conditions.revises(text) and conditions.leans_on(text)
    return tokens <= _SHORT and (takes_back or conditions.objects(text) or conditions.points(text))


def _pasted(excerpt: Excerpt, work: Work) -> Passage:
    speaker = "pasted document"
    if excerpt.heading:
        speaker += f" ({notices.quoted(excerpt.heading.lstrip('# '))})"
    return replace(_passage(speaker, excerpt.text, excerpt.heading, work), pasted=True)


def _passage(speaker: str, text: str, context: str, work: Work) -> Passage:
    """It is found by the words of its `context` too."""
    tokens = work.counter.count(f"{speaker}: {notices.quoted(text)}")
    counts = term_counts(f"{context} {text}")
    terms = "".join([f" {term}" * count for term, count in counts.items()])
    return Passage(speaker, text, f"{terms} ", len(counts), tokens)
