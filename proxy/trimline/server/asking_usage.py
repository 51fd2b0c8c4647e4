"""`ask_usage`: hides from the caller the usage that Trimline asked a chat stream for."""

from collections.abc import AsyncIterator

import httpx

from trimline.server.encodings import Inflater, content_encoding
from trimline.server.exchange import Exchange
from trimline.wire.events import is_event_stream
from trimline.wire.stream_usage import UsageHider


def without_usage(response: httpx.Response, exchange: Exchange) -> httpx.Response:
    """Return the response as if nobody had asked for its usage, which goes to the `exchange` instead."""
    inflater = Inflater(content_encoding(response.headers.raw))
    if not (response.is_success and is_event_stream(response.headers) and inflater.is_supported):
        return response
    headers = response.headers.copy()
    headers.pop("content-encoding", None)
    if headers.pop("content-length", None):
        headers["transfer-encoding"] = "chunked"  # so its end is still known
    return httpx.Response(response.status_code, headers=headers, stream=_Hidden(response, inflater, exchange))


class _Hidden(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response, inflater: Inflater, exchange: Exchange) -> None:
        self._response, self._inflater, self._exchange = response, inflater, exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        assert isinstance(self._response.stream, httpx.AsyncByteStream)
        hider = UsageHider()
        async for chunk in self._response.stream:
            for plain in self._inflater.feed(chunk):
                shown = hider.feed(plain)
                self._exchange.usage = hider.usage
                if shown:
                    yield shown
        if rest := hider.finish():
            yield rest
        self._exchange.usage = hider.usage
