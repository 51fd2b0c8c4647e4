"""A report, message by message, as `explain` and the replay page show it."""

from typing import NamedTuple

from trimline.rewrite.report import Report
from trimline.wire.message import Message


class Change(NamedTuple):
    source: int | None  # the index in the original; None for an added message
    fate: str  # stays, changes, goes or added
    rules: list[str]
    before: Message | None
    after: Message | None

    @property
    def message(self) -> Message:
        message = self.before or self.after
        assert message
        return message


def changes_of(report: Report) -> list[Change]:
    if not report.after:
        return [Change(index, "stays", [], message, message) for index, message in enumerate(report.before)]
    forwarded = dict(report.after)
    changes = []
    for index, message in enumerate(report.before):
        if index not in forwarded:
            changes.append(Change(index, "goes", [report.cut_rule], message, None))
        else:
            rules = report.rules.get(index, [])
            changes.append(Change(index, "changes" if rules else "stays", rules, message, forwarded[index]))
    if None in forwarded:
        first_gone = next(position for position, change in enumerate(changes) if change.fate == "goes")
        changes.insert(first_gone, Change(None, "added", ["summary"], None, forwarded[None]))
    return changes


def shown(message: Message) -> str:
    """Its text, calls and attachments, for a person to read."""
    calls = [f"{call.name}({call.arguments})" for call in message.calls]
    return "\n".join([*filter(None, message.texts), *calls, *["(attachment)"] * message.attachments])
