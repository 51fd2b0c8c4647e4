import asyncio
import json

import openai
import pytest
from aiohttp import web

from tests.support.messages import assistant, chatter, system, user
from tests.support.servers import completion, event, open_stream, with_policy

TOOLS = [{"type": "function", "function": {"name": "count", "parameters": {"type": "object"}}}]


async def counting_model(request, body):
    """Calls its tool until a result says 6."""
    body = json.loads(body)
    last = body["messages"][-1]
    number = int(last["content"]) + 1 if last["role"] == "tool" else 1
    call = {"index": 0, "id": f"c{number}", "type": "function", "function": {"name": "count", "arguments": str(number)}}
    message, finish = (
        ({"content": "여섯"}, "stop") if number > 6 else ({"content": None, "tool_calls": [call]}, "tool_calls")
    )
    if not body.get("stream"):
        return web.json_response(completion(finish_reason=finish, **message))
    response = await open_stream(request)
    for chunk in (event(role="assistant", **message), event(finish), b"data: [DONE]\n\n"):
        await response.write(chunk)
    return response


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("kind", [openai.OpenAI, openai.AsyncOpenAI])
async def test_a_tool_loop_completes_across_a_cut(serve, upstream, kind, stream):
    upstream.handler = counting_model
    client = (await serve(with_policy("keep_last: 4, summarize_beyond: 6"))).openai(kind)
    messages = [system(), user("Count to six.")]

    def ask_blocking():
        answer = client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS, stream=stream)
        return next(iter(list(answer))).choices[0].delta if stream else answer.choices[0].message

    async def ask():
        answer = await client.chat.completions.create(model="gpt-4o", messages=messages, tools=TOOLS, stream=stream)
        chunks = [chunk async for chunk in answer] if stream else []
        return chunks[0].choices[0].delta if stream else answer.choices[0].message

    while (reply := await (asyncio.to_thread(ask_blocking) if kind is openai.OpenAI else ask())).tool_calls:
        call = reply.tool_calls[0]
        messages += [reply.to_dict(), {"role": "tool", "tool_call_id": call.id, "content": call.function.arguments}]
    forwarded = upstream.seen[-1].json["messages"]
    assert reply.content == "여섯"
    assert len(forwarded) < len(messages) == 14
    assert forwarded[1]["content"].startswith("Count to six.")
    assert "count(1) -> 1" in forwarded[1]["content"]
    assert upstream.seen[-1].headers["Authorization"] == "Bearer sk-caller"


@pytest.mark.parametrize(("placement", "count"), [("system", 6), ("user", 5)])
async def test_twelve_messages_become_a_summary_and_the_last_four(serve, upstream, placement, count):
    proxy = await serve(with_policy(f"keep_last: 4, summarize_beyond: 4, summary: {{placement: {placement}}}"))
    messages = [system(), *((user, assistant)[n % 2](f"{n}번째 말") for n in range(12))]
    raw = await proxy.openai().chat.completions.with_raw_response.create(model="gpt-4o", messages=messages)
    forwarded = upstream.seen[0].json["messages"]
    assert len(forwarded) == count
    assert forwarded[0] == messages[0] and forwarded[-3:] == messages[-3:]
    assert forwarded[-4]["content"].endswith("8번째 말")
    assert forwarded[1]["role"] == placement and "Summary" in forwarded[1]["content"]
    assert raw.headers["X-Trimline-Outcome"] == "rewritten" and raw.headers["X-Trimline-Policy"] == "p"
    assert all(f"{n}번째 말" in forwarded[1]["content"] for n in range(8))
    assert 0 < int(raw.headers["X-Trimline-Tokens-Before"]) < int(raw.headers["X-Trimline-Tokens-After"])  # its heading


async def test_the_echo_upstream_shows_the_rewrite_streamed_or_not(serve):
    client = (await serve("upstream: echo", "--preset", "tight")).openai()
    messages = [*chatter(80), user("안녕")]
    answer = await client.chat.completions.create(model="any", messages=messages)
    chunks = await client.chat.completions.create(model="any", messages=messages, stream=True)
    text = answer.choices[0].message.content
    assert "".join([chunk.choices[0].delta.content or "" async for chunk in chunks]) == text
    assert len(json.loads(text)) < len(messages) and "안녕" in text
    assert [model.id async for model in client.models.list()] == ["echo"]


async def test_the_azure_client_keeps_its_path_query_and_key(serve, upstream):
    proxy = await serve(with_policy("keep_last: 1"), "--upstream", upstream.url.removesuffix("/v1"))
    client = openai.AsyncAzureOpenAI(azure_endpoint=proxy.url, api_key="azure-key", api_version="2025-01-01")
    await client.chat.completions.create(model="dep", messages=[*chatter(3), user("Hi")])
    (seen,) = upstream.seen
    assert seen.target == "/openai/deployments/dep/chat/completions?api-version=2025-01-01"
    assert seen.headers["api-key"] == "azure-key"
    assert len(seen.json["messages"]) == 1
