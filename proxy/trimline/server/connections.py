"""Sends requests to upstreams, and turns failed connections into errors for the caller.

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

from trimline.config.schema import Upstream
from trimline.server.echo import EchoTransport
from trimline.server.errors import ProxyError

# Idle connections expire before uvicorn's and Node's 5 seconds, so that none is reused just as it is closed.
_KEEP_ALIVE_SECONDS = 4
# These are well above aiohttp's own limits, so that it is the caller who judges an answer's headers.
_MAX_HEADER_BYTES = 2**16
_MAX_HEADERS = 1000
_MAX_BUFFERED_BYTES = 2**16  # A body of this size is written without waiting for the upstream to read it.
_BODILESS_REQUEST = httpx.Request("POST", "/")


class _ResponseHandler(ResponseHandler):
    def set_exception(self, exc: Any, *cause: Any) -> None:
        """Pass a parsing error on to the body's reader. aiohttp does not, and the reader would wait for ever."""
        super().set_exception(exc, *cause)
        if isinstance(exc, HttpProcessingError) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(aiohttp.ClientPayloadError())


def _session(tls: ssl.SSLContext) -> aiohttp.ClientSession:
    connector = aiohttp.TCPConnector(ssl=tls, limit=0, keepalive_timeout=_KEEP_ALIVE_SECONDS)
    session = aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        max_field_size=_MAX_HEADER_BYTES,
        max_headers=_MAX_HEADERS,
    )
    # aiohttp has no public switch for these two. A test fails without either.
    handler: type[ResponseHandler] = _ResponseHandler
    connector._factory = functools.partial(handler, loop=asyncio.get_running_loop())
    session._retry_connection = False  # It would silently repeat GET, PUT and DELETE.
    return session


def _new_transport(upstream: Upstream) -> AiohttpTransport:
    proxy = proxy_for(httpx.URL(upstream.url))
    tls = ssl.create_default_context(cafile=upstream.ca_file) if upstream.ca_file else httpx.create_ssl_context()
    return AiohttpTransport(tls, proxy=httpx.Proxy(proxy) if proxy else None, client=functools.partial(_session, tls))


def proxy_for(url: httpx.URL) -> str | None:
    """Return the HTTP proxy that the environment names for a URL. NO_PROXY may also hold address ranges."""
    proxies = urllib.request.getproxies_environment()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass_environment(url.netloc.decode(), proxies):  # type: ignore[attr-defined]
        return None
    for entry in proxies.get("no", "").split(","):
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip(), strict=False):
                return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        cause = "ALL_PROXY, HTTPS_PROXY or HTTP_PROXY names a SOCKS proxy, and only HTTP proxies are supported."
        raise ProxyError(502, "upstream_unreachable", f"{cause} Name an HTTP one, or list the upstream in NO_PROXY.")
    return proxy


class Connections:
    """One pool of connections for each upstream."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str | None], httpx.AsyncBaseTransport] = {("echo", None): EchoTransport()}

    async def send(self, upstream: Upstream, request: httpx.Request) -> httpx.Response:
        """Return the response once its headers have arrived. The caller must close it. Raises ProxyError."""
        try:
            transport = self._transport(upstream)
            if isinstance(request.stream, httpx.ByteStream) and len(request.content) <= _MAX_BUFFERED_BYTES:
                response = await transport.handle_async_request(request)
            else:
                response = await _send_large(transport, request, upstream.timeouts.connect + upstream.timeouts.read)
        except ProxyError:
            raise
        except Exception as error:
            raise failure(error) from error
        response.request = _BODILESS_REQUEST  # The real one would hold its body in memory for as long as the stream.
        return response

    async def close(self) -> None:
        for transport in self._open.values():
            await transport.aclose()

    def _transport(self, upstream: Upstream) -> httpx.AsyncBaseTransport:
        key = (upstream.url, None if upstream.url == "echo" else upstream.ca_file)
        if key not in self._open:
            self._open[key] = _new_transport(upstream)
        return self._open[key]


async def _send_large(transport: httpx.AsyncBaseTransport, request: httpx.Request, timeout: float) -> httpx.Response:
    """Send a request under a timeout of its own, as the read timeout starts only once the body has been written."""
    async with asyncio.timeout(timeout) as deadline:
        if isinstance(request.stream, httpx.AsyncByteStream) and not isinstance(request.stream, httpx.ByteStream):
            request.stream = _Upload(request.stream, deadline, timeout)
        return await transport.handle_async_request(request)


class _Upload(httpx.AsyncByteStream):
    """A request body that puts off its deadline for as long as it keeps moving."""

    def __init__(self, body: httpx.AsyncByteStream, deadline: asyncio.Timeout, timeout: float) -> None:
        self._body = body
        self._deadline = deadline
        self._timeout = timeout

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._body:
            with contextlib.suppress(RuntimeError):  # The upstream has already answered.
                self._deadline.reschedule(asyncio.get_running_loop().time() + self._timeout)
            yield chunk


def failure(error: BaseException) -> ProxyError:
    """Return an error that names only the kind of failure. The cause's text may hold an address or a password."""
    cause = error.__cause__
    if isinstance(error, httpx.ConnectTimeout):
        return ProxyError(502, "upstream_unreachable", "The upstream could not be reached (upstream.timeouts.connect).")
    if isinstance(error, httpx.TimeoutException | TimeoutError):
        return ProxyError(504, "upstream_timeout", "The upstream stayed silent for too long (upstream.timeouts.read).")
    if isinstance(error, httpx.ProxyError):
        return ProxyError(502, "upstream_unreachable", "The proxy in HTTPS_PROXY or HTTP_PROXY refused the connection.")
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        return ProxyError(502, "upstream_untrusted", "The upstream's certificate is not trusted (upstream.ca_file).")
    if isinstance(cause, aiohttp.ClientConnectorError):
        return ProxyError(502, "upstream_unreachable", f"The upstream could not be reached ({type(cause).__name__}).")
    return ProxyError(
        502, "upstream_broke_off", f"The upstream broke off its answer ({type(cause or error).__name__})."
    )
