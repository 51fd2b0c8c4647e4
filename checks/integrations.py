"""The hook in a real LiteLLM proxy, and the middleware in a real LangChain agent."""

import asyncio
import json

import pytest
from aiohttp import web
from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI

from checks.gateway import litellm
from tests.support.servers import completion, free_port
from trimline import ConfigError
from trimline.integrations.langchain import TrimlineMiddleware

HISTORY = [{"role": "assistant" if n % 2 else "user", "content": f"Turn {n}."} for n in range(41)]
USAGE = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
REPLIES = {
    "completions": completion(),
    "responses": {"id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": [], "usage": USAGE},
    "messages": {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": [], "usage": USAGE},
}


@pytest.fixture
async def provider():
    """Its URL and the bodies it got. Offered a tool, it calls that eight times."""
    seen = []

    async def answer(request):
        seen.append(body := await request.json())
        if body.get("tools") and len(seen) <= 8:
            function = {"name": "count", "arguments": json.dumps({"number": len(seen)})}
            call = {"id": f"c{len(seen)}", "type": "function", "function": function}
            return web.json_response(completion(None, "tool_calls", tool_calls=[call]) | {"id": call["id"]})
        return web.json_response(REPLIES[request.path.rpartition("/")[2]])

    app, port = web.Application(), free_port()
    app.router.add_post("/{path:.*}", answer)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    yield f"http://127.0.0.1:{port}", seen
    await runner.cleanup()


def count(number: int) -> str:
    """Says a number."""
    return str(number)


@pytest.mark.parametrize("way", ["sync", "async"])
async def test_the_model_sees_a_view_and_the_agent_keeps_everything(provider, way, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    url, seen = provider
    model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="unused")
    middleware = TrimlineMiddleware({"keep_last": 4, "summarize_beyond": 6})
    agent = create_agent(model, [count], system_prompt="Be brief.", middleware=[middleware])
    task = {"messages": [("user", "Count to eight. Never skip a number.")]}
    state = await (agent.ainvoke(task) if way == "async" else asyncio.to_thread(agent.invoke, task))
    assert [each.content for each in state["messages"] if each.type == "tool"] == list("12345678")
    sent = seen[-1]["messages"]
    assert len(state["messages"]) == 18 and len(sent) < 12
    assert sent[0]["content"] == "Be brief." and sent[-1]["content"] == "8" and "Never skip" in json.dumps(sent)


@pytest.mark.parametrize(("words", "is_cut"), [(10, False), (1500, True)])
async def test_the_middleware_counts_tool_definitions(provider, words, is_cut, monkeypatch):
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    url, seen = provider
    model = ChatOpenAI(model="gpt-4o", base_url=url, api_key="unused")
    tool = StructuredTool.from_function(count, description="word " * words)
    agent = create_agent(model, [tool], middleware=[TrimlineMiddleware({"window": "2200 tokens"})])
    await agent.ainvoke({"messages": HISTORY})
    assert (len(seen[0]["messages"]) < len(HISTORY)) == is_cut


def test_a_wrong_policy_is_refused_when_the_middleware_is_made():
    with pytest.raises(ConfigError, match="agent"):
        TrimlineMiddleware("agnet")


async def test_litellm_trims_each_api_by_the_team_of_the_key(provider, tmp_path):
    url, seen = provider
    models = {"gpt": "openai/gpt-4o", "claude": "anthropic/claude-sonnet-4-5"}
    routes = {name: {"model": model, "api_base": url} for name, model in models.items()}
    config = (
        "default_policy: watch\npolicies: {short: {keep_last: 3}, watch: {extends: short, mode: shadow}}\n"
        "teams: {support: {policy: short}}"
    )

    async def forwarded(team, path, field, history, **body):
        headers = {"Authorization": f"Bearer sk-{team}"}
        reply = await client.post(f"/v1/{path}", json={field: history, **body}, headers=headers)
        assert reply.status_code == 200, reply.text
        return seen[-1][field]

    async with litellm(tmp_path, routes, config) as client:
        for path, field, body in [
            ("chat/completions", "messages", {"model": "gpt"}),
            ("responses", "input", {"model": "gpt"}),
            ("messages", "messages", {"model": "claude", "max_tokens": 9}),
        ]:
            view = await forwarded("support", path, field, HISTORY, **body)
            assert len(view) == 3 and "Turn 40." in json.dumps(view[-1]), path
            assert len(await forwarded("other", path, field, HISTORY, **body)) == len(HISTORY), path
        assert await forwarded("support", "responses", "input", "Only text.", model="gpt") == "Only text."


async def test_litellm_applies_the_repairs_to_the_tools_and_the_system_prompt(provider, tmp_path):
    url, seen = provider
    routes = {"claude": {"model": "anthropic/claude-sonnet-4-5", "api_base": url}}
    config = "default_policy: {drop_tools: [fax], move_to_end: [^It is]}"
    tools = [{"name": "fax", "input_schema": {"type": "object"}}]
    body = {
        "model": "claude",
        "max_tokens": 9,
        "system": "It is noon.\nBe brief.",
        "messages": HISTORY[:1],
        "tools": tools,
    }
    async with litellm(tmp_path, routes, config) as client:
        reply = await client.post("/v1/messages", json=body, headers={"Authorization": "Bearer sk-other"})
    assert reply.status_code == 200 and not seen[-1].get("tools")
    assert "noon" not in json.dumps(seen[-1]["system"]) and "noon" in json.dumps(seen[-1]["messages"])
