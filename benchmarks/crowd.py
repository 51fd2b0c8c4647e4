"""Many conversations at once: a turn among many, a cold burst, and huge neighbours."""

import asyncio
import contextlib
import gzip
import statistics
import time
from collections import Counter

from benchmarks import harness
from benchmarks.conversations import chat
from benchmarks.harness import CHAT, TRIMLINE, body_of, timed

MESSAGES, WORDS = 161, 60  # about 60 kB


async def turn_among(count, url):
    async with harness.proxy(f"{TRIMLINE} --preset chat", url) as proxy, harness.client() as http:
        histories = [chat(seed, MESSAGES + 12, WORDS) for seed in range(count)]
        rounds = [[await timed(http, proxy.url, body_of(h[: MESSAGES + 2 * n])) for h in histories] for n in range(6)]
    times = [each for turns in rounds[2:] for each in turns]
    print(f"a turn among {count}: median {statistics.median(times):.1f} ms, mean {statistics.mean(times):.1f} ms")
    return statistics.mean(times)  # a median would hide the conversations that the cache has no room for


async def outcome(http, url, body, **headers):
    async with http.post(url + CHAT, data=body, headers=headers) as response:
        await response.read()
        return response.headers.get("X-Trimline-Outcome", response.status)


async def cold_burst(url):
    bodies = [body_of(chat(seed, 101, WORDS)) for seed in range(200)]
    async with harness.proxy(f"{TRIMLINE} --preset chat", url) as proxy, harness.client() as http:
        burst, stalls = asyncio.gather(*(outcome(http, proxy.url, body) for body in bodies)), []
        await asyncio.sleep(0.05)  # this client's own sending is no stall of the proxy's
        while not burst.done():
            started = time.perf_counter()
            async with http.get(f"{proxy.url}/healthz"):
                stalls.append((time.perf_counter() - started) * 1000)
            await asyncio.sleep(0.01)
        outcomes = Counter(await burst)
    print(f"200 cold at once: longest stall {max(stalls):.0f} ms, {dict(outcomes)}")
    return max(stalls), outcomes


async def beside_huge(url):
    huge = [body_of(chat(seed, 1001, 1700)) for seed in range(3)]
    async with harness.proxy(f"{TRIMLINE} --preset chat", url) as proxy, harness.client() as http:

        async def ordinary(seeds):
            return statistics.median([await timed(http, proxy.url, body_of(chat(s, MESSAGES, WORDS))) for s in seeds])

        alone = await ordinary(range(10, 15))
        others = asyncio.gather(*(outcome(http, proxy.url, body) for body in huge), return_exceptions=True)
        await asyncio.sleep(0.5)
        beside = await ordinary(range(20, 25))
        others.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await others
    print(f"a cold request alone {alone:.0f} ms; beside three of {len(huge[0]) / 1e6:.0f} MB, {beside:.0f} ms")
    return beside / alone


async def inflating(url):
    bomb = gzip.compress(body_of([{"role": "user", "content": "word " * 12_000_000}]))
    async with harness.proxy(f"prlimit --as={3 * 2**30} {TRIMLINE}", url) as proxy, harness.client() as http:
        sent = (outcome(http, proxy.url, bomb, **{"Content-Encoding": "gzip"}) for _ in range(16))
        burst, peak = asyncio.gather(*sent), 0
        while not burst.done():
            peak = max(peak, proxy.megabytes)
            await asyncio.sleep(0.02)
        outcomes = Counter(await burst)
    print(f"16 gzip bodies of 60 MB under a 3 GB address limit: peak {peak:.0f} MB, {dict(outcomes)}")
    return outcomes


async def main():
    async with harness.upstream() as url:
        few, many = await turn_among(10, url), await turn_among(150, url)
        stall, outcomes = await cold_burst(url)
        slowed, inflated = await beside_huge(url), await inflating(url)
    harness.conclude(
        {
            "a turn among 150 costs at most twice one among 10": many <= 2 * few,
            "no stall over 150 ms in a cold burst": stall <= 150,
            "each request of it is rewritten, or sent whole in time": {*outcomes} <= {"rewritten", "fallback"},
            "beside huge requests, at most ten times as long": slowed <= 10,
            "too many large bodies get 503, and none 500": inflated[503] and not inflated[500],
        }
    )


if __name__ == "__main__":
    asyncio.run(main())
