"""Added latency and throughput with the agent preset, beside a bare relay and any peers, in one run."""

import argparse
import asyncio
import contextlib
import itertools
import json
import statistics
import sys
import time

from aiohttp import web

from benchmarks import harness
from tests.support.apis import Messages, Responses
from trimline.replay.examples import coding_agent

ROUNDS = 3
HELD = []
APIS = {
    "chat": (harness.CHAT, lambda history: {"model": "gpt-5.6", "messages": history}),
    "responses": ("/v1/responses", lambda history: Responses.request(history, {})),
    "messages": ("/v1/messages", lambda history: Messages.request(history, {})),
}


def agent_requests(seed, spell):
    history = coding_agent(seed, steps=100)
    ends = (end for end, message in enumerate(history) if message["role"] == "assistant")
    return [json.dumps(spell(history[:end])).encode() for end in ends]


async def answer(request):
    """An agent's request is held, as a model would hold it for far longer."""
    await request.content.read()
    started = time.perf_counter()
    if request.content_length > 150:
        await asyncio.sleep(0.01)
        HELD.append((time.perf_counter() - started) * 1000)
    return web.Response(body=harness.REPLY, content_type="application/json")


async def beyond_holding(http, url, body, path):
    return await harness.timed(http, url, body, path) - HELD.pop()


async def requests_per_second(http, url, numbers):
    async def connection():
        done = 0
        while time.perf_counter() < started + 2:
            await harness.timed(http, url, harness.body_of([{"role": "user", "content": f"Is {next(numbers)} prime?"}]))
            done += 1
        return done

    started = time.perf_counter()
    return sum(await asyncio.gather(*(connection() for _ in range(64)))) / (time.perf_counter() - started)


async def main(peers, api):
    path, spell = APIS[api]
    commands = {
        "bare": f"{sys.executable} -m benchmarks.bare_relay {{port}} {{upstream}}",
        "trimline": f"{harness.TRIMLINE} --preset agent",
        **dict(peer.split("=", 1) for peer in peers),
    }
    added, rates, sizes = {name: [] for name in commands}, {name: [] for name in commands}, []
    async with harness.upstream(answer) as upstream, harness.client() as http, contextlib.AsyncExitStack() as stack:
        urls = {
            name: (await stack.enter_async_context(harness.proxy(line, upstream))).url
            for name, line in commands.items()
        }
        numbers = itertools.count()
        for seed in range(ROUNDS):  # in turns, so that a slow minute of the machine hits each alike
            bodies = agent_requests(seed, spell)
            sizes += map(len, bodies)
            for name, url in urls.items():
                rates[name].append(await requests_per_second(http, url, numbers))
                await asyncio.sleep(0.2)
                for body in bodies:
                    added[name].append(
                        await beyond_holding(http, url, body, path) - await beyond_holding(http, upstream, body, path)
                    )
    print(f"{len(sizes)} requests, median {statistics.median(sizes) / 1000:.0f} kB")
    rows = {
        name: (statistics.median(times), statistics.quantiles(times, n=100)[-1], statistics.mean(rates[name]))
        for name, times in added.items()
    }
    for name, (median, tail, rate) in rows.items():
        print(f"{name:12} added median {median:6.2f} ms, 99th percentile {tail:7.2f} ms, {rate:6.0f} short requests/s")
    median, tail, rate = (ours / bare for ours, bare in zip(rows["trimline"], rows["bare"], strict=True))
    return {
        f"median {median:.2f} times the bare relay's (at most 2)": median <= 2,
        f"99th percentile {tail:.2f} times (at most 3.5)": tail <= 3.5,
        f"throughput {rate:.2f} of it (at least 0.7)": rate >= 0.7,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--peer", action="append", default=[], metavar="NAME=COMMAND", help="with {port} and {upstream}"
    )
    parser.add_argument("--api", choices=APIS, default="chat")
    options = parser.parse_args()
    harness.conclude(asyncio.run(main(options.peer, options.api)))
