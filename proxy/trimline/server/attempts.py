"""Sends a request, and sends it again after a refusal that may be our doing. Nothing has gone to the client yet."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping

import httpx

from trimline.engine import Destination, Rewritten
from trimline.engine.lanes import ONCE_SENT
from trimline.engine.report import DEADLINE, DROP_STALE_THINKING, LEARNT_WINDOW, LEFT_WHOLE, OVER_WINDOW, Report
from trimline.policy.teams import Refusal
from trimline.server import overflow
from trimline.server.asking_usage import without_usage
from trimline.server.exchange import Exchange
from trimline.server.learnt import Learnt
from trimline.server.lessons import Scope
from trimline.server.peek import peek
from trimline.server.watch.sightings import Visit
from trimline.text.pauses import HUGE
from trimline.wire import binding
from trimline.wire.dialects import Dialect
from trimline.wire.overflow import Overflow, overflow_in
from trimline.wire.refusals import INVALID, is_about_the_output, is_over_billing_or_content, kind_of, words_of
from trimline.wire.stream_usage import asking_for_usage, is_about_asking

WITHOUT_THINKING, WITHOUT_BETA = "retried_without_thinking", "retried_without_beta"
WITHOUT_MARKS, WITH_ORIGINAL = "retried_without_cache_marks", "retried_with_original"
WITHOUT_USAGE = "retried_without_ask_usage"
OUR_FAULT = "rewrite_refused"
_MOST_FOR_LENGTH = 2
_MAX_FAILED_RETRIES = 3  # requests in a row, after which that kind of refusal is taken to be the app's own
_TOO_LARGE = 413  # no other status is read for a length, since rate limits speak of tokens too

Rewriting = Callable[[Dialect, Destination], Awaitable[Rewritten]]
Sending = Callable[[bytes, Mapping[bytes, bytes]], Awaitable[httpx.Response]]


class Attempts:
    def __init__(
        self,
        rewrite: Rewriting,
        dialect: Dialect,
        learnt: Learnt,
        scope: Scope,
        *,
        is_enforced: bool,
        may_shrink: bool,
        asks_usage: bool,
    ) -> None:
        self.forwarded = b""  # the latest body, before it was made to ask for usage
        self._rewrite, self._learnt, self._scope = rewrite, learnt, scope
        self._is_enforced, self._may_shrink, self._may_ask_usage = is_enforced, may_shrink, asks_usage
        self._dialect = dialect.without_beta() if learnt.lacking_beta.of(scope) else dialect
        self._destination = learnt.destination(scope)
        self._stated = Overflow(0, 0)  # by the latest refusal for length
        self._unexplained = ""  # the kind of the first refusal that had no known repair
        self._has_asked_usage = False  # in the latest call
        self._retries: list[str] = []  # the reason for each

    async def rewritten(self) -> Rewritten:
        """Rewrite the request by all that the refusals so far have shown. Raises BadRequest."""
        body, report = await self._rewrite(self._dialect, self._destination)
        if WITHOUT_THINKING in self._retries:
            body = await asyncio.to_thread(binding.without_thinking, body, self._dialect)
        elif DROP_STALE_THINKING in self._retries and not report.headers:
            body, report.headers = await asyncio.to_thread(self._dialect.fallback, body)
        return Rewritten(body, report)

    async def answer(self, result: Rewritten, call: Sending, exchange: Exchange) -> httpx.Response:
        """Send the request until it is accepted or no repair is left, and return the last response."""
        shared = self._scope.for_any_key
        while True:
            report = exchange.report = result.report
            if DEADLINE in report.reasons and OVER_WINDOW in report.reasons:
                raise _still_rewriting()
            visit = Visit(self._learnt.sightings, shared, report, time.time())
            asyncio.get_running_loop().call_later(ONCE_SENT, _once_sent, visit, report)
            with self._learnt.marks.sending(shared, report):
                response = await call(await self._body_of(result), report.headers)
            if not (cured := await self._cured(result, response)):
                break
            if cured.report is not report:
                cured.report.seconds += report.seconds
            own = [reason for reason in cured.report.reasons if not self._is_told_by_a_retry(reason)]
            cured.report.reasons = list(dict.fromkeys([*own, *self._retries]))
            result = cured

        if response.is_success:
            self._learn_from_success(report)
            if not exchange.only_counted:
                self._learnt.marks.note_answer(shared, report, response)
                exchange.sighted = visit.note_answer(time.time())
        elif self._unexplained and response.status_code in (*INVALID, _TOO_LARGE):
            self._learn_from_failure(report)
        return without_usage(response, exchange) if self._has_asked_usage else response

    async def _body_of(self, result: Rewritten) -> bytes:
        body = self.forwarded = result.body
        asking = None
        if self._may_ask_usage and result.report.model not in self._learnt.asking_usage.refusing(self._scope):
            asking = await asyncio.to_thread(asking_for_usage, body) if len(body) > HUGE else asking_for_usage(body)
        self._has_asked_usage = asking is not None
        return asking or body

    def _is_told_by_a_retry(self, reason: str) -> bool:
        return reason == LEFT_WHOLE or (reason == LEARNT_WINDOW and overflow.RETRIED in self._retries)

    def _learn_from_success(self, report: Report) -> None:
        learnt, scope, model = self._learnt, self._scope, report.model
        if overflow.RETRIED in self._retries:
            learnt.note_window(scope, report, self._destination, self._stated.limit)
        if WITHOUT_BETA in self._retries:
            learnt.lacking_beta.remember(scope, "", True)
        if WITHOUT_THINKING in self._retries or DROP_STALE_THINKING in self._retries:
            learnt.binding_thinking.remember(scope, model, True)
        if WITH_ORIGINAL in self._retries:
            learnt.left_whole.remember(scope, report.conversation, True)
            report.reasons.append(OUR_FAULT)
        if self._unexplained:
            learnt.failed_retries.remember(scope, self._unexplained, 0)
        for addition, was_sent, retry in (
            (learnt.adding_marks, report.has_our_marks, WITHOUT_MARKS),
            (learnt.asking_usage, self._has_asked_usage, WITHOUT_USAGE),
        ):
            if was_sent:
                addition.note_accepted(scope, model)
            elif self._retries[-1:] == [retry]:
                addition.note_refused(scope, model)

    def _learn_from_failure(self, report: Report) -> None:
        learnt, scope = self._learnt, self._scope
        failures = learnt.failed_retries.of(scope).get(self._unexplained, 0)
        learnt.failed_retries.remember(scope, self._unexplained, failures + 1)
        if WITH_ORIGINAL in self._retries:
            learnt.refused_anyway.remember(scope, report.conversation, True)

    async def _cured(self, refused: Rewritten, response: httpx.Response) -> Rewritten | None:
        """Return what to send next, or None if the response is to be relayed."""
        if response.status_code not in (*INVALID, _TOO_LARGE):
            return None
        refusal = await peek(response)
        if is_about_the_output(refusal):
            return None
        if binding.refuses_blocks(refusal):
            return await self._without_stale_thinking(refused)
        if binding.refuses_beta(refusal) and refused.report.headers and WITHOUT_BETA not in self._retries:
            self._retries.append(WITHOUT_BETA)
            self._dialect = self._dialect.without_beta()
            return await self.rewritten()
        if WITH_ORIGINAL in self._retries:
            return None
        if stated := overflow_in(refusal):
            is_enforced = self._is_enforced and refused.report.rollout != "out"
            return await self._smaller(refused, stated) if is_enforced else None
        return await self._with_less_of_ours(refused, refusal) if response.status_code in INVALID else None

    async def _without_stale_thinking(self, refused: Rewritten) -> Rewritten | None:
        """Have the provider drop the stale blocks if it can, which spares the newer ones, or else leave out all.

        This applies in every mode, since an earlier turn of the conversation may have been cut.
        """
        if WITHOUT_THINKING in self._retries:
            return None
        body, report = refused
        dropping = await asyncio.to_thread(self._dialect.fallback, body)
        if dropping.headers:
            self._retries.append(DROP_STALE_THINKING)
            report.headers = dropping.headers
            return Rewritten(dropping.body, report)
        stripped = await asyncio.to_thread(binding.without_thinking, body, self._dialect)
        if stripped == body:
            return None
        self._retries.append(WITHOUT_THINKING)
        return Rewritten(stripped, report)

    async def _with_less_of_ours(self, refused: Rewritten, refusal: bytes) -> Rewritten | None:
        """Undo one more of Trimline's changes: the cache marks, then the request for usage, then the rewrite."""
        report, words = refused.report, words_of(refusal)
        kind = self._unexplained or f"{report.model} {kind_of(words)}"
        keeps_failing = self._learnt.failed_retries.of(self._scope).get(kind, 0) >= _MAX_FAILED_RETRIES
        if keeps_failing or report.is_refused_anyway or is_over_billing_or_content(words):
            return None

        is_untried = not self._learnt.asking_usage.is_accepted(self._scope, report.model)
        if self._has_asked_usage and (is_about_asking(refusal) or (is_untried and not report.has_our_marks)):
            retry, self._may_ask_usage = WITHOUT_USAGE, False
        elif report.has_our_marks:
            retry = WITHOUT_MARKS
            self._destination = self._destination._replace(refusing_marks={report.model})
        elif report.outcome == "rewritten" and report.fits_whole:
            retry = WITH_ORIGINAL
            self._destination = self._destination._replace(left_whole={report.conversation})
        else:
            return None
        self._unexplained = kind
        self._retries.append(retry)
        return refused if retry == WITHOUT_USAGE else await self.rewritten()

    async def _smaller(self, refused: Rewritten, stated: Overflow) -> Rewritten | None:
        body, report = refused
        if self._may_shrink and DEADLINE in report.reasons:
            raise _still_rewriting()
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


def _still_rewriting() -> Refusal:
    cause = "The request is too long for the model, and trimming it takes longer than limits.rewrite_deadline."
    return Refusal(503, "rewrite_pending", f"{cause} The work goes on, so try again.", retry_after=5)


def _once_sent(visit: Visit, report: Report) -> None:
    visit.look()
    report.forget_messages()
