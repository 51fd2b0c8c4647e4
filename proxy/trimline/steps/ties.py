"""Some messages mean nothing alone. "The second one" stays beside what it answers, and "forget that" beside what it
takes back, or both go. The summary and recall both ask here.

The signals need no word list where they can: a message of a few words that is no rule leans on what came before it.
"""

import re
from enum import Enum, auto

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.steps.remarks import spoken, whole_remark
from trimline.text.conditions import Strength, asks, judge
from trimline.text.cues import Cue, cues_in, is_pleasantry, is_small_talk
from trimline.text.spans import sentence_spans

LIST_ITEM = re.compile(r"^[ \t]{0,4}(?:[-*•] |\**\(?\d{1,2}[.)]|[A-Ea-e][.)] |[①-⑨]|\|).*\w.*", re.MULTILINE)
_BY_NUMBER = re.compile(r"\(?1[.):] ")  # how a reply to a list of questions opens, however long it is
_SHORT = 60  # tokens, up to which a message may lean on the one before
_BARE = 12  # tokens, up to which it may say nothing by itself
_MAX_REPLY_TOKENS = 24  # a longer reply to a question makes sense without it
_ENDING_CHARS = 600  # in which a closing question is looked for
_FEW_WORDS = 4
_GROUP = 6  # messages, within which the same person's last words are looked for
_SAME_SUBJECT = 0.25  # the share of its terms that a change must repeat to be about the same thing


class Lean(Enum):
    NONE = auto()
    BARE = auto()  # it answers the reply before it, if that asked anything
    ANSWERS = auto()
    TAKES_BACK = auto()  # what the same person said before, or the reply to that
    TERSE = auto()  # it has no cue word, but may take back what the same person said before

    @property
    def may_take_back(self) -> bool:
        return self in (Lean.TAKES_BACK, Lean.TERSE)


def tied_with(history: History, index: int, work: Work) -> list[int]:
    """The messages without which the one at `index` would mislead, or mean nothing."""
    later = range(index + 1, min(index + _GROUP, len(history)))
    withdrawals = [each for each in later if lean_of(history[each].admitted, work).may_take_back]
    return [*leans_on(history, index, work), *(each for each in withdrawals if index in leans_on(history, each, work))]


def leans_on(history: History, index: int, work: Work) -> list[int]:
    lean = lean_of(history[index].admitted, work)
    if lean is Lean.NONE or not index:
        return []
    reply = history[index - 1].admitted
    answered = [index - 1] if reply.message.role == "assistant" and not reply.calling else []
    is_offered = bool(answered) and work.note(_offers, reply)
    if is_offered and not _revises(history[index].admitted, work):
        return answered
    taken_back = _previous_words(history, index) if lean.may_take_back else []
    return [*taken_back, *answered] if lean in (Lean.ANSWERS, Lean.TAKES_BACK) else taken_back


def is_short_reply(history: History, index: int, work: Work) -> bool:
    """Return whether a person answers the model's question there, in too few words to be understood without it."""
    admitted = history[index].admitted
    if index - 1 not in leans_on(history, index, work) or not work.note(_offers, history[index - 1].admitted):
        return False
    return whole_remark(admitted, work) is not None and not is_pleasantry(spoken(admitted))


def needs_only_the_question(history: History, index: int, work: Work) -> bool:
    """Return whether a short reply has words of its own. "Yes" and "the second one" need what was offered too."""
    admitted = history[index].admitted
    has_own_words = lean_of(admitted, work) in (Lean.BARE, Lean.TERSE) and not is_small_talk(spoken(admitted))
    return has_own_words and is_short_reply(history, index, work)


def closing_question(text: str) -> str:
    """Return the end of a text from its closing question or request on. Two more sentences may follow that."""
    text = text.rstrip()
    for start, end in list(sentence_spans(text, max(len(text) - _ENDING_CHARS, 0), len(text)))[-3:]:
        sentence = text[start:end].strip()
        if asks(sentence) or Cue.POLITE in cues_in(sentence):
            return text[start:].lstrip()
    return ""


def lean_of(admitted: Admitted, work: Work) -> Lean:
    return work.note(_read_lean, admitted) if admitted.by_person and admitted.words != () else Lean.NONE


def changes_subject(change: set[str], subject: set[str]) -> bool:
    """Each is the terms of a remark, of which the first is the later and changes something."""
    return bool(subject) and len(change & subject) >= _SAME_SUBJECT * len(subject)


def _read_lean(admitted: Admitted, work: Work) -> Lean:
    remark, text = whole_remark(admitted, work), spoken(admitted)
    if _BY_NUMBER.match(text):
        return Lean.BARE
    if not remark or remark.tokens > _SHORT or asks(text):
        return Lean.NONE
    strength, revises, cues = judge(text)
    words = text.split()
    is_terse = len(words) <= _FEW_WORDS and remark.tokens <= _BARE
    if Cue.OBJECTION in cues and strength < Strength.RULE:
        return Lean.TAKES_BACK
    if revises and (Cue.PRONOUN in cues or remark.tokens <= _BARE):
        return Lean.TAKES_BACK
    if Cue.CHOICE in cues:
        return Lean.ANSWERS
    if is_small_talk(text):
        return Lean.BARE
    if remark.tokens <= _BARE and is_small_talk(words[0]):  # as in "Yeah, you're right"
        return Lean.ANSWERS
    if is_terse and strength < Strength.RULE:
        return Lean.TERSE
    return Lean.BARE if remark.tokens <= _MAX_REPLY_TOKENS else Lean.NONE


def _revises(admitted: Admitted, work: Work) -> bool:
    remark = whole_remark(admitted, work)
    return bool(remark and remark.revises)


def _offers(reply: Admitted, work: Work) -> bool:
    """Whether it ends in a question, or lists choices."""
    text = spoken(reply)
    return bool(closing_question(text)) or len(LIST_ITEM.findall(text[-4000:])) > 1


def _previous_words(history: History, index: int) -> list[int]:
    """In a group, the same person's, if they spoke just before."""
    name, earlier = history[index].original.name, history[index - 1].last_user
    near = (each for each in range(earlier, max(earlier - _GROUP, -1), -1) if history[each].admitted.by_person)
    previous = next((each for each in near if history[each].original.name == name), earlier)
    return [previous] if previous >= 0 else []
