"""Sends a request, and sends it again after a refusal that a rewrite can cure. Nothing has gone to the client yet."""

import asyncio
from collections.abc import Awaitable, Callable

import httpx

from trimline.engine import Destination, Rewritten
from trimline.engine.lanes import ONCE_SENT
from trimline.server import overflow
from trimline.server.exchange import Exchange
from trimline.server.learnt import Learnt, Scope
from trimline.server.peek import peek
from trimline.wire import binding
from trimline.wire.dialects import Dialect
from trimline.wire.overflow import OVERFLOW_STATUS, Overflow, overflow_in

WITHOUT_THINKING, WITHOUT_BETA = "retried_without_thinking", "retried_without_beta"
WITHOUT_MARKS = "retried_without_cache_marks"
_MOST_FOR_LENGTH = 2
_REFUSALS = (OVERFLOW_STATUS, 422)  # the second is how a strict schema refuses a field

Rewriting = Callable[[Dialect, Destination], Awaitable[Rewritten]]
Sending = Callable[[Rewritten], Awaitable[httpx.Response]]


class Attempts:
    def __init__(
        self,
        rewrite: Rewriting,
        dialect: Dialect,
        learnt: Learnt,
        scope: Scope,
        *,
        may_retry: bool,
        may_shrink: bool,
    ) -> None:
        self._rewrite, self._learnt, self._scope = rewrite, learnt, scope
        self._may_retry, self._may_shrink = may_retry, may_shrink
        self._dialect = dialect.without_beta() if learnt.lacking_beta.of(scope.upstream) else dialect
        self._destination = learnt.destination(scope)
        self._guess: overflow.Guess | None = None
        self._retries: list[str] = []  # the reason for each

    async def rewritten(self) -> Rewritten:
        """By all that the refusals so far have shown. Raises BadRequest."""
        body, report = await self._rewrite(self._dialect, self._destination)
        if WITHOUT_THINKING in self._retries:
            body = await asyncio.to_thread(binding.without_thinking, body, self._dialect)
        return Rewritten(body, report)

    async def answer(self, result: Rewritten, call: Sending, exchange: Exchange) -> httpx.Response:
        while True:
            report = exchange.report = result.report
            asyncio.get_running_loop().call_later(ONCE_SENT, report.forget_messages)
            response = await call(result)
            if response.is_success:
                self._learn(report.model)
            if response.is_success and not exchange.only_counted:
                self._learnt.note_answer(self._scope, report, response)
            if response.status_code not in _REFUSALS or not self._may_retry or report.rollout == "out":
                return response
            if not (cured := await self._cured(result, await peek(response))):
                return response
            if cured.report is not report:
                cured.report.seconds += report.seconds
            cured.report.reasons = list(dict.fromkeys([*cured.report.reasons, *self._retries]))
            result = cured

    def _learn(self, model: str) -> None:
        if self._guess and self._guess.general:
            self._learnt.windows.remember(self._scope, model, self._guess.window)
        if WITHOUT_BETA in self._retries:
            self._learnt.lacking_beta.remember(self._scope.upstream, "", True)
        if self._retries[-1:] == [WITHOUT_MARKS]:
            self._learnt.refusing_marks.remember(self._scope, model, True)

    async def _cured(self, refused: Rewritten, refusal: bytes) -> Rewritten | None:
        if binding.refuses_blocks(refusal) and WITHOUT_THINKING not in self._retries:
            self._retries.append(WITHOUT_THINKING)
            body = await asyncio.to_thread(binding.without_thinking, refused.body, self._dialect)
            return None if body == refused.body else Rewritten(body, refused.report)
        if binding.refuses_beta(refusal) and refused.report.headers and WITHOUT_BETA not in self._retries:
            self._retries.append(WITHOUT_BETA)
            self._dialect = self._dialect.without_beta()
            return await self.rewritten()
        if stated := overflow_in(refusal):
            return await self._smaller(refused, stated)
        if refused.report.marking.marks:  # upstreams word this refusal in many ways, and some name no cause
            self._retries.append(WITHOUT_MARKS)
            self._destination = self._destination._replace(refusing_marks={refused.report.model})
            return await self.rewritten()
        return None

    async def _smaller(self, refused: Rewritten, stated: Overflow) -> Rewritten | None:
        body, report = refused
        if not (self._may_shrink and report.tokens_after):
            return None
        left = _MOST_FOR_LENGTH - self._retries.count(overflow.RETRIED)
        reply = await asyncio.to_thread(overflow.reply_limit, body, self._dialect)
        self._guess = overflow.next_window(stated, report.tokens_after, reply, last_try=left == 1)
        if self._guess and left:
            self._destination = self._destination._replace(windows={report.model: self._guess.window})
            smaller = await self.rewritten()
            if 0 < smaller.report.tokens_after < report.tokens_after:
                self._retries.append(overflow.RETRIED)
                return smaller
        report.reasons.append(overflow.REFUSED)
        return None
