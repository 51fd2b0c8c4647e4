"""Repairs a request that the upstream has rejected, so that it can be sent again. The caller has got nothing yet.

`_RETRIES`, at the end of this file, is the whole policy. Each row names a kind of error, a repair, and what to remember
if the repaired request then succeeds. The first row whose repair applies is used.
"""

import asyncio
import contextlib
import enum
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple

import httpx

from trimline.config.kinds import OFF
from trimline.engine import Engine, RewriteRequest, Rewritten
from trimline.engine.executors import call_on_body
from trimline.engine.output import with_headers
from trimline.engine.report import (
    DEADLINE,
    DROP_STALE_THINKING,
    FOR_COMPACTION,
    LEARNT_WINDOW,
    LEFT_WHOLE,
    OVER_WINDOW,
    continues_any,
)
from trimline.engine.request import LearntWindow
from trimline.formats.body import BadRequest
from trimline.formats.upstream_errors import INVALID, Overflow, UpstreamError, without_thinking
from trimline.formats.usage import asking_for_usage, is_about_asking
from trimline.model_summary.writer import Access
from trimline.server.capabilities import Scope, UpstreamCapabilities
from trimline.server.encodings import READABLE, content_encoding, decompress
from trimline.server.errors import ProxyError
from trimline.telemetry.record import REWRITE_REFUSED

# Reason codes
_WITHOUT_THINKING = "retried_without_thinking"
_WITHOUT_BETA = "retried_without_beta"
_FOR_LENGTH = "retried_for_length"
_WITHOUT_USAGE = "retried_without_ask_usage"
_WITHOUT_BREAKPOINTS = "retried_without_cache_marks"
_WITH_ORIGINAL = "retried_with_original"
_REFUSED_FOR_LENGTH = "refused_for_length"

_REPAIRABLE_STATUSES = (*INVALID, 413)  # No other status is read for a length, as rate limits speak of tokens too.
_NO_ERROR = UpstreamError(b"{}")
_MAX_ERROR_BYTES = 2**16
_MAX_RETRIES_FOR_LENGTH = 2
_MAX_FAILED_RETRIES = 3  # After this many requests in a row, that kind of error is taken to be the app's own fault.
_COMMON_WINDOWS = sorted(thousands * 1000 * 2**power for thousands in (2, 3) for power in range(12))
_WINDOW_ROUNDING_FRACTION = 32  # A scaled window is rounded down to such a part of the limit, so that replicas agree.


class _ErrorKind(enum.Enum):
    STALE_THINKING = enum.auto()  # A cut changed the prompt to which signed thinking is bound.
    UNKNOWN_BETA = enum.auto()  # The upstream lacks the beta feature that drops stale thinking.
    TOO_LONG = enum.auto()
    UNEXPLAINED = enum.auto()  # The request is invalid, perhaps because of something that Trimline did.


class Attempts:
    """One request's attempts to be accepted. `result` is what the current attempt sends."""

    result: Rewritten

    def __init__(
        self,
        engine: Engine,
        request: RewriteRequest,
        summary_access: Access | None,
        known: UpstreamCapabilities,
        scope: Scope,
        *,
        may_ask_usage: bool,
    ) -> None:
        self.seconds = 0.0  # spent in rewriting
        self.asks_usage = False  # The current attempt asks for the usage on the caller's behalf.
        self._engine = engine
        self._request = request
        self._summary_access = summary_access
        self._known = known
        self._credential = scope.key  # a hash, under which the facts from errors are kept
        self._may_ask_usage = may_ask_usage
        self._retries: list[str] = []  # the reason code of each
        self._verdict = ""  # the reason code for how the retries ended, if any
        self._error = _NO_ERROR  # the latest
        self._reported_limit = 0  # the context window that the latest error about length named, if any
        self._unexplained = ""  # the kind of the first unexplained error that was retried
        if known.lacking_beta.of(scope.key):
            self._request = request._replace(api_format=request.api_format.without_beta())

    async def rewrite(self) -> None:
        """Rewrite the request with the repairs so far."""
        try:
            body, report = result = await self._engine.serve(self._request, self._summary_access)
        except BadRequest as error:
            raise ProxyError(400, "invalid_json", str(error)) from None
        self.seconds += report.seconds
        api_format = self._request.api_format
        if _WITHOUT_THINKING in self._retries:
            result = Rewritten(await asyncio.to_thread(without_thinking, body, api_format), report)
        elif DROP_STALE_THINKING in self._retries and not report.headers:
            result = with_headers(await asyncio.to_thread(api_format.fallback, body), report)
        self.result = result

    async def body(self) -> bytes:
        """Return the bytes to send. Raises a ProxyError if they are known not to fit."""
        body, report = self.result
        if DEADLINE in report.reasons and OVER_WINDOW in report.reasons:
            raise _rewrite_pending()
        asking = None
        may_be_stream = report.params is None or report.params.is_stream
        wants_usage = self._may_ask_usage and may_be_stream
        if wants_usage and report.model not in self._known.asking_usage.rejecting(self._credential):
            asking = await call_on_body(asking_for_usage, body)
        self.asks_usage = asking is not None
        return asking or body

    async def repair(self, response: httpx.Response) -> bool:
        """Prepare another attempt and return True, or return False if the response is to be relayed."""
        if response.status_code not in _REPAIRABLE_STATUSES:
            return False
        self._error = UpstreamError(await _peek(response))
        error = self._classify(response.status_code)
        for retry in _RETRIES:
            if retry.error is error and await retry.repair(self):
                self._retries.append(retry.reason)
                if error is _ErrorKind.UNEXPLAINED:
                    self._unexplained = self._kind_of_error()
                return True
        return False

    def remember(self, response: httpx.Response) -> None:
        """Remember what the final response has shown about the upstream."""
        known, credential, report = self._known, self._credential, self.result.report
        if response.is_success:
            if report.has_our_breakpoints:
                known.adding_breakpoints.note_accepted(credential, report.model)
            if self.asks_usage:
                known.asking_usage.note_accepted(credential, report.model)
            if self._unexplained:
                known.failed_retries.remember(credential, self._unexplained, 0)
            for retry in _RETRIES:
                if retry.reason in self._retries:
                    retry.remember(self)
        elif self._unexplained and response.status_code in _REPAIRABLE_STATUSES:
            failures = known.failed_retries.of(credential).get(self._unexplained, 0)
            known.failed_retries.remember(credential, self._unexplained, failures + 1)
            if _WITH_ORIGINAL in self._retries:
                known.rejected_anyway.remember(credential, report.conversation_digest, True)

    def reasons(self) -> tuple[str, ...]:
        """Return the reason codes of the rewrite, followed by those of the retries."""
        reasons = self.result.report.reasons
        if self._retries:  # A retry's own code already says why the rewrite differs.
            implied = (LEFT_WHOLE, LEARNT_WINDOW) if _FOR_LENGTH in self._retries else (LEFT_WHOLE,)
            reasons = list(dict.fromkeys([*(each for each in reasons if each not in implied), *self._retries]))
        return (*reasons, self._verdict) if self._verdict else tuple(reasons)

    def _classify(self, status: int) -> _ErrorKind | None:
        """Return the kind of the latest error, or None if no retry should be made."""
        error, report = self._error, self.result.report
        if error.is_about_the_output:
            return None
        if error.is_about_stale_thinking:
            return None if _WITHOUT_THINKING in self._retries else _ErrorKind.STALE_THINKING
        if error.is_about_the_beta and report.headers and _WITHOUT_BETA not in self._retries:
            return _ErrorKind.UNKNOWN_BETA
        if _WITH_ORIGINAL in self._retries:
            return None
        if error.overflow:
            return None if self._client_will_compact() else _ErrorKind.TOO_LONG

        if status not in INVALID or error.is_about_billing_or_content:
            return None
        if self._known.failed_retries.of(self._credential).get(self._kind_of_error(), 0) >= _MAX_FAILED_RETRIES:
            return None
        if report.view and continues_any(report.view.history, self._known.rejected_anyway.of(self._credential)):
            return None
        return _ErrorKind.UNEXPLAINED

    def _client_will_compact(self) -> bool:
        """Return whether the client's whole history was refused in the words that make this client compact."""
        agent, report = self._request.destination.agent, self.result.report
        if not (agent and agent.overflow_words and agent.overflow_words in self._error.body.lower()):
            return False
        return FOR_COMPACTION in report.reasons

    def _kind_of_error(self) -> str:
        return self._unexplained or f"{self.result.report.model} {self._error.kind}"

    async def _rewrite_for(self, **destination: object) -> None:
        """Rewrite the request with these fields of its `Destination` changed."""
        changed = self._request.destination._replace(**destination)  # type: ignore[arg-type]
        self._request = self._request._replace(destination=changed)
        await self.rewrite()

    # The repairs. Each returns whether it applies, and if so has changed the next attempt.

    async def drop_stale_thinking(self) -> bool:
        """Ask the provider to drop the stale blocks, which spares newer ones. This applies in every mode."""
        body, report = self.result
        dropping = await asyncio.to_thread(self._request.api_format.fallback, body)
        if dropping.headers:
            self.result = with_headers(dropping, report)
        return bool(dropping.headers)

    async def remove_thinking(self) -> bool:
        body, report = self.result
        stripped = await asyncio.to_thread(without_thinking, body, self._request.api_format)
        self.result = Rewritten(stripped, report)
        return stripped != body

    async def avoid_beta(self) -> bool:
        self._request = self._request._replace(api_format=self._request.api_format.without_beta())
        await self.rewrite()
        return True

    async def shrink(self) -> bool:
        """Rewrite for a smaller window. Attached documents go only if nothing else helps, or in the last attempt."""
        rejected, request = self.result, self._request
        report = rejected.report
        if request.mode != "enforce" or report.rollout == "out" or request.policy.window == OFF:
            return False
        if DEADLINE in report.reasons:
            raise _rewrite_pending()
        if not report.tokens_after:
            return False

        overflow = self._error.overflow
        assert overflow
        retries_left = _MAX_RETRIES_FOR_LENGTH - self._retries.count(_FOR_LENGTH)
        fields = (await asyncio.to_thread(request.api_format.split, rejected.body)).fields
        reply = request.api_format.reply_limit(fields)
        tokens = next_window(overflow, report.tokens_after, reply, is_last_try=retries_left == 1)
        if not tokens and report.model in request.destination.windows:
            tokens = request.destination.windows[report.model].tokens
        if retries_left and tokens:
            self._reported_limit = overflow.limit
            for may_drop_documents in (False, True) if retries_left > 1 else (True,):
                await self._rewrite_for(windows={report.model: LearntWindow(tokens, may_drop_documents)})
                if 0 < self.result.report.tokens_after < report.tokens_after:
                    return True
        self.result = rejected
        self._verdict = _REFUSED_FOR_LENGTH
        return False

    async def stop_asking_usage(self) -> bool:
        """Stop asking if the error is about that, or if asking is untried and no breakpoints are left to remove."""
        report = self.result.report
        is_untried = not self._known.asking_usage.is_accepted(self._credential, report.model)
        is_suspect = is_about_asking(self._error.body) or (is_untried and not report.has_our_breakpoints)
        if not (self.asks_usage and is_suspect):
            return False
        self._may_ask_usage = False
        return True

    async def remove_breakpoints(self) -> bool:
        report = self.result.report
        if not report.has_our_breakpoints:
            return False
        await self._rewrite_for(rejecting_breakpoints={report.model})
        return True

    async def send_original(self) -> bool:
        report = self.result.report
        if report.outcome != "rewritten" or not report.fits_whole:
            return False
        await self._rewrite_for(left_whole={report.conversation_digest})
        return True

    # What is remembered once a repaired request has succeeded

    def remember_stale_thinking(self) -> None:
        self._known.rejecting_stale_thinking.remember(self._credential, self.result.report.model, True)

    def remember_no_beta(self) -> None:
        self._known.lacking_beta.remember(self._credential, "", True)

    def remember_window(self) -> None:
        """Remember the window that worked, for the model if it plausibly holds for other requests too."""
        known, report = self._known, self.result.report
        window = self._request.destination.windows[report.model]
        if report.view and report.view.history[-1].totals.with_attachments:  # We cannot count their tokens.
            known.conversation_windows.remember(self._credential, report.conversation_digest, window)
            return
        is_near_the_limit = 2 * window.tokens >= (self._reported_limit or report.model_window or 0)
        is_repeated = not self._reported_limit and report.model in known.overflowed.of(self._credential)
        if is_near_the_limit or is_repeated:  # Tokenizers seldom differ by half.
            known.windows.remember(self._credential, report.model, LearntWindow(window.tokens))
        known.overflowed.remember(self._credential, report.model, True)

    def remember_no_usage(self) -> None:
        if self._retries[-1] == _WITHOUT_USAGE:  # Otherwise it was a later repair that helped.
            self._known.asking_usage.note_rejected(self._credential, self.result.report.model)

    def remember_no_breakpoints(self) -> None:
        if self._retries[-1] == _WITHOUT_BREAKPOINTS:
            self._known.adding_breakpoints.note_rejected(self._credential, self.result.report.model)

    def remember_left_whole(self) -> None:
        self._known.left_whole.remember(self._credential, self.result.report.conversation_digest, True)
        self._verdict = REWRITE_REFUSED


def next_window(overflow: Overflow, prompt: int, reply: int, *, is_last_try: bool) -> int:
    """Return the context window to try next, in our tokens, or 0 if none can help.

    `prompt` is our count of what was rejected, and `reply` is the limit that the request set for its reply, or 0.
    """
    limit, size = overflow.limit, prompt + reply
    if limit and reply >= limit:
        return 0
    window = limit
    if limit and overflow.prompt:  # The provider's limit is scaled from its count of the prompt to ours.
        step = max(limit // _WINDOW_ROUNDING_FRACTION, 1)
        window = ((limit - reply) * prompt // overflow.prompt + reply) // step * step
    if 0 < window < size:
        return window
    below = prompt // 2 + reply if is_last_try else size
    return max([common for common in _COMMON_WINDOWS if common < below], default=0)


def _rewrite_pending() -> ProxyError:
    cause = "The request is too long for the model, and trimming it takes longer than limits.rewrite_deadline."
    return ProxyError(503, "rewrite_pending", f"{cause} The work goes on, so try again.", retry_after=5)


async def _peek(response: httpx.Response) -> bytes:
    """Return an error's plain body, or b"" if it is long or broken. The response can still be relayed as it came."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    response.stream = stream = _Rewindable(response.stream)
    body = await stream.read_ahead()
    encoding = content_encoding(response.headers.get("content-encoding", "").encode())
    if encoding not in READABLE:
        return body
    with contextlib.suppress(ProxyError):
        return decompress(body, encoding, _MAX_ERROR_BYTES)
    return b""


class _Rewindable(httpx.AsyncByteStream):
    """A stream whose start can be read ahead, and is then read again."""

    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream
        self._rest = aiter(stream)
        self._start = bytearray()
        self._error: Exception | None = None

    async def read_ahead(self) -> bytes:
        try:
            async for chunk in self._rest:
                self._start += chunk
                if len(self._start) > _MAX_ERROR_BYTES:
                    return b""
        except Exception as error:
            self._error = error
            return b""
        return bytes(self._start)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        if self._start:
            yield bytes(self._start)
        if self._error:
            raise self._error
        async for chunk in self._rest:
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class _Retry(NamedTuple):
    error: _ErrorKind
    repair: Callable[[Attempts], Awaitable[bool]]
    remember: Callable[[Attempts], None]
    reason: str


_RETRIES = (
    _Retry(
        _ErrorKind.STALE_THINKING, Attempts.drop_stale_thinking, Attempts.remember_stale_thinking, DROP_STALE_THINKING
    ),
    _Retry(_ErrorKind.STALE_THINKING, Attempts.remove_thinking, Attempts.remember_stale_thinking, _WITHOUT_THINKING),
    _Retry(_ErrorKind.UNKNOWN_BETA, Attempts.avoid_beta, Attempts.remember_no_beta, _WITHOUT_BETA),
    _Retry(_ErrorKind.TOO_LONG, Attempts.shrink, Attempts.remember_window, _FOR_LENGTH),
    _Retry(_ErrorKind.UNEXPLAINED, Attempts.stop_asking_usage, Attempts.remember_no_usage, _WITHOUT_USAGE),
    _Retry(_ErrorKind.UNEXPLAINED, Attempts.remove_breakpoints, Attempts.remember_no_breakpoints, _WITHOUT_BREAKPOINTS),
    _Retry(_ErrorKind.UNEXPLAINED, Attempts.send_original, Attempts.remember_left_whole, _WITH_ORIGINAL),
)
