"""What a user would meet if Trimline left uvicorn as it comes."""

import asyncio

import aiohttp
import psutil
import pytest

from tests.support.servers import event, eventually, open_stream

OFFERS_HTTP2 = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}


def complaints(proxy):
    return [line for line in proxy.stderr.read_text().splitlines() if line.startswith(("WARNING", "ERROR"))]


async def test_a_client_that_offered_http2_does_not_hold_up_a_shutdown(serve):
    proxy = await serve("limits: {shutdown_grace: 300s}")
    await proxy.http.close()  # the offer counts only on a new connection
    async with aiohttp.request("GET", f"{proxy.url}/healthz", headers=OFFERS_HTTP2) as reply:
        assert reply.status == 200
    proxy.process.terminate()
    await eventually(lambda: proxy.process.poll() is not None)


async def test_a_stalled_worker_does_not_keep_sigterm_from_the_others(serve):
    proxy = await serve("", "--workers", "2")
    children = psutil.Process(proxy.process.pid).children()
    stalled, sound = [child for child in children if "spawn_main" in str(child.cmdline())]
    stalled.suspend()
    await asyncio.sleep(1)  # so that the supervisor's next health check has begun
    proxy.process.terminate()

    def has_ended():
        try:
            return sound.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    await eventually(has_ended)


@pytest.mark.parametrize("protocol", ["h2c", "websocket"])
async def test_a_declined_upgrade_leaves_no_warning(serve, protocol):
    proxy = await serve()
    headers = {"Connection": "Upgrade", "Upgrade": protocol}
    async with aiohttp.request("GET", f"{proxy.url}/healthz", headers=headers) as reply:
        assert reply.status == 200
    assert complaints(proxy) == []


async def test_a_stream_that_the_upstream_breaks_is_not_logged_as_a_fault_of_the_application(serve, upstream):
    async def broken(request, body):
        response = await open_stream(request)
        await response.write(event(content="x"))
        request.transport.close()
        return response

    upstream.handler = broken
    proxy = await serve()
    with pytest.raises(aiohttp.ClientPayloadError):
        await proxy.chat()
    assert complaints(proxy) == []
