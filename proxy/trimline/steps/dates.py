"""When each message was said, as far as the history tells. A date holds until the next one."""

import re
from datetime import UTC, datetime

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.text.values import calendar_date
from trimline.wire.message import SYSTEM_ROLES

_AFTER_STAMP = re.compile(r"[:\n]|[ T,]{1,2}\d{1,2}:\d\d")
_EPOCH = re.compile(r"(\d{10})(?:\d{3}|\.\d+)?")  # in seconds or milliseconds
_NOW = re.compile(r"today|current[ _](?:date|time)|\b(?:date|time|now)\b|오늘|현재", re.IGNORECASE)
_NOTE = 4000  # characters of a note that are searched
_BRACKETED = 30  # characters of a bracket before its date
_HEAD = 60  # characters in which a stamp may stand


def date_message(admitted: Admitted, history: History, work: Work) -> Admitted:
    date = _own_date(admitted, history) or (history[-1].admitted.date if history else "")
    return replace(admitted, date=date) if date else admitted


def _own_date(admitted: Admitted, history: History) -> str:
    """From a timestamp field, a note by the client or the app, or a stamp that opens the text."""
    message = admitted.message
    if epoch := _EPOCH.fullmatch(message.sent):
        return datetime.fromtimestamp(int(epoch[1]), UTC).date().isoformat()
    if message.sent:
        return calendar_date(message.sent[:_HEAD])
    notes = [added.text for added in admitted.added]
    # The system prompt that opens a history tells today's date, not that of the messages after it.
    if message.role in SYSTEM_ROLES and history and history[-1].order.opened:
        notes += message.texts
    for note in notes:
        if (now := _NOW.search(note[:_NOTE])) and (date := calendar_date(note[now.end() : now.end() + _HEAD])):
            return date
    if message.role in SYSTEM_ROLES or not admitted.own_words:
        return ""
    return _stamp(admitted.own_words[0][:_HEAD].lstrip())


def _stamp(text: str) -> str:
    """As in "[3 May 2024] Hello" or "2024-05-03 10:15 Hello", but not in "May 3 is my deadline"."""
    if not (date := calendar_date(text)):
        return ""
    if text[0] in "[(":
        return date if text.find(date) < _BRACKETED else ""
    return date if text.startswith(date) and _AFTER_STAMP.match(text, len(date)) else ""
