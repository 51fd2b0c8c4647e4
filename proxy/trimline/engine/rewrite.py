"""One request's way through the engine: read it, fold its new messages, render the view, keep the conversation."""

import contextlib
import math
import time
from collections.abc import Collection
from itertools import accumulate

from trimline.engine import pipeline, rollout, short_way
from trimline.engine.reading import Reading, Worker
from trimline.engine.report import DEADLINE, LEARNT_WINDOW, LEFT_WHOLE, Report, outcome_of
from trimline.engine.request import Request
from trimline.engine.sending import Rewritten, as_it_came, marked
from trimline.engine.turn import Turn
from trimline.fold.entry import History, marks_of, totals_before
from trimline.pricing.models import model_named
from trimline.recaps.job import Job, job_for, wants_recap
from trimline.recaps.writer import Recap
from trimline.steps.view import View
from trimline.text.tokens import ESTIMATE, Tokenizers
from trimline.wire.body import BadRequest, Body, UnknownShape, joined
from trimline.wire.validity import InvalidRewrite

# These send the history as it came, although earlier requests of its conversation may have been cut.
_UNCUT_THIS_TIME = ("invalid_history", "request_over_window")
_DEAR = 0.5  # of the deadline. A conversation that took so long might miss it if it were folded again
_LONG = 8192  # bytes of history, from which it matters whether a conversation was remembered
_QUICK = Tokenizers({})  # estimates, for every model
_ESTIMATE_ERROR = 1.15  # the factor by which an estimate may be too high


class Rewrite:
    """Each stage takes an allowance of work. After TooMuchWork, the next call goes on where that one stopped."""

    def __init__(self, request: Request, worker: Worker) -> None:
        self._request, self._worker = request, worker
        self._body: Body | None = None
        self._reading: Reading | None = None
        self._turn: Turn | None = None
        self._view: View | None = None
        self._began = 0.0  # when the latest stage did

    def recap_job(self, allowance: float) -> Job | None:
        """What a model must summarize before `result` is asked for, if anything."""
        reading = self._read(allowance)
        turn, view = self._fold(reading)
        job = None
        is_whole = self._group(reading, view) == "out" or _is_among(view.history, self._request.destination.left_whole)
        if not is_whole and wants_recap(view):
            job = job_for(view, self._request.dialect.caller(reading.body.fields), reading.work)
        self._keep(turn, allowance)
        return job

    def result(self, recap: Recap, allowance: float) -> Rewritten:
        request, reading = self._request, self._read(allowance)
        if request.live and (report := short_way.report_for(reading, request.mode)):
            return marked(request, reading.body, report)

        turn, view = self._fold(reading)
        report = self._render(reading, view, recap)
        if reading.body.end - reading.body.start >= _LONG and view.history and view.history[-1].totals.steps > 1:
            report.warm = turn.is_warm
        view.conversation.shelf.let_go_of_unused()
        self._keep(turn, allowance)

        if report.outcome == "fallback" or view.skipped in _UNCUT_THIS_TIME:
            return as_it_came(request, report, reading.envelope.stale_thinking)
        return Rewritten(request.data, report) if view.skipped else marked(request, reading.body, report)

    def failed(self, error: Exception) -> Rewritten:
        """The original goes. Only the error's kind is reported, since its text may quote the prompt."""
        request, tokenizer = self._request, self._worker.tokenizers.default.name
        fields = self._body.fields if self._body else {}
        model = request.dialect.model(fields)
        if isinstance(error, UnknownShape):
            report = Report.unread(request.policy.name, request.mode, error.reason, tokenizer, model)
            return Rewritten(request.data, report)
        report = Report(request.policy.name, "fallback", [_reason_of(error)], tokenizer)
        return as_it_came(request, report, request.dialect.stale_thinking(fields, model))

    def surely_overflows(self) -> bool:
        """Return whether the original cannot fit its window although a rewrite might, by a quick estimate.

        A thread may still be rewriting, so this reads the request anew.
        """
        request, dialect = self._request, self._request.dialect
        if request.mode != "enforce" or not request.policy.may_remove_text:
            return False
        with contextlib.suppress(BadRequest, UnknownShape):
            reading = Reading(request, dialect.split(request.data), self._worker._replace(tokenizers=_QUICK), math.inf)
            envelope = reading.envelope
            window = (
                reading.window.tokens if reading.window else model_named(envelope.model, reading.policy.models).window
            )
            if window is None or len(request.data) <= window:  # a token takes at least a byte
                return False
            sizes = (dialect.read(joined(items), ESTIMATE.count).tokens for items in dialect.group(reading.items))
            totals = accumulate(sizes, initial=envelope.fixed_tokens + envelope.opening_tokens)
            return any(total > _ESTIMATE_ERROR * window for total in totals)
        return False

    @property
    def has_folded(self) -> bool:
        return self._turn is not None

    def afterwards(self, allowance: float) -> None:
        """The work that can wait until the request has gone."""
        if turn := self._turn:
            self._read(allowance)
            with contextlib.suppress(Exception):  # too much work, or a fault that a later rewrite will report
                turn.read_ahead()
            turn.charge()

    def _read(self, allowance: float) -> Reading:
        self._began = time.perf_counter()
        if self._body is None:
            self._body = self._request.dialect.split(self._request.data)
        if self._reading is None:
            self._reading = Reading(self._request, self._body, self._worker, allowance)
        else:
            self._reading.work.allowance = allowance
        return self._reading

    def _fold(self, reading: Reading) -> tuple[Turn, View]:
        if self._turn is None:
            self._turn = Turn(reading, self._worker.conversations)
        if self._view is None:
            self._turn.admit()
            conversation = self._turn.conversation
            reading.recognise(conversation.history)
            premises = reading.premises(marks_of(conversation.history))
            self._view = pipeline.open_view(conversation, reading.envelope, premises)
        return self._turn, self._view

    def _group(self, reading: Reading, view: View) -> str:
        if not (self._request.live and self._request.mode == "enforce"):
            return ""
        return rollout.group_of(view.history, reading.envelope.user, reading.policy.rollout)

    def _render(self, reading: Reading, decided: View, recap: Recap) -> Report:
        group = self._group(reading, decided)
        mode = "shadow" if group == "out" else self._request.mode
        view = decided.unrendered(recap.text)
        received = totals_before(view.history, len(view.history)).received
        report = reading.report([entry.original for entry in view.history], received, view.premises)
        report.view, report.rollout = view, group
        self._describe(report, view.history)
        if mode == "enforce" and _is_among(view.history, self._request.destination.left_whole) and report.fits_whole:
            report.outcome = "fallback"
            report.reasons.append(LEFT_WHOLE)
            return report
        if view.skipped and mode != "off":
            report.reasons.append(view.skipped)
        if view.cut.cause == "window" and reading.window and reading.window.is_learnt:
            report.reasons.append(LEARNT_WINDOW)
        try:
            report.after = pipeline.render(view, reading.envelope, reading.work)
        except InvalidRewrite as error:
            report.outcome = "fallback"
            report.reasons.append(_reason_of(error))
        else:
            report.outcome = outcome_of(mode, changed=bool(report.after))
            report.reasons += view.reasons
        if recap.reason:
            report.reasons.append(recap.reason)
        if report.after:
            report.tokens_after = reading.envelope.fixed_tokens + sum([message.tokens for _, message in report.after])
        return report

    def _describe(self, report: Report, history: History) -> None:
        """A client that was refused often sends the same again, but for its last message."""
        if history:
            but_the_last = history[:-1] if totals_before(history, len(history) - 1).steps else history
            report.conversation = but_the_last[-1].digest.hex()
            report.is_refused_anyway = _is_among(history, self._request.destination.refused_anyway)
            report.has_attachments = history[-1].totals.with_attachments > 0

    def _keep(self, turn: Turn, allowance: float) -> None:
        turn.keep(is_dear=time.perf_counter() - self._began > _DEAR * self._request.deadline)
        if allowance == math.inf:  # otherwise this is the event loop, and `afterwards` does it
            turn.charge()


def _is_among(history: History, conversations: Collection[str]) -> bool:
    return bool(conversations) and any(entry.digest.hex() in conversations for entry in history)


def _reason_of(error: Exception) -> str:
    if isinstance(error, InvalidRewrite):
        return f"check_failed:{error}"
    return DEADLINE if isinstance(error, TimeoutError) else f"error:{type(error).__name__}"
