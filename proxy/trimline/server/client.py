"""The caller's side of one request: what it asks for, its body, and whether it is still connected."""

import asyncio
import functools
from collections.abc import AsyncIterator
from typing import Any, NamedTuple
from urllib.parse import unquote

from starlette.types import Receive, Scope

from trimline.config.schema import MODES, Limits
from trimline.formats import Route, route_at
from trimline.formats.addresses import CREDENTIAL_HEADERS
from trimline.server.encodings import READABLE, TooLarge, content_encoding, decompress
from trimline.server.errors import ProxyError
from trimline.text.threads import MAX_INLINE_BYTES

Headers = list[tuple[bytes, bytes]]

CREDENTIALS = frozenset(name.encode() for name in CREDENTIAL_HEADERS)
_MAX_SILENCE_SECONDS = 60.0  # in the middle of a body
_MAX_SMALL_BODY_BYTES = 2**18  # Only `max_in_flight` bounds such bodies. They are never turned away for larger ones.


class BodiesInFlight:
    """The bytes of the large request bodies that one worker holds, which `limits.max_bytes_in_flight` bounds."""

    def __init__(self) -> None:
        self.bytes = 0
        self.decompressing = asyncio.Lock()


class RequestBody(NamedTuple):
    sent: bytes  # as it came
    plain: bytes  # decompressed, unless its encoding is unknown


class _Address(NamedTuple):
    root: bytes  # what stands before the path: the server's own prefix, and /t/TEAM
    team: str | None
    path: str  # as it was spelled
    route: Route | None


class Client:
    def __init__(self, scope: Scope, receive: Receive, bodies: BodiesInFlight | None = None) -> None:
        self.method: str = scope.get("method", "GET")  # A WebSocket's scope has no method.
        self.query: bytes = scope["query_string"]
        self.headers: Headers = scope["headers"]
        self.header: dict[bytes, bytes] = dict(self.headers)
        self.keys = [_without_bearer(value) for name, value in self.headers if name in CREDENTIALS]
        self.encoding = content_encoding(self.header.get(b"content-encoding"))
        self.wants_websocket = scope["type"] == "websocket" or self.header.get(b"upgrade", b"").lower() == b"websocket"

        address = _parse_path(scope.get("raw_path") or scope["path"].encode(), scope.get("root_path", ""))
        self.root, team, self.path, route = address
        if team is None:
            team = self.header.get(b"x-trimline-team", b"").decode("utf-8", "replace")
        self.team_name = unquote(team) or None
        self.route = route if self.method == "POST" else None  # None unless the request has a history to rewrite
        self.api_format = self.route.api_format if self.route else None

        self.hung_up = False
        self._receive = receive
        self._task: asyncio.Task[Any] | None = None  # the request's own, once its body is being read
        self._watcher: asyncio.Task[None] | None = None
        self._bodies = bodies or BodiesInFlight()
        self._claimed_bytes = 0

    @property
    def has_unknown_encoding(self) -> bool:
        return bool(self.encoding) and self.encoding not in READABLE

    def lowered_mode(self, mode: str) -> str:
        """Return the policy's mode, or the one in X-Trimline-Mode if that changes less."""
        asked = self.header.get(b"x-trimline-mode")
        if not asked:
            return mode
        name = asked.decode("latin-1").lower()
        if name not in MODES:
            raise ProxyError(400, "invalid_mode", "X-Trimline-Mode must be shadow or off.")
        return min(mode, name, key=MODES.index)

    async def read_body(self, limits: Limits) -> RequestBody:
        """Read the whole body. A large one counts towards the worker's bound until `release_body` is called."""
        self._task = asyncio.current_task()
        self._claim(int(self.header.get(b"content-length", 0)), limits)
        chunks, size, has_more = [], 0, True
        while has_more:
            chunk, has_more = await self._next_chunk()
            chunks.append(chunk)
            size += len(chunk)
            self._claim(size, limits)
        sent = await asyncio.to_thread(b"".join, chunks) if size > MAX_INLINE_BYTES else b"".join(chunks)
        if self.encoding in READABLE:
            return RequestBody(sent, await self._decompress(sent, limits))
        return RequestBody(sent, sent)

    async def body_or_stream(self) -> bytes | AsyncIterator[bytes]:
        """Return the body of a request that is relayed unread. One that comes in several chunks is streamed."""
        self._task = asyncio.current_task()
        first, has_more = await self._next_chunk()
        return self._stream(first) if has_more else first

    def release_body(self) -> None:
        self._bodies.bytes -= self._claimed_bytes
        self._claimed_bytes = 0

    def stop_watching(self) -> None:
        """Stop cancelling the request when the caller disconnects. The watcher ends by itself with the response."""
        self._task = None

    def _claim(self, size: int, limits: Limits) -> None:
        """Make room for a body of this size. A request that is alone is always taken, up to `max_body`."""
        if size > limits.max_body:
            raise TooLarge(limits.max_body)
        if size <= _MAX_SMALL_BODY_BYTES or size <= self._claimed_bytes:
            return
        others = self._bodies.bytes - self._claimed_bytes
        if others and others + size > limits.max_bytes_in_flight:
            raise _overloaded()
        self._bodies.bytes = others + size
        self._claimed_bytes = size

    async def _decompress(self, sent: bytes, limits: Limits) -> bytes:
        """Return the plain body. Its size is not known beforehand, so large bodies take turns."""
        if len(sent) <= _MAX_SMALL_BODY_BYTES < limits.max_body:
            try:
                return await asyncio.to_thread(decompress, sent, self.encoding, _MAX_SMALL_BODY_BYTES)
            except TooLarge:
                pass
        async with self._bodies.decompressing:
            room = limits.max_body
            if others := self._bodies.bytes - self._claimed_bytes:
                room = min(room, max(limits.max_bytes_in_flight - others, 0))
            try:
                plain = await asyncio.to_thread(decompress, sent, self.encoding, room)
            except TooLarge:
                if room < limits.max_body:
                    raise _overloaded() from None
                raise
            self._claim(len(plain), limits)
            return plain

    async def _stream(self, chunk: bytes) -> AsyncIterator[bytes]:
        has_more = True
        while has_more:
            yield chunk
            chunk, has_more = await self._next_chunk()
        yield chunk

    async def _next_chunk(self) -> tuple[bytes, bool]:
        """Return a chunk and whether more follow. After the last one, a disconnect cancels the request's task."""
        try:
            async with asyncio.timeout(_MAX_SILENCE_SECONDS):
                message = await self._receive()
        except TimeoutError:
            raise ProxyError(408, "request_timeout", "The rest of the request body did not arrive.") from None
        if message["type"] == "http.disconnect":
            self._hang_up()
            await asyncio.Future()  # This waits for the cancellation. Half a body must never count as a whole one.
        has_more = bool(message.get("more_body"))
        if not has_more:
            asyncio.get_running_loop().call_soon(self._start_watching)  # Sending the request on comes first.
        return message.get("body", b""), has_more

    def _start_watching(self) -> None:
        if self._task:
            self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self._hang_up()

    def _hang_up(self) -> None:
        if self._task:
            self.hung_up = True
            self._task.cancel()


@functools.lru_cache(maxsize=64)
def _parse_path(raw_path: bytes, root_path: str) -> _Address:
    full = raw_path.decode("latin-1")
    path, team = full.removeprefix(root_path), None
    if path.startswith("/t/"):
        team, _, rest = path.removeprefix("/t/").partition("/")
        path = f"/{rest}"
    root = full.removesuffix(path).encode("latin-1")
    if path.startswith("/v1/v1/"):  # Anthropic's clients add /v1 to a base URL that already ends in it.
        path = path.removeprefix("/v1")
    return _Address(root, team, path, route_at(unquote(path)))


def _without_bearer(credential: bytes) -> bytes:
    return credential[7:].strip() if credential[:7].lower() == b"bearer " else credential


def _overloaded() -> ProxyError:
    message = "Too many large requests are in flight (limits.max_bytes_in_flight). Try again."
    return ProxyError(503, "overloaded", message)
