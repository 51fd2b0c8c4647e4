"""The yardstick: the same libraries, forwarding a body that they do not read. Arguments: PORT UPSTREAM."""

import sys

import httpx
import uvicorn
from httpx_aiohttp import AiohttpTransport
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from benchmarks.harness import CHAT

if __name__ == "__main__":
    target, pool = httpx.URL(sys.argv[2] + CHAT), AiohttpTransport(limits=httpx.Limits(max_connections=None))

    async def forward(incoming):
        outgoing = httpx.Request("POST", target, content=await incoming.body())
        return Response(await (await pool.handle_async_request(outgoing)).aread())

    uvicorn.run(Starlette(routes=[Route(CHAT, forward, methods=["POST"])]), port=int(sys.argv[1]), log_level="error")
