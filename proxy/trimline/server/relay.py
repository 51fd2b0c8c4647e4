"""Passes the upstream's answer on as it arrives, and reads its usage from a copy.

Each chunk is awaited, so a slow caller slows its upstream down. An answer that breaks off is left unfinished, so that
it looks broken to the caller too.
"""

import contextlib
import functools
import re
import zlib
from collections.abc import AsyncIterator
from urllib.parse import quote

import httpx
from starlette.types import Send

from trimline.config.schema import Upstream
from trimline.formats import CHAT
from trimline.formats.addresses import REQUEST_ID_HEADERS
from trimline.formats.answers import AnswerFormat, Said, Usage, as_dollars
from trimline.formats.usage import TextReader, UsageHider, UsageReader
from trimline.server import outgoing
from trimline.server.client import Client, Headers
from trimline.server.connections import failure
from trimline.server.encodings import Inflater, content_encoding
from trimline.server.errors import ProxyError
from trimline.telemetry.record import RequestRecord

_EVENT_ENDS = (b"\n\n", b"\r\n\r\n", b"\r\r")
_TAIL_BYTES = 64  # This is longer than any of an API format's `stream_ends`.
_MAX_ID_BYTES = 100
_MAX_INFLATED_BYTES = 8 * 2**20  # from one chunk
_MAX_UNREAD_BYTES = 4096  # A shorter answer is read only after the caller has got it.
_ERROR_OBJECT = re.compile(rb'"error" ?: ?\{')  # Inside a JSON string, these quotes would be escaped.
_STATED_COST_HEADER = b"x-litellm-response-cost"
_LOCATION_HEADERS = frozenset((b"location", b"content-location"))


def trimline_headers(record: RequestRecord) -> Headers:
    """Return the X-Trimline-* headers of a response."""
    headers = [(b"x-trimline-request-id", record.id.encode())]
    if record.outcome:
        headers += [
            (b"x-trimline-policy", _quoted(record.policy)),
            (b"x-trimline-outcome", record.outcome.encode()),
            (b"x-trimline-tokens-before", b"%d" % record.tokens_before),
            (b"x-trimline-tokens-after", b"%d" % record.tokens_after),
            (b"x-trimline-tokenizer", record.tokenizer.encode()),
        ]
    if record.reasons:
        headers.append((b"x-trimline-reason", ", ".join(record.reasons).encode()))
    return headers


@functools.lru_cache(maxsize=1024)
def _quoted(name: str) -> bytes:
    return quote(name).encode()


class Relay:
    """One response of the upstream on its way to the caller."""

    def __init__(self, response: httpx.Response, client: Client, upstream: Upstream, record: RequestRecord) -> None:
        self.response = response
        self._client = client
        self._upstream = upstream
        self._record = record
        self._headers = [(name.lower(), value) for name, value in response.headers.raw]
        self._header = dict(self._headers)
        self.encoding = content_encoding(self._header.get(b"content-encoding"))
        self.is_events = self._header.get(b"content-type", b"").lower().startswith(b"text/event-stream")
        self._is_chunked = b"transfer-encoding" in self._header
        self._length = -1 if self._is_chunked else int(self._header.get(b"content-length", -1))
        self._hider: UsageHider | None = None
        self._copy: _AnswerCopy | None = None
        self._text: TextReader | None = None

    def keep_text(self, answers: AnswerFormat) -> None:
        """Collect what the model says, for `said`."""
        self._text = TextReader(answers, is_events=self.is_events)

    def said(self) -> list[Said]:
        """Return the answer's texts and calls if they were collected. Call it once, after `outcome`."""
        return self._text.said() if self._text else []

    def hide_usage(self) -> None:
        """Take out of a chat stream the usage that Trimline asked for and the caller did not."""
        if self.response.is_success and self.is_events and Inflater(self.encoding).is_supported:
            self._hider = UsageHider()

    async def send_head(self, send: Send) -> None:
        status = self.response.status_code
        if not 200 <= status < 600:
            raise ProxyError(502, "upstream_broke_off", f"The upstream gave the status {status}, which HTTP lacks.")
        self._record.status = status
        for name in REQUEST_ID_HEADERS:
            if name in self._header:
                self._record.upstream_id = self._header[name][:_MAX_ID_BYTES].decode("latin-1")
                break
        await send({"type": "http.response.start", "status": status, "headers": self._relayed_headers()})

    async def send_body(self, send: Send) -> None:
        assert isinstance(self.response.stream, httpx.AsyncByteStream)
        chunks: AsyncIterator[bytes] = aiter(self.response.stream)
        encoding, length = self.encoding, self._length
        is_end_signalled = self._is_chunked or length >= 0  # Otherwise HTTP cannot tell the end from a break.
        if self._hider:
            chunks, encoding, length = _without_usage(chunks, encoding, self._hider), b"", -1

        api_format = self._client.api_format
        takes_events = self.is_events and not encoding and length < 0
        ending = _Ending(api_format.answers.stream_ends if api_format and takes_events and not is_end_signalled else ())
        if api_format and not self._record.is_token_count:
            self._copy = _AnswerCopy(api_format.answers, encoding, self._text, is_events=self.is_events)

        last = b""  # The chunk that completes a stated length is sent together with the end of the response.
        try:
            async for chunk in chunks:
                length -= len(chunk)
                if length:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                else:
                    last = chunk
                if takes_events:
                    ending.feed(chunk)
                if self._copy:
                    self._copy.feed(chunk)
        except Exception as cause:
            error = failure(cause)
        else:
            if ending.is_reached():
                self._client.stop_watching()
                await send({"type": "http.response.body", "body": last})
                return
            error = ProxyError(502, "upstream_broke_off", "The upstream closed the stream before its end.")

        self._record.error = error.code
        if takes_events and ending.is_between_events():
            event = (api_format or CHAT).answers.error_event(error.body(api_format))
            await send({"type": "http.response.body", "body": event, "more_body": True})

    def outcome(self) -> tuple[Usage | None, bool]:
        """Return the reported usage, and whether this was an answer. Some upstreams send an error with status 200."""
        usage = self._copy.usage() if self._copy else None
        if self._hider:
            usage = usage or self._hider.usage
        if usage and _STATED_COST_HEADER in self._header and not usage.stated_usd:
            usage = usage._replace(stated_usd=as_dollars(self._header[_STATED_COST_HEADER].decode("latin-1")))
        is_error = self._copy and self._copy.has_error and not usage
        return usage, 200 <= self._record.status < 300 and not is_error

    async def close(self) -> None:
        with contextlib.suppress(httpx.HTTPError):
            await self.response.aclose()

    def _relayed_headers(self) -> Headers:
        dropped = outgoing.HOP_BY_HOP
        if self._is_chunked or self._hider or self.response.status_code in (204, 304):
            dropped |= {b"content-length"}
        if self._hider:
            dropped |= {b"content-encoding"}
        headers = outgoing.end_to_end(self._headers, without=dropped)
        if not _LOCATION_HEADERS.isdisjoint(self._header):
            for index, (name, value) in enumerate(headers):
                if name in _LOCATION_HEADERS:
                    headers[index] = (name, outgoing.own_location(value, self._client, self._upstream))
        headers += trimline_headers(self._record)
        if self.is_events and b"x-accel-buffering" not in self._header:
            headers.append((b"x-accel-buffering", b"no"))
        return headers


async def _without_usage(chunks: AsyncIterator[bytes], encoding: bytes, hider: UsageHider) -> AsyncIterator[bytes]:
    inflater = Inflater(encoding)
    async for chunk in chunks:
        for plain in inflater.feed(chunk):
            if shown := hider.feed(plain):
                yield shown
    if rest := hider.finish():
        yield rest


class _Ending:
    """Watches for the markers in `ends`, which show a stream's last event. If `ends` is empty, any stream is whole."""

    def __init__(self, ends: tuple[bytes, ...]) -> None:
        self._ends = ends
        self._has_last_event_begun = False
        self._tail = _EVENT_ENDS[0]

    def feed(self, chunk: bytes) -> None:
        if self._ends and not self._has_last_event_begun:
            self._has_last_event_begun = any(end in self._tail + chunk for end in self._ends)
        self._tail = (self._tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]

    def is_reached(self) -> bool:
        return not self._ends or (self._has_last_event_begun and self._tail.endswith((b"\n", b"\r", *self._ends)))

    def is_between_events(self) -> bool:
        return self._tail.endswith(_EVENT_ENDS)


class _AnswerCopy:
    """Reads the usage, any error, and perhaps the text from a copy of an answer."""

    def __init__(self, answers: AnswerFormat, encoding: bytes, text: TextReader | None, *, is_events: bool) -> None:
        self._text = text
        self.has_error = False  # It is final once `usage` has been called.
        self._reader = UsageReader(answers, is_events=is_events)
        self._inflater = Inflater(encoding)
        self._is_readable = self._inflater.is_supported
        self._unread = b""

    def feed(self, chunk: bytes) -> None:
        if self._is_readable:
            self._unread += chunk
            if len(self._unread) > _MAX_UNREAD_BYTES:
                self._read()

    def usage(self) -> Usage | None:
        self._read()
        return self._reader.usage()

    def _read(self) -> None:
        chunk, self._unread = self._unread, b""
        size = 0
        try:
            for plain in self._inflater.feed(chunk):
                self._reader.feed(plain)
                if self._text:
                    self._text.feed(plain)
                self.has_error |= _ERROR_OBJECT.search(plain) is not None
                size += len(plain)
                if size > _MAX_INFLATED_BYTES:
                    self._is_readable = False
                    return
        except zlib.error:
            self._is_readable = False
