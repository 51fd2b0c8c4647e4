import asyncio
import gzip
import json
import threading
import zlib

import aiohttp
import pytest
from aiohttp import web

from tests.support.messages import body_of, chatter, user
from tests.support.servers import CHAT, HELLO, completion, eventually
from trimline.cli.main import main
from trimline.config.load import ConfigError, parse_config
from trimline.engine.executors import Executors, Stopwatch

SECRET = "Zq81hushhushHUSH"


@pytest.fixture
async def raw_upstream():
    """Answers with these bytes, and closes."""
    servers = []

    async def start(*pieces):
        async def answer(reader, writer):
            await reader.readuntil(b"}]}")
            for piece in pieces:
                writer.write(piece)
                await writer.drain()
                await asyncio.sleep(0.05)
            writer.close()

        servers.append(await asyncio.start_server(answer, "127.0.0.1", 0))
        return f"upstream: http://127.0.0.1:{servers[-1].sockets[0].getsockname()[1]}/v1"

    yield start
    for server in servers:
        server.close()


async def test_a_malformed_chunk_ends_the_answer(serve, raw_upstream):
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    proxy = await serve(await raw_upstream(head + b"9\r\ndata: 1\n\n\r\n", b"zz\r\nqq"))
    with pytest.raises(aiohttp.ClientPayloadError):
        await proxy.chat()


async def test_a_status_that_http_lacks_is_a_502(serve, raw_upstream):
    proxy = await serve(await raw_upstream(b"HTTP/1.1 999 What\r\ncontent-length: 0\r\n\r\n"))
    assert (await proxy.chat()).code == (502, "upstream_broke_off")


async def test_odd_but_sound_requests_and_answers_pass(serve, upstream):
    async def many_headers(request, body):
        return web.json_response(completion(), headers={"Long": "x" * 9000, **{f"H{n}": "1" for n in range(140)}})

    upstream.handler, proxy = many_headers, await serve("admin_key: admin")
    deflated = zlib.compress(json.dumps(HELLO | {"model": "m\u009b\u202e"}).encode(), wbits=-15)
    options = {
        "data": deflated,
        "headers": {"Content-Encoding": "deflate"},
        "max_field_size": 10**4,
        "max_headers": 200,
    }
    reply = await proxy.request("POST", CHAT, **options)
    assert (reply.status, len(reply.headers["Long"]), reply.headers["X-Trimline-Outcome"]) == (200, 9000, "unchanged")
    assert (await eventually(proxy.log))[0]["model"] == "m\u009b\u202e" and proxy.stdout.read_bytes().isascii()
    reply = await proxy.request("GET", "/metrics/", headers={"Authorization": "Bearer admin"})
    assert b"trimline_requests" in reply.body and len(upstream.seen) == 1


def test_json_output_holds_no_control_character(tmp_path, capsys):
    (tmp_path / "r.json").write_bytes(body_of([user("a\u009b2J\u202e")]))
    assert main(["explain", str(tmp_path / "r.json"), "--json"]) == 0
    assert (out := capsys.readouterr().out).isascii() and json.loads(out)["forwarded"] == [user("a\u009b2J\u202e")]


async def test_no_reload_falls_back_to_echo_or_opens_the_metrics(serve, upstream):
    proxy = await serve("admin_key: admin")
    for count, text in enumerate(["# nothing yet\n", "admin_key: admin\n", "upstream: ${UPSTREAM}\n"], 1):
        proxy.config.write_text(text)
        await eventually(lambda count=count: len(proxy.log("config_reload_failed")) == count)
    assert (await proxy.chat()).json == completion() and (await proxy.request("GET", "/metrics")).status == 401


@pytest.mark.parametrize(
    "text",
    [
        f"upstream: {{url: 'http://a', api_key:{SECRET}}}",
        f"upstream: {{url: 'http://a', sk-{SECRET}}}",
        f"upstream: {{url: 'http://a', headers: {{x-api-key:{SECRET}}}}}",
        f"teams: {{a: {{keys:{SECRET}}}}}",
        f"teams: {{a:{SECRET}}}",
        f"admin_key: *{SECRET}",
        f"admin_key: !{SECRET}!x y",
    ],
)
def test_no_error_quotes_what_may_be_a_secret(text):
    with pytest.raises(ConfigError) as error:
        parse_config(text.encode(), "file")
    assert "hush" not in str(error.value) and str(error.value).startswith("file:1: ")


async def test_past_the_bytes_in_flight_large_bodies_get_503_and_small_ones_pass(serve, upstream):
    release = asyncio.Event()

    async def hold(request, body):
        await (release.wait() if len(body) > 10**5 else asyncio.sleep(0))
        return web.json_response(completion())

    upstream.handler, proxy = hold, await serve("limits: {max_bytes_in_flight: 1 MB}")
    large = body_of([user("word " * 140_000)])
    first = asyncio.create_task(proxy.chat(large))
    await eventually(lambda: upstream.seen)
    zipped = await proxy.chat(gzip.compress(large), headers={"Content-Encoding": "gzip"})
    assert zipped.code == (await proxy.chat(large)).code == (503, "overloaded") and (await proxy.chat()).status == 200
    release.set()
    assert (await first).status == (await proxy.chat(large)).status == 200


async def test_huge_requests_hold_up_only_each_other_and_waiting_is_not_on_the_clock():
    executors, release, clocks = Executors(), threading.Event(), [Stopwatch(30), Stopwatch(30)]
    first = asyncio.create_task(executors.run(lambda budget: release.wait(20), 10**7, clocks[0]))
    second = asyncio.create_task(executors.run(lambda budget: "huge", 10**7, clocks[1]))
    assert await executors.run(lambda budget: "ordinary", 10**5, Stopwatch(30)) == "ordinary"
    await eventually(lambda: not clocks[1].spent and not second.done())
    release.set()
    assert (await first, await second) == (True, "huge")
    executors.close()


async def test_hits_and_misses_are_counted(serve):
    proxy = await serve()
    for turns in (100, 101, 102):
        await proxy.chat([*chatter(turns), user("So?")])
    await eventually(lambda: len(proxy.log()) == 3)
    assert [await proxy.metric("cache_lookups_total", result=result) for result in ("miss", "hit")] == [1, 2]
