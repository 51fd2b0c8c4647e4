"""The caller's side of one request: what it asks for, its body, and whether it is still there."""

import asyncio
import zlib
from collections.abc import AsyncIterator
from urllib.parse import unquote

from starlette.types import Receive, Scope

from trimline.policy.schema import CREDENTIAL_HEADERS, MODES
from trimline.policy.teams import Refusal
from trimline.text.pauses import HUGE
from trimline.wire.dialects import route_at

Headers = list[tuple[bytes, bytes]]

CREDENTIALS = frozenset(name.encode() for name in CREDENTIAL_HEADERS)
ZLIB_ENCODINGS = (b"gzip", b"x-gzip", b"deflate")
ANY_ZLIB_HEADER = 32 + zlib.MAX_WBITS
_LONGEST_SILENCE = 60.0  # seconds, in the middle of a body


class Client:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.method: str = scope["method"]
        self.headers: Headers = scope["headers"]
        self.query: bytes = scope["query_string"]
        self.header: dict[bytes, bytes] = dict(self.headers)
        self.encoding = content_encoding(self.header)
        path: str = (scope.get("raw_path") or scope["path"].encode()).decode("latin-1")
        self.path = path.removeprefix(scope.get("root_path", ""))  # as it was spelled, without /t/TEAM
        team = self.header.get(b"x-trimline-team", b"").decode("utf-8", "replace")
        if self.path.startswith("/t/"):
            team, _, rest = self.path[3:].partition("/")
            self.path = f"/{rest}"
        self.team_name = unquote(team) or None
        self.route = route_at(unquote(self.path)) if self.method == "POST" else None  # of a request to rewrite
        self.dialect = self.route.dialect if self.route else None
        self.hung_up = False
        self._receive = receive
        self._task = asyncio.current_task()
        self._watcher: asyncio.Task[None] | None = None

    def lowered(self, mode: str) -> str:
        asked = self.header.get(b"x-trimline-mode", b"").decode("latin-1").lower() or mode
        if asked not in MODES:
            raise Refusal(400, "invalid_mode", "X-Trimline-Mode must be shadow or off.")
        return min(mode, asked, key=MODES.index)

    async def body(self, limit: int) -> bytes:
        if int(self.header.get(b"content-length", 0)) > limit:
            raise _too_large(limit)
        body = await self.body_or_stream()
        if not isinstance(body, bytes):
            chunks, size = [], 0
            async for chunk in body:
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    raise _too_large(limit)
            body = await asyncio.to_thread(b"".join, chunks) if size > HUGE else b"".join(chunks)
        if len(body) > limit:
            raise _too_large(limit)
        return body

    async def body_or_stream(self) -> bytes | AsyncIterator[bytes]:
        """Once the body has been read, a hang-up cancels the task that is handling the request."""
        first, more = await self._next_chunk()
        return self._stream(first) if more else first

    def stop_watching(self) -> None:
        self._task = None
        if self._watcher:
            self._watcher.cancel()

    async def _stream(self, chunk: bytes) -> AsyncIterator[bytes]:
        more = True
        while more:
            yield chunk
            chunk, more = await self._next_chunk()
        yield chunk

    async def _next_chunk(self) -> tuple[bytes, bool]:
        try:
            async with asyncio.timeout(_LONGEST_SILENCE):
                message = await self._receive()
        except TimeoutError:
            raise Refusal(408, "request_timeout", "The rest of the request body did not arrive.") from None
        if message["type"] == "http.disconnect":
            self._hang_up()
            await asyncio.Future()  # until the cancellation arrives: half a body must never count as a whole one
        if not message.get("more_body"):
            self._watcher = asyncio.create_task(self._watch())
        return message.get("body", b""), bool(message.get("more_body"))

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._hang_up()

    def _hang_up(self) -> None:
        if self._task:
            self.hung_up = True
            self._task.cancel()


def content_encoding(header: dict[bytes, bytes]) -> bytes:
    """Empty if the body is not compressed."""
    return header.get(b"content-encoding", b"").lower().removeprefix(b"identity")


def keys_in(headers: Headers) -> list[bytes]:
    return [
        value[7:].strip() if value[:7].lower() == b"bearer " else value
        for name, value in headers
        if name in CREDENTIALS
    ]


def decompress(data: bytes, limit: int) -> bytes:
    parts: list[bytes] = []
    room = limit
    # gzip allows members one after another. No real client sends many, and each one copies the rest.
    while data and len(parts) < 100:
        stream = zlib.decompressobj(ANY_ZLIB_HEADER)
        try:
            parts.append(stream.decompress(data, room + 1))
        except zlib.error:
            break
        if (room := room - len(parts[-1])) < 0:
            raise _too_large(limit, " after decompression")
        if not stream.eof:
            break
        data = stream.unused_data
    if data:
        raise Refusal(400, "invalid_encoding", "The request body is cut short, or is not what Content-Encoding says.")
    return b"".join(parts)


def _too_large(limit: int, when: str = "") -> Refusal:
    return Refusal(413, "request_too_large", f"The request body is over {limit:,} bytes{when} (limits.max_body).")
