"""A real llama-server: long conversations through Trimline, which is not told its window, and a trial of two policies.

LLAMA_SERVER is the program and LLAMA_MODEL a GGUF file. The histories are scripted, so any chat model will do.
"""

import asyncio
import contextlib
import json
import os
import random
import subprocess
import sys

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


async def loaded(url):
    async def answers():
        with contextlib.suppress(aiohttp.ClientError):
            async with aiohttp.request("GET", f"{url}/models") as response:
                return response.ok

    await eventually(answers, 60)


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
    await loaded(llama)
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


POLICIES = """
models: {house: {input: 0.1, cache: prefix}}
policies:
  drops: {keep_last: 1}
  summarizes: {keep_last: 1, summarize_beyond: 2}
"""


def remembering(number):
    """A question that only the first message answers."""
    locker = random.Random(number).randrange(1000, 9999)
    talk = "A gym is a good place to train, and most people go there after work. " * 16
    messages = [
        user(f"My locker number is {locker}."),
        assistant(f"Good to know. {talk}"),
        user("What is my locker number?"),
    ]
    return {"model": "house", "temperature": 0, "messages": messages, "single_request": True}


async def test_a_trial_finds_that_dropping_the_fact_does_harm(llama, tmp_path):
    await loaded(llama)
    (tmp_path / "c.yaml").write_text(POLICIES)
    (tmp_path / "in.jsonl").write_text("\n".join(json.dumps(remembering(number)) for number in range(100)))
    flags = "--config c.yaml --policy drops --policy summarizes --max-usd 1 --max-reply 24 --parallel 1 --json"
    command = [sys.executable, "-m", "trimline", "trial", "in.jsonl", "--upstream", llama, *flags.split()]
    result = json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE).stdout)
    shown = ("policy", "verdict", "pairs", "agreement_with_itself", "loss", "interval")
    print("", *([each[name] for name in shown] for each in result["policies"]), result["calls"], "calls", sep="\n")
    assert (result["policies"][0]["verdict"], result["errors"]) == ("harm", {})
