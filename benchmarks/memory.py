"""Time to start, memory when idle, and memory over 100,000 requests from distinct conversations."""

import asyncio

from benchmarks import conversations, harness

REQUESTS, READINGS = 100_000, 10


async def main():
    readings = []
    async with (
        harness.upstream() as upstream,
        harness.client() as http,
        harness.proxy(f"{harness.TRIMLINE} --preset chat", upstream) as proxy,
    ):
        idle = proxy.megabytes

        async def send(seeds):
            for seed in seeds:  # one in five is long enough for a cut, a summary and recall
                await harness.timed(
                    http, proxy.url, harness.body_of(conversations.chat(seed, 3 if seed % 5 else 21, 60))
                )

        for start in range(0, REQUESTS, REQUESTS // READINGS):
            seeds = iter(range(start, start + REQUESTS // READINGS))
            await asyncio.gather(*(send(seeds) for _ in range(8)))
            readings.append(proxy.megabytes)
            print(f"{start + REQUESTS // READINGS:7} requests {readings[-1]:6.1f} MB", flush=True)
    drift = readings[-1] / readings[1] - 1
    return {
        f"ready in {proxy.ready_seconds:.1f} s (within 2)": proxy.ready_seconds <= 2,
        f"{idle:.0f} MB idle (under 200)": idle < 200,
        f"{drift:+.1%} from 20,000 requests to 100,000 (flat: within 5%)": drift < 0.05,
    }


if __name__ == "__main__":
    harness.conclude(asyncio.run(main()))
