"""What answers and refusals have shown this worker of its upstreams."""

import time
from collections.abc import Callable

from trimline.engine import Destination
from trimline.engine.report import Report
from trimline.server.learnt_marks import LearntMarks
from trimline.server.lessons import Lessons, Scope
from trimline.server.overflow import is_of_the_model

_LEFT_WHOLE = 600.0  # seconds


class Learnt:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._windows: Lessons[int] = Lessons(clock)
        self.lacking_beta: Lessons[bool] = Lessons(clock)  # by the upstream's URL alone
        self.left_whole: Lessons[bool] = Lessons(clock, _LEFT_WHOLE)  # these two by conversation, and not by model
        self.refused_anyway: Lessons[bool] = Lessons(clock)
        self._overflowed: Lessons[bool] = Lessons(clock)  # with no attachment
        self.marks = LearntMarks(clock)

    def destination(self, scope: Scope) -> Destination:
        return Destination(
            seen=self.marks.seen(scope),
            windows=self._windows.of(scope),
            has_long_window=scope.has_long_window,
            refusing_marks=self.marks.refusing.of(scope),
            marking_results=self.marks.on_results.of(scope),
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
