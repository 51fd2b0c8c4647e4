"""Memory over 100,000 requests with different prefixes, which the worker tracks for breakpoints and for the ledger."""

import asyncio
import json

from benchmarks import harness

REQUESTS, READINGS = 100_000, 10
MODELS = ("claude-sonnet-4-5", "gpt-5.6", "gpt-5")
LINES = "".join(f"Rule {number}: answer with care, and name your sources.\n" for number in range(100))


def request(number):
    """Returns a request that shares its system prompt's first lines with one other request."""
    rules = {"role": "system", "content": f"Tenant {number // 6}\n{LINES}The customer is number {number}."}
    turns = [{"role": role, "content": f"Message {number}"} for role in ("user", "assistant", "user")]
    return json.dumps({"model": MODELS[number % 3], "messages": [rules, *turns]}).encode()


async def main():
    readings = []
    async with (
        harness.upstream() as upstream,
        harness.client() as http,
        harness.proxy(f"{harness.TRIMLINE} --preset chat", upstream) as proxy,
    ):

        async def send(numbers):
            for number in numbers:
                await harness.timed(http, proxy.url, request(number))

        for start in range(0, REQUESTS, REQUESTS // READINGS):
            numbers = iter(range(start, start + REQUESTS // READINGS))
            await asyncio.gather(*(send(numbers) for _ in range(8)))
            readings.append(proxy.megabytes)
            print(f"{start + REQUESTS // READINGS:7} requests {readings[-1]:6.1f} MB", flush=True)
    drift = readings[-1] / readings[6] - 1
    return {f"{drift:+.1%} from 70,000 requests to 100,000 (flat: within 5%)": drift < 0.05}


if __name__ == "__main__":
    harness.conclude(asyncio.run(main()))
