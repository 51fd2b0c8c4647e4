"""A forwarded request as the segments that a prompt cache sees."""

import functools
from collections.abc import Container, Iterator

from msgspec.structs import replace

from trimline.engine.report import Report
from trimline.fold.standing import OPENER
from trimline.pricing.prompt_cache import Segment, tokens_of
from trimline.replay.requests import instructions
from trimline.replay.transcript import Transcript
from trimline.steps.view import View
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter
from trimline.wire.marking import ends_marked, marked_texts
from trimline.wire.marks import LAST
from trimline.wire.message import Count, Message


def recap_room(report: Report) -> int:
    """Tokens that a model's recap would add to the built-in summary: a reply's length, or what room is left."""
    if not (report.view and (settings := report.view.premises.policy.summary).model and (summary := report.summary)):
        return 0
    allowance = sum(section.allowance for section in report.view.cut.sections)
    return max(min(allowance - summary.tokens, settings.max_tokens // 2), 0)


class Prompts:
    """Those of one transcript."""

    def __init__(self, transcript: Transcript, counter: TokenCounter) -> None:
        self.counter, self._dialect = counter, transcript.dialect
        self._count = _counting(counter)
        tools = exact_json.encode([transcript.fields.get(name) for name in self._dialect.tool_fields])
        parts = [] if transcript.unseen else instructions(transcript)
        self._head_texts = [tools, *(part.encode(errors="replace") for part in parts)]

    def segments_of(self, report: Report) -> list[Segment]:
        head = report.prompt.head(report.marking.marks)
        for place, text in enumerate(self._head_texts[: len(head) - 1]):
            head[place] = replace(head[place], text=text)
        return [Segment(self._dialect.name, 0), *head, *self._history(report)]

    def _history(self, report: Report) -> Iterator[Segment]:
        view, room, ours = report.view, recap_room(report), report.marking.marks
        for holder, (index, message) in enumerate(report.after or list(enumerate(report.before))):
            if view and room and (index is None or "summary" in view.rules.get(index, ())):
                yield Segment(("recap", view.cut.at), room)
                room = 0
            marked = {place.part for place in ours if place.holder == holder} if ours else ()
            yield from self._segments_in(message, index, view, marked)

    def _segments_in(
        self, message: Message, index: int | None, view: View | None, marked: Container[int]
    ) -> list[Segment]:
        """The blocks that were added to a message, and its own content. We have `marked` those parts of it."""
        place = OPENER if index is None and message.role == "user" else index
        if view is None or place is None or not (blocks := view.blocks.get(place)):
            return [self._whole(message, LAST in marked)]

        def segments(texts: list[str], first: int) -> list[Segment]:
            return [Segment(hash(text), self._count(text), part in marked) for part, text in enumerate(texts, first)]

        following = [block.text for block in blocks if block.follows]
        ahead = segments([block.text for block in blocks if not block.follows], 0)
        behind = segments(following, -len(following))
        own = Message(b"", "") if index is None else view.history[index].admitted.message
        is_marked = bool(message.marks) or (LAST in marked and not behind)
        return [*ahead, Segment(own.digest, message.tokens - tokens_of([*ahead, *behind]), is_marked, own.raw), *behind]

    def _whole(self, message: Message, is_marked_by_us: bool) -> Segment:
        """A client may mark a document, and not the question that follows it in the same message."""
        segment = Segment(message.digest, message.tokens, bool(message.marks) or is_marked_by_us, message.raw)
        if message.role == "assistant" or not message.marks or len(texts := message.texts) < 2:
            return segment
        if not (start := texts[: marked_texts(message.raw, self._dialect, to_its_end=False)]):
            return segment
        is_marked = is_marked_by_us or ends_marked(message.raw, self._dialect)
        return replace(segment, marked=is_marked, marked_start=Segment(hash(start), sum(map(self._count, start))))


def reach_of(segments: list[Segment]) -> int:
    """The tokens up to the last mark."""
    for end in range(len(segments), 0, -1):
        if segments[end - 1].marked:
            return tokens_of(segments[:end])
        if start := segments[end - 1].marked_start:
            return tokens_of(segments[: end - 1]) + start.tokens
    return 0


@functools.cache
def _counting(counter: TokenCounter) -> Count:
    """The same summary comes in request after request."""
    return functools.lru_cache(maxsize=1024)(counter.count)
