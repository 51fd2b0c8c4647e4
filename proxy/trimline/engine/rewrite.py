"""One request's way through the engine. `Rewrite.run` is the place to start reading."""

import contextlib
import math
import time

from msgspec.structs import replace

from trimline.config.schema import FULL_ROLLOUT
from trimline.conversation.cache import Newcomer, continues
from trimline.conversation.conversation import Conversation
from trimline.conversation.entry import History, breakpoints_of, totals_before
from trimline.engine import pipeline
from trimline.engine.output import write_original, write_view
from trimline.engine.parsing import ParsedRequest, WorkerState
from trimline.engine.report import (
    DEADLINE,
    LEARNT_WINDOW,
    LEFT_WHOLE,
    Report,
    Rewritten,
    RolloutPlace,
    continues_any,
    outcome_of,
)
from trimline.engine.request import RewriteRequest
from trimline.engine.small_requests import report_if_too_small
from trimline.formats.body import BadRequest, UnknownShape, joined
from trimline.formats.message import digest_of, fingerprint_of
from trimline.formats.validity import InvalidRewrite
from trimline.model_summary.job import Job, job_for, needs_model_summary
from trimline.model_summary.writer import ModelSummary
from trimline.text.tokens import ESTIMATE, Tokenizers
from trimline.transforms.view import View

_MIN_LONG_HISTORY_BYTES = 8192  # From this size, it matters whether the conversation was found in the cache.
_EXPENSIVE_SHARE = 0.5  # of the deadline. A conversation that took so long might miss it if it were processed again.
_MAX_ESTIMATE_ERROR = 1.15  # the factor by which an estimated token count may be too high
_ROLLOUT_MESSAGES = 20  # The user's first words are looked for among this many.
_ROLLOUT_STEPS = 4  # The user's second message is early if the model has replied at most so often since the first.

_ESTIMATING = Tokenizers({})


class Rewrite:
    """The stages of one request.

    Each public stage takes a budget of work. It raises WorkBudgetExceeded if that is too small, and another call then
    carries on from where it stopped.
    """

    def __init__(self, request: RewriteRequest, worker: WorkerState) -> None:
        self.model_summary = ModelSummary()  # The engine sets this between `summary_job` and `run`.
        self._request = request
        self._worker = worker
        self._body = request.rebuilt.body if request.rebuilt else None
        self._parsed: ParsedRequest | None = None
        self._earlier: Conversation | None = None  # the cached conversation that this request starts from
        self._conversation: Conversation | None = None
        self._view: View | None = None
        self._stage_began = 0.0

    def run(self, budget: float) -> Rewritten:
        request = self._request
        parsed = self._parse(budget)
        if request.is_real_traffic and (report := report_if_too_small(parsed)):
            return write_view(parsed, report)

        view = self._decide(parsed)
        report = self._render(parsed, view)
        view.conversation.forget_unused()
        self._cache_conversation(view)

        if report.outcome == "fallback" or view.skipped in ("invalid_history", "request_over_window"):
            return write_original(request, report, parsed.params.stale_thinking)
        return write_view(parsed, report)

    def decisions(self) -> View:
        """Return what was decided for this request and for all earlier ones, in a view that is still empty."""
        return self._decide(self._parse(math.inf))

    def summary_job(self, budget: float) -> Job | None:
        """Return what a model must summarize before `run` is called, if anything."""
        parsed = self._parse(budget)
        view = self._decide(parsed)
        is_left_whole = continues_any(view.history, self._request.destination.left_whole)
        job = None
        if needs_model_summary(view) and not is_left_whole and _rollout_place(parsed, view.history).group != "out":
            job = job_for(view, self._request.api_format.caller(parsed.body.fields), parsed.context)
        self._cache_conversation(view)
        return job

    def fall_back(self, error: Exception) -> Rewritten:
        """Return the original after a failure. Only the error's kind is reported, as its text may quote a prompt."""
        request = self._request
        tokenizer = self._worker.tokenizers.default.name
        fields = self._body.fields if self._body else {}
        model = request.api_format.model(fields)
        if isinstance(error, UnknownShape):
            outcome = outcome_of(request.mode, changed=False)
            return Rewritten(request.data, Report(request.policy.name, outcome, [error.reason], tokenizer, model))
        report = Report(request.policy.name, "fallback", [_reason_code(error)], tokenizer)
        return write_original(request, report, request.api_format.stale_thinking(fields, model))

    def surely_overflows(self) -> bool:
        """Return whether the original cannot fit its window although a rewrite might, by a quick estimate.

        A thread may still be rewriting, so this parses the request anew.
        """
        request = self._request
        api_format = request.api_format
        if request.mode != "enforce" or not request.policy.may_remove_text:
            return False
        with contextlib.suppress(BadRequest, UnknownShape):
            worker = self._worker._replace(tokenizers=_ESTIMATING)
            parsed = ParsedRequest(request, api_format.split(request.data), worker, math.inf)
            window = parsed.window()
            max_tokens = window.tokens if window else parsed.model.window
            if max_tokens is None or len(request.data) <= max_tokens:  # A token takes at least a byte.
                return False
            tokens = parsed.params.fixed_tokens + parsed.params.system_prefix_tokens
            for items in api_format.group(parsed.items):
                tokens += api_format.read(joined(items), ESTIMATE.count).tokens
                if tokens > _MAX_ESTIMATE_ERROR * max_tokens:
                    return True
        return False

    def _parse(self, budget: float) -> ParsedRequest:
        self._stage_began = time.perf_counter()
        if self._body is None:
            self._body = self._request.api_format.split(self._request.data)
        if self._parsed is None:
            self._parsed = ParsedRequest(self._request, self._body, self._worker, budget)
        else:
            self._parsed.context.budget = budget
        return self._parsed

    def _decide(self, parsed: ParsedRequest) -> View:
        """Preprocess the new messages and decide where the cut stands. The view that is returned is still empty."""
        if self._view is None:
            conversation = self._conversation = self._conversation or self._find_conversation(parsed)
            conversation.extend(parsed.params.system_prefix, parsed.items, pipeline.PREPROCESS, parsed.context)
            inputs = parsed.cut_inputs(parsed.window(conversation.history), breakpoints_of(conversation.history))
            is_compaction = parsed.is_compaction(conversation.history, inputs)
            self._view = pipeline.decide(conversation, parsed.params, inputs, is_compaction=is_compaction)
        return self._view

    def _find_conversation(self, parsed: ParsedRequest) -> Conversation:
        context = parsed.context
        placeholders = tuple([(message.role, message.sent) for message in parsed.params.system_prefix])
        scope = (
            parsed.policy.digest,
            context.api_format.name,
            context.counter.name,
            context.client_breakpoints,
            placeholders,
        )
        known = self._request.rebuilt and self._request.rebuilt.earlier
        if known and known.scope == scope:
            self._earlier = known
            return known.branch(parsed.items, context.api_format, is_continued=True)
        self._earlier = self._worker.conversations.find(scope, parsed.items)
        if self._earlier is None:
            return Conversation(scope)
        return self._earlier.branch(parsed.items, context.api_format)

    def _render(self, parsed: ParsedRequest, decided: View) -> Report:
        """Fill in the view, and report on it."""
        view = decided.unrendered(self.model_summary.text)
        history = view.history
        totals = totals_before(history, len(history))
        place = _rollout_place(parsed, history)
        mode = "shadow" if place.group == "out" else self._request.mode
        window = parsed.window(history)

        warm = None
        if parsed.body.end - parsed.body.start >= _MIN_LONG_HISTORY_BYTES and totals.steps > 1:
            warm = self._earlier is not None and continues(view.conversation, self._earlier)
        prefix = parsed.params.system_prefix
        messages = [*prefix, *view.conversation.messages[len(prefix) :]]
        report = parsed.unchanged_report(messages, totals.received, window, view.inputs)
        report = replace(report, view=view, rollout_place=place, warm=warm)
        if mode == "enforce" and continues_any(history, self._request.destination.left_whole) and report.fits_whole:
            return replace(report, outcome="fallback", reasons=[LEFT_WHOLE])

        reasons = []
        if view.skipped and mode != "off":
            reasons.append(view.skipped)
        if "window" in (view.cut.cause, view.cut.clearing.cause) and window and window.is_learnt:
            reasons.append(LEARNT_WINDOW)
        try:
            after = pipeline.render(view, parsed.params, parsed.context)
            outcome = outcome_of(mode, changed=bool(after))
            reasons += view.reasons
        except InvalidRewrite as error:
            after, outcome = [], "fallback"
            reasons.append(_reason_code(error))
        if self.model_summary.reason:
            reasons.append(self.model_summary.reason)

        tokens = report.tokens_after
        if after:
            tokens = parsed.params.fixed_tokens + sum([message.tokens for _, message in after])
            tokens += report.moved.tokens if report.moved else 0
        return replace(report, outcome=outcome, reasons=reasons, after=after, tokens_after=tokens)

    def _cache_conversation(self, view: View) -> None:
        """Cache the conversation for its next turn, in place of the one that it continues."""
        if self._request.rebuilt and self._request.rebuilt.earlier:  # The caller holds it.
            return
        must_stay = time.perf_counter() - self._stage_began > _EXPENSIVE_SHARE * self._request.deadline
        select = view.inputs.policy.select
        is_indexed = bool(select.recall and (view.cut.at or select.keep_documents))
        self._worker.conversations.add(Newcomer(view.conversation, self._earlier, is_indexed, must_stay))


def _rollout_place(parsed: ParsedRequest, history: History) -> RolloutPlace:
    """Return the conversation's group, if the policy is enforced for only a share of conversations.

    A conversation is known by the request's user and by that person's first two messages, since the first may be
    canned. Those are the same on every later turn and every replica. A second message counts only if it comes early,
    while a change of group still costs little. Raising the share keeps the conversations that were already in.
    """
    share = parsed.policy.rollout
    if share >= FULL_ROLLOUT or not parsed.request.is_real_traffic or parsed.request.mode != "enforce":
        return RolloutPlace()
    typed = [entry for entry in history[:_ROLLOUT_MESSAGES] if entry.processed.has_user_text][:2]
    if typed and typed[-1].totals.steps - typed[0].totals.steps > _ROLLOUT_STEPS:
        del typed[-1]
    digest = digest_of("rollout", [parsed.params.user, *(text for each in typed for text in each.processed.own_words)])
    group = "in" if int.from_bytes(digest[-4:]) < share / FULL_ROLLOUT * 2**32 else "out"
    return RolloutPlace(group, fingerprint_of(digest), max(len(typed), 1))


def _reason_code(error: Exception) -> str:
    if isinstance(error, InvalidRewrite):
        return f"check_failed:{error}"
    if isinstance(error, TimeoutError):
        return DEADLINE
    return f"error:{type(error).__name__}"
