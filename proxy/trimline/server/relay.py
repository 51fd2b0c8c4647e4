"""Passes the upstream's answer on as it arrives. Each chunk is awaited, so a slow reader slows its upstream."""

import httpx
from starlette.types import Send

from trimline.policy.teams import Refusal
from trimline.server.client import Headers
from trimline.server.encodings import content_encoding
from trimline.server.errors import error_body
from trimline.server.exchange import Exchange
from trimline.server.outgoing import end_to_end
from trimline.server.tap import Tap
from trimline.server.transports import failure
from trimline.wire.addresses import REQUEST_ID_HEADERS
from trimline.wire.dialects import CHAT, Dialect
from trimline.wire.events import is_event_stream

_EVENT_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r")
_TAIL = 64  # bytes, more than any of a dialect's `stream_ends`
_LONGEST_ID = 100
_LENGTH = frozenset([b"content-length"])


async def relay(response: httpx.Response, send: Send, exchange: Exchange, dialect: Dialect | None) -> bytes | None:
    """The chunk to finish the response with. None if the answer broke: left unfinished, it looks broken too."""
    head = _Head(response)
    exchange.status, exchange.upstream_id = head.status, head.request_id()
    await send({"type": "http.response.start", "status": head.status, "headers": head.relayed(exchange.headers())})

    # Where only the closing of the connection ends the body, HTTP cannot tell an end from a break.
    ending = _Ending(dialect.answers.stream_ends if dialect and head.is_open_ended and not head.is_chunked else ())
    if dialect and not exchange.only_counted:
        exchange.tap = Tap(dialect.answers, head.encoding, is_events=head.is_events)
    try:
        last = await _pass_on(response, send, head, ending, exchange.tap)
    except Exception as error:
        broken = failure(error)
    else:
        if ending.is_reached():
            return last
        broken = Refusal(502, "upstream_broke_off", "The upstream closed the stream before its end.")

    exchange.error = broken.code
    if head.is_open_ended and ending.is_between_events():
        event = (dialect or CHAT).answers.error_event(error_body(broken, dialect))
        await send({"type": "http.response.body", "body": event, "more_body": True})
    return None


class _Head:
    """What an answer's status and headers say of its body."""

    def __init__(self, response: httpx.Response) -> None:
        self.status = response.status_code
        if not 200 <= self.status < 600:
            raise Refusal(502, "upstream_broke_off", f"The upstream gave the status {self.status}, which HTTP lacks.")
        self._headers = [(name.lower(), value) for name, value in response.headers.raw]
        self._header = header = dict(self._headers)
        self.encoding = content_encoding(self._headers)
        self.is_chunked = b"transfer-encoding" in header
        self.length = -1 if self.is_chunked else int(header.get(b"content-length", -1))
        self.is_events = is_event_stream(response.headers)
        self.is_open_ended = self.is_events and not self.encoding and self.length < 0  # so an event can be added

    def request_id(self) -> str:
        stated = (self._header[name] for name in REQUEST_ID_HEADERS if name in self._header)
        return next(stated, b"")[:_LONGEST_ID].decode("latin-1")

    def relayed(self, own: Headers) -> Headers:
        length_holds = not self.is_chunked and self.status not in (204, 304)
        headers = end_to_end(self._headers, without=frozenset() if length_holds else _LENGTH) + own
        if self.is_events and b"x-accel-buffering" not in self._header:
            headers.append((b"x-accel-buffering", b"no"))
        return headers


class _Ending:
    """Watches for one of `ends`, which stand in a stream's last event. With none, any body is whole."""

    def __init__(self, ends: tuple[bytes, ...]) -> None:
        self._ends = ends
        self._last_event_began = False
        self._tail = _EVENT_ENDS[0]

    def feed(self, chunk: bytes) -> None:
        if self._ends and not self._last_event_began:
            self._last_event_began = any(end in self._tail + chunk for end in self._ends)
        self._tail = (self._tail + chunk[-_TAIL:])[-_TAIL:]

    def is_reached(self) -> bool:
        return not self._ends or (self._last_event_began and self._tail.endswith((b"\n", b"\r", *self._ends)))

    def is_between_events(self) -> bool:
        return self._tail.endswith(_EVENT_ENDS)


async def _pass_on(response: httpx.Response, send: Send, head: _Head, ending: _Ending, tap: Tap | None) -> bytes:
    """Sends all but the chunk that completes a stated length, which it returns."""
    assert isinstance(response.stream, httpx.AsyncByteStream)
    to_come, last = head.length, b""
    async for chunk in response.stream:
        to_come -= len(chunk)
        if to_come:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        else:
            last = chunk
        ending.feed(chunk)
        if tap:
            tap.feed(chunk)
    return last
