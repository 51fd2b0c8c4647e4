"""Time to start, memory when idle, and memory over 100,000 requests from distinct conversations."""

import asyncio
import contextlib
import io

from benchmarks import conversations, harness


def request(seed):
    """Returns a chat. One in five is long enough for a cut, a summary and recall."""
    return harness.body_of(conversations.chat(seed, 3 if seed % 5 else 21, 60))


async def growth_in_an_outage():
    """Megabytes gained over the last 30 of 40 large requests, once the upstream is gone."""
    async with contextlib.AsyncExitStack() as stack:
        async with harness.upstream() as upstream:
            proxy = await stack.enter_async_context(harness.proxy(harness.TRIMLINE, upstream))
        http, readings = await stack.enter_async_context(harness.client()), []
        for number in range(40):
            image = {"type": "image_url", "image_url": {"url": f"{number}" + "A" * 10**7}}
            body = harness.body_of([{"role": "user", "content": [image]}])
            async with http.post(proxy.url + harness.CHAT, data=io.BytesIO(body)):
                readings.append(proxy.megabytes)
    return readings[-1] - readings[9]


async def main():
    outage = await growth_in_an_outage()
    async with (
        harness.upstream() as upstream,
        harness.client() as http,
        harness.proxy(f"{harness.TRIMLINE} --preset chat", upstream) as proxy,
    ):
        idle = proxy.megabytes
        readings = await harness.memory_readings(http, proxy, request)
    drift = readings[-1] / readings[1] - 1
    return {
        f"ready in {proxy.ready_seconds:.1f} s (within 2)": proxy.ready_seconds <= 2,
        f"{idle:.0f} MB idle (under 200)": idle < 200,
        f"{drift:+.1%} from 20,000 requests to 100,000 (flat: within 5%)": drift < 0.05,
        f"{outage:+.0f} MB over 300 MB of requests that found no upstream (under 100)": outage < 100,
    }


if __name__ == "__main__":
    harness.conclude(asyncio.run(main()))
