"""The ASGI application. It serves a few routes of its own, and gives every other request to the handler."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from trimline.engine import Engine
from trimline.ledger.ledger import Ledger
from trimline.model_table import load_table
from trimline.server.bookkeeping import Bookkeeper, Observer
from trimline.server.client import Client
from trimline.server.console import Console
from trimline.server.errors import ProxyError
from trimline.server.handler import Handler
from trimline.server.reload import LiveConfig, Source
from trimline.telemetry.archiver import Archiver
from trimline.telemetry.log import STDOUT, Log
from trimline.telemetry.metrics import Metrics
from trimline.telemetry.tracing import tracing_from_environment
from trimline.text.cues import load_lexicon
from trimline.text.tokens import Tokenizers
from trimline.text.vocabularies import load_tokenizers


def create_app(
    config: str | os.PathLike[str] | None = None, *, preset: str | None = None, upstream: str | None = None
) -> ASGIApp:
    """Return Trimline for any asyncio ASGI server. The arguments are those of `trimline serve`. Raises ConfigError."""
    path = None if config is None else os.fspath(config)
    return App(Source(path, preset, upstream), load_tokenizers())


class App:
    def __init__(
        self, source: Source, tokenizers: Tokenizers, *, log_to: int = STDOUT, observers: Sequence[Observer] = ()
    ) -> None:
        load_table()  # These two would otherwise hold up the first request.
        load_lexicon()
        self._metrics = metrics = Metrics()
        self._log = log = Log(metrics, log_to)
        self._live = live = LiveConfig(source, log, metrics)
        self._ledger = Ledger(lambda: live.current.config.store, log, metrics)
        self._tracing = tracing_from_environment()
        if self._tracing:
            observers = [*observers, self._tracing.add]
        engine = Engine(tokenizers, live.current.config.limits.cache)
        archiver = Archiver(lambda: live.current.config, log, metrics)
        self._bookkeeper = Bookkeeper(engine, log, metrics, self._ledger, archiver, observers)
        self._handler = Handler(live, engine, self._bookkeeper)

        routes = [
            Route("/healthz", _health),
            Route("/readyz", _health),  # It fails because the port closes as soon as shutdown begins.
            Route("/metrics", self._show_metrics),
            *Console(live, self._bookkeeper, self._ledger).routes,
        ]
        self._own_routes = Starlette(routes=routes, exception_handlers={ProxyError: _error}, lifespan=self._lifespan)
        self._own_paths = {route.path.rstrip("/") for route in routes}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Dispatch a request. Proxied requests skip Starlette's router and middleware, which would only slow them."""
        if scope["type"] == "lifespan":
            await self._own_routes(scope, receive, send)
        elif scope["type"] == "websocket" and "websocket.http.response" not in (scope.get("extensions") or {}):
            await send({"type": "websocket.close"})  # This server cannot answer it with a status of ours.
        elif scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/") in self._own_paths:
            await self._own_routes(scope, receive, send)
        else:
            await self._handler(scope, receive, send)

    @contextlib.asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        following = asyncio.create_task(self._live.follow())
        sweeping = asyncio.create_task(self._bookkeeper.archiver.sweep_for_ever())
        try:
            yield
        finally:
            following.cancel()
            sweeping.cancel()
            await self._handler.close()
            await self._bookkeeper.close()
            await self._ledger.close()
            self._log.close()
            if self._tracing:
                self._tracing.close()

    async def _show_metrics(self, request: Request) -> Response:
        client, authenticator = Client(request.scope, request.receive), self._live.current.authenticator
        authenticator.check_origin(client)
        authenticator.require_admin(client)
        await self._bookkeeper.settle()
        return Response(await asyncio.to_thread(self._metrics.render), media_type=CONTENT_TYPE_PLAIN_0_0_4)


async def _health(request: Request) -> Response:
    return JSONResponse({"status": "ok"})


async def _error(request: Request, error: Exception) -> Response:
    assert isinstance(error, ProxyError)
    return error.response()
