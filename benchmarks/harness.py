"""A mock upstream and proxy processes, all on loopback."""

import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from typing import NamedTuple

import aiohttp
import psutil
from aiohttp import web

TRIMLINE = f"{sys.executable} -m trimline serve --port {{port}} --upstream {{upstream}}/v1"
CHAT = "/v1/chat/completions"
REPLY = json.dumps(
    {
        "id": "c",
        "object": "chat.completion",
        "created": 1,
        "model": "gpt-4o",
        "choices": [{"index": 0, "message": {"role": "assistant", "content": "ok"}, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2},
    }
).encode()


class Proxy(NamedTuple):
    url: str
    process: psutil.Process
    ready_seconds: float

    @property
    def megabytes(self):
        return self.process.memory_info().rss / 2**20


async def answer(request):
    while await request.content.readany():
        pass
    return web.Response(body=REPLY, content_type="application/json")


@contextlib.asynccontextmanager
async def upstream(handler=answer):
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True, access_log=None), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def client():
    headers = {"Authorization": "Bearer sk-test", "Content-Type": "application/json"}
    return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), headers=headers)


@contextlib.asynccontextmanager
async def proxy(command, upstream_url):
    """Runs `command` with {port} and {upstream} filled in, and waits until it answers."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    line, url = command.format(port=port, upstream=upstream_url), f"http://127.0.0.1:{port}"
    started = time.perf_counter()
    quiet = subprocess.DEVNULL
    state = tempfile.TemporaryDirectory()  # made-up traffic stays out of the real ledger
    env = os.environ | {"XDG_STATE_HOME": state.name}
    process = subprocess.Popen(f"exec {line}", shell=True, stdout=quiet, stderr=quiet, env=env, start_new_session=True)
    try:
        async with client() as http, asyncio.timeout(300):
            while True:
                if process.poll() is not None:
                    raise SystemExit(f"It did not start: {line}")
                with contextlib.suppress(aiohttp.ClientError):
                    async with http.get(f"{url}/healthz"):
                        break
                await asyncio.sleep(0.02)
        yield Proxy(url, psutil.Process(process.pid), time.perf_counter() - started)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        state.cleanup()


async def timed(http, url, body, path=CHAT):
    """Milliseconds."""
    started = time.perf_counter()
    async with http.post(url + path, data=body) as response:
        await response.read()
    if response.status != 200 or response.headers.get("X-Trimline-Outcome") == "fallback":
        raise SystemExit(f"Status {response.status}, reason {response.headers.get('X-Trimline-Reason')}")
    return (time.perf_counter() - started) * 1000


async def memory_readings(http, proxy, body_for, requests=100_000, batch=10_000):
    """Sends `body_for(number)` for each number, eight at a time, and returns the proxy's megabytes after each batch."""

    async def send(numbers):
        for number in numbers:
            await timed(http, proxy.url, body_for(number))

    readings = []
    for start in range(0, requests, batch):
        numbers = iter(range(start, start + batch))
        await asyncio.gather(*(send(numbers) for _ in range(8)))
        readings.append(proxy.megabytes)
        print(f"{start + batch:7} requests {readings[-1]:6.1f} MB", flush=True)
    return readings


def body_of(messages, **fields):
    return json.dumps({"model": "gpt-4o", "messages": messages, **fields}).encode()


def conclude(targets):
    """`targets` maps a statement to whether it held."""
    for statement, held in targets.items():
        print("met   " if held else "MISSED", statement)
    sys.exit(not all(targets.values()))
