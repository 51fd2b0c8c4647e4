"""`ask_usage`: has the upstream state the usage of a chat stream, which the caller then never sees."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable

import httpx

from trimline.server.exchange import Exchange
from trimline.server.lessons import Lessons
from trimline.server.peek import peek
from trimline.text.pauses import HUGE
from trimline.wire.refusals import INVALID
from trimline.wire.stream_usage import UsageHider, asking_for_usage, is_about_asking

REFUSED = "retried_without_ask_usage"


async def call_asking_usage(
    body: bytes, call: Callable[[bytes], Awaitable[httpx.Response]], exchange: Exchange, refusing: Lessons[bool]
) -> httpx.Response:
    """A model whose server is `refusing` to be asked gets the request as it came."""
    assert exchange.report
    model = exchange.report.model
    if model in refusing.of(exchange.scope):
        return await call(body)
    asking = await asyncio.to_thread(asking_for_usage, body) if len(body) > HUGE else asking_for_usage(body)
    if asking is None:
        return await call(body)

    response = await call(asking)
    if response.status_code in INVALID and is_about_asking(await peek(response)):
        refusing.remember(exchange.scope, model, True)
        exchange.report.reasons.append(REFUSED)
        return await call(body)
    is_stream = response.headers.get("content-type", "").lower().startswith("text/event-stream")
    return _without_usage(response, exchange) if response.is_success and is_stream else response


def _without_usage(response: httpx.Response, exchange: Exchange) -> httpx.Response:
    headers = response.headers.copy()
    headers.pop("content-encoding", None)
    if headers.pop("content-length", None):
        headers["transfer-encoding"] = "chunked"  # so its end is still known
    return httpx.Response(response.status_code, headers=headers, stream=_Hidden(response, exchange))


class _Hidden(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response, exchange: Exchange) -> None:
        self._response, self._exchange = response, exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        hider = UsageHider()
        async for chunk in self._response.aiter_bytes():
            shown = hider.feed(chunk)
            self._exchange.usage = hider.usage
            if shown:
                yield shown
        if hider.unfinished:
            yield hider.unfinished
