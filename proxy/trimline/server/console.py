"""The routes under /trimline/: the page, the figures, and the recorded requests."""

import asyncio
import json
import math
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from msgspec.structs import replace
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from trimline.config.reader import shown, suggestion
from trimline.console import inspector
from trimline.console.page import page_response, setup_of
from trimline.ledger.ledger import Ledger
from trimline.ledger.period import hours_in
from trimline.ledger.rows import NO_TEAM
from trimline.ledger.savings import Savings, only_mock
from trimline.server.auth import Viewer
from trimline.server.bookkeeping import Bookkeeper
from trimline.server.client import Client
from trimline.server.errors import ProxyError
from trimline.server.reload import LiveConfig
from trimline.storage.store import Guard, StoreUnavailable
from trimline.telemetry.archive import Archive, StoredRequest, archives_in

T = TypeVar("T")

_PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
_OUTCOMES = ("rewritten", "unchanged", "shadow", "off", "fallback", inspector.MISSED, inspector.FAILED)
_READING_SECONDS = 15


class Console:
    def __init__(self, live: LiveConfig, bookkeeper: Bookkeeper, ledger: Ledger) -> None:
        self._live, self._bookkeeper, self._ledger = live, bookkeeper, ledger
        self._guard = Guard("Reading recorded requests", _READING_SECONDS)
        self.routes = [
            Route("/trimline", _redirect_to_page),
            Route("/trimline/", self._show_page),
            Route("/trimline/savings", self._show_savings),
            Route("/trimline/requests", self._list_requests),
            Route("/trimline/request", self._show_request),
        ]

    async def _show_page(self, request: Request) -> Response:
        self._live.current.authenticator.check_origin(Client(request.scope, request.receive))
        return page_response()

    async def _show_savings(self, request: Request) -> Response:
        viewer, config = self._viewer(request), self._live.current.config
        query = _query(request, "since", "from", "until", "team", "format")
        if query.get("format", "json") not in ("json", "csv"):
            raise ProxyError(400, "invalid_parameter", "format must be json or csv.")
        try:
            hours = hours_in(query, time.time())
        except ValueError as error:
            raise ProxyError(400, "invalid_since" if "since" in query else "invalid_parameter", str(error)) from None
        team = query.get("team", viewer.team and viewer.team.name)
        if viewer.team and team != viewer.team.name:
            raise ProxyError(403, "wrong_team", "A team's key shows only that team's figures.")

        await self._bookkeeper.settle()
        rows = await self._ledger.read(hours)
        if viewer.is_demo and config.teams:  # The store may hold real teams' figures from another configuration.
            rows = {key: only_mock(figures) for key, figures in rows.items()}
        if team is not None:
            rows = {key: figures for key, figures in rows.items() if (key.team or NO_TEAM) == team}
            if not (rows or team in (NO_TEAM, *config.teams)):
                raise ProxyError(404, "unknown_team", "No team has that name.")
        savings = await asyncio.to_thread(Savings, rows, hours, config)
        if query.get("format") == "csv":
            table = (await asyncio.to_thread(savings.as_csv)).encode("utf-8-sig")  # Excel needs the byte order mark.
            headers = _PRIVATE | {"Content-Disposition": 'attachment; filename="trimline-savings.csv"'}
            return Response(table, headers=headers, media_type="text/csv")

        hints = await self._bookkeeper.hints.read([] if viewer.is_demo else savings.with_misses())
        if not viewer.may_read_prompts:
            hints = {subject: replace(hint, patterns=()) for subject, hint in hints.items()}
        figures = await asyncio.to_thread(savings.as_json, hints)
        if viewer.team:  # The configuration is the operator's.
            for advice in (*figures["warnings"], *figures["notices"], *figures["cache_misses"]):
                advice["yaml"] = None
            for policy in figures["policies"]:
                (policy["rollout_verdict"] or {})["yaml"] = None
        return _json(figures | {"store": self._ledger.health(), "setup": setup_of(config, viewer.team)})

    async def _list_requests(self, request: Request) -> Response:
        viewer = self._reader(request)
        query = _query(request, "team", "id", "user", "outcome", "from", "until")
        if query.get("outcome", _OUTCOMES[0]) not in _OUTCOMES:
            raise ProxyError(400, "invalid_parameter", f"outcome must be one of {', '.join(_OUTCOMES)}.")
        period = (_unix_time(query, "from", 0), _unix_time(query, "until", math.inf))
        search = inspector.Search(query.get("user", ""), query.get("outcome", ""), *period)
        configured = self._live.current.config.teams
        recording = [name for name, team in configured.items() if team.record and team.record.keep]

        async def read(archives: list[Archive]) -> dict[str, Any]:
            teams = sorted({*recording, *[archive.team or NO_TEAM for archive in archives]})
            archives = [each for each in archives if query.get("team") in (None, each.team or NO_TEAM)]
            if "id" in query:
                found = await _request_in(archives, query["id"])
                entries = [found[1].entry] if found else []
            else:
                entries = await inspector.find(archives, search)
            last = entries[-1]["at"] if len(entries) == inspector.PAGE_LENGTH else None
            return {"teams": teams, "requests": entries, "next_until": last}

        found = await self._with_archives(viewer, read)
        if query.get("team") not in (None, NO_TEAM, *found["teams"], *configured):
            raise ProxyError(404, "unknown_team", "No team has that name.")
        return _json(found)

    async def _show_request(self, request: Request) -> Response:
        viewer = self._reader(request)
        request_id = _query(request, "id").get("id", "")

        async def read(archives: list[Archive]) -> tuple[StoredRequest, StoredRequest | None] | None:
            if not (found := await _request_in(archives, request_id)):
                return None
            archive, stored = found
            if "cache_miss" not in stored.entry:
                return stored, None
            return stored, await inspector.request_before(stored.entry, archive)

        requests = await self._with_archives(viewer, read)
        if not requests:
            raise ProxyError(404, "unknown_request", "No recorded request has that id. It may have expired.")
        return await asyncio.to_thread(lambda: _json(inspector.laid_out(*requests)))

    async def _with_archives(self, viewer: Viewer, read: Callable[[list[Archive]], Awaitable[T]]) -> T:
        """Read the archives that a viewer may see. The demo's are those in memory, whatever the store holds."""
        archiver = self._bookkeeper.archiver

        async def run() -> T:
            await self._bookkeeper.settle()
            await asyncio.shield(archiver.flush())
            archives = await archives_in(archiver.memory)
            if not viewer.is_demo:
                archives += await archives_in(archiver.stored.current)
            return await read(archives)

        try:
            return await self._guard.run(run)
        except StoreUnavailable as error:
            raise ProxyError(503, "store_unavailable", f"The store is failing ({error}).") from None

    def _viewer(self, request: Request) -> Viewer:
        client, authenticator = Client(request.scope, request.receive), self._live.current.authenticator
        authenticator.check_origin(client)
        return authenticator.viewer(client)

    def _reader(self, request: Request) -> Viewer:
        viewer = self._viewer(request)
        if not viewer.may_read_prompts:
            has_key = self._live.current.config.admin_key
            advice = "" if has_key else " Set admin_key in the configuration."
            raise ProxyError(
                403 if viewer.team else 401, "invalid_api_key", f"Prompt text needs the admin key.{advice}"
            )
        return viewer


async def _request_in(archives: list[Archive], request_id: str) -> tuple[Archive, StoredRequest] | None:
    for archive in archives:
        if request := await archive.request(request_id.strip()):
            return archive, request
    return None


def _query(request: Request, *names: str) -> dict[str, str]:
    """Return the query's parameters. An unknown or repeated one is refused, as it would be silently ignored."""
    query: dict[str, str] = {}
    for name, value in request.query_params.multi_items():
        if name not in names:
            raise ProxyError(
                400, "invalid_parameter", f'The parameter "{shown(name)}" is unknown. {suggestion(name, names)}'
            )
        if name in query:
            raise ProxyError(400, "invalid_parameter", f"The parameter {name} is given twice.")
        query[name] = value
    return query


def _unix_time(query: dict[str, str], name: str, default: float) -> float:
    """Read a time in ISO 8601, or a Unix time."""
    if name not in query:
        return default
    try:
        if query[name].replace(".", "", 1).isdigit():
            return float(query[name])
        moment = datetime.fromisoformat(query[name])
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        raise ProxyError(400, "invalid_parameter", f"{name} must be a time, such as 2027-01-31T09:00Z.") from None


def _json(value: object) -> Response:
    """Return a response in ASCII, since a prompt may hold half a surrogate pair."""
    return Response(json.dumps(value, separators=(",", ":")), headers=_PRIVATE, media_type="application/json")


async def _redirect_to_page(request: Request) -> Response:
    return RedirectResponse("trimline/")  # The address is relative, so that it also holds behind a path prefix.
