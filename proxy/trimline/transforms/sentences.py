"""Divides what was said into sentences, for the summary and for recall. Each message is read once.

A short message counts as one sentence, since half of it may say the opposite of the whole. A longer one that a person
typed is divided into their own sentences and runs of what they pasted.
"""

import re
from collections.abc import Iterator

import msgspec

from trimline.conversation.context import StepContext
from trimline.conversation.entry import ProcessedMessage
from trimline.formats.message import MESSAGE_OVERHEAD
from trimline.text.cues import Cue, Strength, cues_in, judge
from trimline.text.search import term_counts, terms_as_text
from trimline.text.shapes import is_code, is_log, unbroken_spans
from trimline.text.spans import Span, chunk_spans, sentence_spans
from trimline.transforms import notices

MAX_WHOLE_TOKENS = 100  # A message up to this long is one sentence.
_EDGE_CHARS = 1200  # Text that is further from both ends is taken as pasted, unless it has an "I" or a "you".
_MAX_OWN_BLOCK_CHARS = 400  # A table or fenced block up to this long is a part of what its writer says.
_PASTED_RUN_CHARS = 600  # This much pasted text counts as one sentence.
_MAX_READ_CHARS = 20_000  # Only this much is read at either end of a message.

_PARAGRAPH = re.compile(r"\S(?:.|\n(?!\s*\n))*")
_HEADING = re.compile(r"#{1,6} |\*\*[^*]+\*\*:?$|.{1,80}[:：]$")
_LIST_ITEM = re.compile(r"\s*(?:[-*•]|\d{1,2}[.)]) ")


class Sentence(msgspec.Struct, frozen=True, gc=False):
    """A span of the text that `spoken` returns, and what is known about it."""

    start: int
    end: int
    tokens: int
    terms: str  # These are its search terms, as `terms_as_text` writes them.
    strength: Strength = Strength.NONE
    revises: bool = False
    personal: bool = False  # It is in the first person.
    pasted: bool = False
    heading: int = -1  # This is the index of the sentence that it stands under.


def spoken(processed: ProcessedMessage) -> str:
    """Return the speaker's own words, with a note of anything that a request had attached."""
    words, message = processed.own_words, processed.message
    documents = message.links.documents
    if processed.has_user_text and documents:
        words += (f"({notices.counted(documents, 'documents')} attached)",)
    if processed.has_user_text and message.attachments != documents:
        words += (f"({message.attachments - documents} attached, no longer shown)",)
    return "\n".join(words).strip()


def quoted_tokens(text: str, context: StepContext) -> int:
    """Return the tokens of a text as it is quoted, with each further line indented."""
    return context.count(text) + text.count("\n")


def spoken_tokens(processed: ProcessedMessage, text: str, context: StepContext) -> int:
    """Return the quoted tokens of `text`, which is `spoken(processed)`. The message's own count mostly serves."""
    message = processed.message
    if message.calls or message.attachments or message.signed or processed.own_words != message.texts:
        return quoted_tokens(text, context)
    return message.tokens - MESSAGE_OVERHEAD + text.count("\n")


def as_one_sentence(processed: ProcessedMessage, context: StepContext) -> Sentence | None:
    """Return the whole message as one sentence, or None if it is empty or too long."""
    return context.memoize(_read_whole, processed)


def sentences_of(processed: ProcessedMessage, context: StepContext) -> tuple[Sentence, ...]:
    """Return the sentences of a message that a person typed."""
    if whole := as_one_sentence(processed, context):
        return (whole,)
    return context.memoize(_read_divided, processed)


def read_sentence(text: str, span: Span, tokens: int, *, by_person: bool) -> Sentence:
    """Return the sentence at a span of the text. Only a person's words can state a condition."""
    words = text[slice(*span)]
    terms = terms_as_text(term_counts(words))
    if not by_person:
        return Sentence(*span, tokens, terms, personal=Cue.FIRST_PERSON in cues_in(words))
    strength, revises, cues = judge(words)
    return Sentence(*span, tokens, terms, strength, revises, Cue.FIRST_PERSON in cues)


def _read_whole(processed: ProcessedMessage, context: StepContext) -> Sentence | None:
    text = spoken(processed)
    if not text or len(text) > 8 * MAX_WHOLE_TOKENS:  # A longer text is not worth counting.
        return None
    tokens = spoken_tokens(processed, text, context)
    if tokens > MAX_WHOLE_TOKENS:
        return None
    context.spend(3 * len(text))
    return read_sentence(text, (0, len(text)), tokens, by_person=processed.by_person)


def _read_divided(processed: ProcessedMessage, context: StepContext) -> tuple[Sentence, ...]:
    text = spoken(processed)
    context.spend(3 * min(len(text), 2 * _MAX_READ_CHARS))
    sentences: list[Sentence] = []
    title = lead_in = -1  # These are the indexes of the latest heading, and of the line that opens the current list.
    for (start, end), pasted in _pieces(text):
        words = text[start:end]
        if not words.strip():
            continue
        start, end = end - len(words.lstrip()), start + len(words.rstrip())
        words = words.strip()
        tokens = quoted_tokens(words, context)
        if pasted:
            sentence = Sentence(start, end, tokens, " ", pasted=True)
        else:
            sentence = read_sentence(text, (start, end), tokens, by_person=True)

        line_start = text.rfind("\n", 0, start) + 1
        if not (_LIST_ITEM.match(text, line_start, end) or pasted or lead_in == len(sentences) - 1):
            lead_in = -1
        if not words.startswith("#"):
            sentence = msgspec.structs.replace(sentence, heading=max(title, lead_in))
        if _HEADING.match(words):
            if words.endswith((":", "：")):
                lead_in = len(sentences)
            else:
                title, lead_in = len(sentences), -1
        sentences.append(sentence)
    return tuple(sentences)


def _pieces(text: str) -> Iterator[tuple[Span, bool]]:
    """Yield the span of each sentence, and whether it was pasted. The middle of a very long text is left out."""
    parts = [(0, len(text))]
    if len(text) > 2 * _MAX_READ_CHARS:
        parts = [(0, _MAX_READ_CHARS), (len(text) - _MAX_READ_CHARS, len(text))]
    for start, end in parts:
        position = start
        for first, last in unbroken_spans(text[start:end]):
            yield from _paragraph_pieces(text, position, start + first)
            position = start + last
            yield from _runs(text, start + first, position, pasted=last - first > _MAX_OWN_BLOCK_CHARS)
        yield from _paragraph_pieces(text, position, end)


def _paragraph_pieces(text: str, start: int, end: int) -> Iterator[tuple[Span, bool]]:
    for paragraph in _PARAGRAPH.finditer(text, start, end):
        words = paragraph[0]
        if len(words) > _MAX_OWN_BLOCK_CHARS and "\n" in words and (is_code(words) or is_log(words)):
            yield from _runs(text, *paragraph.span(), pasted=True)
            continue
        for first, last in sentence_spans(text, *paragraph.span()):
            is_inside = _EDGE_CHARS < first < len(text) - _EDGE_CHARS
            pasted = is_inside and cues_in(text[first:last]).isdisjoint((Cue.FIRST_PERSON, Cue.SECOND_PERSON))
            yield (first, last), pasted


def _runs(text: str, start: int, end: int, *, pasted: bool) -> list[tuple[Span, bool]]:
    return [(span, pasted) for span in chunk_spans(text, start, end, _PASTED_RUN_CHARS)]
