"""The yardstick: the same libraries, forwarding a body that they do not read. Arguments: PORT UPSTREAM."""

import functools
import sys

import httpx
import uvicorn
from httpx_aiohttp import AiohttpTransport
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

if __name__ == "__main__":
    pool = AiohttpTransport(limits=httpx.Limits(max_connections=None))

    target = functools.cache(lambda path: httpx.URL(sys.argv[2] + path))

    async def forward(incoming):
        outgoing = httpx.Request("POST", target(incoming.scope["path"]), content=await incoming.body())
        return Response(await (await pool.handle_async_request(outgoing)).aread())

    uvicorn.run(
        Starlette(routes=[Route("/v1/{route:path}", forward, methods=["POST"])]),
        port=int(sys.argv[1]),
        log_level="error",
        timeout_keep_alive=600,  # or it closes the connections that wait while another proxy is measured
    )
