"""Runs a stage of a rewrite on the event loop while it is small and the loop has time, and otherwise on a thread.

There is one thread for each size of request, so that huge requests wait only for each other. More threads would
merely share the interpreter lock, and make the event loop wait longer for it.
"""

import asyncio
import contextlib
import math
import time
from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from trimline.conversation.context import WorkBudgetExceeded
from trimline.text.threads import MAX_INLINE_BYTES

T = TypeVar("T")

MAX_INLINE_WORK = 80_000  # characters of text that is not yet cached. Less than this is not worth a thread.
_MAX_INLINE_SECONDS = 0.01  # in one pass of the event loop, for all requests together
_SIZE_LIMITS = (MAX_INLINE_BYTES // 4, MAX_INLINE_BYTES)  # the bytes of body that the first and the second thread take
_MAX_OVERDUE_STAGES = 8  # that may stay queued past their deadline. Each holds a request's body in memory.


@dataclass
class Stopwatch:
    """The time that one request has spent being rewritten or queued. A model's time to summarize does not count."""

    deadline: float
    spent: float = 0.0


class Overdue(TimeoutError):
    """The deadline has passed, and the stage is still queued or running."""

    def __init__(self, future: Future[Any]) -> None:
        self.future = future


class Executors:
    def __init__(self) -> None:
        count = len(_SIZE_LIMITS) + 1
        self._threads = [ThreadPoolExecutor(1, thread_name_prefix="trimline-rewrite") for _ in range(count)]
        self._seconds_in_this_pass = 0.0
        self._overdue: set[Future[Any]] = set()

    async def run(self, stage: Callable[[float], T], size: int, stopwatch: Stopwatch) -> T:
        """Call `stage` with a budget of work, for a body of `size` bytes. Raises Overdue."""
        started = time.perf_counter()
        try:
            if size <= MAX_INLINE_BYTES:
                with contextlib.suppress(WorkBudgetExceeded):
                    return self.run_inline(stage)
            await asyncio.sleep(0)  # A thread would slow the rest of this pass, in which a burst may be arriving.
            future = self._threads[bisect_left(_SIZE_LIMITS, size)].submit(stage, math.inf)
            return await _result_of(future, stopwatch.deadline - stopwatch.spent)
        finally:
            stopwatch.spent += time.perf_counter() - started

    def run_inline(self, stage: Callable[[float], T]) -> T:
        """Call `stage` on the event loop. Raises WorkBudgetExceeded if it is too large or the loop is too busy."""
        if self._seconds_in_this_pass > _MAX_INLINE_SECONDS:
            raise WorkBudgetExceeded
        if not self._seconds_in_this_pass:
            asyncio.get_running_loop().call_soon(self._begin_pass)
        started = time.perf_counter()
        try:
            return stage(MAX_INLINE_WORK)
        finally:
            self._seconds_in_this_pass += time.perf_counter() - started

    def give_up(self, overdue: Overdue, *, is_retried: bool) -> None:
        """Drop a stage that has not begun, unless the client's retry will need it.

        A stage that has begun runs on in any case, and the conversation that it caches serves the next request.
        """
        if is_retried and len(self._overdue) < _MAX_OVERDUE_STAGES:
            self._overdue.add(overdue.future)
            overdue.future.add_done_callback(self._overdue.discard)
        else:
            overdue.future.cancel()

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown(wait=False, cancel_futures=True)

    def _begin_pass(self) -> None:
        self._seconds_in_this_pass = 0.0


async def call_on_body(function: Callable[[bytes], T], body: bytes, max_inline_bytes: int = MAX_INLINE_BYTES) -> T:
    """Return `function(body)`. It runs on a thread if the body is large enough to hold up the event loop."""
    if len(body) > max_inline_bytes:
        return await asyncio.to_thread(function, body)
    return function(body)


async def _result_of(future: Future[T], timeout: float) -> T:
    try:
        return await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(future)), timeout)
    except TimeoutError:
        raise Overdue(future) from None
    except asyncio.CancelledError:
        future.cancel()
        raise
