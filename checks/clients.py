"""Other people's clients and a real gateway, each through a tool loop with a cut in it."""

import asyncio
import json
import os
import subprocess

import agents
import pytest
from aiohttp import web
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langchain_openai import ChatOpenAI

from tests.support.servers import completion, event, eventually, free_port, need, open_stream, with_policy

CUTTING = with_policy("keep_last: 4, summarize_beyond: 6")
TASK, STEPS = "Count to eight. Never skip a number.", 8


def count(number: int) -> str:
    """Says a number."""
    return str(number)


@pytest.fixture(autouse=True)
def counting_model(upstream):
    async def answer(request, body):
        if request.method == "GET":
            return web.json_response({"object": "list", "data": []})
        body = json.loads(body)
        last = body["messages"][-1]
        number = int(last["content"]) + 1 if last["role"] == "tool" else 1
        function = {"name": "count", "arguments": json.dumps({"number": number})}
        calls = [{"index": 0, "id": f"call_{number}", "type": "function", "function": function}]
        message = {"content": "Done."} if number > STEPS else {"content": None, "tool_calls": calls}
        finish = "stop" if number > STEPS else "tool_calls"
        if not body.get("stream"):
            reply = completion(finish_reason=finish, **message)
            reply["usage"]["total_tokens"] = 75
            return web.json_response(reply)
        response = await open_stream(request)
        await response.write(event(role="assistant", **message) + event(finish) + b"data: [DONE]\n\n")
        return response

    upstream.handler = answer
    yield
    posted = [seen for seen in upstream.seen if seen.method == "POST"]
    first = posted[-1].json["messages"][0]["content"]
    assert len(posted) == STEPS + 1 and first.startswith(TASK) and "[Summary of earlier messages" in first


async def langchain_loop(proxy, stream):
    model = ChatOpenAI(model="gpt-4o", base_url=f"{proxy.url}/v1", api_key="sk-caller", streaming=stream, max_retries=0)
    counter, history = tool(count), [HumanMessage(TASK)]
    while (reply := await model.bind_tools([counter]).ainvoke(history)).tool_calls:
        history += [reply, counter.invoke(reply.tool_calls[0])]
    return reply.content


@pytest.mark.parametrize("stream", [False, True])
async def test_langchain(serve, stream):
    assert await langchain_loop(await serve(CUTTING), stream) == "Done."


@pytest.mark.parametrize("stream", [False, True])
async def test_agents_sdk(serve, stream):
    agents.set_tracing_disabled(True)
    model = agents.OpenAIChatCompletionsModel("gpt-4o", (await serve(CUTTING)).openai())
    agent = agents.Agent("Counter", model=model, tools=[agents.function_tool(count)])
    if stream:
        run = agents.Runner.run_streamed(agent, TASK)
        assert [item async for item in run.stream_events()]
    else:
        run = await agents.Runner.run(agent, TASK)
    assert run.final_output == "Done."


@pytest.mark.parametrize("stream", [False, True])
async def test_in_front_of_litellm(serve, upstream, tmp_path, stream):
    route = {"model": "openai/gpt-4o", "api_base": upstream.url, "api_key": "unused"}
    (tmp_path / "litellm.yaml").write_text(
        json.dumps({"model_list": [{"model_name": "gpt-4o", "litellm_params": route}]})
    )
    port = free_port()
    command = [need("litellm"), "--config", tmp_path / "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]
    offline = ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "AUTOROUTER_PRESETS", "POLICY_TEMPLATES"]
    env = os.environ | {f"LITELLM_LOCAL_{name}": "True" for name in offline} | {"LITELLM_MASTER_KEY": "sk-caller"}
    del env["TIKTOKEN_CACHE_DIR"]  # LiteLLM brings its own
    proxy = await serve(f"{CUTTING}upstream: http://127.0.0.1:{port}/v1")

    async def gateway_answers():
        await asyncio.sleep(0.5)
        return (await proxy.request("GET", "/v1/models", headers={"Authorization": "Bearer sk-caller"})).status == 200

    with subprocess.Popen(command, env=env) as gateway:
        try:
            await eventually(gateway_answers, 180)
            assert await langchain_loop(proxy, stream) == "Done."
        finally:
            gateway.kill()
