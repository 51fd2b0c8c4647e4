import asyncio
import socket

import aiohttp
import psutil
import pytest
from aiohttp import web

from tests.support.servers import completion, eventually


def refused(proxy):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", int(proxy.port))) != 0


def workers_of(proxy):
    return [child for child in psutil.Process(proxy.process.pid).children() if "spawn_main" in str(child.cmdline())]


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_readyz_is_open_and_the_port_closes_while_requests_finish(serve, upstream, workers):
    finish = asyncio.Event()

    async def held(request, body):
        await finish.wait()
        return web.json_response(completion())

    upstream.handler = held
    proxy = await serve("admin_key: admin", "--workers", workers)
    assert (await proxy.request("GET", "/readyz")).status == 200 and not upstream.seen
    open_request = asyncio.create_task(proxy.chat())
    await eventually(lambda: upstream.active)
    proxy.process.terminate()
    await eventually(lambda: refused(proxy))
    finish.set()
    assert (await open_request).status == 200


async def test_a_dead_worker_is_replaced_with_a_warning_and_a_stalled_one_is_given_time(serve):
    proxy = await serve("", "--workers", "2")
    stalled, dead = workers_of(proxy)
    stalled.suspend()
    dead.kill()
    await eventually(lambda: f"Worker {dead.pid} ended with status -9" in proxy.stderr.read_text())
    async with aiohttp.request("GET", f"{proxy.url}/readyz") as reply:  # a kept connection may lead to the stalled one
        assert reply.status == 200 and stalled in workers_of(proxy)


async def test_workers_stop_when_their_supervisor_is_killed(serve):
    proxy = await serve("", "--workers", "2")
    assert len(workers_of(proxy)) == 2
    proxy.process.kill()
    await eventually(lambda: refused(proxy), 60)
