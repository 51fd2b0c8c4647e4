"""When each message was said, as far as the history tells. A date holds until the next one."""

import re

from msgspec.structs import replace

from trimline.steps.state import Admitted, History, Terms
from trimline.steps.work import Work
from trimline.text.values import calendar_date

_AFTER_STAMP = re.compile(r"[:\n]|[ T,]{1,2}\d{1,2}:\d\d")
_HEAD = 60  # characters in which a stamp may stand


def date_message(admitted: Admitted, history: History, terms: Terms, work: Work) -> Admitted:
    message = admitted.message
    stamp = _stamp(message.texts[0][:_HEAD].lstrip()) if message.texts and message.role in ("user", "assistant") else ""
    date = stamp or (history[-1].admitted.date if history else "")
    return replace(admitted, date=date) if date else admitted


def _stamp(text: str) -> str:
    """As in "[3 May 2024] Hello" or "2024-05-03 10:15 Hello", but not in "May 3 is my deadline"."""
    if not (date := calendar_date(text)):
        return ""
    if text[0] in "[(":
        return date if text.find(date) < 30 else ""
    return date if text.startswith(date) and _AFTER_STAMP.match(text, len(date)) else ""
