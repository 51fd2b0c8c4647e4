"""What signed thinking needs when the history goes as it came, or has been refused.

After a cut the original is no safe fallback: its newer blocks are bound to the view, not to it.
"""

from typing import NamedTuple

from trimline.wire.body import Body, split
from trimline.wire.dialects import Dialect


class Outgoing(NamedTuple):
    body: bytes
    headers: dict[bytes, bytes]  # values to add


def dropping_stale(body: Body, history: bytes, dialect: Dialect) -> Outgoing:
    """Has the provider drop the blocks that no longer fit."""
    fields, headers = dialect.dropping_stale(body.fields)
    return Outgoing(body.with_fields(fields, dialect.history_field, history), headers)


def made_safe(data: bytes, dialect: Dialect) -> Outgoing:
    if b'"signature"' in data or b'"redacted_thinking"' in data:
        body = split(data, dialect.history_field)
        if dialect.stale_thinking(body.fields, "") == "drop":
            return dropping_stale(body, data[body.start : body.end], dialect)
    return Outgoing(data, {})


def without_thinking(data: bytes, dialect: Dialect) -> bytes:
    """A refusal does not say which blocks are stale, and leaving out all is always allowed."""
    body = split(data, dialect.history_field)
    messages = [dialect.read(b",".join(items), len) for items in dialect.group(body.items)]
    if not any(message.signed for message in messages):
        return data
    return body.with_history([dialect.without_thinking(each.raw) if each.signed else each.raw for each in messages])
