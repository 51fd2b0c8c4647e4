"""The ASGI application: two routes of its own, and the proxy for everything else."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from trimline.engine import Engine
from trimline.policy.models import load_table
from trimline.policy.teams import Refusal
from trimline.server.client import keys_in
from trimline.server.errors import error_response
from trimline.server.proxy import Proxy
from trimline.server.reload import LiveConfig, Source
from trimline.server.watch.log import Log
from trimline.server.watch.metrics import Metrics
from trimline.text.tokens import Tokenizers, load_tokenizers


def create_app(
    config: str | os.PathLike[str] | None = None, *, preset: str | None = None, upstream: str | None = None
) -> ASGIApp:
    """Trimline for any asyncio ASGI server. The arguments are those of `trimline serve`. Raises ConfigError."""
    return build_app(Source(None if config is None else os.fspath(config), preset, upstream), load_tokenizers())


def build_app(source: Source, tokenizers: Tokenizers) -> ASGIApp:
    load_table()
    metrics = Metrics()
    log = Log(metrics)
    live = LiveConfig(source, log, metrics)
    proxy = Proxy(live, Engine(tokenizers, live.current[0].limits.cache), metrics, log)

    async def health(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def scrape(request: Request) -> Response:
        try:
            live.current[1].require_admin(keys_in(request.scope["headers"]))
        except Refusal as refusal:
            return error_response(refusal)
        return Response(await asyncio.to_thread(metrics.render), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @contextlib.asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[None]:
        following = asyncio.create_task(live.follow())
        try:
            yield
        finally:
            following.cancel()
            await proxy.close()
            log.close()

    own = Starlette(routes=[Route("/healthz", health), Route("/metrics", scrape)], lifespan=lifespan)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        """Proxied requests skip Starlette's router and middleware, which they do not need and would pay for."""
        path = scope["path"].removeprefix(scope.get("root_path", "")) if "path" in scope else None
        if scope["type"] == "websocket" and "websocket.http.response" not in (scope.get("extensions") or {}):
            await send({"type": "websocket.close"})  # this server cannot refuse with a status of ours
        else:
            await (own if path in (None, "/healthz", "/metrics") else proxy)(scope, receive, send)

    return app
