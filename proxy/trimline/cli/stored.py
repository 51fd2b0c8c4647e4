"""Reads the requests that were recorded into the store, in the form that a line of a recorded file has."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Any, TypeVar

from trimline.cli.terminal import Failure
from trimline.config.reader import VARIABLE
from trimline.config.schema import Config
from trimline.formats.body import POLICY_VERSION, REFUSED, SINGLE_REQUEST, parse
from trimline.storage.recordings import open_recordings
from trimline.storage.store import Guard, PerStore, StoreUnavailable, locate
from trimline.telemetry.archive import Archive, StoredRequest, archives_in

T = TypeVar("T")

_TIMEOUT_SECONDS = 30
_LINE_FIELDS = (
    *(SINGLE_REQUEST, "time", "id", "team", "user", "policy", POLICY_VERSION),
    *("outcome", "reasons", "api", "betas", "usage", REFUSED),
)


class StoredRecordings:
    """The store that a configuration names. Its methods raise Failure if the store cannot be read."""

    def __init__(self, config: Config) -> None:
        if unset := VARIABLE.search(config.store or ""):
            raise Failure(f"store: the environment variable {unset[2]} is not set, or is empty")
        place = locate(config.store)
        self.name = "the Redis store" if isinstance(place, str) else f"the store in {place.parent}"
        paths = [team.record.path for team in config.teams.values() if team.record and team.record.path]
        self.about_files = f" Some teams record into a file, such as {paths[0]}, which you must name." if paths else ""
        self._backend = PerStore(lambda: config.store, open_recordings)
        self._guard = Guard("Reading the store", _TIMEOUT_SECONDS)
        self._runner = asyncio.Runner()

    def close(self) -> None:
        self._runner.run(self._backend.close())
        self._runner.close()

    def requests(self, teams: Sequence[str] = ()) -> Iterator[StoredRequest]:
        """Yield the requests of these teams, or of all. Each team's oldest is first."""
        is_empty = True
        for archive in self._archives():
            for request_id in self._run(_ids_in, archive) if archive.team in teams or not teams else ():
                if request := self._run(archive.request, request_id):
                    is_empty = False
                    yield request
        if is_empty:
            whose = f" of {' or '.join(teams)}" if teams else ""
            advice = self.about_files or " Name a file, or give a team record: {keep: 7d}."
            raise Failure(f"There is no recorded request{whose} in {self.name}.{advice}")

    def request(self, request_id: str) -> StoredRequest | None:
        found = (self._run(archive.request, request_id) for archive in self._archives())
        return next(filter(None, found), None)

    def _archives(self) -> list[Archive]:
        return self._run(lambda: archives_in(self._backend.current))

    def _run(self, read: Callable[..., Awaitable[T]], *arguments: object) -> T:
        try:
            return self._runner.run(self._guard.run(lambda: read(*arguments)))
        except StoreUnavailable as error:
            raise Failure(f"Cannot read {self.name}: {error}.") from None


async def _ids_in(archive: Archive) -> list[str]:
    return [entry["id"] async for entry in archive.entries()][::-1]


def as_record(request: StoredRequest) -> dict[str, Any]:
    """Return a request in the form of a line of a recorded file.

    If Trimline changed the request, `forwarded` is there but empty. Replay only needs to know that it was changed.
    """
    about = {name: request.entry[name] for name in _LINE_FIELDS if request.entry.get(name)}
    record: dict[str, Any] = parse(json.dumps(about).encode(), 0) | parse(request.body(request.received), 0)
    return record if request.forwarded is request.received else record | {"forwarded": None}
