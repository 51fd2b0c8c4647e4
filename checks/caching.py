"""Beside LangChain's caching middleware and LiteLLM's injection points, against a mock with Claude's cache."""

import json

import pytest
from aiohttp import web
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware

from checks.gateway import litellm
from tests.support.claude import MODEL, Claude, prose
from tests.support.generated import generated
from tests.support.messages import request_ends, system
from trimline.integrations.langchain import TrimlineMiddleware
from trimline.replay.examples import coding_agent

RULES = prose("the rules", 1500)
CHAT = [system(RULES), *(message for seed in (3, 6, 7) for message in generated(seed, 250, 0)[1:])]
POINTS = [{"location": "message", "role": "system"}, {"location": "message", "index": -1}]


class Provider:
    """Bills each run apart. A request that breaks a rule for marks fails its assertion, and gets a 500."""

    def __init__(self, upstream):
        upstream.handler, self.url = self._answer, upstream.url.removesuffix("/v1")
        self.start()

    def start(self):
        self.cache, self.bills, self.is_cut = Claude(), [], False
        return self.bills

    async def _answer(self, request, body):
        usage = self.cache.answer(json.loads(body))
        self.bills.append(self.cache.bill)
        self.is_cut |= b"End of summary" in body
        counts = {
            "input_tokens": usage.prompt - usage.cached - usage.written,
            "cache_read_input_tokens": usage.cached,
            "cache_creation_input_tokens": usage.written,
            "output_tokens": 1,
        }
        reply = {"id": "m", "type": "message", "role": "assistant", "model": MODEL, "stop_reason": "end_turn"}
        return web.json_response(reply | {"content": [{"type": "text", "text": "Ok."}], "usage": counts})


def assert_within_the_tenth(name, bills, direct, most=1.1):
    shares = [ours / theirs for ours, theirs in zip(bills, direct, strict=True)]
    print(f"{name}: bill {shares[-1]:.3f}, worst {max(shares):.3f}")
    assert max(shares) <= most


def look_up(name: str) -> str:
    """Finds a sight."""
    return name


@pytest.mark.parametrize("ttl", ["5m", "1h"])
async def test_both_middlewares_in_either_order(upstream, ttl, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    provider = Provider(upstream)
    model = ChatAnthropic(model=MODEL, base_url=provider.url, api_key="unused", max_retries=0)
    ours, theirs = TrimlineMiddleware("chat"), AnthropicPromptCachingMiddleware(ttl=ttl)

    async def run(*middleware):
        agent, bills = create_agent(model, [look_up], system_prompt=RULES, middleware=middleware), provider.start()
        for end in request_ends(CHAT):
            await agent.ainvoke({"messages": CHAT[1:end]})
        return bills

    direct = await run(theirs)
    for name, order in {"ours first": (ours, theirs), "theirs first": (theirs, ours)}.items():
        most = 1.15 if ttl == "1h" and order[0] is ours else 1.1  # it cannot see that a write costs more
        assert_within_the_tenth(f"{name}, {ttl}", await run(*order), direct, most)
        assert provider.is_cut


async def test_injection_points_behind_the_proxy_and_after_the_hook(upstream, serve, tmp_path):
    provider = Provider(upstream)
    route = {"model": f"anthropic/{MODEL}", "api_base": provider.url}
    routes = {MODEL: route | {"cache_control_injection_points": POINTS}, f"{MODEL}-20250929": route}
    config = (
        "default_policy: none\npolicies: {none: {mode: off}}\nteams: {chat: {policy: chat}, agent: {policy: agent}}"
    )

    async def run(url, history, team="other", model=MODEL):
        bills = provider.start()
        for end in request_ends(history):
            body, headers = {"model": model, "messages": history[:end]}, {"Authorization": f"Bearer sk-{team}"}
            reply = await gateway.post(f"{url}/v1/chat/completions", json=body, headers=headers)
            assert reply.status_code == 200 and "retried" not in reply.headers.get("X-Trimline-Reason", ""), reply.text
        return bills

    async with litellm(tmp_path, routes, config) as gateway:
        for preset, history in {"chat": CHAT, "agent": [system(RULES), *coding_agent(steps=70)[1:]]}.items():
            proxy = await serve(f"upstream: {gateway.base_url}/v1\ndefault_policy: {preset}")
            direct = await run("", history)
            assert_within_the_tenth(f"{preset}, the hook", await run("", history, preset), direct)
            assert provider.is_cut
            assert_within_the_tenth(f"{preset}, the proxy", await run(proxy.url, history), direct)
            assert provider.is_cut
            ours_alone = await run(proxy.url, history, model=f"{MODEL}-20250929")
            print(f"{preset}, our marks in place of the points: bill {ours_alone[-1] / direct[-1]:.3f}")
            assert ours_alone[-1] <= 1.1 * direct[-1]
