"""The ASGI application: a few routes of its own, and the proxy for everything else."""

import asyncio
import contextlib
import functools
import os
import time
from collections.abc import AsyncIterator, Sequence

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from trimline.engine import Engine
from trimline.model_table import load_table
from trimline.policy.teams import Refusal
from trimline.server.client import keys_in
from trimline.server.errors import error_response
from trimline.server.ledger.ledger import Ledger
from trimline.server.ledger.page import page_response
from trimline.server.ledger.savings import hours_since, savings
from trimline.server.ledger.setup import setup_of
from trimline.server.proxy import Observer, Proxy
from trimline.server.reload import LiveConfig, Source
from trimline.server.watch.log import STDOUT, Log
from trimline.server.watch.metrics import Metrics
from trimline.server.watch.tracing import tracing_from_environment
from trimline.text.cues import load_lexicon
from trimline.text.tokens import Tokenizers
from trimline.text.vocabularies import load_tokenizers


def create_app(
    config: str | os.PathLike[str] | None = None, *, preset: str | None = None, upstream: str | None = None
) -> ASGIApp:
    """Trimline for any asyncio ASGI server. The arguments are those of `trimline serve`. Raises ConfigError."""
    return build_app(Source(None if config is None else os.fspath(config), preset, upstream), load_tokenizers())


def build_app(
    source: Source, tokenizers: Tokenizers, *, log_to: int = STDOUT, observers: Sequence[Observer] = ()
) -> ASGIApp:
    load_table()  # these two would otherwise hold up the first request
    load_lexicon()
    metrics = Metrics()
    log = Log(metrics, log_to)
    live = LiveConfig(source, log, metrics)
    ledger = Ledger(lambda: live.current[0].store, log, metrics)
    if tracing := tracing_from_environment():
        observers = [*observers, tracing.observe]
    engine = Engine(tokenizers, live.current[0].limits.cache)
    watching = functools.partial(metrics.observe_cache, engine.cache)
    proxy = Proxy(live, engine, metrics, log, [ledger.observe, watching, *observers])

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def scrape(request: Request) -> Response:
        live.check_origin(request.scope["headers"])
        live.current[1].require_admin(keys_in(request.scope["headers"]), "/metrics")
        return Response(await asyncio.to_thread(metrics.render), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def show_page(request: Request) -> Response:
        live.check_origin(request.scope["headers"])
        return page_response()

    async def show_savings(request: Request) -> Response:
        live.check_origin(request.scope["headers"])
        config, directory = live.current
        directory.require_admin(keys_in(request.scope["headers"]), "/trimline/savings")
        hours = hours_since(request.query_params.get("since", "7d"), time.time())
        figures = await asyncio.to_thread(savings, await ledger.read(hours), hours, config)
        figures |= {"store": ledger.health(), "setup": setup_of(config)}
        return JSONResponse(figures, headers={"Cache-Control": "no-store"})

    async def refuse(request: Request, refusal: Exception) -> Response:
        assert isinstance(refusal, Refusal)
        return error_response(refusal)

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        following = asyncio.create_task(live.follow())
        try:
            yield
        finally:
            following.cancel()
            await proxy.close()
            await ledger.close()
            log.close()
            if tracing:
                tracing.close()

    routes = [
        Route("/healthz", health),
        Route("/readyz", health),  # it fails with the port, which closes as shutdown begins
        Route("/metrics", scrape),
        Route("/trimline", lambda request: RedirectResponse("trimline/")),  # relative, so it holds behind a prefix
        Route("/trimline/", show_page),
        Route("/trimline/savings", show_savings),
    ]
    own = Starlette(routes=routes, exception_handlers={Refusal: refuse}, lifespan=lifespan)
    own_paths = {None, *(route.path.rstrip("/") for route in routes)}

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        """Proxied requests skip Starlette's router and middleware, which they do not need and would pay for."""
        path = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/") if "path" in scope else None
        if scope["type"] == "websocket" and "websocket.http.response" not in (scope.get("extensions") or {}):
            await send({"type": "websocket.close"})  # this server cannot refuse with a status of ours
        else:
            await (own if path in own_paths else proxy)(scope, receive, send)

    return app
