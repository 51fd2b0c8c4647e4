"""What the time of day in the system message adds to a turn, through the proxy."""

import asyncio
import json
import random
import statistics

from benchmarks import harness
from benchmarks.conversations import chat, prose
from benchmarks.harness import TRIMLINE, timed
from trimline.replay.examples import coding_agent


def request(instructions, history, second):
    clock = f"It is 10:{second // 60 % 60:02}:{second % 60:02} on day {second // 3600}."
    system = {"role": "system", "content": f"{clock}\n{instructions}"}
    return json.dumps({"model": "gpt-5.6", "messages": [system, *history]}).encode()


async def cost_of_a_clock(name, preset, words, make, url):
    instructions = "\n".join(prose(random.Random(line), 50) for line in range(words // 50))
    command, times, second = f"{TRIMLINE} --preset {preset}", {"plain": [], "clock": []}, 0
    async with harness.proxy(command, url) as plain, harness.proxy(command, url) as clock, harness.client() as http:
        for history in map(make, range(3)):
            for end in (end for end, message in enumerate(history) if message["role"] == "assistant"):
                second += 1
                clients = [("plain", plain, 0), ("clock", clock, second)]
                for client, proxy, now in clients[:: 1 if second % 2 else -1]:
                    times[client].append(await timed(http, proxy.url, request(instructions, history[:end], now)))
                    await asyncio.sleep(0.005)  # a model would take longer, and the proxy has work for that time
    usual, ticking = map(statistics.median, times.values())
    size = len(instructions) / 1000
    print(f"{name}, {size:.0f} kB of instructions: {usual:.2f} ms, with a clock {ticking:.2f} ({ticking / usual:.2f})")
    return ticking / usual


async def main():
    ratios = []
    async with harness.upstream() as url:
        for words in (200, 4000):
            ratios.append(await cost_of_a_clock("chats", "chat", words, lambda seed: chat(seed, 162, 60), url))
            ratios.append(await cost_of_a_clock("agents", "agent", words, lambda seed: coding_agent(seed, 90)[1:], url))
    harness.conclude({"a turn with a clock costs at most 1.2 times a plain one": max(ratios) <= 1.2})


if __name__ == "__main__":
    asyncio.run(main())
