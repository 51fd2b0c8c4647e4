"""Finds what the user is asking, as a query for search.

An answer to "For which month?" means little alone, so it is joined to the question that the model wanted clarified.
"""

from trimline.conversation.entry import History, ProcessedMessage, latest_first
from trimline.text.cues import Cue, asks, cues_in
from trimline.text.spans import sentences

_MAX_CLARIFICATION_CHARS = 250  # A longer reply does more than ask for something.
_MAX_LEAD_CHARS = 25  # A few words may lead up to the question, as in "Sure. For which month?", but no answer.
_MAX_CLARIFICATIONS = 3


def latest_questions(history: History) -> tuple[str, ...]:
    """Return the user's last two questions, the latest first, since a follow-up may not name its subject."""
    found: list[str] = []
    for index in latest_first(history, "last_user"):
        if words := history[index].processed.own_words:
            found.append("\n".join(filter(None, (open_question(history, index), *words))))
        if len(found) == 2:
            break
    return tuple(found)


def open_question(history: History, end: int) -> str:
    """Return the user's words before the message at `end` that the model has met only with questions of its own."""
    words: list[str] = []
    for _ in range(_MAX_CLARIFICATIONS):
        if end < 2 or history[end - 1].last_user != end - 2 or not _is_clarification(history[end - 1].processed):
            break
        end -= 2
        words[:0] = history[end].processed.own_words
    return "\n".join(words)


def _is_clarification(reply: ProcessedMessage) -> bool:
    text = "\n".join(reply.own_words)
    if reply.message.role != "assistant" or len(text) > _MAX_CLARIFICATION_CHARS:
        return False
    lead_chars = 0
    for sentence in sentences(text):
        if asks(sentence) or sentence.endswith(":") or Cue.POLITE in cues_in(sentence):
            return lead_chars <= _MAX_LEAD_CHARS
        lead_chars += len(sentence)
    return False
