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


def checking_the_prefix(upstream):
    """Refuses the oldest thinking, as if it had been written under another view, unless it is asked to drop that."""

    async def answer(request, body):
        may_drop = b"drop_block" in body and BETA in request.headers.get("anthropic-beta", "")
        is_stale = (b'"s0"' in body or (b"omitted" in body and b'"s5"' in body)) and not may_drop
        return web.json_response({"error": {"message": STALE}} if is_stale else {}, status=400 if is_stale else 200)

    upstream.handler = answer


async def test_stale_thinking_never_reaches_the_client_whatever_the_mode(serve, upstream):
    checking_the_prefix(upstream)
    proxy = await serve("teams: {all: {}, none: {policy: {keep_last: 3, rollout: 0%}}}")
    for team, mode in [("all", "enforce"), ("all", "shadow"), ("all", "off"), ("none", "enforce")]:
        for path, thinking, repair, blocks in [
            (MESSAGES, "adaptive", "drop_stale_thinking", 6),
            (f"{MESSAGES}/count_tokens", "adaptive", "drop_stale_thinking", 6),
            (MESSAGES, "disabled", "retried_without_thinking", 0),
            (CHAT, "adaptive", "retried_without_thinking", 0),
        ]:
            upstream.seen.clear()
            reply = await proxy.chat(asked(type=thinking), f"/t/{team}{path}", headers={"X-Trimline-Mode": mode})
            assert (reply.status, reply.headers["X-Trimline-Reason"], len(upstream.seen)) == (200, repair, 2)
            assert (upstream.seen[1].body.count(b"signature"), len(upstream.seen[1].json["messages"])) == (blocks, 13)


async def test_the_refusal_is_relayed_if_no_repair_helps_or_the_caller_wants_it(serve, upstream):
    refusing(upstream, messages=STALE)
    proxy = await serve()
    assert (await proxy.chat(asked(), MESSAGES)).json["error"]["message"] == STALE and len(upstream.seen) == 3
    strict = await proxy.chat(asked(block_binding={"prefix_mismatch_behavior": "error"}), MESSAGES)
    assert (strict.status, len(upstream.seen)) == (400, 4)


@pytest.mark.parametrize("thinking", ["adaptive", "disabled"])
async def test_a_claude_under_another_name_is_known_after_one_refusal(serve, upstream, thinking):
    checking_the_prefix(upstream)
    proxy, body = await serve(CUT), asked(type=thinking) | {"model": "house"}
    assert [(await proxy.chat(body, MESSAGES)).status for _ in range(2)] == [200, 200]
    assert len(upstream.seen) == 3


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
