"""Where a piece of rewriting runs: on the event loop while it is small and the loop has time, else on a thread.

There is a thread for each size of request, so that huge ones wait for each other and no one else waits for them.
More threads would only share the interpreter, and make the event loop wait longer for it.
"""

import asyncio
import contextlib
import math
import time
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from trimline.fold.work import TooMuchWork
from trimline.text.pauses import HUGE

T = TypeVar("T")

ONCE_SENT = 0.002  # seconds after a rewrite by which the upstream is at work, and the loop is free
INLINE_WORK = 80_000  # bytes of text that is not yet cached. Handing less to a thread costs more than it does
_ONE_PASS = 0.01  # seconds of rewriting in one pass of the loop, by all requests together
_SIZES = (HUGE // 4, HUGE)
_LONGEST_QUEUE = 12  # deadlines


class Clock:
    """One request's deadline, which runs only while its own work does."""

    def __init__(self, deadline: float) -> None:
        self.deadline, self.spent = deadline, 0.0


class Lanes:
    def __init__(self) -> None:
        self._threads = [ThreadPoolExecutor(1, thread_name_prefix="trimline-rewrite") for _ in range(len(_SIZES) + 1)]
        self._this_pass = 0.0

    async def run(self, step: Callable[[float], T], size: int, clock: Clock) -> T:
        """`step` takes its allowance of work. Raises TimeoutError."""
        if size <= HUGE:
            with contextlib.suppress(TooMuchWork):
                return self.inline(step, clock)
        await asyncio.sleep(0)  # a thread would slow the rest of this pass, in which a whole burst may be arriving
        loop = asyncio.get_running_loop()
        begun = asyncio.Event()

        def work() -> T:
            loop.call_soon_threadsafe(begun.set)
            return step(math.inf)

        # Past the deadline a thread that has begun runs on, and the conversation that it keeps serves the next turn.
        result = asyncio.wrap_future(self._threads[bisect_left(_SIZES, size)].submit(work))
        try:
            await asyncio.wait_for(begun.wait(), max(_LONGEST_QUEUE * clock.deadline, 1))
            started = time.perf_counter()
            try:
                return await asyncio.wait_for(result, clock.deadline - clock.spent)
            finally:
                clock.spent += time.perf_counter() - started
        finally:
            result.cancel()

    def inline(self, step: Callable[[float], T], clock: Clock) -> T:
        """Raises TooMuchWork."""
        if self._this_pass > _ONE_PASS:
            raise TooMuchWork
        if not self._this_pass:
            asyncio.get_running_loop().call_soon(self._begin_pass)
        started = time.perf_counter()
        try:
            return step(INLINE_WORK)
        finally:
            seconds = time.perf_counter() - started
            self._this_pass += seconds
            clock.spent += seconds

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown(wait=False, cancel_futures=True)

    def _begin_pass(self) -> None:
        self._this_pass = 0.0
