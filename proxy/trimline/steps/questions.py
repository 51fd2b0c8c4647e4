"""What the user is asking, for search. An answer to "For which month?" means little without the question before it."""

from trimline.fold.entry import Admitted, History
from trimline.text.conditions import asks
from trimline.text.cues import Cue, cues_in
from trimline.text.spans import sentences

_MAX_CLARIFICATION_CHARS = 250  # a longer reply does more than ask for something
_LEAD = 25  # characters
_MOST_ROUNDS = 3


def latest_questions(history: History) -> tuple[str, ...]:
    """What the user last asked, and before that, since a follow-up may not name its subject."""
    found: list[str] = []
    index = history[-1].last_user if history else -1
    while index >= 0 and len(found) < 2:
        if words := history[index].admitted.own_words:
            found.append("\n".join(filter(None, (open_question(history, index), *words))))
        index = history[index - 1].last_user if index else -1
    return tuple(found)


def open_question(history: History, end: int | None = None) -> str:
    """The user's words that the model has met only with questions of its own, before the message at `end`."""
    end = len(history) if end is None else end
    words: list[str] = []
    for _ in range(_MOST_ROUNDS):
        if end < 2 or history[end - 1].last_user != end - 2:
            break
        if not _is_clarification(history[end - 1].admitted):
            break
        end -= 2
        words[:0] = history[end].admitted.own_words
    return "\n".join(words)


def _is_clarification(reply: Admitted) -> bool:
    text = "\n".join(reply.own_words)
    return reply.message.role == "assistant" and len(text) <= _MAX_CLARIFICATION_CHARS and _only_asks(text)


def _only_asks(reply: str) -> bool:
    """A few words may lead up to the question, as in "Sure. For which month?", but no answer."""
    lead = 0
    for sentence in sentences(reply):
        if asks(sentence) or sentence.endswith(":") or Cue.POLITE in cues_in(sentence):
            return lead <= _LEAD
        lead += len(sentence)
    return False
