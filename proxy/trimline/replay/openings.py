"""Finds where a request first differs from the one whose cached prompt it could have read.

That is its conversation's previous request, or else a recent one with nearly the same tools and system prompt.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

from trimline.cache import ByteCache
from trimline.engine.report import Report, shown
from trimline.replay.requests import instructions
from trimline.replay.transcript import Transcript
from trimline.steps.marks.likely import opening_of
from trimline.text import exact_json
from trimline.wire.hosted import tools_in
from trimline.wire.message import Message, answered_requests

_RECENT = 8  # openings
_NEARLY = 0.7  # of its characters are the same
_AROUND = 30  # characters shown on each side of a difference
_MOST_BYTES, _DIGEST_BYTES = 2**26, 8


class Line(NamedTuple):
    place: str
    text: str


class Opening(NamedTuple):
    """The model, the tools and the system prompt."""

    model: str
    lines: tuple[Line, ...]

    @classmethod
    def of(cls, transcript: Transcript, whole: Report) -> "Opening":
        tools = tools_in(transcript.fields, (), transcript.dialect)
        lines = [Line(f"tool definition {n}", exact_json.dumps(tool)) for n, tool in enumerate(tools, 1)]
        if not transcript.unseen:
            in_history = [message.text for message in opening_of(whole.before)]
            system = "\n".join([*instructions(transcript), *in_history]).splitlines()
            lines += [Line(f"line {n} of the system prompt", text) for n, text in enumerate(system, 1)]
        return cls(whole.model, tuple(lines))


class Change(NamedTuple):
    place: str
    before: str | None  # None where only the later text is known
    after: str
    tokens: int  # that the cache would have found without it


class _Request(NamedTuple):
    opening: Opening
    digests: Sequence[bytes]  # of its messages after the opening


class Openings:
    def __init__(self) -> None:
        self._by_ending = ByteCache(_MOST_BYTES)
        self._recent: deque[Opening] = deque(maxlen=_RECENT)

    def change_in(self, report: Report, opening: Opening) -> Change | None:
        """Requests must come in the order in which they were sent."""
        messages, fixed = report.before, report.prompt.envelope.fixed_tokens
        start = len(opening_of(messages))
        point = next(answered_requests(messages), start)
        digests = [message.digest for message in messages[start:]]
        ending = _ending(digests[: point - start])
        previous: _Request | None = self._by_ending.get(ending)
        self._by_ending.discard(ending)
        size = _DIGEST_BYTES * len(digests) + sum([len(line.text) for line in opening.lines])
        self._by_ending.put(_ending(digests), _Request(opening, digests), size)

        if previous and point > start:
            tokens = fixed + sum([message.tokens for message in messages[:point]])
            return _in_opening(previous.opening, opening, tokens) or _in_history(previous, messages, start, tokens)
        return self._from_a_like_one(opening, fixed + sum([message.tokens for message in messages[:start]]))

    def _from_a_like_one(self, opening: Opening, tokens: int) -> Change | None:
        if opening in self._recent:
            return None
        others = [(_share_alike(each, opening), each) for each in self._recent if each.model == opening.model]
        self._recent.appendleft(opening)
        share, nearest = max(others, key=lambda other: other[0], default=(0, opening))
        return _in_opening(nearest, opening, int(share * tokens)) if share >= _NEARLY else None


def _ending(digests: Sequence[bytes]) -> tuple[bytes, ...]:
    """Stands for a request, even after its client has changed or dropped its earlier messages."""
    return tuple(digests[-2:])


def _share_alike(earlier: Opening, opening: Opening) -> float:
    """By whole lines, or by the two ends for a prompt that has few."""
    known = {line.text for line in earlier.lines}
    in_lines = sum([len(line.text) for line in opening.lines if line.text in known])
    old, new = ("".join([line.text for line in each.lines]) for each in (earlier, opening))
    at_ends = _same_start(old, new) + _same_start(old[::-1], new[::-1])
    return min(max(in_lines, at_ends) / max(len(new), 1), 1)


def _in_opening(earlier: Opening, opening: Opening, tokens: int) -> Change | None:
    if earlier.model != opening.model:
        return Change("the model's name", earlier.model, opening.model, tokens)
    for old, new in zip_longest(earlier.lines, opening.lines, fillvalue=Line("", "")):
        if old.text != new.text:
            at = _same_start(old.text, new.text)
            return Change(new.place or old.place, _around(old.text, at), _around(new.text, at), tokens)
    return None


def _in_history(previous: _Request, messages: Sequence[Message], start: int, tokens: int) -> Change | None:
    for index, (digest, message) in enumerate(zip(previous.digests, messages[start:], strict=False), start):
        if digest != message.digest:
            place = "the first message after the system prompt" if index == start else "an earlier message"
            return Change(place, None, _around(shown(message), _AROUND), tokens)
    return None


def _same_start(old: str, new: str) -> int:
    """Its length."""
    return bisect_left(range(min(len(old), len(new))), True, key=lambda at: old[: at + 1] != new[: at + 1])


def _around(text: str, at: int) -> str:
    start, end = max(at - _AROUND, 0), at + _AROUND
    return f"{'…' * bool(start)}{text[start:end]}{'…' * (end < len(text))}"
