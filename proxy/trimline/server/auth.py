"""Decides who may call: it finds the caller's team, guards the admin routes, and keeps foreign web pages out.

Keys are compared as SHA-256 digests, so the time that a comparison takes tells nothing about a key.

A browser names the calling page in `Origin`. A page can also point its own domain at 127.0.0.1 and so pass for the
proxy itself (DNS rebinding). Its requests then carry that domain in `Host`, which a loopback listener therefore checks.
"""

import functools
import hashlib
import ipaddress
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from trimline.config.kinds import host_in
from trimline.config.load import key_digest
from trimline.config.schema import Config, Team
from trimline.server.client import Client
from trimline.server.errors import ProxyError

_LOCAL_NAMES = ("localhost", "*.localhost")
_DOCKER_HOST = "host.docker.internal"
_MAX_HOST_BYTES = 300


class Caller(NamedTuple):
    team: Team | None
    has_team_key: bool


class Viewer(NamedTuple):
    """What a caller of the console may see."""

    team: Team | None = None  # It sees only this team's figures.
    may_read_prompts: bool = False
    is_demo: bool = False  # It has no key, and may read only what was sent to `echo`.


class Authenticator:
    """The access rules of one version of the configuration."""

    def __init__(self, config: Config, *, is_loopback: bool) -> None:
        self._teams = config.teams
        self._teams_by_key = {key_digest(key): team for team in config.teams.values() for key in team.keys}
        self._admin_key = hashlib.sha256(config.admin_key.encode()).digest() if config.admin_key else None
        self._allowed_hosts = config.allowed_hosts
        self._is_loopback = is_loopback
        is_all_echo = all(config.upstream_of(team).url == "echo" for team in (None, *config.teams.values()))
        self._is_demo = (
            is_loopback and is_all_echo and not (self._admin_key or self._teams_by_key or self._allowed_hosts)
        )

    def identify(self, keys: Sequence[bytes], name: str | None) -> Caller:
        """Return the team that owns one of the keys, or else the team that the request names."""
        if name is not None and name not in self._teams:
            raise ProxyError(404, "unknown_team", "No team has that name.")
        if self._teams_by_key:
            owners = {self._teams_by_key[key].name for key in _digests(keys) if key in self._teams_by_key}
            if len(owners) > 1 or (owners and name is not None and name not in owners):
                raise ProxyError(403, "wrong_team", "The key belongs to another team than the one named.")
            if owners:
                return Caller(self._teams[owners.pop()], True)

        team = None if name is None else self._teams[name]
        if team and team.keys:
            message = "This team needs one of its keys, as a bearer token or in api-key."
            raise ProxyError(401, "invalid_api_key", message)
        return Caller(team, False)

    def viewer(self, client: Client) -> Viewer:
        """Return what a caller may see. Every copy of an app holds its team's key, so that shows no prompt text."""
        if self._is_demo:
            return Viewer(may_read_prompts=True, is_demo=True)
        if self._admin_key in _digests(client.keys):
            return Viewer(may_read_prompts=True)
        if team := self.identify(client.keys, None).team:
            return Viewer(team)
        self.require_admin(client)
        return Viewer()

    def require_admin(self, client: Client) -> None:
        if self._admin_key is None and self._teams:
            message = f"The configuration has teams, so it needs an admin_key before {client.path} can be used."
            raise ProxyError(401, "invalid_api_key", message)
        if self._admin_key and self._admin_key not in _digests(client.keys):
            raise ProxyError(401, "invalid_api_key", f"{client.path} needs the admin key as a bearer token.")

    def check_origin(self, client: Client) -> None:
        """Raise a ProxyError if the request may come from a foreign web page, unless it has a key that we know."""
        origin = client.header.get(b"origin", b"")[:_MAX_HOST_BYTES].decode("latin-1")
        host = client.header.get(b"host", b"")[:_MAX_HOST_BYTES].decode("latin-1")
        if origin and not _is_allowed_origin(origin, host, self._allowed_hosts):
            code, cause = "origin_not_allowed", f'The request comes from a web page at "{origin}"'
        elif host and self._is_loopback and not _is_allowed_host(host, self._allowed_hosts):
            code, cause = "host_not_allowed", f'The request is addressed to "{host}", but Trimline listens on loopback'
        else:
            return
        if not any(key == self._admin_key or key in self._teams_by_key for key in _digests(client.keys)):
            raise ProxyError(403, code, f"{cause}. If that is intended, add the host's name to allowed_hosts.")


def _digests(keys: Sequence[bytes]) -> list[bytes]:
    return [hashlib.sha256(key).digest() for key in keys]


def _is_allowed_origin(origin: str, host: str, allowed: tuple[str, ...]) -> bool:
    if host and origin.partition("://")[2].lower() == host.lower():
        return True
    name = host_in(origin)
    address = _ip_address(name)
    return bool(address and address.is_loopback) or _matches(name, allowed)


@functools.lru_cache(maxsize=64)
def _is_allowed_host(host: str, allowed: tuple[str, ...]) -> bool:
    name = host_in(host)
    return name == _DOCKER_HOST or _ip_address(name) is not None or _matches(name, allowed)


def _matches(name: str, allowed: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in (*_LOCAL_NAMES, *allowed))


def _ip_address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None
