"""A provider's prompt cache, as far as it decides the bill: how much of each prompt it finds."""

import functools
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.engine.reuse import Piece, pieces_in
from trimline.replay.reading import Transcript
from trimline.text import exact_json
from trimline.text.tokens import TokenCounter
from trimline.wire.dialects.parts import CACHE_CONTROL, markers_in
from trimline.wire.message import Count

LIFETIME = 300.0  # seconds: Anthropic's default, and the low end of OpenAI's
_REMEMBERED = 300_000  # prefixes in each of two generations


class Head(NamedTuple):
    """The model, the tools and any system prompt beside the history, with which every prompt begins."""

    content: int
    marked: bool
    marks_end: bool  # the request asks for a mark at its end


def head_of(transcript: Transcript) -> Head:
    fields, dialect = transcript.fields, transcript.dialect
    values = [fields.get(name) for name in ("model", "thinking", *dialect.fixed_fields)]
    return Head(hash((dialect.name, exact_json.encode(values))), bool(markers_in(values)), CACHE_CONTROL in fields)


class PromptCache:
    """It is shared by all conversations. A prefix lasts `lifetime` from its last use, or for ever if untimed."""

    def __init__(self, lifetime: float = LIFETIME) -> None:
        self._lifetime = lifetime
        self._recent: dict[int, float | None] = {}
        self._older: dict[int, float | None] = {}

    def send(self, pieces: Sequence[Piece], *, by_marks: bool, whole: bool = True, time: float | None = None) -> int:
        """How many leading pieces it finds. Keeps every prefix, or `by_marks` the marked ones and the `whole`."""
        chain = list(accumulate((piece.content for piece in pieces), lambda a, b: hash((a, b)), initial=0))[1:]
        found = next((n for n in range(len(chain), 0, -1) if self._holds(chain[n - 1], time)), 0)
        if len(self._recent) > _REMEMBERED:
            self._older, self._recent = self._recent, {}
        kept = [prefix for prefix, piece in zip(chain, pieces, strict=True) if piece.marked or not by_marks]
        self._recent |= dict.fromkeys([*kept, *chain[:found][-1:], *(chain[-1:] if whole else ())], time)
        return found

    def _holds(self, prefix: int, time: float | None) -> bool:
        held = self._recent if prefix in self._recent else self._older
        # Conversations that overlapped are replayed one after the other, so the last use may be the later one.
        return prefix in held and (time is None or (used := held[prefix]) is None or abs(time - used) <= self._lifetime)


def recap_room(report: Report) -> int:
    """Tokens that a model's recap would add to the built-in summary: a reply's length, or what room is left."""
    if not (report.view and report.summary and (settings := report.view.terms.policy.summary).model):
        return 0
    allowance = sum(section.allowance for section in report.view.cut.sections)
    return max(min(allowance - report.summary.tokens, settings.max_tokens // 2), 0)


def pieces_of(report: Report, head: Head, counter: TokenCounter) -> Iterator[Piece]:
    yield Piece(head.content, report.tokens_after - sum(message.tokens for message in report.forwarded), head.marked)
    room = recap_room(report)
    for index, message in report.after or enumerate(report.before):
        if room and report.view and (index is None or "summary" in report.view.rules.get(index, ())):
            yield Piece(("recap", report.view.cut.at), room)
            room = 0
        yield from pieces_in(report.view if report.after else None, index, message, _counting(counter))


@functools.cache
def _counting(counter: TokenCounter) -> Count:
    """The same summary comes in request after request."""
    return functools.lru_cache(maxsize=1024)(counter.count)
