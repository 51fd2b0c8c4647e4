"""The engine of one process. It owns the caches and the threads that rewrites use."""

import asyncio
import contextlib
import functools
import math

from msgspec.structs import replace

from trimline.byte_cache import ByteCache
from trimline.config.schema import Limits, Policy
from trimline.conversation.cache import ConversationCache
from trimline.engine.executors import Executors, Overdue, Stopwatch
from trimline.engine.parsing import WorkerState
from trimline.engine.report import OVER_WINDOW, Report, Rewritten
from trimline.engine.request import Destination, Rebuilt, RewriteRequest
from trimline.engine.rewrite import Rewrite
from trimline.engine.small_requests import report_if_plain
from trimline.formats import CHAT, ApiFormat
from trimline.formats.body import BadRequest
from trimline.model_summary.writer import Access, Writer
from trimline.pricing.models import model_named
from trimline.text.tokens import Tokenizers
from trimline.transforms.summary.insert import read_ahead
from trimline.transforms.tool_results.clear import cleared
from trimline.transforms.view import View

_UNKNOWN_DESTINATION = Destination()


class Engine:
    """Rewrites requests. It raises only BadRequest: after any other failure, it returns the original body."""

    def __init__(self, tokenizers: Tokenizers, cache_size: int = Limits.cache) -> None:
        self.tokenizers = tokenizers
        self.cache = ByteCache(cache_size)
        self._worker = WorkerState(tokenizers, self.cache, ConversationCache(self.cache))
        self._writer = Writer(self.cache)
        self._executors = Executors()

    def rewrite(
        self,
        data: bytes,
        policy: Policy,
        mode: str = "enforce",
        api_format: ApiFormat = CHAT,
        destination: Destination = _UNKNOWN_DESTINATION,
        *,
        is_real_traffic: bool = False,
        rebuilt: Rebuilt | None = None,
    ) -> Rewritten:
        """Rewrite a request with no I/O, so the built-in summary stands in for a model summary.

        The arguments are the fields of `RewriteRequest`.
        """
        request = RewriteRequest(data, policy, mode, api_format, destination, is_real_traffic, rebuilt=rebuilt)
        rewrite = Rewrite(request, self._worker)
        try:
            return rewrite.run(math.inf)
        except BadRequest:
            raise
        except Exception as error:
            return rewrite.fall_back(error)
        finally:
            self._worker.conversations.file_waiting()

    def decide(self, request: RewriteRequest) -> View:
        """Place the cut without writing a view. Unlike a rewrite, this passes any error on."""
        return Rewrite(request, self._worker).decisions()

    async def serve(self, request: RewriteRequest, access: Access | None = None) -> Rewritten:
        """Rewrite a request without holding the event loop for long. `access` lets a model write the summary."""
        if report := report_if_plain(request, self.tokenizers):
            return Rewritten(request.data, report)

        rewrite = Rewrite(request, self._worker)
        stopwatch = Stopwatch(request.deadline)
        size = len(request.data)
        try:
            if access and (job := await self._executors.run(rewrite.summary_job, size, stopwatch)):
                rewrite.model_summary = await self._writer.summary_for(job, access)
            body, report = await self._executors.run(rewrite.run, size, stopwatch)
        except BadRequest:
            raise
        except Overdue as overdue:
            body, report = await self._after_deadline(rewrite, overdue)
        except Exception as error:
            body, report = rewrite.fall_back(error)
        return Rewritten(body, replace(report, seconds=stopwatch.spent))

    def prepare_next_turn(self, report: Report, api_format: ApiFormat) -> None:
        """Do ahead of time what the conversation's next requests need. The server calls this once an answer has begun.

        Unless the event loop is busy, the messages in view are read for a later move, so that it is quick.
        """
        self._worker.conversations.file_waiting()
        policy = report.view.inputs.policy if report.view else None
        if report.warm and policy and (policy.summarize_beyond or policy.clear_beyond):
            with contextlib.suppress(Exception):  # It is too much work, or a fault that a later rewrite will report.
                self._executors.run_inline(functools.partial(self._read_new_messages, report, api_format))

    async def close(self) -> None:
        self._executors.close()
        await self._writer.close()

    def _read_new_messages(self, report: Report, api_format: ApiFormat, budget: float) -> None:
        assert report.view
        policy, conversation = report.view.inputs.policy, report.view.conversation
        model = model_named(report.model, policy.models).name
        context = self._worker.context_for(policy, api_format, model, budget)
        cut, estimate = report.view.state
        if policy.summarize_beyond and estimate.cutting.blocked_by != "length":
            read_ahead(conversation.history[cut.at :], context)
        if estimate.clearing.blocked_by != "cut":
            for entry in conversation.history[max(cut.at, cut.clearing.at) :]:
                if entry.processed.clearable_tokens:
                    cleared(entry.processed, context)

    async def _after_deadline(self, rewrite: Rewrite, overdue: Overdue) -> Rewritten:
        """Return the original, with the reason `over_window` if it is too long to be sent."""
        is_too_long = False
        try:
            is_too_long = await asyncio.to_thread(rewrite.surely_overflows)
        finally:
            self._executors.give_up(overdue, is_retried=is_too_long)
        body, report = rewrite.fall_back(overdue)
        if is_too_long:
            report = replace(report, reasons=[*report.reasons, OVER_WINDOW])
        return Rewritten(body, report)
