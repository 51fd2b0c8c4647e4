"""Finds reply dependencies: the messages that mean nothing, or mislead, without another one.

"The second one" must be quoted beside what it answers, and "forget that" beside what it takes back, or else both go.
The summary and recall both follow these rules. Where possible they need no word list: a message of a few words that
states no rule is taken to depend on what came before it.
"""

import re
from enum import Enum, auto

from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, ProcessedMessage
from trimline.text.cues import Cue, Strength, asks, cues_in, is_pleasantry, is_small_talk, judge
from trimline.text.spans import sentence_spans
from trimline.transforms.sentences import as_one_sentence, spoken

_MAX_DEPENDENT_TOKENS = 60  # A longer message makes sense by itself.
_MAX_REPLY_TOKENS = 24  # A longer reply makes sense without its question, unless a cue word says otherwise.
_MAX_BARE_TOKENS = 12  # A message up to this long may say nothing by itself.
_MAX_TERSE_WORDS = 4
_QUESTION_ENDING_CHARS = 600  # A closing question is looked for in this much of a text's end.
_LIST_ENDING_CHARS = 4000  # So is a list of choices, in this much.
_GROUP_CHAT_MESSAGES = 6  # The same person's previous words are looked for this far back.
_MIN_SUBJECT_SHARE = 0.25  # A change must repeat this share of a sentence's terms to be about the same thing.

LIST_ITEM = re.compile(r"^[ \t]{0,4}(?:[-*•] |\**\(?\d{1,2}[.)]|[A-Ea-e][.)] |[①-⑨]|\|).*\w.*", re.MULTILINE)
_NUMBERED_REPLY = re.compile(r"\(?1[.):] ")  # A reply to a list of questions opens like this, however long it is.


class Dependency(Enum):
    """The way in which a person's message depends on earlier ones."""

    NONE = auto()
    MAY_ANSWER = auto()  # It answers the model's last message, if that asked anything.
    ANSWERS = auto()  # It answers the model's last message.
    TAKES_BACK = auto()  # It withdraws what the same person said before, or rejects the reply to that.
    TERSE = auto()  # It has no cue word, but may withdraw what the same person said before.

    @property
    def may_take_back(self) -> bool:
        return self in (Dependency.TAKES_BACK, Dependency.TERSE)


def quoted_with(history: History, index: int, context: StepContext) -> list[int]:
    """Return the messages that the one at `index` depends on, and the later ones that may take it back."""
    found = depends_on(history, index, context)
    for later in range(index + 1, min(index + _GROUP_CHAT_MESSAGES, len(history))):
        may_take_back = dependency_of(history[later].processed, context).may_take_back
        if may_take_back and index in depends_on(history, later, context):
            found.append(later)
    return found


def depends_on(history: History, index: int, context: StepContext) -> list[int]:
    """Return the earlier messages that the one at `index` answers or takes back."""
    processed = history[index].processed
    dependency = dependency_of(processed, context)
    if dependency is Dependency.NONE or not index:
        return []
    previous = history[index - 1].processed
    follows_answer = previous.message.role == "assistant" and not previous.calling
    if follows_answer and context.memoize(_invites_reply, previous):
        whole = as_one_sentence(processed, context)
        if not (whole and whole.revises):
            return [index - 1]
    found = _previous_words(history, index) if dependency.may_take_back else []
    if follows_answer and dependency in (Dependency.ANSWERS, Dependency.TAKES_BACK):
        found.append(index - 1)
    return found


def is_short_reply(history: History, index: int, context: StepContext) -> bool:
    """Return whether a person answers the model's question there, in too few words to be understood without it."""
    processed = history[index].processed
    return (
        index - 1 in depends_on(history, index, context)
        and context.memoize(_invites_reply, history[index - 1].processed)
        and as_one_sentence(processed, context) is not None
        and not is_pleasantry(spoken(processed))
    )


def needs_whole_offer(history: History, index: int, context: StepContext) -> bool:
    """Return whether a short reply, such as "Yes" or "the second one", needs the text before its question too."""
    if not is_short_reply(history, index, context):
        return False
    processed = history[index].processed
    has_cue = dependency_of(processed, context) in (Dependency.ANSWERS, Dependency.TAKES_BACK)
    return has_cue or is_small_talk(spoken(processed))


def closing_question(text: str) -> str:
    """Return the end of a text from its closing question or request on. Two more sentences may follow that."""
    text = text.rstrip()
    for start, end in list(sentence_spans(text, max(len(text) - _QUESTION_ENDING_CHARS, 0), len(text)))[-3:]:
        sentence = text[start:end].strip()
        if asks(sentence) or Cue.POLITE in cues_in(sentence):
            return text[start:].lstrip()
    return ""


def dependency_of(processed: ProcessedMessage, context: StepContext) -> Dependency:
    if not processed.by_person or processed.words == ():
        return Dependency.NONE
    return context.memoize(_read_dependency, processed)


def changes_subject(change: set[str], subject: set[str]) -> bool:
    """Return whether a change with these terms is about an earlier sentence, whose terms are `subject`."""
    return bool(subject) and len(change & subject) >= _MIN_SUBJECT_SHARE * len(subject)


def _read_dependency(processed: ProcessedMessage, context: StepContext) -> Dependency:
    whole, text = as_one_sentence(processed, context), spoken(processed)
    if _NUMBERED_REPLY.match(text):
        return Dependency.MAY_ANSWER
    if not whole or whole.tokens > _MAX_DEPENDENT_TOKENS or asks(text):
        return Dependency.NONE
    strength, revises, cues = judge(text)
    words = text.split()
    is_bare = whole.tokens <= _MAX_BARE_TOKENS
    if Cue.OBJECTION in cues and strength < Strength.RULE:
        return Dependency.TAKES_BACK
    if revises and (Cue.PRONOUN in cues or is_bare):
        return Dependency.TAKES_BACK
    if Cue.CHOICE in cues:
        return Dependency.ANSWERS
    if is_small_talk(text):
        return Dependency.MAY_ANSWER
    if is_bare and is_small_talk(words[0]):  # An example is "Yeah, you're right".
        return Dependency.ANSWERS
    if is_bare and len(words) <= _MAX_TERSE_WORDS and strength < Strength.RULE:
        return Dependency.TERSE
    return Dependency.MAY_ANSWER if whole.tokens <= _MAX_REPLY_TOKENS else Dependency.NONE


def _invites_reply(answer: ProcessedMessage, context: StepContext) -> bool:
    """Return whether the model's answer ends in a question, or lists choices."""
    text = spoken(answer)
    return bool(closing_question(text)) or len(LIST_ITEM.findall(text[-_LIST_ENDING_CHARS:])) > 1


def _previous_words(history: History, index: int) -> list[int]:
    """Return the same person's previous message if it is recent, or else the previous request, if there is one."""
    request = history[index - 1].last_user
    for earlier in range(request, max(request - _GROUP_CHAT_MESSAGES, -1), -1):
        if history[earlier].processed.by_person and history[earlier].original.name == history[index].original.name:
            return [earlier]
    return [request] if request >= 0 else []
