"""Notes when each message was sent, as far as the history tells. A date holds until the next one."""

import re
from datetime import UTC, datetime

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, ProcessedMessage
from trimline.formats.message import SYSTEM_ROLES
from trimline.text.values import calendar_date

_MAX_NOTE_CHARS = 4000  # Only this much of a note is searched.
_MAX_BRACKET_CHARS = 30  # A bracket may hold this much before its date.
_STAMP_CHARS = 60  # A timestamp stands within this much of the start of its text.

_AFTER_STAMP = re.compile(r"[:\n]|[ T,]{1,2}\d{1,2}:\d\d")
_EPOCH = re.compile(r"(\d{10})(?:\d{3}|\.\d+)?")  # Unix time comes in seconds or milliseconds.
_NOW = re.compile(r"today|current[ _](?:date|time)|\b(?:date|time|now)\b|오늘|현재", re.IGNORECASE)


def date_message(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    date = _own_date(processed, history)
    if history and not date:
        date = history[-1].processed.date
    return replace(processed, date=date) if date else processed


def _own_date(processed: ProcessedMessage, history: History) -> str:
    """Return the date in a timestamp field, in a note by the client or the app, or at the start of the text."""
    message = processed.message
    if message.sent:
        if epoch := _EPOCH.fullmatch(message.sent):
            return datetime.fromtimestamp(int(epoch[1]), UTC).date().isoformat()
        return calendar_date(message.sent[:_STAMP_CHARS])
    notes = [added.text for added in processed.added]
    # The system prompt that opens a history tells today's date, not that of the messages after it.
    if message.role in SYSTEM_ROLES and history and history[-1].order.opened:
        notes += message.texts
    for note in notes:
        label = _NOW.search(note[:_MAX_NOTE_CHARS])
        date = label and calendar_date(note[label.end() : label.end() + _STAMP_CHARS])
        if date:
            return date
    if message.role in SYSTEM_ROLES or not processed.own_words:
        return ""
    return _leading_date(processed.own_words[0][:_STAMP_CHARS].lstrip())


def _leading_date(text: str) -> str:
    """Return the date in "[3 May 2024] Hello" or "2024-05-03 10:15 Hello", but not in "May 3 is my deadline"."""
    date = calendar_date(text)
    if not date:
        return ""
    in_brackets = text.startswith(("[", "(")) and text.find(date) < _MAX_BRACKET_CHARS
    is_stamp = text.startswith(date) and _AFTER_STAMP.match(text, len(date))
    return date if in_brackets or is_stamp else ""
