"""How long other callers' streams stall while one huge request is rewritten cold."""

import asyncio
import io
import itertools
import time

from aiohttp import web

from benchmarks import harness
from benchmarks.growth import PRESETS, SHAPES

STREAMS, TICK = 10, 0.005


async def ticking(request):
    if request.query_string != "stream":
        return await harness.answer(request)
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for _ in range(10_000):
        await response.write(b"data: %f\n\n" % time.perf_counter())
        await asyncio.sleep(TICK)
    return response


async def listen(http, url, delays):
    async with http.post(f"{url}{harness.CHAT}?stream", data=harness.body_of([])) as response:
        async for line in response.content:
            if line.strip():
                delays.append(time.perf_counter() - float(line[6:]))


async def main():
    stalls = []
    bodies = {shape: harness.body_of(make(10)) for shape, make in SHAPES.items()}
    async with harness.upstream(ticking) as upstream, harness.client() as http:
        for preset, (shape, body) in itertools.product(PRESETS, bodies.items()):
            async with harness.proxy(f"{harness.TRIMLINE} --preset {preset}", upstream) as proxy:
                delays = []
                listeners = [asyncio.create_task(listen(http, proxy.url, delays)) for _ in range(STREAMS)]
                await asyncio.sleep(0.3)
                delays.clear()
                started = time.perf_counter()
                async with http.post(proxy.url + harness.CHAT, data=io.BytesIO(body)) as response:
                    took = time.perf_counter() - started
                await asyncio.sleep(0.1)
                for listener in listeners:
                    listener.cancel()
                stalls.append(max(delays) * 1000)
                outcome = response.headers["X-Trimline-Outcome"]
                print(f"{preset:8} {shape:19} {outcome:10} in {took:4.1f} s, longest stall {stalls[-1]:4.0f} ms")
    return {f"the longest stall is {max(stalls):.0f} ms (under 50)": max(stalls) < 50}


if __name__ == "__main__":
    harness.conclude(asyncio.run(main()))
