"""Reads an upstream's short answer before deciding whether to relay it."""

import contextlib
from collections.abc import AsyncIterator

import httpx

from trimline.policy.teams import Refusal
from trimline.server.encodings import READABLE, content_encoding, decompress

_LONGEST = 2**16  # bytes


async def peek(response: httpx.Response) -> bytes:
    """The plain body, or nothing if it is long, broken or unreadable. The response can still be relayed as it came."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    response.stream = stream = _Replayed(response.stream)
    body = await stream.read_ahead()
    if (encoding := content_encoding(response.headers.raw)) not in READABLE:
        return body
    with contextlib.suppress(Refusal):
        return decompress(body, encoding, _LONGEST)
    return b""


class _Replayed(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream, self._rest = stream, aiter(stream)
        self._start = bytearray()
        self._error: Exception | None = None

    async def read_ahead(self) -> bytes:
        try:
            async for chunk in self._rest:
                self._start += chunk
                if len(self._start) > _LONGEST:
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
