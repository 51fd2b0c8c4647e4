"""What answers and refusals have shown this worker of its upstreams."""

import time
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from typing import Generic, NamedTuple, TypeVar

import httpx

from trimline.cache import ByteCache
from trimline.engine import Destination
from trimline.engine.report import Report
from trimline.server.overflow import is_of_the_model
from trimline.steps.marks.seen import Seen
from trimline.wire.dialects.answers import Usage

T = TypeVar("T")

_HOUR = 3600.0  # seconds. Use does not renew a lesson, so an upstream that has changed is found
_LEFT_WHOLE = 600.0
_MOST_BYTES, _MOST_MODELS = 2**20, 64  # of one kind of lesson, and in one scope
_MODEL_BYTES = 200
_FROM_LITELLM = "x-litellm-call-id"


class Scope(NamedTuple):
    team: str
    upstream: str
    deployment: str  # Azure names the model in the path
    has_long_window: bool = False  # the caller asks for it by a header


class Lessons(Generic[T]):
    """Of one kind, each for a scope and a model."""

    def __init__(self, clock: Callable[[], float] = time.monotonic, lifetime: float = _HOUR) -> None:
        self._clock, self._lifetime = clock, lifetime
        self._scopes = ByteCache(_MOST_BYTES)

    def of(self, scope: Hashable) -> dict[str, T]:
        """By model."""
        return {model: lesson for model, (lesson, _) in self._current(scope).items()}

    def remember(self, scope: Hashable, model: str, lesson: T) -> None:
        others = [item for item in self._current(scope).items() if item[0] != model]
        models = dict([*others, (model, (lesson, self._clock() + self._lifetime))][-_MOST_MODELS:])
        self._scopes.put(scope, models, len(str(scope)) + sum(len(name) + _MODEL_BYTES for name in models))

    def _current(self, scope: Hashable) -> dict[str, tuple[T, float]]:
        now = self._clock()
        return {model: entry for model, entry in (self._scopes.get(scope) or {}).items() if entry[1] > now}


class Learnt:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._windows: Lessons[int] = Lessons(clock)
        self.lacking_beta: Lessons[bool] = Lessons(clock)  # by the upstream's URL alone
        self._refusing_marks: Lessons[bool] = Lessons(clock)
        self._taking_marks: Lessons[bool] = Lessons(clock)
        self.left_whole: Lessons[bool] = Lessons(clock, _LEFT_WHOLE)  # these two by conversation, and not by model
        self.refused_anyway: Lessons[bool] = Lessons(clock)
        self._overflowed: Lessons[bool] = Lessons(clock)  # with no attachment
        self._marking_results: Lessons[bool] = Lessons(clock)
        self._adding_marks: Lessons[bool] = Lessons(clock, float("inf"))  # few requests can show it
        self._seen, self._clock = Seen(), clock

    def destination(self, scope: Scope) -> Destination:
        return Destination(
            seen=self._seen.at(self._clock(), scope),
            windows=self._windows.of(scope),
            has_long_window=scope.has_long_window,
            refusing_marks=self._refusing_marks.of(scope),
            marking_results=self._marking_results.of(scope),
            left_whole=self.left_whole.of(scope),
            refused_anyway=self.refused_anyway.of(scope),
        )

    def note_window(self, scope: Scope, report: Report, window: int, stated: int) -> None:
        """Of one that a request was made to fit, after a refusal that `stated` a limit or else 0."""
        is_repeated, has_attachments = report.model in self._overflowed.of(scope), report.has_attachments
        known = report.models_window
        if is_of_the_model(window, stated, known, has_attachments=has_attachments, is_repeated=is_repeated):
            self._windows.remember(scope, report.model, window)
        if not has_attachments:
            self._overflowed.remember(scope, report.model, True)

    def sending(self, scope: Scope, report: Report) -> AbstractContextManager[None]:
        notes = report.marking.notes
        return self._seen.at(None, scope).writing(notes.writes if notes and report.outcome == "rewritten" else ())

    def note_refused_marks(self, scope: Scope, model: str, refusal: str) -> None:
        """One that does not name them, from an upstream that has been taking them, had some passing cause."""
        if "cache" in refusal or model not in self._taking_marks.of(scope):
            self._refusing_marks.remember(scope, model, True)

    def note_answer(self, scope: Scope, report: Report, response: httpx.Response) -> None:
        """A prompt is in the provider's cache only once its answer has begun."""
        if report.marking.marks and report.outcome == "rewritten":
            self._taking_marks.remember(scope, report.model, True)
        if notes := report.marking.notes:
            self._seen.at(self._clock(), scope).note(notes)
            if _FROM_LITELLM in response.headers:
                self._marking_results.remember(scope, report.model, True)

    def note_usage(self, scope: Scope, report: Report, usage: Usage) -> None:
        if not (report.premises and report.premises.needs_marks):
            return
        reach = report.reuse.untrimmed_reach if report.outcome == "shadow" else report.reuse.trimmed_reach
        used_the_cache = bool(usage.cached or usage.written)
        if not reach and usage.prompt >= report.pricing.minimum:
            self._adding_marks.remember(scope, report.model, used_the_cache)
        notes, expected = report.marking.notes, report.marking.found or 0
        if notes and notes.expected and used_the_cache and report.outcome == "rewritten":
            self._seen.at(self._clock(), scope).note_outcome(notes.expected, was_found=2 * usage.cached > expected)

    def may_add_marks(self, scope: Scope, report: Report, usage: Usage | None) -> bool:
        """Whether the upstream puts cache marks of its own on requests. The usage of one that had none shows that.

        Where no usage is stated it cannot be ruled out, so nothing is claimed for ours.
        """
        if not (report.premises and report.premises.needs_marks):
            return False
        return self._adding_marks.of(scope).get(report.model, report.premises.adds_marks and not usage)
