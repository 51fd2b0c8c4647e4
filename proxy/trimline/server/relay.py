"""Passes the upstream's answer on as it arrives. Each chunk is awaited, so a slow reader slows its upstream."""

import httpx
from starlette.types import Send

from trimline.policy.teams import Refusal
from trimline.server.encodings import content_encoding
from trimline.server.errors import error_body
from trimline.server.exchange import Exchange
from trimline.server.outgoing import end_to_end
from trimline.server.transports import failure
from trimline.server.usage import UsageReader
from trimline.wire.dialects import CHAT, Dialect

_EVENT_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r")
_TAIL = 64
_LENGTH = frozenset([b"content-length"])


async def relay(response: httpx.Response, send: Send, exchange: Exchange, dialect: Dialect | None) -> bytes | None:
    """The chunk to finish the response with. None if the answer broke: left unfinished, it looks broken too."""
    if not 200 <= response.status_code < 600:
        raise Refusal(
            502, "upstream_broke_off", f"The upstream gave the status {response.status_code}, which HTTP lacks."
        )
    raw = [(name.lower(), value) for name, value in response.headers.raw]
    header = dict(raw)
    chunked = b"transfer-encoding" in header
    encoding = content_encoding(header)
    length_holds = not chunked and response.status_code not in (204, 304)
    headers = end_to_end(raw, without=frozenset() if length_holds else _LENGTH) + exchange.headers()
    is_events = header.get(b"content-type", b"").lower().startswith(b"text/event-stream")
    if is_events and b"x-accel-buffering" not in header:
        headers.append((b"x-accel-buffering", b"no"))
    open_ended = is_events and not encoding and (chunked or b"content-length" not in header)
    exchange.status = response.status_code
    exchange.upstream_id = header.get(b"x-request-id", header.get(b"request-id", b""))[:100].decode("latin-1")
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})

    reader = UsageReader(encoding, dialect, is_events=is_events) if dialect and not exchange.only_counted else None
    # Where only the closing of the connection ends the body, HTTP cannot tell an end from a break.
    ends = dialect.stream_ends if dialect and open_ended and not chunked else ()
    last_event_began = False
    tail = _EVENT_ENDS[0]
    broken, last = None, b""
    to_come = -1 if chunked else int(header.get(b"content-length", -1))
    assert isinstance(response.stream, httpx.AsyncByteStream)
    try:
        async for chunk in response.stream:
            if to_come := to_come - len(chunk):
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            else:
                last = chunk
            last_event_began = last_event_began or any(end in tail + chunk for end in ends)
            tail = (tail + chunk[-_TAIL:])[-_TAIL:]
            if reader:
                reader.feed(chunk)
    except Exception as error:
        broken = failure(error)
    finally:
        exchange.usage = reader.usage() if reader else None
    if not broken and ends and not (last_event_began and tail.endswith((b"\n", b"\r", *ends))):
        broken = Refusal(502, "upstream_broke_off", "The upstream closed the stream before its end.")
    if broken:
        exchange.error = broken.code
        if open_ended and tail.endswith(_EVENT_ENDS):
            event = (dialect or CHAT).error_event(error_body(broken, dialect))
            await send({"type": "http.response.body", "body": event, "more_body": True})
    return None if broken else last
