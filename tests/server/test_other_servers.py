"""What other servers and their clients really do, where that differs from OpenAI."""

import json

import httpx
import pytest
from aiohttp import web

from tests.support.messages import chatter, user
from tests.support.servers import completion, with_policy
from trimline.formats import CHAT
from trimline.formats.addresses import credential
from trimline.model_summary.model import reply_text
from trimline.server import connections
from trimline.server.errors import ProxyError

LENDING = "upstream: {url: '${UPSTREAM}/inner?key=hush', api_key: lent}\nteams: {a: {keys: [a-key]}}"


@pytest.mark.parametrize(
    ("host", "header"),
    [
        ("ours.openai.azure.com", b"api-key"),
        ("ours.services.ai.azure.com", b"api-key"),
        ("gpu.westeurope.cloudapp.azure.com", b"authorization"),
    ],
)
def test_only_azures_own_services_get_the_key_as_api_key(host, header):
    assert list(credential(host, "/v1/chat/completions", [], "k")) == [header]


async def test_the_summary_call_goes_to_its_own_deployment_with_the_callers_restrictions(serve, upstream):
    url = upstream.url.replace("/v1", "/openai/deployments/big")
    proxy = await serve(with_policy("keep_last: 2, summarize_beyond: 6, summary: {model: small}") + f"upstream: {url}")
    caller = {"user": "u7", "provider": {"data_collection": "deny"}}
    await proxy.chat({"model": "big", "messages": [*chatter(12), user("So?")], "temperature": 1, **caller})
    call, request = upstream.seen
    assert (call.target, request.target) == tuple(
        f"/openai/deployments/{name}/chat/completions" for name in ("small", "big")
    )
    assert caller.items() <= call.json.items() and "temperature" not in call.json


@pytest.mark.parametrize(
    ("content", "finish"),
    [
        ("<thought>Hm.</thought>Said.", "STOP"),
        ("[THINK]Hm.[/THINK]Said.", "eos_token"),
        ("Hm.[/THINK]Said.", "stop_sequence"),
    ],
)
def test_a_recap_is_read_whatever_the_server_calls_thinking_and_finishing(content, finish):
    assert reply_text(200, json.dumps(completion(content, finish)).encode(), CHAT) == "Said."


def test_a_socks_proxy_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks5://me:hush@127.0.0.1:9")
    with pytest.raises(ProxyError, match="SOCKS") as refusal:
        connections.proxy_for(httpx.URL("http://127.0.0.1:9/v1"))
    assert "hush" not in refusal.value.message


async def test_a_lent_key_goes_without_the_callers_account_and_a_redirect_shows_no_address(serve, upstream):
    async def redirect(request, body):
        return web.Response(status=307, headers={"Location": f"{upstream.url}/inner/models/new?key=hush&page=2"})

    upstream.handler = redirect
    headers = {"Authorization": "Bearer a-key", "OpenAI-Organization": "theirs", "anthropic-version": "2023-06-01"}
    reply = await (await serve(LENDING)).request("GET", "/t/a/v1/models", headers=headers, allow_redirects=False)
    assert reply.headers["Location"] == "/t/a/v1/models/new?page=2"
    assert "OpenAI-Organization" not in upstream.seen[0].headers and upstream.seen[0].headers["x-api-key"] == "lent"
