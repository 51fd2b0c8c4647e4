"""Turns a request body into the body to forward: fold, fetch a model's recap if one is due, render. Owns the cache."""

import asyncio
import contextlib
import dataclasses
import functools
import math
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, TypeVar

from trimline.cache import ByteCache
from trimline.engine import fallback, pipeline
from trimline.engine.lanes import Clock, Lanes
from trimline.engine.report import Report, outcome_of
from trimline.engine.request import Request, read_request
from trimline.engine.reuse import reuse_of
from trimline.engine.rollout import group_of
from trimline.policy.schema import Limits, Policy
from trimline.recaps.job import Job, job_for, wants_recap
from trimline.recaps.writer import Access, Recap, Writer
from trimline.steps.summary.worth import read_ahead
from trimline.steps.work import Work
from trimline.text.tokens import Tokenizers
from trimline.wire.body import BadRequest, UnknownShape
from trimline.wire.dialects import CHAT, Dialect
from trimline.wire.validity import InvalidRewrite

_ONCE_SENT = 0.002  # seconds after which the upstream is at work, and the loop is free


T = TypeVar("T")


class Rewritten(NamedTuple):
    body: bytes  # the very object that came in, if nothing changed
    report: Report


class Engine:
    def __init__(self, tokenizers: Tokenizers, cache_size: int = Limits.cache) -> None:
        self.tokenizers = tokenizers
        self.cache = ByteCache(cache_size)
        self._writer = Writer(self.cache)
        self._lanes = Lanes()

    def rewrite(
        self,
        data: bytes,
        policy: Policy,
        mode: str = "enforce",
        dialect: Dialect = CHAT,
        learnt: Mapping[str, int] = {},
        *,
        rolled_out: bool = False,
    ) -> Rewritten:
        """With no I/O and no deadline, so the built-in summary stands in for a model's. Raises only BadRequest.

        The policy's `rollout` applies only if `rolled_out`: reports show what enforcing does.
        """
        try:
            request = self._fold(data, policy, mode, dialect, learnt, math.inf)
            mode = "shadow" if rolled_out and mode == "enforce" and group_of(request) == "out" else mode
            return self._render(request, mode, Recap(), math.inf)
        except BadRequest:
            raise
        except Exception as error:
            return self._give_up(data, policy, mode, dialect, error)

    async def serve(
        self,
        data: bytes,
        policy: Policy,
        mode: str,
        deadline: float,
        access: Callable[[], Access] | None,
        dialect: Dialect = CHAT,
        learnt: Mapping[str, int] = {},
    ) -> Rewritten:
        """Never holds the event loop for long. The deadline leaves out waits: for a thread, or for a model.

        `learnt` holds the windows that the upstream's refusals have shown, by model.
        With no `access`, no model is called.
        """
        clock = Clock(deadline)

        def run(step: Callable[[float], T]) -> Awaitable[T]:
            return self._lanes.run(step, len(data), clock)

        try:
            request, prose = await run(functools.partial(self._fold, data, policy, mode, dialect, learnt)), Recap()
            group = group_of(request) if mode == "enforce" else ""
            mode = "shadow" if group == "out" else mode
            if access and mode == "enforce" and wants_recap(request.view):
                job = await run(functools.partial(self._job, request))
                # Fetched on every turn: that renews it, and keeps replicas in step.
                prose = await self._writer.recap_for(job, access(), self._work(request, math.inf))
            result = await run(functools.partial(self._render, request, mode, prose))
            result.report.rollout = group
            if request.known and request.view.terms.policy.summarize_beyond:
                asyncio.get_running_loop().call_later(_ONCE_SENT, self._read_ahead, request)
        except BadRequest:
            raise
        except Exception as error:
            result = self._give_up(data, policy, mode, dialect, error)
        result.report.seconds = clock.spent
        return result

    async def close(self) -> None:
        self._lanes.close()
        await self._writer.close()

    def _work(self, request: Request, allowance: float) -> Work:
        return Work(request.cache, request.counter, request.dialect, allowance)

    def _fold(
        self, data: bytes, policy: Policy, mode: str, dialect: Dialect, learnt: Mapping[str, int], allowance: float
    ) -> Request:
        policy = _without_steps(policy.name) if mode == "off" else policy
        return read_request(data, policy, dialect, learnt, self.tokenizers, self.cache, allowance)

    def _job(self, request: Request, allowance: float) -> Job:
        return job_for(request, self._work(request, allowance))

    def _render(self, request: Request, mode: str, prose: Recap, allowance: float) -> Rewritten:
        view = dataclasses.replace(request.view, recap=prose.text, blocks={}, rules={}, reasons=[*request.view.reasons])
        work = self._work(request, allowance)
        before = request.fixed_tokens + (view.history[-1].totals.received if view.history else 0)
        reasons = [view.skipped] if view.skipped and mode != "off" else []
        try:
            placed = pipeline.render(view, work)
            outcome = outcome_of(mode, changed=bool(placed))
            reasons += view.reasons
        except InvalidRewrite as error:
            placed, outcome = [], "fallback"
            reasons.append(f"check_failed:{error}")
        reasons += [prose.reason] if prose.reason else []
        after = request.fixed_tokens + sum([message.tokens for _, message in placed]) if placed else before
        name = view.terms.policy.name
        report = Report(
            name, outcome, reasons, request.counter.name, request.model, before, after, view, placed, request.window
        )
        report.warm = bool(request.known) if request.was_answered else None
        report.reuse = reuse_of(view, placed, request.fixed_tokens, work)
        body, dialect = request.body, request.dialect
        items = [message.raw for _, message in placed]
        if outcome != "rewritten":
            was_cut = outcome == "fallback" or view.skipped in ("invalid_history", "request_over_window")
            return (
                _as_it_came(body.data, dialect, report)
                if mode == "enforce" and was_cut
                else Rewritten(body.data, report)
            )
        if view.terms.stale_thinking != "drop":
            return Rewritten(body.with_history(items), report)
        return _with_headers(fallback.dropping_stale(body, b"[%b]" % b",".join(items), dialect), report)

    def _read_ahead(self, request: Request) -> None:
        """Finds the facts in new messages, so that the request which moves the cut need not."""
        with contextlib.suppress(Exception):  # too much work, or a fault that the rewrite itself will report
            new = request.view.history[request.known :]
            self._lanes.inline(lambda allowance: read_ahead(new, self._work(request, allowance)), Clock(0))

    def _give_up(self, data: bytes, policy: Policy, mode: str, dialect: Dialect, error: Exception) -> Rewritten:
        """Only the error's kind is reported, since its text may quote the prompt."""
        tokenizer = self.tokenizers.default.name
        if isinstance(error, UnknownShape):
            return Rewritten(data, Report.unread(policy.name, mode, error.reason, tokenizer, error.model))
        reason = "deadline" if isinstance(error, TimeoutError) else f"error:{type(error).__name__}"
        reason = f"check_failed:{error}" if isinstance(error, InvalidRewrite) else reason
        report = Report(policy.name, "fallback", [reason], tokenizer)
        return _as_it_came(data, dialect, report) if mode == "enforce" else Rewritten(data, report)


def _as_it_came(data: bytes, dialect: Dialect, report: Report) -> Rewritten:
    try:
        return _with_headers(fallback.made_safe(data, dialect), report)
    except (BadRequest, UnknownShape):
        return Rewritten(data, report)


def _with_headers(outgoing: fallback.Outgoing, report: Report) -> Rewritten:
    report.headers = outgoing.headers
    report.reasons += ["drop_stale_thinking"] if outgoing.headers else []
    return Rewritten(outgoing.body, report)


@functools.lru_cache(maxsize=1024)
def _without_steps(name: str) -> Policy:
    return Policy(name)
