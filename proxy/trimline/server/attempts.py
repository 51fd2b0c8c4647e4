"""Sends a request, and sends it again after a refusal that may be our doing. Nothing has gone to the client yet."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import httpx

from trimline.engine import Destination, Rewritten
from trimline.engine.lanes import ONCE_SENT
from trimline.engine.report import LEARNT_WINDOW, LEFT_WHOLE, Report
from trimline.server import overflow
from trimline.server.exchange import Exchange
from trimline.server.learnt import Learnt
from trimline.server.lessons import Scope
from trimline.server.peek import peek
from trimline.server.watch.sightings import Visit
from trimline.wire import binding
from trimline.wire.dialects import Dialect
from trimline.wire.overflow import Overflow, overflow_in
from trimline.wire.refusals import INVALID, is_over_billing_or_content, words_of

WITHOUT_THINKING, WITHOUT_BETA = "retried_without_thinking", "retried_without_beta"
WITHOUT_MARKS, WITH_ORIGINAL = "retried_without_cache_marks", "retried_with_original"
OUR_FAULT = "rewrite_refused"
_MOST_FOR_LENGTH = 2
_TOO_LARGE = 413  # no other status is read for a length, since rate limits speak of tokens too

Rewriting = Callable[[Dialect, Destination], Awaitable[Rewritten]]
Sending = Callable[[Rewritten], Awaitable[httpx.Response]]


class Attempts:
    def __init__(
        self, rewrite: Rewriting, dialect: Dialect, learnt: Learnt, scope: Scope, *, is_enforced: bool, may_shrink: bool
    ) -> None:
        self._rewrite, self._learnt, self._scope = rewrite, learnt, scope
        self._is_enforced, self._may_shrink = is_enforced, may_shrink
        self._dialect = dialect.without_beta() if learnt.lacking_beta.of(scope.upstream) else dialect
        self._destination = learnt.destination(scope)
        self._stated = Overflow(0, 0)  # by the latest refusal for length
        self._refusal = ""  # the words of the latest that had no known cure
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
            visit = Visit(self._learnt.sightings, self._scope, report, time.time())
            asyncio.get_running_loop().call_later(ONCE_SENT, _once_sent, visit, report)
            with self._learnt.marks.sending(self._scope, report):
                response = await call(result)
            if not (cured := await self._cured(result, response)):
                break
            if cured.report is not report:
                cured.report.seconds += report.seconds
            own = [reason for reason in cured.report.reasons if not self._is_told_by_a_retry(reason)]
            cured.report.reasons = list(dict.fromkeys([*own, *self._retries]))
            result = cured

        if response.is_success:
            self._learn(report)
            if not exchange.only_counted:
                self._learnt.marks.note_answer(self._scope, report, response)
                exchange.sighted = visit.note_answer(time.time())
        elif WITH_ORIGINAL in self._retries and response.status_code in INVALID:
            self._learnt.refused_anyway.remember(self._scope, report.conversation, True)
        return response

    def _is_told_by_a_retry(self, reason: str) -> bool:
        return reason == LEFT_WHOLE or (reason == LEARNT_WINDOW and overflow.RETRIED in self._retries)

    def _learn(self, report: Report) -> None:
        learnt, scope, model = self._learnt, self._scope, report.model
        if overflow.RETRIED in self._retries:
            learnt.note_window(scope, report, self._destination, self._stated.limit)
        if WITHOUT_BETA in self._retries:
            learnt.lacking_beta.remember(scope.upstream, "", True)
        if self._retries[-1:] == [WITHOUT_MARKS]:
            learnt.marks.note_refusal(scope, model, self._refusal)
        if WITH_ORIGINAL in self._retries:
            learnt.left_whole.remember(scope, report.conversation, True)
            report.reasons.append(OUR_FAULT)

    async def _cured(self, refused: Rewritten, response: httpx.Response) -> Rewritten | None:
        is_invalid = response.status_code in INVALID
        if not (is_invalid or response.status_code == _TOO_LARGE):
            return None
        if not self._is_enforced or refused.report.rollout == "out":  # all that is ours in it is any cache marks
            is_suspect = is_invalid and refused.report.has_our_marks
            if not is_suspect or overflow_in(refusal := await peek(response)):
                return None
            return await self._with_less_of_ours(refused.report, words_of(refusal))
        refusal = await peek(response)
        if binding.refuses_blocks(refusal) and WITHOUT_THINKING not in self._retries:
            self._retries.append(WITHOUT_THINKING)
            body = await asyncio.to_thread(binding.without_thinking, refused.body, self._dialect)
            return None if body == refused.body else Rewritten(body, refused.report)
        if binding.refuses_beta(refusal) and refused.report.headers and WITHOUT_BETA not in self._retries:
            self._retries.append(WITHOUT_BETA)
            self._dialect = self._dialect.without_beta()
            return await self.rewritten()
        if WITH_ORIGINAL in self._retries:
            return None
        if stated := overflow_in(refusal):
            return await self._smaller(refused, stated)
        return await self._with_less_of_ours(refused.report, words_of(refusal)) if is_invalid else None

    async def _with_less_of_ours(self, refused: Report, words: str) -> Rewritten | None:
        """For a refusal of any wording: first without our cache marks, and then as the request came."""
        if refused.is_refused_anyway or is_over_billing_or_content(words):
            return None
        self._refusal = words
        if refused.has_our_marks:
            self._retries.append(WITHOUT_MARKS)
            self._destination = self._destination._replace(refusing_marks={refused.model})
        elif refused.outcome == "rewritten" and refused.fits_whole:
            self._retries.append(WITH_ORIGINAL)
            self._destination = self._destination._replace(left_whole={refused.conversation})
        else:
            return None
        return await self.rewritten()

    async def _smaller(self, refused: Rewritten, stated: Overflow) -> Rewritten | None:
        body, report = refused
        if not (self._may_shrink and report.tokens_after):
            return None
        left = _MOST_FOR_LENGTH - self._retries.count(overflow.RETRIED)
        reply = await asyncio.to_thread(overflow.reply_limit, body, self._dialect)
        window = overflow.next_window(stated, report.tokens_after, reply, last_try=left == 1)
        if left and (window := window or self._destination.windows.get(report.model, 0)):
            self._stated = stated
            windows = {report.model: window}
            for at_any_price in (False, True) if left > 1 else (True,):
                self._destination = self._destination._replace(windows=windows, spares_no_document=at_any_price)
                smaller = await self.rewritten()
                if 0 < smaller.report.tokens_after < report.tokens_after:
                    self._retries.append(overflow.RETRIED)
                    return smaller
        report.reasons.append(overflow.REFUSED)
        return None


def _once_sent(visit: Visit, report: Report) -> None:
    visit.look()
    report.forget_messages()
