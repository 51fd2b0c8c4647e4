"""Addresses a request for its upstream: the URL, the headers, and whose credential goes with it."""

import functools
import json
import operator
import re
from collections.abc import AsyncIterator, Mapping
from itertools import takewhile
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import httpx

from trimline.policy.schema import Upstream
from trimline.policy.teams import Caller, Refusal
from trimline.server.client import CREDENTIALS, Client, Headers
from trimline.server.encodings import narrowed
from trimline.wire import addresses
from trimline.wire.dialects import CHAT, Dialect

_HOP_BY_HOP = frozenset(
    b"connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer transfer-encoding "
    b"upgrade".split()
)
_NOT_FORWARDED = frozenset((b"host", b"expect", b"content-length"))
# These describe one body or one attempt, so they do not fit a rewritten body or the call for a recap.
_OF_THE_BODY = frozenset(b"content-encoding content-md5 content-digest digest".split())
_OF_THE_CALL = _OF_THE_BODY.union(b"content-type accept accept-encoding idempotency-key x-request-id".split())


def end_to_end(headers: Headers, *, without: frozenset[bytes] = frozenset()) -> Headers:
    """Leaves out the headers that concern one connection, and Trimline's own. Names must be in lower case."""
    dropped = _HOP_BY_HOP | without
    for name, value in headers:
        if name == b"connection":
            dropped = dropped.union(token.strip() for token in value.lower().split(b","))
    return [pair for pair in headers if pair[0] not in dropped and not pair[0].startswith(b"x-trimline-")]


def check_allowed(client: Client, caller: Caller, upstream: Upstream) -> None:
    path = unquote(client.path)
    if "." in path and not {".", ".."}.isdisjoint(re.split(r"[/\\;]", unquote(path))):
        raise Refusal(400, "invalid_path", 'The path has a "." or ".." segment.')
    if not upstream.lends_credential:
        return
    if not caller.has_team_key:
        raise Refusal(401, "invalid_api_key", "This upstream serves only callers that hold a team key.")
    # What the provider stores would be shared by all who borrow the key. Only a response has a known owner.
    is_stateless = any(addresses.is_stateless(client.method, each) for each in _spellings(client, upstream))
    if not (is_stateless or stored_response(client, upstream)):
        raise Refusal(
            403,
            "route_not_allowed",
            "This upstream serves only chat completions, responses, messages, embeddings and models.",
        )


def stored_response(client: Client, upstream: Upstream) -> str:
    """Return the id of the response that the request's path names, if it names one."""
    return max(addresses.stored_response_in(client.method, each) for each in _spellings(client, upstream))


def _spellings(client: Client, upstream: Upstream) -> tuple[str, str]:
    """Return the request's path with and without the path of the upstream's URL, which a client may repeat."""
    path = unquote(client.path)
    return path, path.removeprefix(urlsplit(upstream.url).path)


@functools.lru_cache(maxsize=256)
def target(base_url: str, path: str, query: bytes) -> httpx.URL:
    base = urlsplit("http://echo/v1" if base_url == "echo" else base_url)
    full = addresses.path_below(base.path, path)
    asked = query.decode("latin-1")
    names = {pair.partition("=")[0] for pair in asked.split("&")}
    pairs = [asked, *(pair for pair in base.query.split("&") if pair.partition("=")[0] not in names)]
    try:
        return httpx.URL(base._replace(path=full, query="&".join(filter(None, pairs))).geturl())
    except httpx.InvalidURL:
        raise Refusal(400, "invalid_path", "The path or query is too long, or has a control character.") from None


def own_location(location: bytes, client: Client, upstream: Upstream) -> bytes:
    """A redirect within the upstream, as a path at the proxy: the upstream's address is not the caller's to know."""
    sent, asked = target(upstream.url, client.path, b""), client.path.encode("latin-1")
    try:
        url = sent.join(location.decode("latin-1"))
    except httpx.InvalidURL:
        return location
    if url.host != sent.host:
        return location
    path, own = sent.raw_path.partition(b"?")[0], urlsplit(upstream.url).query.encode().split(b"&")
    shared = len(list(takewhile(bool, map(operator.eq, path[::-1], asked[::-1]))))
    theirs, ours = path[: len(path) - shared], asked[: len(asked) - shared]
    rest = url.raw_path.partition(b"?")[0]
    rest = ours + rest.removeprefix(theirs) if rest.startswith(theirs) else rest
    query = b"&".join(pair for pair in url.query.split(b"&") if pair not in own)  # the upstream's may hold its key
    return client.root + b"/" + rest.lstrip(b"/") + (b"?" + query if query else b"")


def forwarded(
    client: Client,
    upstream: Upstream,
    body: bytes | AsyncIterator[bytes],
    rewritten: bool,
    added: Mapping[bytes, bytes],
) -> httpx.Request:
    """`added` holds values that join those of the caller's or the upstream's headers."""
    headers = end_to_end(client.headers, without=_NOT_FORWARDED | _OF_THE_BODY if rewritten else _NOT_FORWARDED)
    if client.route:
        headers = [(name, narrowed(value) if name == b"accept-encoding" else value) for name, value in headers]
    if not isinstance(body, bytes) and b"content-length" in client.header:
        headers.append((b"content-length", client.header[b"content-length"]))
    request = _request(client.method, target(upstream.url, client.path, client.query), upstream, headers, body)
    for name, value in added.items():
        values = request.headers.get_list(name.decode(), split_commas=True)
        request.headers[name.decode()] = ",".join(dict.fromkeys(filter(None, [*values, value.decode()])))
    return request


def recap_call(
    client: Client, upstream: Upstream, apart: Upstream | None, model: str, body: dict[str, Any]
) -> httpx.Request:
    """Goes the request's own way, or to the `apart` upstream, which is shown nothing of the caller's."""
    if apart:
        url, headers = target(apart.url, f"/v1{CHAT.route}", b""), []
    else:
        assert client.route
        url = target(upstream.url, quote(client.route.path, safe="/:@"), client.query)
        url = httpx.URL(addresses.with_deployment(str(url), quote(model, safe="")))
        headers = end_to_end(client.headers, without=_NOT_FORWARDED | _OF_THE_CALL)
    headers.append((b"content-type", b"application/json"))
    return _request("POST", url, apart or upstream, headers, json.dumps(body).encode())


def own_call(upstream: Upstream, dialect: Dialect, added: Mapping[bytes, bytes], body: bytes) -> httpx.Request:
    """One that no client made."""
    headers = [(b"content-type", b"application/json"), *added.items()]
    if dialect.own_header:
        headers.append((dialect.own_header, dialect.version))
    url = target(upstream.url, f"/v1{dialect.route.removeprefix('/v1')}", b"")
    return _request("POST", url, upstream, headers, body)


def _request(
    method: str, url: httpx.URL, upstream: Upstream, headers: Headers, body: bytes | AsyncIterator[bytes]
) -> httpx.Request:
    if upstream.api_key or upstream.headers:
        own = {name.lower().encode(): value.encode() for name, value in upstream.headers.items()}
        if upstream.api_key:
            own |= addresses.credential(url.host, url.path, dict(headers), upstream.api_key)
        replaced = CREDENTIALS.union(own, addresses.ACCOUNT_HEADERS) if upstream.lends_credential else frozenset(own)
        headers = [*(pair for pair in headers if pair[0] not in replaced), *own.items()]
    timeout = {"connect": upstream.timeouts.connect, "read": upstream.timeouts.read}
    if not isinstance(body, bytes):
        return httpx.Request(method, url, headers=headers, content=body, extensions={"timeout": timeout})
    # Given a stream, httpx skips working out Host and Content-Length, which the transport does anyway.
    request = httpx.Request(
        method, url, headers=headers, stream=httpx.ByteStream(body), extensions={"timeout": timeout}
    )
    request.read()
    return request
