"""The caller's side of one request: what it asks for, its body, and whether it is still there."""

import asyncio
import re
from collections.abc import AsyncIterator
from urllib.parse import unquote

from starlette.types import Receive, Scope

from trimline.policy.schema import MODES
from trimline.policy.teams import Refusal
from trimline.server.bodies import Claim
from trimline.server.encodings import content_encoding, too_large
from trimline.text.pauses import HUGE
from trimline.wire.addresses import CREDENTIAL_HEADERS
from trimline.wire.dialects import route_at

Headers = list[tuple[bytes, bytes]]

CREDENTIALS = frozenset(name.encode() for name in CREDENTIAL_HEADERS)
_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-")
_LONGEST_SILENCE = 60.0  # seconds, in the middle of a body


class Client:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.method: str = scope.get("method", "GET")  # a WebSocket's scope has none
        self.headers: Headers = scope["headers"]
        self.query: bytes = scope["query_string"]
        self.header: dict[bytes, bytes] = dict(self.headers)
        self.encoding = content_encoding(self.headers)
        path: str = (scope.get("raw_path") or scope["path"].encode()).decode("latin-1")
        self.path = path.removeprefix(scope.get("root_path", ""))  # as it was spelled, without /t/TEAM
        team = self.header.get(b"x-trimline-team", b"").decode("utf-8", "replace")
        if self.path.startswith("/t/"):
            team, _, rest = self.path[3:].partition("/")
            self.path = f"/{rest}"
        self.root = path.removesuffix(self.path).encode("latin-1")  # what stands before that
        if self.path.startswith("/v1/v1/"):  # Anthropic's clients add /v1 to a base URL that already ends in it
            self.path = self.path.removeprefix("/v1")
        self.team_name = unquote(team) or None
        self.route = route_at(unquote(self.path)) if self.method == "POST" else None  # of a request to rewrite
        self.dialect = self.route.dialect if self.route else None
        self.wants_websocket = scope["type"] == "websocket" or self.header.get(b"upgrade", b"").lower() == b"websocket"
        self.hung_up = False
        self._receive = receive
        self._task = asyncio.current_task()
        self._watcher: asyncio.Task[None] | None = None

    @property
    def trace_id(self) -> str:
        match = _TRACEPARENT.match(self.header.get(b"traceparent", b""))
        return match[1].decode() if match else ""

    def lowered(self, mode: str) -> str:
        asked = self.header.get(b"x-trimline-mode", b"").decode("latin-1").lower() or mode
        if asked not in MODES:
            raise Refusal(400, "invalid_mode", "X-Trimline-Mode must be shadow or off.")
        return min(mode, asked, key=MODES.index)

    async def body(self, limit: int, claim: Claim) -> bytes:
        if (stated := int(self.header.get(b"content-length", 0))) > limit:
            raise too_large(limit)
        claim.grow_to(stated)
        body = await self.body_or_stream()
        if not isinstance(body, bytes):
            chunks, size = [], 0
            async for chunk in body:
                chunks.append(chunk)
                if (size := size + len(chunk)) > limit:
                    raise too_large(limit)
                claim.grow_to(size)
            body = await asyncio.to_thread(b"".join, chunks) if size > HUGE else b"".join(chunks)
        if len(body) > limit:
            raise too_large(limit)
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


def keys_in(headers: Headers) -> list[bytes]:
    return [
        value[7:].strip() if value[:7].lower() == b"bearer " else value
        for name, value in headers
        if name in CREDENTIALS
    ]
