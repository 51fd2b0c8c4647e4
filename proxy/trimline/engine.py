"""Turns a request body into the body to forward: read, plan, fetch the summary, apply. Owns the caches."""

import asyncio
import functools
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from trimline.cache import ByteCache
from trimline.policy.schema import Limits, Policy
from trimline.rewrite import pipeline
from trimline.rewrite.pipeline import InvalidRewrite, Plan
from trimline.rewrite.report import Report
from trimline.rewrite.work import Sized, TooMuchWork, Work
from trimline.summaries.writer import Access, Prose, Writer
from trimline.text import exact_json
from trimline.text.tokens import Counter, Tokenizers
from trimline.wire import body as wire
from trimline.wire.body import BadRequest, Body, UnknownShape

# Ordinary requests are rewritten on the event loop, since handing over to a thread costs more than they do.
_INLINE_BODY = 1_000_000
_INLINE_WORK = 120_000  # bytes of text that is not yet cached
_REPLY_TOKENS = 3
_SMALL_FIELD = 200

T = TypeVar("T")


class Result(NamedTuple):
    body: bytes  # the very object that came in, if nothing changed
    report: Report


class _Draft(NamedTuple):
    body: Body
    model: str
    counter: Counter
    fixed_tokens: int  # what no rewrite changes: tool definitions and the reply's framing
    plan: Plan


class Engine:
    def __init__(self, tokenizers: Tokenizers, cache_size: int = Limits.cache) -> None:
        self.tokenizers = tokenizers
        self.cache = ByteCache(cache_size)
        self._writer = Writer(self.cache)
        self._threads = ThreadPoolExecutor(3, thread_name_prefix="trimline-rewrite")

    def rewrite(self, data: bytes, policy: Policy, mode: str = "enforce") -> Result:
        """With no I/O and no deadline, so the built-in summary stands in for a model's. Raises only BadRequest."""
        try:
            return self._finish(self._draft(data, policy, mode, math.inf), mode, Prose(), math.inf)
        except BadRequest:
            raise
        except Exception as error:
            return self._give_up(data, policy, mode, error)

    async def serve(
        self, data: bytes, policy: Policy, mode: str, deadline: float, access: Callable[[], Access]
    ) -> Result:
        """Never holds the event loop for long. The deadline leaves out the wait for a model's summary."""
        started = time.perf_counter()

        def step(allowance: float) -> _Draft | Result:
            draft = self._draft(data, policy, mode, allowance)
            return (
                draft if mode == "enforce" and draft.plan.wants_model else self._finish(draft, mode, Prose(), allowance)
            )

        try:
            result = await self._run(step, len(data), deadline)
            if isinstance(result, _Draft):
                paused = time.perf_counter()
                prose = await self._writer.prose_for(result.plan, access(), Work(self.cache, result.counter))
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
        if size <= _INLINE_BODY:
            try:
                return step(_INLINE_WORK)
            except TooMuchWork:
                pass
        # Past the deadline a thread that has begun runs on, and what it caches serves the next turn.
        async with asyncio.timeout(deadline):
            return await asyncio.wrap_future(self._threads.submit(step, math.inf))

    def _draft(self, data: bytes, policy: Policy, mode: str, allowance: float) -> _Draft:
        body = wire.split(data)
        model = wire.parse(body.fields["model"], 1) if "model" in body.fields else ""
        model = model if isinstance(model, str) else ""
        counter = self.tokenizers.for_model(model)
        work = Work(self.cache, counter, allowance)
        fixed = _REPLY_TOKENS
        for name, raw in body.fields.items():
            # A small field is too small to nest too deep, and splitting has already found it well-formed.
            if name in wire.TOOL_FIELDS or len(raw) > _SMALL_FIELD:
                fixed += work.remember((name, raw), len(raw), functools.partial(_read_field, name, raw, counter))
        messages = work.read(body.messages)
        plan = Plan(policy, messages, messages) if mode == "off" else pipeline.plan(messages, policy, work)
        return _Draft(body, model, counter, fixed, plan)

    def _finish(self, draft: _Draft, mode: str, prose: Prose, allowance: float) -> Result:
        plan, policy = draft.plan, draft.plan.policy
        tokens = draft.fixed_tokens + sum([message.tokens for message in plan.original])
        reasons = [reason for reason in (plan.skipped, prose.reason) if reason]
        outcome = "unchanged" if mode == "enforce" else mode
        report = Report(
            policy.name, outcome, reasons, draft.counter.name, draft.model, tokens, tokens, before=plan.original
        )
        try:
            rewritten = pipeline.apply(plan, prose.text, Work(self.cache, draft.counter, allowance))
        except InvalidRewrite as error:
            report.outcome, rewritten = "fallback", None
            reasons.append(f"check_failed:{error}")
        if rewritten is None:
            return Result(draft.body.data, report)
        report.after, report.rules, report.summary = rewritten.placed, rewritten.rules, rewritten.summary
        report.tokens_after = draft.fixed_tokens + sum([entry.message.tokens for entry in rewritten.placed])
        report.cut_rule = (
            "summarize_beyond" if policy.summarize_beyond else "drop_beyond" if policy.beyond else "keep_last"
        )
        if rewritten.summary and rewritten.summary.conditions_left_out:
            reasons.append("conditions_left_out")
        if mode == "shadow":
            return Result(draft.body.data, report)
        report.outcome = "rewritten"
        return Result(draft.body.with_messages([entry.message.raw for entry in rewritten.placed]), report)

    def _give_up(self, data: bytes, policy: Policy, mode: str, error: Exception) -> Result:
        """Only the error's kind is reported, since its text may quote the prompt."""
        tokenizer = self.tokenizers.default.name
        if isinstance(error, UnknownShape):
            return Result(data, Report.unread(policy.name, mode, "unknown_shape", tokenizer))
        reason = "deadline" if isinstance(error, TimeoutError) else f"error:{type(error).__name__}"
        return Result(data, Report(policy.name, "fallback", [reason], tokenizer))


def _read_field(name: str, raw: bytes, counter: Counter) -> Sized[int]:
    value = wire.parse(raw, 1)
    return counter.count(exact_json.dumps(value)) if name in wire.TOOL_FIELDS else 0, len(raw)
