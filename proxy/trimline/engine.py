"""Turns a request body into the body to forward: read, plan, fetch the summary, apply. Owns the caches."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from trimline.cache import ByteCache
from trimline.policy.schema import Limits, Policy
from trimline.rewrite import pipeline, sequel
from trimline.rewrite.pipeline import Plan
from trimline.rewrite.report import Report
from trimline.rewrite.request import Request, body_to_forward, read_request, report_of
from trimline.rewrite.sequel import Turn
from trimline.steps.summary.compose import read_ahead
from trimline.steps.work import TooMuchWork, Work
from trimline.summaries.writer import Access, Prose, Writer
from trimline.text.pauses import HUGE
from trimline.text.tokens import TokenCounter, Tokenizers
from trimline.wire.body import BadRequest, UnknownShape
from trimline.wire.message import Message

# Ordinary requests are rewritten on the event loop, since handing over to a thread costs more than they do.
_INLINE_WORK = 80_000  # bytes of text that is not yet cached

T = TypeVar("T")


class Result(NamedTuple):
    body: bytes  # the very object that came in, if nothing changed
    report: Report


class _Draft(NamedTuple):
    request: Request
    plan: Plan
    earlier: Turn | None


class Engine:
    def __init__(self, tokenizers: Tokenizers, cache_size: int = Limits.cache) -> None:
        self.tokenizers = tokenizers
        self.cache = ByteCache(cache_size)
        self._writer = Writer(self.cache)
        self._threads = ThreadPoolExecutor(3, thread_name_prefix="trimline-rewrite")

    def rewrite(self, data: bytes, policy: Policy, mode: str = "enforce") -> Result:
        """With no I/O and no deadline, so the built-in summary stands in for a model's. Raises only BadRequest."""
        try:
            result = self._begin(data, policy, mode, math.inf)
            return self._finish(result, mode, Prose(), math.inf) if isinstance(result, _Draft) else result
        except BadRequest:
            raise
        except Exception as error:
            return self._give_up(data, policy, mode, error)

    async def serve(
        self, data: bytes, policy: Policy, mode: str, deadline: float, access: Callable[[], Access]
    ) -> Result:
        """Never holds the event loop for long. The deadline leaves out the wait for a model's summary."""
        started = time.perf_counter()
        try:
            result = await self._run(functools.partial(self._begin, data, policy, mode), len(data), deadline)
            if isinstance(result, _Draft):
                paused = time.perf_counter()
                prose = await self._writer.prose_for(result.plan, access(), Work(self.cache, result.request.counter))
                left = deadline - (paused - started)
                started += time.perf_counter() - paused
                result = await self._run(functools.partial(self._finish, result, mode, prose), len(data), left)
        except BadRequest:
            raise
        except Exception as error:
            result = self._give_up(data, policy, mode, error)
        result.report.seconds = time.perf_counter() - started
        return result

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        await self._writer.close()

    async def _run(self, step: Callable[[float], T], size: int, deadline: float) -> T:
        if size <= HUGE:
            try:
                return step(_INLINE_WORK)
            except TooMuchWork:
                pass
        # Past the deadline a thread that has begun runs on, and what it caches serves the next turn.
        async with asyncio.timeout(deadline):
            return await asyncio.wrap_future(self._threads.submit(step, math.inf))

    def _begin(self, data: bytes, policy: Policy, mode: str, allowance: float) -> Result | _Draft:
        """A draft only if a model's summary is needed to finish it."""
        earlier = None
        if found := sequel.find(data, (policy.fingerprint, mode), self.cache, allowance):
            earlier, request, work = found
            if turn := sequel.carry_on(earlier, request, policy, work):
                return self._result(turn, earlier, policy, mode)
        else:
            request, work = read_request(data, self.tokenizers, self.cache, allowance)
        messages = request.messages
        plan = Plan(policy, messages, messages) if mode == "off" else pipeline.plan(messages, policy, work)
        draft = _Draft(request, plan, earlier)
        return draft if mode == "enforce" and plan.wants_model else self._finish(draft, mode, Prose(), allowance)

    def _finish(self, draft: _Draft, mode: str, prose: Prose, allowance: float) -> Result:
        request, plan, earlier = draft
        report = report_of(request, plan, mode, prose.text, Work(self.cache, request.counter, allowance))
        if prose.reason:
            report.reasons.append(prose.reason)
        # A model's summary is fetched on every turn: that renews it, and keeps replicas in step.
        room = -1 if plan.wants_model or report.outcome == "fallback" else plan.room
        return self._result(Turn(request, report, room), earlier, plan.policy, mode)

    def _result(self, turn: Turn, earlier: Turn | None, policy: Policy, mode: str) -> Result:
        sequel.remember(turn, earlier, (policy.fingerprint, mode), self.cache)
        request, report, _ = turn
        added = len(request.messages) - len(earlier.request.messages) if earlier else 0
        if added and policy.summarize_beyond and mode != "off":
            newest = [entry.message for entry in report.after[-added:]] or request.messages[-added:]
            report.afterwards = functools.partial(self._read_ahead, newest, request.counter)
        return Result(body_to_forward(request, report), report)

    def _read_ahead(self, messages: list[Message], counter: TokenCounter) -> None:
        """Finds the facts in new messages, so that the request which moves the cut need not."""
        with contextlib.suppress(Exception):  # too much work, or a fault that the rewrite itself will report
            read_ahead(messages, Work(self.cache, counter, _INLINE_WORK))

    def _give_up(self, data: bytes, policy: Policy, mode: str, error: Exception) -> Result:
        """Only the error's kind is reported, since its text may quote the prompt."""
        tokenizer = self.tokenizers.default.name
        if isinstance(error, UnknownShape):
            return Result(data, Report.unread(policy.name, mode, "unknown_shape", tokenizer))
        reason = "deadline" if isinstance(error, TimeoutError) else f"error:{type(error).__name__}"
        return Result(data, Report(policy.name, "fallback", [reason], tokenizer))
