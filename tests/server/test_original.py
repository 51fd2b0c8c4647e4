"""A rewrite that an upstream refuses by a rule unknown here costs nobody their conversation."""

import json

import pytest
from aiohttp import web

from tests.support.messages import assistant, chatter, user
from tests.support.servers import eventually, with_policy
from trimline.server.capabilities import Scope, UpstreamCapabilities

CUT = with_policy("keep_last: 3")
UNKNOWN = {"error": {"message": "messages.0: this is not allowed here"}}


def talk(turns, start=0, **fields):
    return {"model": "gpt-4o", "messages": [*chatter(turns, start), user("And then?")], **fields}


def refusing(upstream, words="omitted", refusal=UNKNOWN):
    async def answer(request, body):
        return web.json_response(refusal, status=400) if words.encode() in body else web.json_response({})

    upstream.handler = answer


async def calls_for(proxy, upstream, body, **options):
    """The reply's status, outcome and reasons, and whether each call had the history as it came."""
    upstream.seen.clear()
    reply = await proxy.chat(body, **options)
    told = reply.status, reply.headers["X-Trimline-Outcome"], reply.headers.get("X-Trimline-Reason", "")
    return *told, [seen.json["messages"] == body["messages"] for seen in upstream.seen]


async def test_the_original_goes_once_and_that_conversation_stays_whole(serve, upstream):
    refusing(upstream)
    proxy = await serve(CUT)
    cured = (200, "fallback", "retried_with_original, rewrite_refused", [False, True])
    assert await calls_for(proxy, upstream, talk(5)) == cured
    assert await calls_for(proxy, upstream, talk(7)) == (200, "fallback", "left_whole", [True])
    assert await calls_for(proxy, upstream, talk(5, start=50)) == cured
    await eventually(proxy.idle)
    assert await proxy.metric("refused_rewrites_total") == 2


def test_it_stays_whole_for_ten_minutes():
    now, scope = 0, Scope(1, 2)
    learnt = UpstreamCapabilities(lambda: now)
    learnt.left_whole.remember(scope.key, "a conversation", True)
    now = 599
    assert learnt.destination(scope).left_whole
    now = 601
    assert not learnt.destination(scope).left_whole


async def test_a_conversation_whose_original_was_refused_too_is_not_tried_again(serve, upstream):
    refusing(upstream, "And then?")
    proxy = await serve(CUT)
    assert await calls_for(proxy, upstream, talk(5)) == (400, "fallback", "retried_with_original", [False, True])
    assert await calls_for(proxy, upstream, talk(6)) == (400, "rewritten", "", [False])
    assert await proxy.metric("refused_rewrites_total") == 0


async def test_not_for_billing_or_content_nor_where_it_cannot_fit_or_nothing_was_changed(serve, upstream):
    proxy = await serve(CUT + "models: {small: {window: 1000}}")
    for error in (
        {"message": "Your credit balance is too low to access the Anthropic API."},
        {"message": "Budget has been exceeded! Current cost: 12, Max budget: 10", "type": "budget_exceeded"},
        {"message": "The response was filtered.", "code": "content_filter"},
        {"message": "Invalid prompt: your prompt was flagged as potentially violating our usage policy."},
    ):
        refusing(upstream, refusal={"error": error})
        assert await calls_for(proxy, upstream, talk(5)) == (400, "rewritten", "", [False])
    refusing(upstream, "And then?")
    assert await calls_for(proxy, upstream, talk(80, model="small")) == (400, "rewritten", "", [False])
    assert await calls_for(proxy, upstream, talk(1)) == (400, "unchanged", "", [True])


async def test_a_conversation_left_whole_is_cut_again_once_it_outgrows_its_window(serve, upstream):
    refusing(upstream)
    proxy = await serve(CUT + "models: {gpt-4o: {window: 1000}}")
    await proxy.chat(talk(5))
    refusing(upstream, "nothing of the kind")
    assert await calls_for(proxy, upstream, talk(80)) == (200, "rewritten", "", [False])


@pytest.mark.parametrize("thinking", [{"type": "adaptive"}, {"type": "disabled"}])
async def test_the_original_goes_with_what_signed_thinking_needs(serve, upstream, thinking):
    async def answer(request, body):
        if b"omitted" in body:
            return web.json_response(UNKNOWN, status=400)
        if b"signature" in body and b"drop_block" not in body:
            return web.json_response(
                {"error": {"message": "The block is bound to a different conversation"}}, status=400
            )
        return web.json_response({})

    upstream.handler, sent = answer, talk(5, model="claude-opus-5-5", thinking=thinking)
    sent["messages"][-2] = assistant(
        [{"type": "thinking", "thinking": "", "signature": "s"}, {"type": "text", "text": "So."}]
    )
    reply = await (await serve(CUT)).chat(sent, "/v1/messages")
    assert reply.status == 200 and "rewrite_refused" in reply.headers["X-Trimline-Reason"]
    assert "sight 0" in json.dumps(upstream.seen[-1].json)


@pytest.mark.parametrize(
    "error",
    [
        {"message": "Failed to call a function. Please adjust your prompt.", "code": "tool_use_failed"},
        {"message": "Something else.", "failed_generation": "<function="},
        {"message": "max completion tokens reached before generating a valid document"},
        {"message": "Could not finish the message because max_tokens or model output limit was reached."},
        {"message": "Model produced invalid sequence as part of ToolUse."},
    ],
)
async def test_an_error_about_the_models_output_is_not_paid_for_twice(serve, upstream, error):
    refusing(upstream, refusal={"error": error})
    assert await calls_for(await serve(CUT), upstream, talk(5, stream=True)) == (400, "rewritten", "", [False])


async def test_a_413_is_never_retried_with_the_larger_original(serve, upstream):
    async def answer(request, body):
        return web.Response(status=413, text="<h1>Request Entity Too Large</h1>")

    upstream.handler = answer
    assert await calls_for(await serve(CUT), upstream, talk(5, stream=True)) == (413, "rewritten", "", [False])


async def test_retries_that_keep_failing_stop_for_that_error_and_key_alone(serve, upstream):
    async def answer(request, body):
        if b"temperature" in body:
            message = f"Unsupported value: 'temperature' is {len(body)} (request req_{len(upstream.seen)}a)"
            return web.json_response({"error": {"message": message}}, status=400)
        return web.json_response(UNKNOWN, status=400) if b"omitted" in body else web.json_response({})

    async def calls(body, **options):
        return len((await calls_for(proxy, upstream, body, **options))[-1])

    upstream.handler = answer
    proxy = await serve(CUT)
    assert [await calls(talk(5, start=10 * n, temperature=9)) for n in range(6)] == [2, 2, 2, 1, 1, 1]
    assert await calls(talk(5, start=70, temperature=9), key="another") == 2
    assert (await calls_for(proxy, upstream, talk(5, start=80)))[0] == 200
