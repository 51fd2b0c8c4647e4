"""Builds the index of the passages that recall can search.

The terms of all passages are kept as one string. That takes a tenth of the memory of a table for each passage, and is
searched without running Python code.
"""

from bisect import bisect_left, bisect_right
from itertools import accumulate, chain

import msgspec
from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, ProcessedMessage
from trimline.text.asking import ASKS
from trimline.text.cues import Cue, cues_in, judge
from trimline.text.search import term_counts, terms_as_text, wording_of
from trimline.text.spans import chunk_size, chunk_spans
from trimline.text.values import calendar_date
from trimline.transforms import notices
from trimline.transforms.replies import quoted_with
from trimline.transforms.sentences import as_one_sentence

_MAX_WHOLE_MESSAGE_TOKENS = 300  # A longer message is divided into passages.
_PASSAGE_TOKENS = 160
_SPEAKER_TOKENS = 2
_MAX_QUESTION_TOKENS = 40


class Passage(msgspec.Struct, frozen=True, gc=False):
    speaker: str
    text: str  # This is empty if the passage is its whole message, so that the text is held only once.
    terms: str  # Each term has a space on either side.
    length: int  # This counts distinct terms.
    tokens: int
    text_hash: int  # This lets the text be recognised without being decoded.
    stamp: str = ""  # This is when it was said.
    mention: str = ""  # This is a date that it names.
    pasted: bool = False  # It was left out of a message's documents.
    revises: bool = False  # The user changes something in it.
    wording: str = ""  # If it is a user's short question, these are its words with spaces between them.


class PassageIndex:
    """The `passages` of a history in order, with the index of each one's message in `messages`."""

    def __init__(self, history: History, context: StepContext) -> None:
        self._history = history
        self._context = context
        by_message = [context.memoize(_read_passages, entry.processed) for entry in history]
        self.passages = list(chain.from_iterable(by_message))
        self.messages = [index for index, own in enumerate(by_message) for _ in own]
        terms = [passage.terms for passage in self.passages]
        self._terms = "".join(terms)
        self._ends = list(accumulate(map(len, terms)))  # This says where in `_terms` each passage ends.

    def holders(self, term: str) -> dict[int, int]:
        """Return how often each passage holds the term, by its place."""
        found: dict[int, int] = {}
        position, wanted = -1, f" {term} "
        while (position := self._terms.find(wanted, position + 1)) >= 0:
            place = bisect_right(self._ends, position)
            found[place] = found.get(place, 0) + 1
        return found

    def places_of(self, message: int) -> range:
        return range(bisect_left(self.messages, message), bisect_right(self.messages, message))

    def text_of(self, place: int) -> str:
        return self.passages[place].text or _words(self._history[self.messages[place]].processed)

    def terms_of(self, place: int) -> set[str]:
        return set(self.passages[place].terms.split())

    def dependencies_of(self, place: int) -> list[int]:
        """Return the last passage of each message that this passage must be quoted with."""
        messages = quoted_with(self._history, self.messages[place], self._context)
        return [last for message in messages for last in self.places_of(message)[-1:]]


def _read_passages(processed: ProcessedMessage, context: StepContext) -> tuple[Passage, ...]:
    """Return the passages of what a message says, and of what was left out of its documents."""
    passages = _spoken(processed, context)
    if processed.left_out:
        context.spend(sum([len(excerpt.text) for excerpt in processed.left_out]))
    for heading, text in processed.left_out:
        speaker = "pasted document"
        if heading:
            speaker += f" ({notices.quoted(heading.lstrip('# '))})"
        if text.strip():
            passages.append(replace(_passage(speaker, text, heading, context), pasted=True))
    return tuple(passages)


def _spoken(processed: ProcessedMessage, context: StepContext) -> list[Passage]:
    is_speech = (processed.by_person or processed.message.role == "assistant") and not processed.calling
    text = is_speech and _words(processed)
    if not text:
        return []
    context.spend(2 * len(text))
    pieces = [text]
    if processed.message.tokens > _MAX_WHOLE_MESSAGE_TOKENS and context.count(text) > _MAX_WHOLE_MESSAGE_TOKENS:
        spans = chunk_spans(text, 0, len(text), chunk_size(text, _PASSAGE_TOKENS))
        pieces = [text[start:end].strip() for start, end in spans]

    name, speaker = processed.speaker.partition(" ")[2], notices.speaker(processed.speaker)
    whole = None if name or processed.left_out else as_one_sentence(processed, context)
    passages = []
    for piece in filter(None, pieces):
        if whole:  # The summary has read it too, so that work is shared.
            length, tokens = len(set(whole.terms.split())), whole.tokens + _SPEAKER_TOKENS
            passage = Passage(speaker, piece, whole.terms, length, tokens, hash(piece), revises=whole.revises)
        else:
            revises = processed.by_person and judge(piece).revises
            passage = replace(_passage(speaker, piece, name, context), revises=revises)
        if processed.has_user_text and passage.tokens <= _MAX_QUESTION_TOKENS and _asks_for_information(text):
            passage = replace(passage, wording=" ".join(wording_of(text)))
        own_text = "" if pieces == [text] else piece
        passages.append(replace(passage, text=own_text, stamp=processed.date, mention=calendar_date(piece)))
    return passages


def _asks_for_information(text: str) -> bool:
    """Return whether the text only asks. A polite request, such as "Can you book it for Friday?", also informs."""
    return ASKS.search(text) is not None and Cue.POLITE not in cues_in(text)


def _words(processed: ProcessedMessage) -> str:
    texts = processed.own_words
    if texts and processed.left_out and not (processed.added or processed.output):
        texts = processed.message.texts  # The documents that stayed are the person's too.
    return "\n".join(texts).strip()


def _passage(speaker: str, text: str, nearby: str, context: StepContext) -> Passage:
    """Return a passage that is found by the words of its `nearby` text as well as by its own."""
    tokens = context.counter.count(f"{speaker}: {notices.quoted(text)}")
    counts = term_counts(f"{nearby} {text}")
    return Passage(speaker, text, terms_as_text(counts), len(counts), tokens, hash(text))
