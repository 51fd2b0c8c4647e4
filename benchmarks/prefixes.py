"""Memory over 100,000 requests with different prefixes, which the worker tracks for breakpoints and for the ledger."""

import asyncio
import json

from benchmarks import harness

MODELS = ("claude-sonnet-4-5", "gpt-5.6", "gpt-5")
LINES = "".join(f"Rule {number}: answer with care, and name your sources.\n" for number in range(100))


def request(number):
    """Returns a request that shares its system prompt's first lines with one other request."""
    rules = {"role": "system", "content": f"Tenant {number // 6}\n{LINES}The customer is number {number}."}
    turns = [{"role": role, "content": f"Message {number}"} for role in ("user", "assistant", "user")]
    return json.dumps({"model": MODELS[number % 3], "messages": [rules, *turns]}).encode()


async def main():
    async with (
        harness.upstream() as upstream,
        harness.client() as http,
        harness.proxy(f"{harness.TRIMLINE} --preset chat", upstream) as proxy,
    ):
        readings = await harness.memory_readings(http, proxy, request)
    drift = readings[-1] / readings[6] - 1
    return {f"{drift:+.1%} from 70,000 requests to 100,000 (flat: within 5%)": drift < 0.05}


if __name__ == "__main__":
    harness.conclude(asyncio.run(main()))
