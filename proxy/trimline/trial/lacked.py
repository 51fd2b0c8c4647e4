"""What the answers to the original drew on and the view lacked, and whether the model asked for it again."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.replay.mentions import text_of
from trimline.replay.used_values import stands_in
from trimline.steps.repeats import Repeat, intent_of, repeat_of
from trimline.text.spans import clip
from trimline.trial.actions import Action
from trimline.wire.message import Message

_ASKS = re.compile(
    r"[?？]|\bplease (?:provide|tell|share|remind|send|give|repeat|confirm)|알려\s?주|말씀해\s?주", re.IGNORECASE
)
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_MOST, _AROUND = 4, 100  # values, and characters on each side of one


class Lack(NamedTuple):
    value: str
    message: int  # the last that holds it
    quote: str


def searchable(messages: Iterable[Message]) -> str:
    """As an action's values are written."""
    return "\n".join([_THOUSANDS.sub("", text_of(message).whole).lower() for message in messages])


def lacked(originals: Sequence[Action], on_view: Action, report: Report) -> list[Lack]:
    in_view = searchable(report.forwarded)
    used = {value for action in originals for value in action.values} - on_view.values
    missing = sorted([value for value in used if not stands_in(value, in_view)], key=lambda each: (-len(each), each))
    lacks: list[Lack] = []
    for value in missing:
        is_part = any(value in other.value.lower() for other in lacks)  # as a number is of an id
        if len(lacks) < _MOST and not is_part and (lack := _last_stated(value, report.before)):
            lacks.append(lack)
    return lacks


def asks_again(on_view: Action, lacks: Sequence[Lack], report: Report) -> bool:
    """By the same call as one whose result is out of view, or by a question to the user in place of what it lacked."""
    if not on_view.calls:
        return bool(lacks) and _ASKS.search(on_view.text) is not None
    assert report.view
    history, keeps = report.view.history, report.view.cut.keeps
    return any(repeat_of(intent_of(call), history, len(history), keeps) == Repeat.OUT_OF_VIEW for call in on_view.calls)


def _last_stated(value: str, messages: Sequence[Message]) -> Lack | None:
    for index in reversed(range(len(messages))):
        if stands_in(value, searchable([messages[index]])):
            text = _THOUSANDS.sub("", text_of(messages[index]).whole)
            match = re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text, re.IGNORECASE | re.ASCII)
            start, end = match.span() if match else (0, 0)
            quote = clip(text[max(start - _AROUND, 0) : end + _AROUND], 4 * _AROUND)
            return Lack(text[start:end] or value, index, f"{messages[index].role}: …{quote}…")
    return None
