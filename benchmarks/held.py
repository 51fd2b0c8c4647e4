"""The memory that the cache really holds, beside what it is charged."""

import asyncio
import gc
import json
import random
import tracemalloc

from benchmarks import harness
from benchmarks.conversations import chat, prose
from benchmarks.harness import TRIMLINE, timed
from trimline.config.load import load_config
from trimline.engine import Engine, RewriteRequest
from trimline.formats import CHAT
from trimline.replay.examples import coding_agent
from trimline.text.vocabularies import load_tokenizers

TOOLS = [
    {"type": "function", "function": {"name": f"tool_{n}", "description": prose(random.Random(n), 240)}}
    for n in range(160)
]


def turns(history, last, **fields):
    """The bodies of a conversation's `last` requests."""
    ends = [end for end, message in enumerate(history) if message["role"] == "assistant"][-last:]
    return [json.dumps({"model": "gpt-5.6", "messages": history[:end], **fields}).encode() for end in ends]


async def held_and_charged(name, preset, count, make):
    policy, tokenizers = load_config(None).policies[preset], load_tokenizers()

    async def serve(engine, seeds):
        received = 0
        for seed in seeds:
            for body in make(seed):
                report = (await engine.serve(RewriteRequest(body, policy))).report
                await asyncio.sleep(0)
                engine.prepare_next_turn(report, CHAT)
            received += len(body)
        await engine.close()
        return received

    await serve(
        Engine(tokenizers), range(count, 2 * count)
    )  # fills the tables of words, which have bounds of their own
    engine = Engine(tokenizers)
    tracemalloc.start()
    received = await serve(engine, range(count))
    gc.collect()
    held, charged = tracemalloc.get_traced_memory()[0], engine.cache.size
    tracemalloc.stop()
    print(f"{name}: held {held / received:.2f} times the last requests, {held / charged:.2f} times what is charged")
    return held / charged


async def worker_with_long_tool_lists(count):
    async with harness.upstream() as url, harness.proxy(TRIMLINE, url) as proxy, harness.client() as http:
        sizes = []
        for seed in range(count):
            (body,) = turns(chat(seed, 16, 60), 1, tools=TOOLS)
            await timed(http, proxy.url, body)
            if seed in (0, count - 1):
                sizes.append(proxy.megabytes)
    first, last = sizes
    print(f"{count:,} chats of {len(body) / 1000:.0f} kB with tools: a worker goes from {first:.0f} to {last:.0f} MB")
    return last - first


async def main():
    shares = [
        await held_and_charged("chats", "chat", 6, lambda seed: turns(chat(seed, 162, 60), 80)),
        await held_and_charged("chats, met late", "chat", 12, lambda seed: turns(chat(seed, 162, 60), 1)),
        await held_and_charged("agents", "agent", 6, lambda seed: turns(coding_agent(seed, steps=90), 90)),
        await held_and_charged("agents, met late", "agent", 12, lambda seed: turns(coding_agent(seed, steps=90), 1)),
        await held_and_charged("long tool lists", "default", 100, lambda s: turns(chat(s, 20, 60), 3, tools=TOOLS)),
    ]
    growth = await worker_with_long_tool_lists(5000)
    harness.conclude(
        {
            "the estimate covers what is held, and is less than twice that": all(0.5 < share <= 1 for share in shares),
            "a worker grows by no more than limits.cache and a fifth": growth
            <= 1.2 * load_config(None).limits.cache / 2**20,
        }
    )


if __name__ == "__main__":
    asyncio.run(main())
