"""Whether a sentence lays something down, by its cue words. A question does not, unless it is a polite request."""

import re
import unicodedata
from enum import IntEnum
from typing import NamedTuple

from trimline.text.cues import Cue, cues_in, ends_as_a_question
from trimline.text.values import DIGIT, has_date

_QUESTION_MARK = re.compile(r"[?？؟][*\"'”)\s]*$")
_STATEMENT = re.compile(r"[.!。]\s")
_ENDING = 40  # characters


class Strength(IntEnum):
    NONE = 0
    WISH = 1
    RULE = 2  # a must or a never
    LIMIT = 3  # a rule that binds an amount or a date


class Judgement(NamedTuple):
    strength: Strength
    revises: bool  # it may change or lift something said earlier
    cues: set[Cue]


def judge(text: str) -> Judgement:
    cues = cues_in(text)
    if asks(text) and Cue.POLITE not in cues and not _STATEMENT.search(text):
        return Judgement(Strength.NONE, False, cues)
    binds = not cues.isdisjoint((Cue.RULE, Cue.BOUND, Cue.CHANGE, Cue.AMENDMENT)) and _has_amount(text, cues)
    revises = Cue.CHANGE in cues or (binds and Cue.AMENDMENT in cues)
    if binds:
        return Judgement(Strength.LIMIT, revises, cues)
    if Cue.RULE in cues:
        return Judgement(Strength.RULE, revises, cues)
    return Judgement(Strength.WISH if Cue.WISH in cues or revises else Strength.NONE, revises, cues)


def asks(text: str) -> bool:
    ending = text[-_ENDING:]
    return _QUESTION_MARK.search(ending) is not None or ends_as_a_question(ending)


def _has_amount(text: str, cues: set[Cue]) -> bool:
    return Cue.NUMBER in cues or DIGIT.search(text) is not None or has_date(unicodedata.normalize("NFKC", text))
