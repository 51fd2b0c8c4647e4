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
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from trimline.fold.work import TooMuchWork
from trimline.text.pauses import HUGE

T = TypeVar("T")

ONCE_SENT = 0.002  # seconds after a rewrite by which the upstream is at work, and the loop is free
INLINE_WORK = 80_000  # bytes of text that is not yet cached. Handing less to a thread costs more than it does
_ONE_PASS = 0.01  # seconds of rewriting in one pass of the loop, by all requests together
_SIZES = (HUGE // 4, HUGE)
_MAX_OVERDUE = 8  # steps that may stay queued past their deadline. Each holds a request's body


class Clock:
    """One request's deadline. It runs while the request is rewritten or queued, but not while a model summarizes."""

    def __init__(self, deadline: float) -> None:
        self.deadline, self.spent = deadline, 0.0


class Overdue(TimeoutError):
    """The deadline has passed, and the step is still queued or running."""

    def __init__(self, work: Future[Any]) -> None:
        self.work = work


class Lanes:
    def __init__(self) -> None:
        self._threads = [ThreadPoolExecutor(1, thread_name_prefix="trimline-rewrite") for _ in range(len(_SIZES) + 1)]
        self._this_pass = 0.0
        self._overdue: set[Future[Any]] = set()

    async def run(self, step: Callable[[float], T], size: int, clock: Clock) -> T:
        """`step` takes its allowance of work. Raises Overdue."""
        if size <= HUGE:
            with contextlib.suppress(TooMuchWork):
                return self.inline(step, clock)
        await asyncio.sleep(0)  # a thread would slow the rest of this pass, in which a whole burst may be arriving
        work = self._threads[bisect_left(_SIZES, size)].submit(step, math.inf)
        started = time.perf_counter()
        try:
            return await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(work)), clock.deadline - clock.spent)
        except TimeoutError:
            raise Overdue(work) from None
        except asyncio.CancelledError:
            work.cancel()
            raise
        finally:
            clock.spent += time.perf_counter() - started

    def give_up(self, overdue: Overdue, *, is_retried: bool) -> None:
        """Drop a step that has not begun, unless the client's retry will need it.

        One that has begun runs on in any case, and the conversation that it keeps serves the next request.
        """
        if is_retried and len(self._overdue) < _MAX_OVERDUE:
            self._overdue.add(overdue.work)
            overdue.work.add_done_callback(self._overdue.discard)
        else:
            overdue.work.cancel()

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
