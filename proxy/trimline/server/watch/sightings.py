"""When this worker last saw a conversation or an opening, and so what the provider's cache should still hold.

It is kept for each version of a prompt: as it came, as the policy makes it, and in shadow mode as it is sent with our
cache marks. No text is held. Times are by the wall clock, since the provider's cache expires while a laptop sleeps.
"""

from collections.abc import Hashable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from trimline.cache import ByteCache, Generations
from trimline.engine.report import Report
from trimline.pricing.prompt_cache import Lookup, PromptCache, Segment
from trimline.server.lessons import Lessons
from trimline.steps.marks.prompt import Prompt
from trimline.wire.dialects.answers import Usage
from trimline.wire.marks import HOUR, Mark, Place
from trimline.wire.message import SYSTEM_ROLES, Message, answered_requests

LINGERING = HOUR  # seconds. A cache that needs no marks promises no lifetime, and OpenAI's may last that long
_OPENING = 24  # messages
_MOST_PREFIXES, _MOST_CONVERSATIONS = 20_000, 30_000  # in each of two generations
_PAUSES, _MOST_BYTES = 50, 2**20  # that are remembered of each team and upstream, and in all
_A_DAY = 24 * HOUR
_CLEARLY = 1.5  # times an opening's tokens, and so more than any two counts of it differ
_TOO_SHORT = 0.5  # of the shortest cached prefix. No provider counts twice the tokens that we do


class Sighted(NamedTuple):
    """Of one request."""

    pause: float | None = None  # seconds since its previous turn. None if this worker did not see that
    has_new_head: bool = False  # the system prompt or the tools have changed since then
    outlived: float = 0  # the longest pause after which the provider has lately had a conversation still cached
    usually_warm: float = 1  # of the team's recent turns whose previous one it did see, the share still cached
    is_repeated: bool = False  # the same request came within the cache's lifetime
    untrimmed: Lookup = Lookup()  # of its opening
    trimmed: Lookup = Lookup()
    marked: Lookup = Lookup()  # in shadow mode: untrimmed, with our cache marks


class _Turn(NamedTuple):
    time: float
    head: int  # stands for the system prompt and the tools


class Sightings:
    def __init__(self) -> None:
        self.untrimmed = PromptCache(_MOST_PREFIXES, LINGERING)
        self.trimmed = PromptCache(_MOST_PREFIXES, LINGERING)
        self.marked = PromptCache(_MOST_PREFIXES, LINGERING)
        self.turns: Generations[_Turn] = Generations(_MOST_CONVERSATIONS)  # by the history of each request
        self._were_warm = ByteCache(_MOST_BYTES)
        self.outlived: Lessons[float] = Lessons(lifetime=_A_DAY)

    def note_usage(self, scope: Hashable, report: Report, sighted: Sighted, usage: Usage) -> None:
        """Some caches last for hours, and say so nowhere. One shows it by finding more than a turn's opening."""
        if not (report.premises and (sighted.pause or 0) > max(report.pricing.lifetime, sighted.outlived)):
            return
        sent = report.tokens_before if report.outcome == "shadow" else report.tokens_after
        opening = max(report.premises.fixed + report.premises.opening, sighted.untrimmed.found, sighted.trimmed.found)
        if usage.cached * sent > _CLEARLY * max(opening, report.pricing.minimum) * usage.prompt:
            self.outlived.remember(scope, report.model, sighted.pause or 0)

    def usually_warm(self, scope: Hashable) -> float:
        return fmean(self._were_warm.get(scope) or [True])

    def note_pause(self, scope: Hashable, *, was_warm: bool) -> None:
        self._were_warm.put(scope, (was_warm, *(self._were_warm.get(scope) or ())[: _PAUSES - 1]), 8 * _PAUSES)


class Visit:
    """One request's look at the sightings. It adds to them once its answer begins, as it does to the cache."""

    def __init__(self, sightings: Sightings, scope: Hashable, report: Report, now: float) -> None:
        self._sightings, self._scope, self._report, self._now = sightings, scope, report, now
        self._history = self._head = 0
        self._sighted: Sighted | None = None

    def look(self) -> Sighted:
        """The first look must come before the report forgets its messages."""
        self._sighted = self._sighted or self._first_look()
        return self._sighted

    def note_answer(self, now: float) -> Sighted:
        sighted = self.look()
        if sighted.pause is not None:
            is_in_time = sighted.pause <= max(self._report.pricing.lifetime, sighted.outlived)
            self._sightings.note_pause(self._scope, was_warm=is_in_time and not sighted.has_new_head)
        if self._history:
            self._sightings.turns.update({self._history: _Turn(now, self._head)})
            self._sightings.untrimmed.keep(sighted.untrimmed, now)
            self._sightings.trimmed.keep(sighted.trimmed, now)
            self._sightings.marked.keep(sighted.marked, now)
        return sighted

    def _first_look(self) -> Sighted:
        report, sightings = self._report, self._sightings
        if not (report.envelope and report.before) or report.tokens_before < _TOO_SHORT * report.pricing.minimum:
            return Sighted()
        prompt, messages = report.prompt, report.before
        start = next((index for index, each in enumerate(messages) if each.role not in SYSTEM_ROLES), 0)
        digests = tuple([message.digest for message in messages])
        self._head = hash((*[segment.content for segment in prompt.head()], digests[:start]))
        self._history = hash((self._scope, digests[start:]))

        point = next(answered_requests(messages), 0)
        previous = sightings.turns.get(hash((self._scope, digests[start:point]))) if point else None
        same = sightings.turns.get(self._history)
        marked = Lookup()
        if report.untrimmed:
            marked = self._look_up(sightings.marked, prompt, messages, report.untrimmed.marking.marks)
        return Sighted(
            pause=max(self._now - previous.time, 0) if previous else None,
            has_new_head=bool(previous and previous.head != self._head),
            outlived=sightings.outlived.of(self._scope).get(report.model, 0),
            usually_warm=sightings.usually_warm(self._scope),
            is_repeated=bool(same and same.head == self._head and self._now - same.time <= report.pricing.lifetime),
            untrimmed=self._look_up(sightings.untrimmed, prompt, messages, {}),
            trimmed=self._look_up(sightings.trimmed, prompt, prompt.forwarded, report.marking.marks),
            marked=marked,
        )

    def _look_up(
        self, cache: PromptCache, prompt: Prompt, messages: Sequence[Message], added: Mapping[Place, Mark]
    ) -> Lookup:
        marked = {place.holder for place in added}
        segments = [Segment(self._scope, 0), *prompt.head(added)]
        for index, message in enumerate(messages[:_OPENING]):
            segments.append(
                Segment(message.digest, message.tokens, bool(message.marks) or index in marked, message.raw)
            )
        keeps_end = prompt.keeps_end and len(messages) <= _OPENING
        return cache.look_up(segments, self._report.pricing, keeps_end=keeps_end, time=self._now)
