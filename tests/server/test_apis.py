"""Responses and Messages through the proxy, with the providers' own clients."""

import asyncio
import json
import socket

import aiohttp
import anthropic
import openai
import pytest
import uvicorn
from aiohttp import web

from tests.support.messages import chatter, user
from tests.support.servers import CHAT, completion, eventually, open_stream, with_policy
from trimline import create_app
from trimline.server.encodings import zstd
from trimline.server.outgoing import target

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
HISTORY = [*chatter(20), user("안녕")]
ASKED = {
    MESSAGES: {"model": "claude-opus-5-5", "max_tokens": 99, "messages": HISTORY},
    RESPONSES: {"model": "gpt-4o", "input": HISTORY},
}
SHORT = with_policy("keep_last: 3")
LENT = "teams: {a: {keys: [team-key], upstream: {url: '${UPSTREAM}', api_key: provider-key}}}"


def claude(proxy):
    return anthropic.AsyncAnthropic(base_url=proxy.url, api_key="sk-caller", max_retries=0)


async def test_the_anthropic_client_streams_counts_and_is_metered(serve):
    proxy = await serve(SHORT + "upstream: echo")
    client = claude(proxy)
    whole = await client.messages.create(**ASKED[MESSAGES])
    async with client.messages.stream(**ASKED[MESSAGES]) as stream:
        streamed = await stream.get_final_message()
    counted = await client.messages.count_tokens(model="claude-opus-5-5", messages=HISTORY)
    assert streamed.content[0].text == whole.content[0].text and len(json.loads(whole.content[0].text)) == 3
    await eventually(lambda: len(proxy.log()) == 3)
    usage = {"prompt": counted.input_tokens, "cached": 0, "completion": whole.usage.output_tokens}
    assert [line.get("usage") for line in proxy.log()] == [usage, usage, None]


async def test_the_openai_client_streams_counts_and_is_metered(serve):
    proxy = await serve(SHORT + "upstream: echo")
    client = proxy.openai()
    whole = await client.responses.create(**ASKED[RESPONSES])
    async with client.responses.stream(**ASKED[RESPONSES]) as stream:
        text = "".join([event.delta async for event in stream if event.type == "response.output_text.delta"])
        streamed = await stream.get_final_response()
    counted = await client.responses.input_tokens.count(**ASKED[RESPONSES])
    assert text == streamed.output_text == whole.output_text and len(json.loads(text)) == 3
    await eventually(lambda: len(proxy.log()) == 3)
    usage = {"prompt": counted.input_tokens, "cached": 0, "completion": whole.usage.output_tokens}
    assert [line.get("usage") for line in proxy.log()] == [usage, usage, None]


async def test_counting_calls_no_model_and_is_neither_recorded_nor_metered(serve, upstream, tmp_path):
    path = tmp_path / "a.jsonl"
    teams = f"admin_key: admin\nteams: {{a: {{record: {{path: '{path}'}}}}}}"
    proxy = await serve(with_policy("summarize_beyond: 4, summary: {model: m}") + teams)
    for route, ending in ((MESSAGES, "/count_tokens"), (RESPONSES, "/input_tokens")):
        reply = await proxy.chat(ASKED[route], f"/t/a{route}{ending}")
        assert reply.headers["X-Trimline-Outcome"] == "rewritten"
    await eventually(proxy.idle)
    assert len(upstream.seen) == 2
    for name in ("tokens_before", "tokens_after", "upstream_tokens"):
        assert await proxy.metric(f"{name}_total") == 0
    for route, body in (*ASKED.items(), (CHAT, HISTORY)):
        await proxy.chat(body, f"/t/a{route}")
    await eventually(lambda: path.exists() and path.read_text().count("\n") >= 3)
    assert [json.loads(line).get("api") for line in path.read_text().splitlines()] == ["messages", "responses", None]


@pytest.mark.parametrize(
    ("route", "apart", "called"),
    [
        (MESSAGES, "", MESSAGES),
        (RESPONSES, "", RESPONSES),
        (MESSAGES, "summary_upstream: ${UPSTREAM}", CHAT),
    ],
)
async def test_a_summary_is_asked_for_in_the_api_that_answers_it(serve, upstream, route, apart, called):
    model_summary = "They toured pleasant places."
    answers = {
        MESSAGES: {"content": [{"type": "text", "text": model_summary}]},
        RESPONSES: {"output": [{"type": "message", "content": [{"type": "output_text", "text": model_summary}]}]},
        CHAT: completion(model_summary),
    }

    async def answer(request, body):
        return web.json_response(answers.get(request.path, {}))

    upstream.handler = answer
    proxy = await serve(with_policy("summarize_beyond: 4, summary: {model: m}") + apart)
    await proxy.chat(ASKED[route] | {"thinking": {"type": "adaptive"}}, route)
    call, forwarded = upstream.seen
    assert (call.target, forwarded.target) == (called, route)
    assert model_summary.encode() in forwarded.body and "anthropic-beta" not in call.headers


async def test_a_lent_key_goes_in_each_apis_header_and_opens_nothing_stored(serve, upstream):
    proxy = await serve(LENT)
    both = {"x-api-key": "team-key", "Authorization": "Bearer team-key"}
    for route, endings, lent in [
        (MESSAGES, ("?beta=true", "/count_tokens"), ("provider-key", None)),
        (RESPONSES, ("", "/input_tokens", "/compact"), (None, "Bearer provider-key")),
    ]:
        for ending in endings:
            assert (await proxy.chat(ASKED[route], route + ending, headers=both)).status == 200
            assert tuple(map(upstream.seen[-1].headers.get, both)) == lent
    for method, path in [
        ("GET", f"{RESPONSES}/resp_1"),
        ("GET", f"{RESPONSES}/resp_1/input_items"),
        ("DELETE", f"{RESPONSES}/resp_1"),
        ("POST", f"{RESPONSES}/resp_1/cancel"),
        ("POST", f"{MESSAGES}/batches"),
    ]:
        assert (await proxy.request(method, path, headers=both)).status == 403


@pytest.mark.parametrize(
    ("base", "root"),
    [("", "/v1"), ("/v1", "/v1"), ("/anthropic", "/anthropic/v1"), ("/v1/gw/claude", "/v1/gw/claude/v1")],
)
def test_messages_keep_one_version_in_their_path(base, root):
    assert target(f"http://127.0.0.1{base}", f"{MESSAGES}/count_tokens", b"").path == f"{root}/messages/count_tokens"


async def test_a_zstd_body_is_rewritten_within_the_size_limit(serve, upstream):
    proxy = await serve(SHORT + "limits: {max_body: 100 kB}")
    packed, headers = zstd.compress(json.dumps(ASKED[RESPONSES]).encode()), {"Content-Encoding": "zstd"}
    await proxy.chat(packed, RESPONSES, headers=headers)
    assert len(upstream.seen[0].json["input"]) == 3 and "Content-Encoding" not in upstream.seen[0].headers
    for body, status in ((zstd.compress(b" " * 10**7), 413), (packed[:-5], 400), (b"not zstd at all", 400)):
        assert (await proxy.chat(body, RESPONSES, headers=headers)).status == status


async def test_only_readable_encodings_are_asked_for_on_rewritten_routes(serve, upstream):
    proxy = await serve()
    for path, accepted in ((CHAT, "br, gzip;q=0.5, zstd, deflate"), (CHAT, "zstd, *"), ("/v1/embeddings", "zstd")):
        await proxy.chat(path=path, headers={"Accept-Encoding": accepted})
    assert [seen.headers["Accept-Encoding"] for seen in upstream.seen] == ["gzip;q=0.5, deflate", "identity", "zstd"]


async def test_own_errors_and_broken_streams_raise_in_each_client(serve, upstream):
    async def breaking(request, body):
        response = await open_stream(request)
        await response.write(b": waiting\n\n")
        request.transport.close()
        return response

    upstream.handler = breaking
    proxy = await serve()
    with pytest.raises(anthropic.NotFoundError) as refused:
        await claude(proxy).messages.create(**ASKED[MESSAGES], extra_headers={"X-Trimline-Team": "nobody"})
    assert (refused.value.body["type"], refused.value.body["error"]["type"]) == ("error", "not_found_error")
    with pytest.raises(anthropic.APIError, match="Trimline: The upstream broke off"):
        await anext(await claude(proxy).messages.create(**ASKED[MESSAGES], stream=True))
    with pytest.raises(openai.APIError, match="Trimline: The upstream broke off"):
        await anext(await proxy.openai().responses.create(**ASKED[RESPONSES], stream=True))


async def test_a_stream_ended_by_closing_is_whole_only_with_all_of_its_last_event(serve):
    said = b"data: %b\n\n" % json.dumps({"delta": 'Wait for "response.completed".'}).encode()
    last = b'data: {"type": "response.completed", "response": {"output": "%b"}}\n\n' % (b"x" * 200_000)
    streams = [said + last, said + last + b"data: [DONE]\n\n", said + last[:-9], said]
    waiting = iter(streams)

    async def answer(reader, writer):
        await reader.readuntil(b'"input": "Hi"}')
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + next(waiting))
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        proxy = await serve(f"upstream: http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1")
        for stream in streams[:2]:
            assert (await proxy.chat({"input": "Hi"}, RESPONSES)).body == stream
        for _ in streams[2:]:
            with pytest.raises(aiohttp.ClientPayloadError):
                await proxy.chat({"input": "Hi"}, RESPONSES)


async def test_a_refusal_for_length_of_a_bare_input_string_is_relayed(serve, upstream):
    async def refuse(request, body):
        return web.json_response({"error": {"code": "context_length_exceeded"}}, status=400)

    upstream.handler = refuse
    reply = await (await serve()).chat({"model": "gpt-4o", "input": "Hi"}, RESPONSES)
    assert (reply.code, reply.headers["X-Trimline-Reason"]) == ((400, "context_length_exceeded"), "refused_for_length")


async def upgrade_status(url):
    async with aiohttp.ClientSession(headers={"Authorization": "Bearer team-key"}) as session:
        with pytest.raises(aiohttp.WSServerHandshakeError) as refused:
            await session.ws_connect(url + RESPONSES)
    return refused.value.status


async def test_a_websocket_upgrade_gets_426(serve, upstream):
    assert await upgrade_status((await serve(LENT)).url) == 426
    assert upstream.seen == []


async def test_a_websocket_upgrade_gets_426_from_a_server_that_speaks_websockets():
    server = uvicorn.Server(uvicorn.Config(create_app(upstream="echo"), ws="websockets-sansio", log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        try:
            assert await upgrade_status(f"http://127.0.0.1:{listener.getsockname()[1]}") == 426
        finally:
            server.should_exit = True
            await serving
