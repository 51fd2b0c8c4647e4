import pytest
from aiohttp import web

from tests.support.messages import assistant, user
from tests.support.servers import CHAT, with_policy

MESSAGES, BETA = "/v1/messages", "thinking-binding-controls-2026-08-01"
STALE = "The block is bound to a different conversation. Remove it, or set block_binding."
CUT = with_policy("keep_last: 3")


def asked(**thinking):
    history = []
    for n in range(6):
        blocks = [{"type": "thinking", "thinking": "Hm.", "signature": f"s{n}"}, {"type": "text", "text": f"Said {n}"}]
        history += [user(f"Question {n}"), assistant(blocks)]
    fields = {"model": "claude-opus-5-5", "max_tokens": 99, "thinking": {"type": "adaptive", **thinking}}
    return fields | {"messages": [*history, user("Well?")]}


def refusing(upstream, **by_words):
    """Refuses a body that holds one of these words, with its message."""

    async def answer(request, body):
        message = next((message for words, message in by_words.items() if words.encode() in body), None)
        return web.json_response({"error": {"message": message}} if message else {}, status=400 if message else 200)

    upstream.handler = answer


@pytest.mark.parametrize(
    ("own", "configured", "sent"),
    [("a, b", "", f"a,b,{BETA}"), (BETA, "", BETA), ("a", "anthropic-beta: ours", f"ours,{BETA}")],
)
async def test_the_beta_joins_those_already_asked_for(serve, upstream, own, configured, sent):
    proxy = await serve(CUT + f"upstream: {{url: '${{UPSTREAM}}', headers: {{{configured}}}}}")
    reply = await proxy.chat(asked(), MESSAGES, headers={"anthropic-beta": own})
    assert upstream.seen[0].headers.getall("anthropic-beta") == [sent]
    assert reply.headers["X-Trimline-Reason"] == "drop_stale_thinking"


@pytest.mark.parametrize("path", [MESSAGES, f"{MESSAGES}/count_tokens", CHAT])
async def test_refused_blocks_are_left_out_of_one_retry(serve, upstream, path):
    refusing(upstream, signature=STALE)
    proxy = await serve()
    reply = await proxy.chat(asked(), path)
    assert (reply.status, reply.headers["X-Trimline-Reason"]) == (200, "retried_without_thinking")
    assert len(upstream.seen) == 2 and len(upstream.seen[1].json["messages"]) == 13
    refusing(upstream, messages=STALE)
    assert (await proxy.chat(asked(), path)).json["error"]["message"] == STALE and len(upstream.seen) == 4


async def test_refused_blocks_stay_in_shadow_mode_or_when_the_caller_wants_the_error(serve, upstream):
    refusing(upstream, signature=STALE)
    proxy = await serve(CUT)
    shadow = await proxy.chat(asked(), MESSAGES, headers={"X-Trimline-Mode": "shadow"})
    strict = await proxy.chat(asked(block_binding={"prefix_mismatch_behavior": "error"}), MESSAGES)
    assert (shadow.status, strict.status, len(upstream.seen)) == (400, 400, 2)


@pytest.mark.parametrize("message", ["block_binding: Extra inputs are not permitted", f"Unexpected value(s) `{BETA}`"])
async def test_an_upstream_without_the_beta_is_refused_it_once(serve, upstream, message):
    refusing(upstream, block_binding=message)
    proxy = await serve(CUT)
    first, second = await proxy.chat(asked(), MESSAGES), await proxy.chat(asked(), MESSAGES)
    assert (first.status, first.headers["X-Trimline-Reason"], second.status) == (200, "retried_without_beta", 200)
    _, retried, later = upstream.seen
    assert retried.body == later.body and b"signature" not in later.body
    assert "anthropic-beta" not in retried.headers and "anthropic-beta" not in later.headers


async def test_a_refusal_of_the_callers_own_binding_is_relayed(serve, upstream):
    refusing(upstream, block_binding="block_binding: Extra inputs are not permitted")
    reply = await (await serve(CUT)).chat(asked(block_binding={"prefix_mismatch_behavior": "drop_block"}), MESSAGES)
    assert (reply.status, reply.headers["X-Trimline-Reason"]) == (400, "retried_with_original")
