"""Makes the planned requests anew from the log, which may be larger than memory."""

from collections.abc import Callable
from typing import NamedTuple

from trimline.engine import Engine, Rewritten
from trimline.engine.report import Report
from trimline.policy.schema import Policy
from trimline.replay.ordering import InOrder
from trimline.replay.requests import request_bodies
from trimline.replay.transcript import Transcript
from trimline.replay.whole import EVERYTHING, read_whole
from trimline.trial.plan import Sample


class Request(NamedTuple):
    transcript: Transcript
    under: Callable[[Policy], Rewritten]

    def original(self) -> Rewritten:
        """With what its signed thinking needs, since that may have been written under a cut."""
        body, report = self.under(EVERYTHING)
        if report.premises and report.premises.stale_thinking == "drop":
            body, report.headers = self.transcript.dialect.fallback(body)
        return Rewritten(body, report)


class Samples:
    def __init__(self, engine: Engine, log: InOrder) -> None:
        self._engine, self._log = engine, log

    def request_of(self, sample: Sample) -> Request:
        transcript = self._log[sample.place]
        whole = read_whole(self._engine, transcript)
        assert isinstance(whole, Report)
        (body,) = request_bodies(transcript, whole.before, [sample.end])
        return Request(transcript, lambda policy: self._engine.rewrite(body, policy, dialect=transcript.dialect))
