import asyncio
import gzip
import io
import json
import socket

import aiohttp
import openai
import pytest
from aiohttp import web

from tests.support.messages import chatter, user
from tests.support.servers import CHAT, HELLO, completion, event, eventually, free_port, open_stream, with_policy


async def test_an_unchanged_request_is_forwarded_byte_for_byte(serve, upstream):
    body = b'{ "messages" : [ {"role":"user", "content":"\\ud55c"} ],\n "temperature": 1.10, "x": 1e400 }'
    reply = await (await serve()).chat(body, headers={"X-Custom": "1", "X-Trimline-Mode": "enforce"})
    assert reply.headers["X-Trimline-Outcome"] == "unchanged"
    assert upstream.seen[0].body == body
    assert upstream.seen[0].headers["X-Custom"] == "1" and "X-Trimline-Mode" not in upstream.seen[0].headers


@pytest.mark.parametrize("status", [400, 429, 503, 307])
async def test_status_headers_and_body_are_the_upstreams_and_nothing_is_retried(serve, upstream, status):
    async def refuse(request, body):
        headers = [("Retry-After", "7"), ("Location", "/elsewhere"), ("X-Twice", "a"), ("X-Twice", "b")]
        return web.Response(status=status, body=b"not even JSON", headers=headers)

    upstream.handler = refuse
    reply = await (await serve()).chat(HELLO | {"stream": status != 400})
    assert (reply.status, reply.body, reply.headers["Retry-After"]) == (status, b"not even JSON", "7")
    assert reply.headers.getall("X-Twice") == ["a", "b"] and len(reply.headers.getall("Date")) == 1
    assert len(upstream.seen) == 1


async def test_a_compressed_answer_keeps_its_bytes_and_its_usage_is_read(serve, upstream):
    packed = gzip.compress(json.dumps(completion()).encode())

    async def answer(request, body):
        return web.Response(body=packed, headers={"Content-Encoding": "gzip", "Keep-Alive": "timeout=1"})

    upstream.handler = answer
    proxy = await serve()
    reply = await proxy.chat()
    assert (reply.body, reply.headers["Content-Encoding"]) == (packed, "gzip") and "Keep-Alive" not in reply.headers
    assert (await eventually(proxy.log))[0]["usage"] == {"prompt": 70, "cached": 64, "completion": 5}


async def test_each_chunk_arrives_before_the_next_is_sent_even_half_a_character(serve, upstream):
    whole = 'data: {"content": "한\u2028글"}\n\ndata: [DONE]\n\n'.encode()
    chunks, arrived = [whole[:20], whole[20:23], whole[23:]], asyncio.Queue()

    async def lockstep(request, body):
        response = await open_stream(request)
        for chunk in chunks:
            await response.write(chunk)
            await arrived.get()
        return response

    upstream.handler = lockstep
    proxy = await serve()
    async with proxy.http.post(proxy.url + CHAT, json=HELLO) as response:
        assert response.headers["X-Accel-Buffering"] == "no"
        for chunk in chunks:
            assert await response.content.readexactly(len(chunk)) == chunk
            arrived.put_nowait(None)
        assert await response.read() == b""


@pytest.mark.parametrize("stage", ["before the headers", "before the first token", "midway", "during the summary"])
async def test_a_client_that_hangs_up_stops_the_upstream_call(serve, upstream, stage):
    async def endless(request, body):
        if stage in ("before the first token", "midway"):
            response = await open_stream(request)
            await response.write(event(content="a") * (stage == "midway"))
        await asyncio.Future()

    upstream.handler = endless
    proxy = await serve(with_policy("summarize_beyond: 4, summary: {model: m, timeout: 1m}"))
    call = asyncio.create_task(proxy.chat(chatter(9) if stage == "during the summary" else HELLO))
    await eventually(lambda: upstream.seen)
    call.cancel()
    await eventually(lambda: not upstream.active)
    assert (await eventually(proxy.log))[0]["error"] == "client_hung_up"
    assert len(upstream.seen) == 1 and await proxy.idle()


@pytest.mark.parametrize("path", [CHAT, "/v1/files"])
async def test_half_a_body_is_never_forwarded_as_a_whole_one(serve, upstream, path):
    proxy = await serve()
    _, writer = await asyncio.open_connection("127.0.0.1", proxy.port)
    writer.write(f"POST {path} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{{}}\r\n".encode())
    await eventually(lambda: proxy.metric("in_flight"))
    writer.close()
    await eventually(proxy.idle)
    await eventually(lambda: not upstream.active)
    assert upstream.seen == []


@pytest.mark.parametrize("fault", ["reset", "reset inside an event", "silence"])
async def test_a_stream_that_breaks_never_looks_finished(serve, upstream, fault):
    async def breaking(request, body):
        response = await open_stream(request)
        await response.write(event(content="a") + b'data: {"id' * (fault == "reset inside an event"))
        await asyncio.sleep(60 if fault == "silence" else 0.05)
        request.transport.abort()
        return response

    upstream.handler = breaking
    proxy = await serve("upstream: {url: '${UPSTREAM}', timeouts: {read: 500ms}}")
    with pytest.raises(aiohttp.ClientPayloadError):
        await proxy.chat()
    with pytest.raises(Exception, match=r"Trimline: The upstream|incomplete|Connection error"):
        async for _ in await proxy.openai().chat.completions.create(**HELLO, stream=True):
            pass


@pytest.mark.parametrize("finished", [True, False])
async def test_a_stream_ended_by_closing_is_whole_only_with_its_done(serve, finished):
    sent = event(content="a") + b"data: [DONE]\n\n" * finished

    async def old_server(reader, writer):
        await reader.readuntil(b"}]}")
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + sent)
        writer.close()

    async with await asyncio.start_server(old_server, "127.0.0.1") as server:
        proxy = await serve(f"upstream: http://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        if finished:
            assert (await proxy.chat()).body == sent
        else:
            with pytest.raises(aiohttp.ClientPayloadError):
                await proxy.chat()


async def test_an_unreachable_upstream_is_502_in_openais_shape(serve):
    proxy = await serve(f"upstream: http://127.0.0.1:{free_port()}/v1")
    with pytest.raises(openai.InternalServerError) as caught:
        await proxy.openai().chat.completions.create(**HELLO)
    assert (caught.value.status_code, caught.value.code) == (502, "upstream_unreachable")
    assert caught.value.response.headers["X-Trimline-Outcome"] == "unchanged"


async def test_a_silent_upstream_is_504(serve, upstream):
    upstream.handler = lambda request, body: asyncio.Future()
    proxy = await serve("upstream: {url: '${UPSTREAM}', timeouts: {read: 200ms}}")
    assert (await proxy.chat()).code == (504, "upstream_timeout")
    await eventually(lambda: not upstream.active)


@pytest.mark.parametrize(("method", "path"), [("POST", CHAT), ("GET", "/v1/models")])
async def test_a_reused_connection_that_closes_is_502_and_is_not_retried(serve, upstream, method, path):
    async def close_the_second(request, body):
        if len(upstream.seen) == 2:
            request.transport.close()
        return web.json_response({})

    upstream.handler = close_the_second
    proxy = await serve()
    assert [(await proxy.request(method, path, json=HELLO)).status for _ in range(3)] == [200, 502, 200]
    assert len(upstream.seen) == 3


async def test_no_cookie_or_credential_passes_to_the_next_caller(serve, upstream):
    async def set_cookie(request, body):
        return web.json_response({}, headers={"Set-Cookie": "session=alice"})

    upstream.handler = set_cookie
    proxy = await serve("", "--upstream", upstream.url.replace("127.0.0.1", "localhost"))
    assert (await proxy.chat(key="alice")).headers["Set-Cookie"] == "session=alice"
    await proxy.chat()
    assert "Cookie" not in upstream.seen[1].headers and "Authorization" not in upstream.seen[1].headers


async def test_other_routes_pass_through_whatever_their_size(serve, upstream):
    proxy = await serve(with_policy("keep_last: 1") + "limits: {max_body: 1 kB}")
    upload = bytes(range(256)) * 8000
    await proxy.request("POST", "/v1/files?purpose=a%20b", data=upload)
    await proxy.request("DELETE", "/v1/files/a%2Fb")
    await proxy.request("GET", CHAT)
    assert [(seen.method, seen.target, seen.body) for seen in upstream.seen] == [
        ("POST", "/v1/files?purpose=a%20b", upload),
        ("DELETE", "/v1/files/a%2Fb", b""),
        ("GET", CHAT, b""),
    ]
    assert upstream.seen[0].headers["Content-Length"] == str(len(upload))


async def test_a_client_that_offers_http2_as_javas_does_keeps_its_body(serve, upstream):
    proxy = await serve()
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    async with aiohttp.ClientSession(headers=offer) as java:
        for _ in range(2):
            async with java.post(proxy.url + CHAT, json=HELLO) as response:
                assert await response.json() == completion()
    assert upstream.seen[1].json == HELLO and "HTTP2-Settings" not in upstream.seen[1].headers


@pytest.mark.parametrize("path", [CHAT, "/v1/files"])
async def test_an_upstream_that_stops_reading_a_large_body_is_504(serve, path):
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        proxy = await serve(f"upstream: {{url: '{url}', timeouts: {{connect: 300ms, read: 300ms}}}}")
        reply = await proxy.chat(io.BytesIO(b'"%b"' % (b"x" * 30_000_000)), path)
    assert reply.code == (504, "upstream_timeout")


async def test_a_compressed_request_is_rewritten_or_else_left_as_it_came(serve, upstream):
    proxy = await serve(with_policy("keep_last: 1"))
    long, short = (
        gzip.compress(json.dumps({"messages": m}).encode()) for m in ([*chatter(5), user("Hi")], [user("Hi")])
    )
    for body, encoding in ((long, "gzip"), (short, "GZIP"), (b"opaque", "br")):
        reply = await proxy.chat(body, headers={"Content-Encoding": encoding})
    assert len(upstream.seen[0].json["messages"]) == 1 and "Content-Encoding" not in upstream.seen[0].headers
    assert (upstream.seen[1].body, upstream.seen[1].headers["Content-Encoding"]) == (short, "GZIP")
    assert (upstream.seen[2].body, reply.headers["X-Trimline-Reason"]) == (b"opaque", "unknown_encoding")


async def test_bad_input_gets_an_error_that_names_the_cause(serve, upstream):
    async def chunked():
        for _ in range(20):
            yield b" " * 10_000

    proxy = await serve("limits: {max_body: 100 kB}")
    gzipped = {"Content-Encoding": "gzip"}
    for body, headers, status, cause in [
        (b"", {}, 400, "not valid JSON"),
        (b'{"messages": [}', {}, 400, "line 1 column 15"),
        (b'{"messages": [{"role": "user", "content": "\xff"}]}', {}, 400, "UTF-8"),
        (b'{"user": "\x96", "messages": []}', {}, 400, "UTF-8"),
        (b'{"messages": [], "x": ' + b"[" * 5000 + b"]" * 5000 + b"}", {}, 400, "nests more than 200"),
        (b" " * 200_000, {}, 413, "102,400 bytes"),
        (chunked(), {}, 413, "102,400 bytes"),
        (gzip.compress(b" " * 10**7), gzipped, 413, "after decompression"),
        (gzip.compress(b"{}" * 99)[:-9], gzipped, 400, "cut short"),
        (HELLO, {"X-Trimline-Mode": "of"}, 400, "shadow or off"),
    ]:
        reply = await proxy.chat(body, headers=headers)
        assert reply.status == status and cause in reply.json["error"]["message"]
    assert upstream.seen == []


async def test_json_of_an_unknown_shape_is_forwarded_unchanged(serve, upstream):
    proxy = await serve(with_policy("keep_last: 1"))
    bodies = [b"[]", b'{"prompt": "x"}', b'{"messages": "x"}', b'{"messages": [1]}', b'{"messages": [{"role": "x"}]}']
    assert {(await proxy.chat(body)).headers["X-Trimline-Reason"] for body in bodies} == {"unknown_shape"}
    assert [seen.body for seen in upstream.seen] == bodies


async def test_past_the_limit_in_flight_the_answer_is_503_with_retry_after(serve, upstream):
    release = asyncio.Event()

    async def held(request, body):
        await release.wait()
        return web.json_response({})

    upstream.handler = held
    proxy = await serve("limits: {max_in_flight: 2}")
    waiting = asyncio.gather(proxy.chat(), proxy.chat())
    await eventually(lambda: upstream.active == 2)
    refused = await proxy.chat()
    assert (refused.code, refused.headers["Retry-After"]) == ((503, "overloaded"), "1")
    assert (await proxy.request("GET", "/healthz")).status == 200
    release.set()
    assert [reply.status for reply in [*await waiting, await proxy.chat()]] == [200] * 3


async def test_hundreds_of_streams_are_open_at_once_and_none_is_mixed_up(serve, upstream):
    everyone = asyncio.Barrier(300)

    async def own_number(request, body):
        response = await open_stream(request)
        await everyone.wait()
        await response.write(event(content=json.loads(body)["user"]))
        return response

    upstream.handler = own_number
    proxy = await serve()
    replies = await asyncio.gather(*(proxy.chat(HELLO | {"user": str(n)}) for n in range(300)))
    assert [reply.body for reply in replies] == [event(content=str(n)) for n in range(300)]


async def test_a_reader_that_stops_holds_up_its_upstream(serve, upstream):
    held_up = asyncio.get_running_loop().create_future()

    async def flood(request, body):
        response = await open_stream(request)
        try:
            for _ in range(3000):
                await asyncio.wait_for(response.write(b"x" * 65536), 1)
        except TimeoutError:
            held_up.set_result(True)
        else:
            held_up.set_result(False)
        return response

    upstream.handler = flood
    proxy = await serve()
    async with proxy.http.post(proxy.url + CHAT, json=HELLO):
        assert await held_up
