"""One request on the page, message by message: what stays, what goes, and what changes into what."""

from itertools import groupby

from trimline.engine.report import Change, Report, shown
from trimline.replay.report.markup import Html, folded, tag
from trimline.wire.message import Message

_MOST_MESSAGES = 400  # of one run with the same fate
_LONGEST_TEXT, _LONGEST_EDITED = 600, 12_000


def _message(change: Change, message: Message | None, note: str, longest: int) -> Html:
    if message is None:
        return tag("div.none")
    text = shown(message)
    if len(text) > longest:
        text = f"{text[:longest]}\n({len(text) - longest:,} more characters)"
    label = ["" if change.source is None else f"#{change.source}", message.role, f"{message.tokens:,} tokens", note]
    return tag(f"div.{change.fate}", tag("small", " · ".join(filter(None, label))), tag("pre", text))


def _pair(change: Change) -> Html:
    edited = change.fate in ("changes", "added")
    before = _message(change, change.before, "before" if edited else "", _LONGEST_TEXT)
    after = _message(change, change.after, f"after {', '.join(change.rules)}", _LONGEST_EDITED) if edited else ""
    return tag("div.pair", before, after) if edited else before


def before_and_after(report: Report) -> Html:
    parts = []
    for fate, group in groupby(report.changes(), key=lambda change: change.fate):
        run = list(group)
        pairs = list(map(_pair, run[:_MOST_MESSAGES]))
        if fate == "goes" or (fate == "stays" and len(run) > 2):
            verb = f"go, by {report.cut_rule}" if fate == "goes" else "stay"
            title = f"Messages {run[0].source} to {run[-1].source} {verb}"
            pairs = [folded(f"{title} ({sum(each.message.tokens for each in run):,} tokens)", pairs)]
        parts += pairs
    return folded(f"{report.policy}: {report.tokens_before:,} tokens before, {report.tokens_after:,} after", parts)
