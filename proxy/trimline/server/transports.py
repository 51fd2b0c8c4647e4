"""Connections to upstreams, and what their failures mean to the caller.

The aiohttp transport is called directly. `httpx.AsyncClient` would share cookies between callers, and its own pool
is rescanned on each request, which costs nine tenths of the throughput at 256 connections.
"""

import asyncio
import contextlib
import functools
import ipaddress
import ssl
import urllib.request
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import httpx
from aiohttp.client_proto import ResponseHandler
from aiohttp.http_exceptions import HttpProcessingError
from httpx_aiohttp import AiohttpTransport

from trimline.policy.schema import Upstream
from trimline.policy.teams import Refusal
from trimline.server.echo import EchoTransport

# Idle connections expire before uvicorn's and Node's 5 seconds, so that none is reused just as it is closed.
_KEEP_ALIVE = 4
# Well above aiohttp's own limits on an answer's headers, so that the client is the one to judge them.
_LONGEST_HEADER = 2**16
_MOST_HEADERS = 1000
_ALWAYS_FITS = 2**16  # bytes that are written without waiting for the reader


class _Answers(ResponseHandler):
    def set_exception(self, exc: Any, *cause: Any) -> None:
        """aiohttp does not tell the reader of a body that turns out malformed, who then waits for ever."""
        super().set_exception(exc, *cause)
        if isinstance(exc, HttpProcessingError) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(aiohttp.ClientPayloadError())


def _session(tls: ssl.SSLContext) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=_KEEP_ALIVE)
    session = aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=_LONGEST_HEADER,
        max_headers=_MOST_HEADERS,
    )
    # aiohttp has no public switch for these two. A test fails without either.
    answers: type[ResponseHandler] = _Answers
    connector._factory = functools.partial(answers, loop=asyncio.get_running_loop())
    session._retry_connection = False  # it would repeat GET, PUT and DELETE
    return session


def _new_transport(upstream: Upstream) -> AiohttpTransport:
    proxy = proxy_for(httpx.URL(upstream.url))
    tls = ssl.create_default_context(cafile=upstream.ca_file) if upstream.ca_file else httpx.create_ssl_context()
    return AiohttpTransport(tls, proxy=httpx.Proxy(proxy) if proxy else None, client=functools.partial(_session, tls))


def proxy_for(url: httpx.URL) -> str | None:
    """By HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY, where the last may also hold address ranges."""
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass_environment(url.netloc.decode(), proxies):  # type: ignore[attr-defined]
        return None
    for entry in proxies.get("no", "").split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    scheme = proxy.partition("://")[0].lower() if "://" in proxy else ""
    if scheme not in ("", "http", "https"):
        cause = "ALL_PROXY, HTTPS_PROXY or HTTP_PROXY names a SOCKS proxy, and only HTTP proxies are supported."
        raise Refusal(502, "upstream_unreachable", f"{cause} Name an HTTP one, or list the upstream in NO_PROXY.")
    return proxy if scheme else f"http://{proxy}"


class Transports:
    def __init__(self) -> None:
        self._open: dict[tuple[str, str | None], httpx.AsyncBaseTransport] = {("echo", None): EchoTransport()}

    async def send(self, upstream: Upstream, request: httpx.Request) -> httpx.Response:
        """Returns once the headers are in. The caller closes the response."""
        try:
            transport = self._transport(upstream)
            if isinstance(request.stream, httpx.ByteStream) and len(request.content) <= _ALWAYS_FITS:
                return await transport.handle_async_request(request)
            return await _send_large(transport, request, upstream.timeouts.connect + upstream.timeouts.read)
        except Refusal:
            raise
        except Exception as error:
            raise failure(error) from error

    async def close(self) -> None:
        for transport in self._open.values():
            await transport.aclose()

    def _transport(self, upstream: Upstream) -> httpx.AsyncBaseTransport:
        key = (upstream.url, None if upstream.url == "echo" else upstream.ca_file)
        if key not in self._open:
            self._open[key] = _new_transport(upstream)
        return self._open[key]


async def _send_large(transport: httpx.AsyncBaseTransport, request: httpx.Request, patience: float) -> httpx.Response:
    """The read timeout starts only once the body is written, so an upstream that stops reading needs this one."""
    async with asyncio.timeout(patience) as deadline:
        if isinstance(request.stream, httpx.AsyncByteStream) and not isinstance(request.stream, httpx.ByteStream):
            request.stream = _Upload(request.stream, deadline, patience)
        return await transport.handle_async_request(request)


class _Upload(httpx.AsyncByteStream):
    """Puts off the deadline as long as the body keeps moving."""

    def __init__(self, body: httpx.AsyncByteStream, deadline: asyncio.Timeout, patience: float) -> None:
        self._body, self._deadline, self._patience = body, deadline, patience

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._body:
            with contextlib.suppress(RuntimeError):  # the upstream has already answered
                self._deadline.reschedule(asyncio.get_running_loop().time() + self._patience)
            yield chunk


def failure(error: BaseException) -> Refusal:
    """Names the kind of failure only: the error's own text may hold an internal address or a proxy's password."""
    cause = error.__cause__
    if isinstance(error, httpx.ConnectTimeout):
        return Refusal(502, "upstream_unreachable", "The upstream could not be reached (upstream.timeouts.connect).")
    if isinstance(error, httpx.TimeoutException | TimeoutError):
        return Refusal(504, "upstream_timeout", "The upstream stayed silent for too long (upstream.timeouts.read).")
    if isinstance(error, httpx.ProxyError):
        return Refusal(502, "upstream_unreachable", "The proxy in HTTPS_PROXY or HTTP_PROXY refused the connection.")
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        return Refusal(502, "upstream_untrusted", "The upstream's certificate is not trusted (upstream.ca_file).")
    if isinstance(cause, aiohttp.ClientConnectorError):
        return Refusal(502, "upstream_unreachable", f"The upstream could not be reached ({type(cause).__name__}).")
    return Refusal(502, "upstream_broke_off", f"The upstream broke off its answer ({type(cause or error).__name__}).")
