import gzip
import hashlib
import json
from urllib.parse import unquote

import anthropic
import pytest

from tests.support.messages import chatter, user
from tests.support.servers import CHAT

CONFIG = f"""
admin_key: admin
policies:
  short: {{keep_last: 1}}
  watch: {{extends: short, mode: shadow}}
  정책: {{mode: off}}
teams:
  pay: {{keys: [pay-key, "sha256:{hashlib.sha256(b"hashed-key").hexdigest()}"], policy: short}}
  open: {{policy: watch}}
  한국: {{policy: 정책}}
  lent:
    keys: [lent-key]
    upstream: {{url: "${{UPSTREAM}}", api_key: provider-key, headers: {{X-Org: ours}}}}
"""


async def test_a_team_is_chosen_by_key_then_path_then_header(serve, upstream):
    proxy = await serve(CONFIG)
    for request, policy in [
        ({"key": "pay-key"}, "short"),
        ({"key": "hashed-key", "path": f"/t/pay{CHAT}"}, "short"),
        ({"headers": {"api-key": "pay-key"}}, "short"),
        ({"path": f"/t/open{CHAT}", "headers": {"X-Trimline-Team": "pay"}}, "watch"),
        ({"headers": {"X-Trimline-Team": "open"}}, "watch"),
        ({"path": f"/t/%ED%95%9C%EA%B5%AD{CHAT}"}, "%EC%A0%95%EC%B1%85"),
        ({"key": "stranger"}, "default"),
    ]:
        assert (await proxy.chat(**request)).headers["X-Trimline-Policy"] == policy
    assert {seen.target for seen in upstream.seen} == {CHAT}


async def test_refusals(serve, upstream):
    proxy = await serve(CONFIG)
    assert (await proxy.chat(path=f"/t/pay{CHAT}", key="wrong")).code == (401, "invalid_api_key")
    assert (await proxy.chat(path=f"/t/open{CHAT}", key="pay-key")).code == (403, "wrong_team")
    assert (await proxy.chat(headers={"X-Trimline-Team": "nobody"})).code == (404, "unknown_team")
    assert (await proxy.request("GET", "/t/pay/v1/models")).status == 401
    assert (await proxy.request("GET", "/metrics", headers={"Authorization": "Bearer pay-key"})).status == 401
    assert upstream.seen == []


async def test_an_upstreams_own_key_replaces_the_callers_and_opens_few_routes(serve, upstream):
    proxy = await serve(CONFIG)
    await proxy.chat(key="lent-key", headers={"api-key": "lent-key", "X-Org": "theirs"})
    headers = upstream.seen[0].headers
    assert (headers["Authorization"], headers.getall("X-Org")) == ("Bearer provider-key", ["ours"])
    assert "lent-key" not in str(headers)
    for method, path, status in [
        ("GET", "/v1/models/gpt-4o", 200),
        ("POST", "/v1/embeddings", 200),
        ("GET", "/v1/files", 403),
        ("GET", CHAT, 403),
        ("DELETE", "/v1/models/ft:mine", 403),
        ("POST", "/v1/files/chat/completions", 403),
        ("GET", "/v1/models/../files", 400),
        ("GET", "/v1/models/%2e%2e%2ffiles", 400),
    ]:
        assert (await proxy.request(method, path, headers={"Authorization": "Bearer lent-key"})).status == status


async def test_an_upstream_with_a_key_serves_nobody_without_a_team_key(serve, upstream):
    proxy = await serve("upstream: {url: '${UPSTREAM}', api_key: provider-key}\nteams: {open: {}}")
    assert [(await proxy.chat(path=path, key="x")).status for path in (CHAT, f"/t/open{CHAT}")] == [401, 401]
    assert upstream.seen == []


async def test_the_mode_header_only_lowers_and_shadow_reports_the_saving(serve, upstream):
    proxy = await serve(CONFIG)
    messages = [*chatter(5), user("Hi")]
    enforced = await proxy.chat(messages, key="pay-key")
    shadow = await proxy.chat(messages, key="pay-key", headers={"X-Trimline-Mode": "Shadow"})
    off = await proxy.chat(messages, key="pay-key", headers={"X-Trimline-Mode": "off"})
    raised = await proxy.chat(messages, path=f"/t/open{CHAT}", headers={"X-Trimline-Mode": "enforce"})
    outcomes = [reply.headers["X-Trimline-Outcome"] for reply in (enforced, shadow, off, raised)]
    assert outcomes == ["rewritten", "shadow", "off", "shadow"]
    assert [len(seen.json["messages"]) for seen in upstream.seen] == [1, 11, 11, 11]
    assert shadow.headers["X-Trimline-Tokens-After"] == enforced.headers["X-Trimline-Tokens-After"]


async def test_by_model_chooses_the_policy_and_with_it_the_mode(serve, upstream):
    proxy = await serve("teams: {a: {policy: {keep_last: 1}, by_model: {'*-mini': {keep_last: 1, mode: shadow}}}}")
    messages = [{"role": role, "content": "Some words."} for role in ("user", "assistant", "user")]
    compressed = gzip.compress(json.dumps({"model": "gpt-4o-mini", "messages": messages}).encode())
    replies = [
        await proxy.chat({"model": "gpt-4o", "messages": messages}, f"/t/a{CHAT}"),
        await proxy.chat(compressed, f"/t/a{CHAT}", headers={"Content-Encoding": "gzip"}),
        await proxy.chat({"messages": messages}, "/t/a/openai/deployments/our-mini/chat/completions"),
    ]
    found = [(unquote(each.headers["X-Trimline-Policy"]), each.headers["X-Trimline-Outcome"]) for each in replies]
    assert found == [("teams/a", "rewritten"), ("teams/a/*-mini", "shadow"), ("teams/a/*-mini", "shadow")]
    assert (await proxy.chat(b"{", f"/t/a{CHAT}")).code == (400, "invalid_json")


@pytest.mark.parametrize("base", ["", "/v1", "/t/lent/v1"])
async def test_an_anthropic_client_may_have_a_base_url_that_ends_in_v1(serve, upstream, base):
    proxy = await serve("teams: {lent: {keys: [k], upstream: {url: '${UPSTREAM}', api_key: real}}}")
    async with anthropic.AsyncAnthropic(base_url=proxy.url + base, api_key="k", max_retries=0) as client:
        request = {"model": "claude-sonnet-4-5", "messages": [{"role": "user", "content": "Hi"}]}
        await client.messages.with_raw_response.create(max_tokens=5, **request)
        await client.messages.with_raw_response.count_tokens(**request)
    assert [seen.target for seen in upstream.seen] == ["/v1/messages", "/v1/messages/count_tokens"]
