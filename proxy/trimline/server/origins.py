"""Keeps foreign web pages from using the proxy through a visitor's browser.

A browser names the calling page in `Origin`. A page can also point its own domain at 127.0.0.1 and so pass for the
proxy itself (DNS rebinding). Its requests then carry that domain in `Host`, which a loopback listener therefore checks.
"""

import contextlib
import functools
import ipaddress
from fnmatch import fnmatchcase

from trimline.policy.kinds import host_in
from trimline.policy.schema import Config
from trimline.policy.teams import Directory, Refusal
from trimline.server.client import Headers, keys_in

_LOCAL_NAMES = ("localhost", "*.localhost")
_DOCKER_HOST = "host.docker.internal"
_MAX_HOST_BYTES = 300


def check_origin(headers: Headers, config: Config, directory: Directory, *, is_loopback: bool) -> None:
    """Raise a Refusal if the request may come from a foreign web page, unless it has a team key or the admin key."""
    header = dict(headers)
    origin, host = (header.get(name, b"")[:_MAX_HOST_BYTES].decode("latin-1") for name in (b"origin", b"host"))
    if origin and not _is_allowed_origin(origin, host, config.allowed_hosts):
        code, cause = "origin_not_allowed", f'The request comes from a web page at "{origin}"'
    elif host and is_loopback and not _is_allowed_host(host, config.allowed_hosts):
        code, cause = "host_not_allowed", f'The request is addressed to "{host}", but Trimline listens on loopback'
    else:
        return
    if not directory.knows_any(keys_in(headers)):
        raise Refusal(403, code, f"{cause}. If that is meant, add the host's name to allowed_hosts.")


def _is_allowed_origin(origin: str, host: str, allowed: tuple[str, ...]) -> bool:
    is_own = origin.partition("://")[2].lower() == host.lower() != ""
    name = host_in(origin)
    address = _ip_address(name)
    return is_own or bool(address and address.is_loopback) or _matches(name, allowed)


@functools.lru_cache(maxsize=64)
def _is_allowed_host(host: str, allowed: tuple[str, ...]) -> bool:
    name = host_in(host)
    return name == _DOCKER_HOST or _ip_address(name) is not None or _matches(name, allowed)


def _matches(name: str, allowed: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in (*_LOCAL_NAMES, *allowed))


def _ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(name)
    return None
