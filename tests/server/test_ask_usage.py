import gzip
import json

import pytest
from aiohttp import web

from tests.support.servers import HELLO, event, eventually, open_stream
from trimline.wire.stream_usage import UsageHider, asking_for_usage

ASKING = "upstream: {url: '${UPSTREAM}', ask_usage: true}"
STREAM = HELLO | {"stream": True}
USAGE = {"prompt_tokens": 70, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 64}}
EVENTS = [b'data: {"choices":[],"prompt_filter_results":[]}\n\n', event(content='a "usage": null, b'), event("stop")]
DONE = b"data: [DONE]\n\n"


def with_usage(line, usage):
    return line.removesuffix(b"}\n\n") + b',"usage":%b}\n\n' % json.dumps(usage).encode()


def answer_to(request):
    """As OpenAI answers."""
    if not request.get("stream_options", {}).get("include_usage"):
        return b"".join([*EVENTS, DONE])
    last = with_usage(b'data: {"choices":[]}\n\n', USAGE)
    return b"".join([*(with_usage(each, None) for each in EVENTS), last, DONE])


async def stream(request, body):
    response = await open_stream(request)
    await response.write(answer_to(json.loads(body)))
    return response


async def zipped(request, body):
    headers = {"Content-Type": "text/event-stream", "Content-Encoding": "gzip"}
    return web.Response(body=gzip.compress(answer_to(json.loads(body))), headers=headers)


@pytest.mark.parametrize("handler", [stream, zipped])
async def test_the_ledger_gets_the_usage_and_the_caller_the_stream_that_it_asked_for(serve, upstream, handler):
    upstream.handler = handler
    proxy = await serve(ASKING)
    reply = await proxy.chat(STREAM | {"stream_options": {"include_obfuscation": False}})
    assert reply.body == answer_to(STREAM)
    assert upstream.seen[0].json == STREAM | {"stream_options": {"include_obfuscation": False, "include_usage": True}}
    assert (await eventually(proxy.log))[0]["usage"] == {"prompt": 70, "cached": 64, "completion": 5}
    assert await proxy.metric("answered_total", basis="stated") == 1


async def test_a_caller_who_asks_gets_it_and_nothing_is_asked_by_default(serve, upstream):
    upstream.handler, own = stream, STREAM | {"stream_options": {"include_usage": True}}
    assert (await (await serve(ASKING)).chat(own)).body == answer_to(own)
    await (await serve()).chat(STREAM)
    assert [seen.json for seen in upstream.seen] == [own, STREAM]


async def test_an_upstream_that_refuses_to_be_asked_is_asked_once(serve, upstream):
    async def strict(request, body):
        if b"stream_options" in body:
            return web.json_response({"detail": [{"loc": ["stream_options"], "msg": "Extra inputs"}]}, status=422)
        return await stream(request, body)

    upstream.handler = strict
    proxy = await serve(ASKING)
    first, second = await proxy.chat(STREAM), await proxy.chat(STREAM)
    assert first.body == second.body == answer_to(STREAM) and len(upstream.seen) == 3
    assert first.headers["X-Trimline-Reason"] == "retried_without_ask_usage"


@pytest.mark.parametrize(
    "body", [HELLO, HELLO | {"stream": "yes"}, STREAM | {"stream_options": 3}, {"stream": True}, []]
)
def test_only_a_chat_stream_is_asked(body):
    assert asking_for_usage(json.dumps(body).encode()) is None


@pytest.mark.parametrize("size", [1, 7, 10**6])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n"])
@pytest.mark.parametrize(
    ("last", "shown"),
    [
        (b'data: {"choices":[]}\n\n', b""),
        (b'data: {"choices":[{"index":1,"delta":{"role":"assistant","content":""}}]}\n\n', b""),
        (b'data: {"choices":[{"finish_reason":"stop"}]}\n\n', b'data: {"choices":[{"finish_reason":"stop"}]}\n\n'),
    ],
)
def test_the_usage_is_hidden_wherever_a_server_puts_it(last, shown, ending, size):
    sent = b"".join([with_usage(EVENTS[1], None), b": ping\n\n", with_usage(last, USAGE), DONE]).replace(b"\n", ending)
    hider = UsageHider()
    passed = b"".join(hider.feed(sent[start : start + size]) for start in range(0, len(sent), size))
    assert passed == b"".join([EVENTS[1], b": ping\n\n", shown, DONE]).replace(b"\n", ending)
    assert hider.usage.cached == 64
