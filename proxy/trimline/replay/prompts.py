"""A forwarded request as the segments that a prompt cache sees."""

import functools
from collections.abc import Container, Iterator

from trimline.engine.report import Report
from trimline.fold.standing import OPENER
from trimline.pricing.prompt_cache import Segment, tokens_of
from trimline.replay.transcript import Transcript
from trimline.steps.view import View
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter
from trimline.wire.marks import LAST, SYSTEM, TOOLS, Place
from trimline.wire.message import Count, Message


def head_of(transcript: Transcript) -> int:
    """Stands for all beside the history that a cache must find unchanged."""
    dialect = transcript.dialect
    return hash((dialect.name, exact_json.encode(dialect.cached_ahead(transcript.fields))))


def recap_room(report: Report) -> int:
    """Tokens that a model's recap would add to the built-in summary: a reply's length, or what room is left."""
    if not (report.view and (settings := report.view.premises.policy.summary).model and (summary := report.summary)):
        return 0
    allowance = sum(section.allowance for section in report.view.cut.sections)
    return max(min(allowance - summary.tokens, settings.max_tokens // 2), 0)


def segments_of(report: Report, head: int, counter: TokenCounter) -> Iterator[Segment]:
    yield from _beside_the_history(report, head)
    view, room, ours = report.view, recap_room(report), report.marking.marks
    for holder, (index, message) in enumerate(report.after or list(enumerate(report.before))):
        if view and room and (index is None or "summary" in view.rules.get(index, ())):
            yield Segment(("recap", view.cut.at), room)
            room = 0
        marked = {place.part for place in ours if place.holder == holder}
        yield from _segments_in(message, index, view, marked, _counting(counter))


def _beside_the_history(report: Report, head: int) -> list[Segment]:
    """The client's marks on the tools or the system prompt count as at their ends."""
    envelope, ours = report.prompt.envelope, report.marking.marks
    tools_are_marked = bool(envelope.tools.marks) or Place(TOOLS) in ours
    segments = [Segment((envelope.model, envelope.tools.parts), envelope.tools.tokens, tools_are_marked)]
    for part, (content, tokens) in enumerate(envelope.system.parts):
        segments.append(Segment(content, tokens, Place(SYSTEM, part) in ours))
    return [*segments, Segment(head, envelope.fixed_tokens - tokens_of(segments), bool(envelope.system.marks))]


def _segments_in(
    message: Message, index: int | None, view: View | None, marked: Container[int], count: Count
) -> list[Segment]:
    """The blocks that were added to a message, and its own content. We have `marked` those parts of it."""
    place = OPENER if index is None and message.role == "user" else index
    if view is None or place is None or not (blocks := view.blocks.get(place)):
        return [Segment(message.digest, message.tokens, bool(message.marks) or LAST in marked)]

    def segments(texts: list[str], first: int) -> list[Segment]:
        return [Segment(hash(text), count(text), part in marked) for part, text in enumerate(texts, first)]

    following = [block.text for block in blocks if block.follows]
    ahead = segments([block.text for block in blocks if not block.follows], 0)
    behind = segments(following, -len(following))
    content = b"" if index is None else view.history[index].admitted.message.digest
    is_marked = bool(message.marks) or (LAST in marked and not behind)
    return [*ahead, Segment(content, message.tokens - tokens_of([*ahead, *behind]), is_marked), *behind]


@functools.cache
def _counting(counter: TokenCounter) -> Count:
    """The same summary comes in request after request."""
    return functools.lru_cache(maxsize=1024)(counter.count)
