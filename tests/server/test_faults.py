"""Faults under load. Each request gets its own answer or a clear error, nothing leaks, and the next one succeeds."""

import asyncio
import contextlib
import itertools
import json
import random
import signal
import sqlite3
from collections import Counter

import aiohttp
import psutil
import pytest
from aiohttp import web

from tests.support.messages import chatter, user
from tests.support.servers import CHAT, completion, event, eventually, open_stream, with_policy

CUTTING = with_policy("keep_last: 2, summarize_beyond: 4")
SUMMARIZING = with_policy("keep_last: 2, summarize_beyond: 4, summary: {model: writer}")
DONE = b"data: [DONE]\n\n"
NUMBERS = itertools.count()


async def numbered_stream(request, body):
    body = json.loads(body)
    if body["model"] == "writer":
        return web.json_response(completion("They talked."))
    response = await open_stream(request)
    for _ in range(3):
        await response.write(event(content=body["user"]))
        await asyncio.sleep(0.003)
    await response.write(DONE)
    return response


async def one_call(proxy):
    """How it ended. A wrong or mixed-up answer fails the test."""
    number = str(next(NUMBERS))
    messages = [*chatter(5, start=int(number)), user("Go on.")]
    try:
        reply = await proxy.chat({"model": "gpt-4o", "user": number, "messages": messages})
    except aiohttp.ClientError:
        return "broken"
    if reply.status != 200:
        return reply.code[1]
    assert reply.body == event(content=number) * 3 + DONE
    return reply.headers.get("X-Trimline-Reason", "ok")


@contextlib.asynccontextmanager
async def load(proxy, upstream, call=one_call):
    endings, running = Counter(), True

    async def caller():
        for _ in range(3000):
            if running:
                ending = await call(proxy)
                endings[ending] += 1

    callers = asyncio.gather(*(caller() for _ in range(16)))
    try:
        await eventually(lambda: endings["ok"] > 20 or callers.done())
        yield endings
    finally:
        running = False
        await callers
    await eventually(proxy.idle)
    await eventually(lambda: not upstream.active)
    upstream.handler = numbered_stream
    assert await one_call(proxy) in ("ok", "store_unavailable")


async def more(endings, kind):
    """Waits until ten more calls have ended this way."""
    already = endings[kind]
    await eventually(lambda: endings[kind] >= already + 10)


async def assert_no_connection_is_left(proxy):
    await proxy.http.close()
    process = psutil.Process(proxy.process.pid)
    await eventually(lambda: [c.status for c in process.net_connections("tcp")] == ["LISTEN"])


@pytest.fixture(autouse=True)
def numbered(upstream):
    upstream.handler = numbered_stream


async def test_the_upstream_resets_stalls_closes_idle_connections_and_restarts(serve, upstream):
    chance = random.Random(1)

    async def unreliable(request, body):
        fault = chance.choice(["reset", "reset midway", "stall", "close when idle", None, None])
        if fault == "reset midway":
            await (await open_stream(request)).write(event(content="x"))
        if fault == "stall":
            await asyncio.Future()
        if fault in ("reset", "reset midway"):
            request.transport.abort()
            return web.Response()
        response = await numbered_stream(request, body)
        if fault:
            await response.write_eof()
            request.transport.close()
        return response

    proxy = await serve(CUTTING + "upstream: {url: '${UPSTREAM}', timeouts: {read: 300ms}}")
    async with load(proxy, upstream) as endings:
        upstream.handler = unreliable
        for kind in ("upstream_broke_off", "upstream_timeout", "broken"):
            await more(endings, kind)
        upstream.handler = numbered_stream
        await upstream.stop()
        await more(endings, "upstream_unreachable")
        await upstream.start()
        await more(endings, "ok")
    assert set(endings) == {"ok", "broken", "upstream_broke_off", "upstream_timeout", "upstream_unreachable"}
    await assert_no_connection_is_left(proxy)


async def test_clients_hang_up_at_random(serve, upstream):
    chance = random.Random(2)

    async def impatient(proxy):
        try:
            return await asyncio.wait_for(one_call(proxy), chance.choice([30, chance.uniform(0, 0.05)]))
        except TimeoutError:
            return "hung up"

    proxy = await serve(SUMMARIZING)
    async with load(proxy, upstream, impatient) as endings:
        await eventually(lambda: endings["hung up"] > 150)
    assert set(endings) <= {"ok", "hung up", "store_unavailable"}
    await assert_no_connection_is_left(proxy)


@pytest.mark.parametrize("fault", ["killed", "frozen"])
async def test_redis_fails_and_comes_back(serve, upstream, start_redis, fault):
    redis = await start_redis()
    proxy = await serve(SUMMARIZING + f"store: {redis.url}")
    async with load(proxy, upstream) as endings:
        redis.kill() if fault == "killed" else redis.process.send_signal(signal.SIGSTOP)
        await more(endings, "store_unavailable")
        await redis.start() if fault == "killed" else redis.process.send_signal(signal.SIGCONT)
        await more(endings, "ok")
    assert set(endings) == {"ok", "store_unavailable"}


async def test_the_sqlite_file_cannot_be_written_for_a_while(serve, upstream, tmp_path):
    proxy = await serve(SUMMARIZING + f"store: {tmp_path}/s.db")
    async with load(proxy, upstream) as endings:
        with contextlib.closing(sqlite3.connect(tmp_path / "s.db", timeout=20)) as other:
            other.execute("BEGIN EXCLUSIVE")
            await more(endings, "store_unavailable")
        await more(endings, "ok")
    assert set(endings) == {"ok", "store_unavailable"}


async def test_a_reload_drops_no_request(serve, upstream):
    proxy = await serve(CUTTING)
    async with load(proxy, upstream) as endings:
        for text, logged in (("nonsense: [", "config_reload_failed"), ("upstream: ${UPSTREAM}", "config_reloaded")):
            proxy.config.write_text(text)
            await eventually(lambda logged=logged: logged in proxy.stdout.read_text())
        await more(endings, "ok")
    assert set(endings) == {"ok"}


async def test_a_killed_worker_is_replaced_even_while_the_file_is_bad(serve, upstream):
    proxy = await serve(SUMMARIZING, "--workers", "2")

    def workers():
        return {child for child in psutil.Process(proxy.process.pid).children() if "spawn_main" in str(child.cmdline())}

    def refusals():
        return proxy.stdout.read_text().count("config_reload_failed")

    async with load(proxy, upstream) as endings:
        proxy.config.write_text("nonsense: [")
        await eventually(lambda: refusals() == 2)
        victim = workers().pop()
        victim.kill()
        await eventually(lambda: refusals() == 3)
        await more(endings, "ok")
    assert len(workers()) == 2 and victim not in workers()
    assert set(endings) <= {"ok", "broken", "store_unavailable"}


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_sigterm_lets_a_stream_finish_within_the_grace_and_breaks_one_that_does_not(serve, upstream, workers):
    finish = asyncio.Event()

    async def held(request, body):
        response = await open_stream(request)
        await (finish.wait() if b"finite" in body else asyncio.Future())
        await response.write(DONE)
        return response

    upstream.handler = held
    proxy = await serve("limits: {shutdown_grace: 3s}", "--workers", workers)
    finite, endless = [await proxy.http.post(proxy.url + CHAT, json={"messages": [user(w)]}) for w in ("finite", "x")]
    proxy.process.terminate()
    await asyncio.sleep(0.8)
    finish.set()
    assert await finite.read() == DONE
    with pytest.raises(aiohttp.ClientPayloadError):
        await endless.read()
    await eventually(lambda: proxy.process.poll() is not None)
    assert sorted(line.get("error", "") for line in proxy.log()) == ["", "cancelled"]
