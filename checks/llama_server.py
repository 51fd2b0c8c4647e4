"""Long conversations through Trimline to a real llama-server, whose window the configuration does not name.

LLAMA_SERVER is the program and LLAMA_MODEL a GGUF file. The histories are scripted, so any chat model will do.
"""

import asyncio
import json
import os
import subprocess

import aiohttp
import pytest

from tests.support.messages import assistant, calls, result, system, user
from tests.support.servers import CHAT, eventually, free_port

WINDOW = 4096
TOOLS = [{"type": "function", "function": {"name": "read_file", "parameters": {"type": "object", "properties": {}}}}]


@pytest.fixture
def llama(tmp_path):
    port = free_port()
    command = [os.environ["LLAMA_SERVER"], "-m", os.environ["LLAMA_MODEL"], "--host", "127.0.0.1", "--port", str(port)]
    command += ["-c", str(WINDOW), "--jinja", "--parallel", "1", "--threads", "1", "--offline"]
    with (tmp_path / "llama.log").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def chat_turn(n):
    told = " ".join(f"On day {n} we walked to village {n}{stop} and had lunch by the river." for stop in range(6))
    return [assistant(f"That sounds like a pleasant day. {told}"), user(f"{told} What should we do on day {n + 1}?")]


def tool_step(n):
    lines = "\n".join(f"def check_{n}_{line}(order): return order.total > {line}" for line in range(14))
    return [calls(f"c{n}", tool="read_file", arguments=json.dumps({"path": f"rules_{n}.py"})), result(f"c{n}", lines)]


@pytest.mark.parametrize(
    ("preset", "turn", "fields"), [("chat", chat_turn, {"stream": True}), ("agent", tool_step, {"tools": TOOLS})]
)
async def test_a_long_conversation_runs_to_its_end(serve, llama, preset, turn, fields):
    proxy = await serve(f"default_policy: {preset}\nupstream: {llama}")

    async def loaded():
        return (await proxy.request("GET", "/v1/models")).status == 200

    await eventually(loaded, 60)
    history = [system(), user("Help me with what follows. Never spend more than 300 euros.")]
    replies = []
    for n in range(40):
        history += turn(n)
        body = {"model": "house", "messages": history, "max_tokens": 2, **fields}
        replies.append(await proxy.request("POST", CHAT, json=body, timeout=aiohttp.ClientTimeout(total=120)))
        assert replies[-1].status == 200, replies[-1].body
        assert not body.get("stream") or replies[-1].body.endswith(b"[DONE]\n\n")
        # llama-server closes the connection after a stream, though it says keep-alive. A request sent at once is lost.
        await asyncio.sleep(0.1)
    retried = sum("retried_for_length" in reply.headers.get("X-Trimline-Reason", "") for reply in replies)
    before, after = ([int(r.headers[f"X-Trimline-Tokens-{when}"]) for r in replies] for when in ("Before", "After"))
    print(f"\n{preset}: {len(replies)} requests, {retried} retried, history {before[-1]}, most sent {max(after)}")
    assert before[-1] > 1.5 * WINDOW
    assert 1 <= retried <= 2
