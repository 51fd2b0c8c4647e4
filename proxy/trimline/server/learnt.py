"""What answers and refusals have shown this worker of its upstreams."""

import time
from collections.abc import Callable

from trimline.engine import Destination
from trimline.engine.report import Report
from trimline.server.learnt_marks import LearntMarks
from trimline.server.lessons import Addition, Lessons, Scope
from trimline.server.overflow import is_of_the_model
from trimline.server.watch.sightings import Sightings

_LEFT_WHOLE = 600.0  # seconds


class Learnt:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._windows: Lessons[int] = Lessons(clock)
        self.lacking_beta: Lessons[bool] = Lessons(clock)  # whatever the model
        self.left_whole: Lessons[bool] = Lessons(clock, _LEFT_WHOLE)  # these three by conversation, and not by model
        self.refused_anyway: Lessons[bool] = Lessons(clock)
        self._own_windows: Lessons[tuple[int, bool]] = Lessons(clock)
        self._overflowed: Lessons[bool] = Lessons(clock)  # with no attachment
        self.binding_thinking: Lessons[bool] = Lessons(clock)
        self.failed_retries: Lessons[int] = Lessons(clock, _LEFT_WHOLE)  # in a row, by the kind of refusal
        self.asking_usage = Addition(clock)
        self.adding_marks = Addition(clock)
        self.marks = LearntMarks(clock)
        self.sightings = Sightings()

    def destination(self, scope: Scope) -> Destination:
        return Destination(
            seen=self.marks.seen(scope.for_any_key),
            windows=self._windows.of(scope),
            own_windows=self._own_windows.of(scope),
            has_long_window=scope.has_long_window,
            refusing_marks=self.adding_marks.refusing(scope),
            marking_results=self.marks.on_results.of(scope.for_any_key),
            binding_thinking=self.binding_thinking.of(scope),
            left_whole=self.left_whole.of(scope),
            refused_anyway=self.refused_anyway.of(scope),
        )

    def note_window(self, scope: Scope, report: Report, tried: Destination, stated: int) -> None:
        """Of the one that a request was `tried` with, after a refusal that `stated` a limit or else 0."""
        window = tried.windows[report.model]
        if report.has_attachments:  # whose size we cannot count, so that window holds for no other conversation
            self._own_windows.remember(scope, report.conversation, (window, tried.spares_no_document))
            return
        is_repeated = report.model in self._overflowed.of(scope)
        if is_of_the_model(window, stated, report.models_window, is_repeated=is_repeated):
            self._windows.remember(scope, report.model, window)
        self._overflowed.remember(scope, report.model, True)
