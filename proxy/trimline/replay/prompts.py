"""A forwarded request as the segments that a prompt cache sees."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.fold.standing import OPENER
from trimline.pricing.prompt_cache import Segment, tokens_of
from trimline.replay.transcript import Transcript
from trimline.steps.view import View
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter
from trimline.wire.message import Count, Message


class Head(NamedTuple):
    """The model, the tools and any system prompt beside the history, with which every prompt begins."""

    content: int
    marked: bool
    marks_end: bool  # the request asks for a mark at its end


def head_of(transcript: Transcript, report: Report) -> Head:
    """`report` is of any request in it."""
    envelope, dialect = report.envelope, transcript.dialect
    assert envelope
    content = hash((dialect.name, exact_json.encode(dialect.cached_ahead(transcript.fields))))
    return Head(content, bool(envelope.tools.marks or envelope.system.marks), bool(envelope.end_marks))


def recap_room(report: Report) -> int:
    """Tokens that a model's recap would add to the built-in summary: a reply's length, or what room is left."""
    if not (report.view and (settings := report.view.premises.policy.summary).model and (summary := report.summary)):
        return 0
    allowance = sum(section.allowance for section in report.view.cut.sections)
    return max(min(allowance - summary.tokens, settings.max_tokens // 2), 0)


def segments_of(report: Report, head: Head, counter: TokenCounter) -> Iterator[Segment]:
    fixed = report.tokens_after - sum(message.tokens for message in report.forwarded)
    yield Segment(head.content, fixed, head.marked)
    if not (report.view and report.after):
        yield from map(_whole, report.before)
        return
    view, room = report.view, recap_room(report)
    for index, message in report.after:
        if room and (index is None or "summary" in view.rules.get(index, ())):
            yield Segment(("recap", view.cut.at), room)
            room = 0
        yield from _segments_in(message, index, view, _counting(counter))


def _segments_in(message: Message, index: int | None, view: View, count: Count) -> list[Segment]:
    """The blocks that were added to a message, and its own content."""
    place = OPENER if index is None and message.role == "user" else index
    if place is None or not (blocks := view.blocks.get(place)):
        return [_whole(message)]
    added = [Segment(hash(block.text), count(block.text), block.mark is not None) for block in blocks]
    content = b"" if index is None else view.history[index].admitted.message.digest
    is_marked = len(message.marks) > sum([segment.marked for segment in added])
    own = Segment(content, message.tokens - tokens_of(added), is_marked)
    ahead = [segment for segment, block in zip(added, blocks, strict=True) if not block.follows]
    behind = [segment for segment, block in zip(added, blocks, strict=True) if block.follows]
    return [*ahead, own, *behind]


def _whole(message: Message) -> Segment:
    return Segment(message.digest, message.tokens, bool(message.marks))


@functools.cache
def _counting(counter: TokenCounter) -> Count:
    """The same summary comes in request after request."""
    return functools.lru_cache(maxsize=1024)(counter.count)
