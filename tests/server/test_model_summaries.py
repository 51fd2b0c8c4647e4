import json

import pytest
from aiohttp import web

from tests.support.messages import assistant, chatter, text_of, user
from tests.support.servers import completion, with_policy

POLICY = with_policy("keep_last: 2, summarize_beyond: 6, summary: {model: writer}")
HISTORY = [user("My budget is $900."), assistant("Noted."), *chatter(12), user("So?")]


@pytest.fixture(autouse=True)
def never_the_same_twice(upstream):
    async def answer(request, body):
        return web.json_response(completion(f"They talked of {'abcdefghij'[len(upstream.seen) % 10] * 3}."))

    upstream.handler = answer


def sent_to(upstream, model):
    return [seen for seen in upstream.seen if seen.json["model"] == model]


async def test_the_call_takes_the_requests_own_way_and_credential(serve, upstream):
    proxy = await serve(POLICY)
    path = "/openai/deployments/main/chat/completions?api-version=1"
    await proxy.chat(HISTORY, path, headers={"api-key": "mine", "Idempotency-Key": "once"})
    call, request = upstream.seen
    assert call.target == path.replace("main", "writer")
    assert call.headers["api-key"] == "mine" and "Idempotency-Key" not in call.headers
    assert "They talked of" in text_of(*request.json["messages"]) and "$900" in text_of(*request.json["messages"])
    assert await proxy.metric("summary_calls_total", result="ok") == 1


async def test_a_summary_upstream_sees_only_its_own_key_and_lends_it_only_to_teams(serve, upstream):
    apart = "summary_upstream: {url: '${UPSTREAM}/apart', api_key: for-summaries}\nteams: {a: {keys: [a-key]}}"
    proxy = await serve(POLICY + apart)
    await proxy.chat(HISTORY, key="a-key", headers={"Cookie": "a-key"})
    stranger = await proxy.chat(HISTORY, key="other")
    (call,) = sent_to(upstream, "writer")
    assert (call.target, call.headers["Authorization"]) == ("/v1/apart/chat/completions", "Bearer for-summaries")
    assert "a-key" not in str(call.headers)
    assert (stranger.status, stranger.headers["X-Trimline-Reason"]) == (200, "summary_needs_team_key")


async def test_two_processes_on_one_redis_forward_the_same_bytes(serve, upstream, start_redis):
    config = POLICY + f"store: {(await start_redis()).url}"
    for proxy in (await serve(config), await serve(config)):
        await proxy.chat(HISTORY, key="k")
    first, second = sent_to(upstream, "gpt-4o")
    assert first.body == second.body and b"They talked of" in first.body
    assert len(sent_to(upstream, "writer")) == 1


async def test_teams_and_credentials_never_share_a_summary(serve, upstream):
    proxy = await serve(POLICY + "teams: {a: {}, b: {}}")
    for team, key in (("a", "k"), ("b", "k"), ("a", "other"), ("a", "k")):
        await proxy.chat(HISTORY, key=key, headers={"X-Trimline-Team": team})
    bodies = [seen.body for seen in sent_to(upstream, "gpt-4o")]
    assert len(set(bodies)) == 3 and bodies[0] == bodies[3]


async def test_shadow_mode_calls_no_model_and_opens_no_store(serve, upstream, tmp_path):
    await (await serve(POLICY)).chat(HISTORY, headers={"X-Trimline-Mode": "shadow"})
    assert [json.loads(seen.body)["messages"] for seen in upstream.seen] == [HISTORY]
    assert not (tmp_path / "state" / "trimline" / "summaries.db").exists()
