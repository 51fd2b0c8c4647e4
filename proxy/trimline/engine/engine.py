"""The engine of one process: it owns the cache, and runs each rewrite at once or on a lane."""

import asyncio
import functools
import math
from collections.abc import Callable

from trimline.cache import ByteCache
from trimline.engine.lanes import ONCE_SENT, Clock, Lanes, Overdue
from trimline.engine.reading import Worker
from trimline.engine.report import OVER_WINDOW
from trimline.engine.request import Destination, Request
from trimline.engine.rewrite import Rewrite
from trimline.engine.sending import Rewritten
from trimline.fold.conversations import Conversations
from trimline.fold.work import TooMuchWork
from trimline.policy.schema import Limits, Policy
from trimline.recaps.writer import Access, Recap, Writer
from trimline.text.tokens import Tokenizers
from trimline.wire.body import BadRequest
from trimline.wire.dialects import CHAT, Dialect

_IN_PROCESS = Destination()


class Engine:
    """Both ways in raise only BadRequest. After any other failure the original is forwarded."""

    def __init__(self, tokenizers: Tokenizers, cache_size: int = Limits.cache) -> None:
        self.tokenizers = tokenizers
        self.cache = ByteCache(cache_size)
        self._worker = Worker(tokenizers, self.cache, Conversations(self.cache))
        self._writer = Writer(self.cache)
        self._lanes = Lanes()

    def rewrite(
        self,
        data: bytes,
        policy: Policy,
        mode: str = "enforce",
        dialect: Dialect = CHAT,
        destination: Destination = _IN_PROCESS,
        *,
        live: bool = False,
        deadline: float = math.inf,
    ) -> Rewritten:
        """With no I/O, so the built-in summary stands in for a model's. `Request` says what the arguments mean."""
        rewrite = Rewrite(Request(data, policy, mode, dialect, destination, live, deadline), self._worker)
        try:
            return rewrite.result(Recap(), math.inf)
        except BadRequest:
            raise
        except Exception as error:
            return rewrite.failed(error)

    async def serve(
        self,
        data: bytes,
        policy: Policy,
        mode: str,
        deadline: float,
        access: Callable[[], Access] | None,
        dialect: Dialect = CHAT,
        destination: Destination = _IN_PROCESS,
    ) -> Rewritten:
        """The same for a live request, with a model's recap if there is `access` to one.

        It never holds the event loop for long. The deadline covers the wait for a thread, but not for a model.
        """
        rewrite = Rewrite(Request(data, policy, mode, dialect, destination, True, deadline), self._worker)
        clock, recap = Clock(deadline), Recap()
        may_recap = mode == "enforce" and policy.summary.model
        try:
            if access and may_recap and (job := await self._lanes.run(rewrite.recap_job, len(data), clock)):
                recap = await self._writer.recap_for(job, access())  # on every turn, to keep replicas in step
            rewritten = await self._lanes.run(functools.partial(rewrite.result, recap), len(data), clock)
        except BadRequest:
            raise
        except Overdue as overdue:
            rewritten = await self._past_the_deadline(rewrite, overdue)
        except Exception as error:
            rewritten = rewrite.failed(error)
        else:
            if rewrite.has_folded:
                asyncio.get_running_loop().call_later(ONCE_SENT, self._afterwards, rewrite)
        rewritten.report.seconds = clock.spent
        return rewritten

    async def close(self) -> None:
        self._lanes.close()
        await self._writer.close()

    async def _past_the_deadline(self, rewrite: Rewrite, overdue: Overdue) -> Rewritten:
        """Return the original, with the reason `over_window` if it must not be sent."""
        is_too_long = False
        try:
            is_too_long = await asyncio.to_thread(rewrite.surely_overflows)
        finally:
            self._lanes.give_up(overdue, is_retried=is_too_long)
        rewritten = rewrite.failed(overdue)
        if is_too_long:
            rewritten.report.reasons.append(OVER_WINDOW)
        return rewritten

    def _afterwards(self, rewrite: Rewrite) -> None:
        try:
            self._lanes.inline(rewrite.afterwards, Clock(0))
        except TooMuchWork:  # the loop is busy, so nothing is read ahead
            rewrite.afterwards(0)
