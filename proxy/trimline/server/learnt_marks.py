"""What answers have shown this worker of cache marks: where they are found, or added by others."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import httpx

from trimline.engine.report import Report
from trimline.server.lessons import Lessons, Scope
from trimline.steps.marks.seen import Seen
from trimline.wire.dialects.answers import Usage

_FROM_LITELLM = "x-litellm-call-id"


class LearntMarks:
    def __init__(self, clock: Callable[[], float]) -> None:
        self.on_results: Lessons[bool] = Lessons(clock)
        self._adding: Lessons[bool] = Lessons(clock, float("inf"))  # few requests can show it
        self._seen, self._clock = Seen(), clock

    def seen(self, scope: Scope) -> Seen:
        return self._seen.at(self._clock(), scope)

    def sending(self, scope: Scope, report: Report) -> AbstractContextManager[None]:
        notes = report.sent.marking.notes
        return self.seen(scope).writing(notes.writes if notes and report.has_our_marks else ())

    def note_answer(self, scope: Scope, report: Report, response: httpx.Response) -> None:
        """A prompt is in the provider's cache only once its answer has begun."""
        if report.untrimmed and report.marking.notes:
            self.seen(scope).as_if_enforced().note(report.marking.notes)
        if notes := report.sent.marking.notes:
            self.seen(scope).note(notes)
            if _FROM_LITELLM in response.headers:
                self.on_results.remember(scope, report.model, True)

    def note_usage(self, scope: Scope, report: Report, usage: Usage) -> None:
        sent = report.sent
        if not (sent.premises and sent.premises.needs_marks):
            return
        reach = sent.reuse.untrimmed_reach if sent.outcome == "shadow" else sent.reuse.trimmed_reach
        used_the_cache = bool(usage.cached or usage.written)
        if not reach and usage.prompt >= sent.pricing.minimum:
            self._adding.remember(scope, sent.model, used_the_cache)
        notes, expected = sent.marking.notes, sent.marking.found or 0
        if notes and notes.expected and used_the_cache and sent.has_our_marks:
            self.seen(scope).note_outcome(notes.expected, was_found=2 * usage.cached > expected)

    def may_be_added(self, scope: Scope, report: Report, usage: Usage | None) -> bool:
        """Whether the upstream puts cache marks of its own on requests. The usage of one that had none shows that.

        Where no usage is stated it cannot be ruled out, so nothing is claimed for ours.
        """
        if not (report.premises and report.premises.needs_marks):
            return False
        return self._adding.of(scope).get(report.model, report.premises.adds_marks and not usage)
