"""One worker with 5,000 open streams, and then with readers that have stopped reading."""

import asyncio
import contextlib
import resource

from aiohttp import web

from benchmarks import harness
from trimline.replay.examples import coding_agent

STREAMS, EVENTS, STOPPED = 5000, 10, 100


async def main():
    arrived = [asyncio.Queue() for _ in range(STREAMS)]
    all_open, flooded = asyncio.Barrier(STREAMS + 1), []

    async def lockstep(request):
        """The next event is sent only when the last has arrived, so any buffering stops the stream for good."""
        await request.content.read()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        if request.query_string == "flood":
            for _ in range(4000):
                await response.write(b"data: %b\n\n" % (b"x" * (2**16 - 8)))
                flooded.append(2**16)
            return response
        for event in range(EVENTS):
            await response.write(f"data: {request.query_string} {event}\n\n".encode())
            await arrived[int(request.query_string)].get()
        return response

    async def stream(number):
        async with opening:
            body = harness.body_of(coding_agent(number, steps=20)[:-1], stream=True)
            response = await http.post(f"{proxy.url}{harness.CHAT}?{number}", data=body)
        async with response:
            await all_open.wait()
            events = []
            for _ in range(EVENTS):
                events.append(await response.content.readuntil(b"\n\n"))
                arrived[number].put_nowait(None)
            return events == [f"data: {number} {n}\n\n".encode() for n in range(EVENTS)] and not await response.read()

    opening = asyncio.Semaphore(32)
    async with (
        harness.upstream(lockstep) as upstream,
        harness.client() as http,
        harness.proxy(f"{harness.TRIMLINE} --preset agent", upstream) as proxy,
        asyncio.timeout(280),
    ):
        streams = asyncio.gather(*map(stream, range(STREAMS)))
        await all_open.wait()
        memory = proxy.megabytes
        whole = sum(await streams)
        memory = max(memory, before := proxy.megabytes)
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(STOPPED):
                await stack.enter_async_context(http.post(f"{proxy.url}{harness.CHAT}?flood", data=harness.body_of([])))
            sent = -1
            while sent != (sent := sum(flooded)):
                await asyncio.sleep(1)
            each = (proxy.megabytes - before) / STOPPED
    return {
        f"{whole} of {STREAMS} streams whole, in order and unbuffered": whole == STREAMS,
        f"{memory:.0f} MB with all of them open, each from its own 20-step agent (under 700)": memory < 700,
        f"a stopped reader holds {each:.2f} MB, and halts its upstream at {sent / STOPPED / 2**20:.0f} of 250 MB": each
        < 2,
    }


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, (16_000, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    harness.conclude(asyncio.run(main()))
