import gzip
import json
import zlib

import pytest
from aiohttp import web

from tests.support.servers import HELLO, event, eventually, open_stream
from trimline.formats.addresses import always_reports_usage
from trimline.formats.usage import UsageHider, asking_for_usage
from trimline.server.encodings import Inflater, decompress

STREAM = HELLO | {"stream": True}
USAGE = {"prompt_tokens": 70, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 64}}
EVENTS = [b'data: {"choices":[],"prompt_filter_results":[]}\n\n', event(content='a "usage": null, b'), event("stop")]
ROLE = b'data: {"choices":[{"index":0,"delta":{"role":"assistant","content":""}}]}\n\n'
FINISH = b'data: {"choices":[{"finish_reason":"stop"}]}\n\n'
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


async def zipped_event_by_event(request, body):
    headers = {"Content-Type": "text/event-stream", "Content-Encoding": "gzip"}
    lines = answer_to(json.loads(body)).splitlines(keepends=True)
    return web.Response(body=b"".join(map(gzip.compress, lines)), headers=headers)


@pytest.mark.parametrize("handler", [stream, zipped, zipped_event_by_event])
async def test_the_ledger_gets_the_usage_and_the_caller_the_stream_that_it_asked_for(serve, upstream, handler):
    upstream.handler = handler
    proxy = await serve()
    reply = await proxy.chat(STREAM | {"stream_options": {"include_obfuscation": False}})
    assert reply.body == answer_to(STREAM)
    assert upstream.seen[0].json == STREAM | {"stream_options": {"include_obfuscation": False, "include_usage": True}}
    assert (await eventually(proxy.log))[0]["usage"] == {"prompt": 70, "cached": 64, "completion": 5}
    assert await proxy.metric("answered_total", basis="stated") == 1


async def test_a_caller_who_asks_gets_it_untouched_and_it_is_still_read(serve, upstream):
    upstream.handler, own = zipped_event_by_event, STREAM | {"stream_options": {"include_usage": True}}
    proxy = await serve()
    assert gzip.decompress((await proxy.chat(own)).body) == answer_to(own)
    assert (await eventually(proxy.log))[0]["usage"]["cached"] == 64


async def test_nothing_is_asked_if_the_upstream_or_the_mode_says_so(serve, upstream):
    upstream.handler = stream
    proxy = await serve("teams: {quiet: {upstream: {url: '${UPSTREAM}', ask_usage: false}}}")
    await proxy.chat(STREAM, headers={"X-Trimline-Team": "quiet"})
    await proxy.chat(STREAM, headers={"X-Trimline-Mode": "off"})
    assert [seen.json for seen in upstream.seen] == [STREAM, STREAM]
    assert always_reports_usage("https://openrouter.ai/api/v1") and not always_reports_usage(
        "https://api.openai.com/v1"
    )


def refusing(upstream, words, refusal):
    async def strict(request, body):
        return web.json_response(refusal, status=422) if words in body else await stream(request, body)

    upstream.handler = strict


NAMING = {"detail": [{"loc": ["stream_options"], "msg": "Extra inputs"}]}


@pytest.mark.parametrize("refusal", [NAMING, {"error": "Bad request"}])
async def test_an_upstream_that_refuses_to_be_asked_is_asked_once_for_each_key(serve, upstream, refusal):
    refusing(upstream, b"stream_options", refusal)
    proxy = await serve()
    first, second = await proxy.chat(STREAM), await proxy.chat(STREAM)
    assert first.body == second.body == answer_to(STREAM) and len(upstream.seen) == 3
    assert first.headers["X-Trimline-Reason"] == "retried_without_ask_usage"
    await proxy.chat(STREAM, key="another")
    assert b"include_usage" in upstream.seen[3].body


async def test_a_retry_that_did_not_help_teaches_nothing(serve, upstream):
    refusing(upstream, b"misspelt", NAMING)
    proxy = await serve()
    assert (await proxy.chat(STREAM | {"stream_options": {"misspelt": True}})).status == 422
    await proxy.chat(STREAM)
    assert b"include_usage" in upstream.seen[-1].body


async def test_an_upstream_that_is_known_to_accept_it_gets_no_retry_for_another_error(serve, upstream):
    refusing(upstream, b"misspelt", {"error": "Bad request"})
    proxy = await serve()
    statuses = [(await proxy.chat(body)).status for body in (STREAM, STREAM | {"misspelt": True})]
    assert (statuses, len(upstream.seen)) == ([200, 422], 2)


async def test_the_sdk_gets_the_role_and_the_citations_of_a_server_that_counts_on_every_chunk(serve, upstream):
    async def counting(request, body):
        response = await open_stream(request)
        cited = event().replace(b'{"id"', b'{"citations": ["https://a.example"], "id"')
        for line in (event(role="assistant", content=""), event(content="Hi."), cited):
            await response.write(with_usage(line, USAGE))
        await response.write(event("stop") + DONE)
        return response

    upstream.handler = counting
    async with (await serve()).openai() as client:
        chunks = [chunk async for chunk in await client.chat.completions.create(**STREAM)]
    assert (chunks[0].choices[0].delta.role, chunks[2].citations) == ("assistant", ["https://a.example"])
    assert [chunk.usage for chunk in chunks] == [None] * 4


@pytest.mark.parametrize(
    "body", [HELLO, HELLO | {"stream": "yes"}, STREAM | {"stream_options": 3}, {"stream": True}, []]
)
def test_only_a_chat_stream_is_asked(body):
    assert asking_for_usage(json.dumps(body).encode()) is None


@pytest.mark.parametrize("size", [1, 7, 10**6])
@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("last", "shown"),
    [
        (b'data: {"choices":[]}\n\n', b""),
        (b'data: {"id":"c","choices":[{"index":1,"delta":{"content":""}}]}\n\n', b""),
        (ROLE, ROLE),
        (FINISH, with_usage(FINISH, USAGE)),
        (
            b'data: {"choices":[],"citations":["a"]}\n\n',
            b'data: {"choices":[{"index":0,"delta":{},"finish_reason":null}],"citations":["a"]}\n\n',
        ),
    ],
)
def test_only_the_usage_that_we_asked_for_is_hidden(last, shown, ending, size):
    sent = b"".join([with_usage(EVENTS[1], None), b": ping\n\n", with_usage(last, USAGE), DONE]).replace(b"\n", ending)
    hider = UsageHider()
    passed = b"".join(hider.feed(sent[start : start + size]) for start in range(0, len(sent), size))
    assert passed == b"".join([EVENTS[1], b": ping\n\n", shown, DONE]).replace(b"\n", ending)
    assert hider.usage.cached == 64


def test_a_chunk_with_an_empty_usage_and_no_choice_is_hidden_too():
    assert UsageHider().feed(b'data: {"choices":[],"usage":{}}\n\n' + DONE) == DONE


@pytest.mark.parametrize("size", [1, 50, 10**6])
@pytest.mark.parametrize(
    ("encoding", "pack"),
    [(b"gzip", gzip.compress), (b"deflate", zlib.compress), (b"deflate", lambda data: zlib.compress(data, wbits=-15))],
)
def test_every_member_of_a_compressed_answer_is_read(encoding, pack, size):
    parts = [b"first", b"", b"long " * 50_000, b"last"]
    packed, inflater = b"".join(map(pack, parts)), Inflater(encoding)
    pieces = [piece for at in range(0, len(packed), size) for piece in inflater.feed(packed[at : at + size])]
    assert b"".join(pieces) == b"".join(parts)


def test_bare_deflate_whose_first_byte_looks_like_a_header_is_read():
    stored_block = b"\x08\x02\x00\xfd\xff{}\x03\x00"
    assert decompress(stored_block, b"deflate", 99) == b"".join(Inflater(b"deflate").feed(stored_block)) == b"{}"
