"""Builds the requests that go to an upstream: their URLs, their headers, and the credential that goes with them."""

import functools
import json
import os
import re
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import httpx

from trimline.config.schema import Upstream
from trimline.formats import CHAT, ApiFormat, addresses
from trimline.server.auth import Caller
from trimline.server.client import CREDENTIALS, Client, Headers
from trimline.server.encodings import readable_encodings
from trimline.server.errors import ProxyError

HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade".split()
)
_NOT_FORWARDED = HOP_BY_HOP | {b"host", b"expect", b"content-length"}
# These describe the caller's own body, and so do not fit a rewritten one.
_NOT_AFTER_A_REWRITE = _NOT_FORWARDED | {b"content-encoding", b"content-md5", b"content-digest", b"digest"}
_NOT_IN_A_SUMMARY_CALL = _NOT_AFTER_A_REWRITE.union(
    b"content-type accept accept-encoding idempotency-key x-request-id".split()
)


def end_to_end(headers: Headers, *, without: frozenset[bytes]) -> Headers:
    """Leave out these headers, those that Connection lists, and Trimline's own. Names must be in lower case."""
    for name, value in headers:
        if name == b"connection":
            without = without.union(token.strip() for token in value.lower().split(b","))
    return [pair for pair in headers if pair[0] not in without and pair[0][:11] != b"x-trimline-"]


def check_allowed(client: Client, caller: Caller, upstream: Upstream) -> None:
    """Raise a ProxyError if the path is unsafe, or if the caller may not use the upstream's own provider key for it."""
    path = unquote(client.path)
    if "." in path and not {".", ".."}.isdisjoint(re.split(r"[/\\;]", unquote(path))):
        raise ProxyError(400, "invalid_path", 'The path has a "." or ".." segment.')
    if not upstream.has_provider_key:
        return
    if not caller.has_team_key:
        raise ProxyError(401, "invalid_api_key", "This upstream serves only callers that hold a team key.")
    # Everything that the provider stores would be shared by all who use the key. Only a response has a known owner.
    is_stateless = any(addresses.is_stateless(client.method, each) for each in _spellings(client, upstream))
    if not (is_stateless or stored_response(client, upstream)):
        message = "This upstream serves only chat completions, responses, messages, embeddings and models."
        raise ProxyError(403, "route_not_allowed", message)


def stored_response(client: Client, upstream: Upstream) -> str:
    """Return the id of the response that the request's path names, if it names one."""
    return max(addresses.stored_response_in(client.method, each) for each in _spellings(client, upstream))


def _spellings(client: Client, upstream: Upstream) -> tuple[str, str]:
    """Return the request's path with and without the path of the upstream's URL, which a client may repeat."""
    path = unquote(client.path)
    return path, path.removeprefix(urlsplit(upstream.url).path)


@functools.lru_cache(maxsize=256)
def target(base_url: str, path: str, query: bytes) -> httpx.URL:
    """Return the upstream's URL for a request. The caller's query parameters win over those of the base URL."""
    base = urlsplit("http://echo/v1" if base_url == "echo" else base_url)
    full = addresses.path_below(base.path, path)
    asked = query.decode("latin-1")
    names = {pair.partition("=")[0] for pair in asked.split("&")}
    pairs = [asked, *(pair for pair in base.query.split("&") if pair.partition("=")[0] not in names)]
    try:
        return httpx.URL(base._replace(path=full, query="&".join(filter(None, pairs))).geturl())
    except httpx.InvalidURL:
        raise ProxyError(400, "invalid_path", "The path or query is too long, or has a control character.") from None


def own_location(location: bytes, client: Client, upstream: Upstream) -> bytes:
    """Turn a redirect within the upstream into a path at the proxy. The caller must not learn the upstream's URL."""
    sent, asked = target(upstream.url, client.path, b""), client.path.encode("latin-1")
    try:
        url = sent.join(location.decode("latin-1"))
    except httpx.InvalidURL:
        return location
    if url.host != sent.host:
        return location

    # The upstream's path and the caller's have a common ending, and differ only in their roots.
    sent_path = sent.raw_path.partition(b"?")[0]
    common = len(os.path.commonprefix([sent_path[::-1], asked[::-1]]))  # noqa: RUF071 (It is meant bytewise.)
    upstream_root, proxy_root = sent_path[: len(sent_path) - common], asked[: len(asked) - common]
    path = url.raw_path.partition(b"?")[0]
    if path.startswith(upstream_root):
        path = proxy_root + path.removeprefix(upstream_root)

    configured = urlsplit(upstream.url).query.encode().split(b"&")  # These may hold the upstream's key.
    query = b"&".join(pair for pair in url.query.split(b"&") if pair not in configured)
    return client.root + b"/" + path.lstrip(b"/") + (b"?" + query if query else b"")


def forwarded(
    client: Client,
    upstream: Upstream,
    body: bytes | AsyncIterator[bytes],
    added: Mapping[bytes, bytes] | None,
    *,
    is_rewritten: bool,
) -> httpx.Request:
    """Return the caller's request for the upstream. The `added` values join any that those headers already have."""
    headers = end_to_end(client.headers, without=_NOT_AFTER_A_REWRITE if is_rewritten else _NOT_FORWARDED)
    if client.route:
        for index, (name, value) in enumerate(headers):
            if name == b"accept-encoding":
                headers[index] = (name, readable_encodings(value))
    if not isinstance(body, bytes) and b"content-length" in client.header:
        headers.append((b"content-length", client.header[b"content-length"]))

    request = _request(client.method, target(upstream.url, client.path, client.query), upstream, headers, body)
    for name, value in (added or {}).items():
        values = [*request.headers.get_list(name.decode(), split_commas=True), value.decode()]
        request.headers[name.decode()] = ",".join(dict.fromkeys(filter(None, values)))
    return request


def summary_call(
    client: Client, upstream: Upstream, separate: Upstream | None, model: str, body: dict[str, Any]
) -> httpx.Request:
    """Return a call for a model summary. A `separate` upstream for those gets none of the caller's headers."""
    data = json.dumps(body).encode()
    if separate:
        return own_call(separate, CHAT, {}, data)
    assert client.route
    url = target(upstream.url, quote(client.route.path, safe="/:@"), client.query)
    url = httpx.URL(addresses.with_deployment(str(url), quote(model, safe="")))
    headers = [*end_to_end(client.headers, without=_NOT_IN_A_SUMMARY_CALL), (b"content-type", b"application/json")]
    return _request("POST", url, upstream, headers, data)


def own_call(upstream: Upstream, api_format: ApiFormat, added: Mapping[bytes, bytes], body: bytes) -> httpx.Request:
    """Return a request that Trimline makes for itself, with no caller."""
    headers = [(b"content-type", b"application/json"), *added.items()]
    if api_format.own_header:
        headers.append((api_format.own_header, api_format.version))
    url = target(upstream.url, f"/v1{api_format.route.removeprefix('/v1')}", b"")
    return _request("POST", url, upstream, headers, body)


def _request(
    method: str, url: httpx.URL, upstream: Upstream, headers: Headers, body: bytes | AsyncIterator[bytes]
) -> httpx.Request:
    """Return a request with the upstream's configured headers and key in place of the caller's."""
    if upstream.api_key or upstream.headers:
        own = dict(upstream.raw_headers)
        if upstream.api_key:
            own |= addresses.credential(url.host, url.path, dict(headers), upstream.api_key)
        replaced = set(own)
        if upstream.has_provider_key:
            replaced.update(CREDENTIALS, addresses.ACCOUNT_HEADERS)
        headers = [*(pair for pair in headers if pair[0] not in replaced), *own.items()]

    extensions = {"timeout": {"connect": upstream.timeouts.connect, "read": upstream.timeouts.read}}
    if not isinstance(body, bytes):
        return httpx.Request(method, url, headers=headers, content=body, extensions=extensions)
    # Given a stream, httpx skips working out Host and Content-Length, which the transport does anyway.
    request = httpx.Request(method, url, headers=headers, stream=httpx.ByteStream(body), extensions=extensions)
    request.read()
    return request
