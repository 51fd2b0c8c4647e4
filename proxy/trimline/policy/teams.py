"""Which team a caller belongs to, and the refusals that go with that."""

import hashlib
import hmac
from collections.abc import Sequence
from typing import NamedTuple

from trimline.policy.schema import Config, Team


class Refusal(Exception):
    """An answer that the proxy gives itself."""

    def __init__(self, status: int, code: str, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.status, self.code, self.message = status, code, message
        self.retry_after = retry_after  # seconds, for the status 503


class Caller(NamedTuple):
    team: Team | None
    has_team_key: bool


def key_digest(configured: str) -> bytes:
    if configured.lower().startswith("sha256:"):
        return bytes.fromhex(configured[7:])
    return hashlib.sha256(configured.encode()).digest()


class Directory:
    """Keys are compared as SHA-256 digests, so the time taken tells nothing about a key's characters or length."""

    def __init__(self, config: Config) -> None:
        self._teams = config.teams
        self._keys = [(key_digest(key), team) for team in config.teams.values() for key in team.keys]
        self._admin = hashlib.sha256(config.admin_key.encode()).digest() if config.admin_key else None

    def identify(self, keys: Sequence[bytes], name: str | None) -> Caller:
        owners = {}
        for key in keys if self._keys else ():
            digest = hashlib.sha256(key).digest()
            owners.update({team.name: team for known, team in self._keys if hmac.compare_digest(known, digest)})
        if name is not None and name not in self._teams:
            raise Refusal(404, "unknown_team", "No team has that name.")
        if len(owners) > 1 or (owners and name is not None and name not in owners):
            raise Refusal(403, "wrong_team", "The key belongs to another team than the one named.")
        if owners:
            return Caller(owners.popitem()[1], True)
        team = None if name is None else self._teams[name]
        if team and team.keys:
            raise Refusal(401, "invalid_api_key", "This team needs one of its keys, as a bearer token or in api-key.")
        return Caller(team, False)

    def knows_any(self, keys: Sequence[bytes]) -> bool:
        """Return whether one of the keys is a team's key or the admin key."""
        known = {self._admin, *(digest for digest, _ in self._keys)}
        return any(hashlib.sha256(key).digest() in known for key in keys)

    def require_admin(self, keys: Sequence[bytes], route: str) -> None:
        if self._admin is None:
            if self._teams:
                raise Refusal(
                    401, "invalid_api_key", f"Once there are teams, {route} needs admin_key to be configured."
                )
        elif not any(hmac.compare_digest(hashlib.sha256(key).digest(), self._admin) for key in keys):
            raise Refusal(401, "invalid_api_key", f"{route} needs the admin key as a bearer token.")
