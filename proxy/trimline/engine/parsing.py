"""Reads everything in a request besides its history, and derives the inputs of the cut's decisions from that."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimline.byte_cache import ByteCache
from trimline.config.schema import Policy
from trimline.conversation.cache import ConversationCache
from trimline.conversation.context import StepContext
from trimline.conversation.decisions import CutInputs
from trimline.conversation.entry import History
from trimline.engine.report import Report, outcome_of
from trimline.engine.request import LearntWindow, RewriteRequest
from trimline.engine.window import Window, round_up, window_for
from trimline.formats import ApiFormat
from trimline.formats.body import Body
from trimline.formats.breakpoints import CACHE_BREAKPOINT, CACHE_CONTROL, Breakpoint
from trimline.formats.message import Message
from trimline.pricing.models import model_named
from trimline.pricing.price import NO_CACHE, Pricing, Rates, summary_rates
from trimline.text.tokens import Tokenizers
from trimline.transforms.documents.select import client_breakpoints_in

# Clients put a changing timestamp into a long system prompt. Its size is rounded, so that this does not move the cut.
_MIN_ROUNDED_TOKENS = 2048
_ROUNDING_TOKENS = 128


class WorkerState(NamedTuple):
    """What all requests of one process share."""

    tokenizers: Tokenizers
    cache: ByteCache
    conversations: ConversationCache

    def context_for(self, policy: Policy, api_format: ApiFormat, model: str, budget: float) -> StepContext:
        counter = self.tokenizers.for_model(model)
        return StepContext(policy, api_format, counter, self.cache, budget)


class ParsedRequest:
    """A request whose parameters and system prefix have been read, but not yet its other messages."""

    def __init__(self, request: RewriteRequest, body: Body, worker: WorkerState, budget: float) -> None:
        """Raises BadRequest, UnknownShape or WorkBudgetExceeded."""
        api_format = request.api_format
        self.request = request
        self.body = body
        self.policy = policy = request.policy_in_effect

        name = api_format.model(body.fields)
        self.model = model_named(name, policy.models)
        real_name = self.model.same_as or name
        self.context = worker.context_for(policy, api_format, real_name, budget)
        self.params = api_format.params(body, real_name, self.context, pins_system=policy.pin_system)
        if name != real_name:  # An alias follows the real model's rules, but is priced and reported under its own name.
            self.params = replace(self.params, model=name)
        if name in request.destination.rejecting_stale_thinking:
            self.params = replace(self.params, stale_thinking=api_format.stale_thinking(body.fields, "claude"))

        self.items = body.items[len(self.params.system_prefix) :]
        if policy.select.keep_documents:
            self.context.client_breakpoints = client_breakpoints_in(body, api_format)

    def window(self, history: History = ()) -> Window | None:
        """Return the context window, allowing for any that was learnt for the model or for this conversation."""
        destination = self.request.destination
        learnt = destination.windows.get(self.params.model)
        if destination.conversation_windows:
            learnt = _with_conversation_window(learnt, self.request, history)
        return window_for(self.policy.window, self.model, self.params.reply_limit, learnt, destination.has_long_window)

    def cut_inputs(self, window: Window | None, in_history: Sequence[Breakpoint]) -> CutInputs:
        """Return the inputs of the cut's decisions. `in_history` holds the breakpoints after the system prefix.

        Clients vary their breakpoints from turn to turn, so nothing here may depend on how many there are.
        """
        params, model, policy, api_format = self.params, self.model, self.policy, self.request.api_format
        field = CACHE_BREAKPOINT if model.takes_breakpoint else CACHE_CONTROL
        in_prefix = [each for message in params.system_prefix for each in message.breakpoints]
        breakpoints = [each for each in params.all_breakpoints([*in_prefix, *in_history]) if each.field == field]

        is_supported = field in api_format.breakpoint_kinds
        caches_by_breakpoints = model.pricing.cache == "marks"
        adds_breakpoints = model.needs_breakpoints and is_supported and self.request.tracker is not None
        if model.takes_breakpoint:
            may_add = is_supported and bool(breakpoints or not params.explicit_caching)
        else:
            may_add = caches_by_breakpoints and bool(breakpoints or adds_breakpoints)

        pricing = clients_pricing = self._clients_pricing(breakpoints)
        if adds_breakpoints and not (in_history or params.end_breakpoints):  # The last breakpoint will be ours.
            pricing = _rounded_pricing(model.pricing, Breakpoint(field))

        fixed_tokens = params.fixed_tokens
        if fixed_tokens >= _MIN_ROUNDED_TOKENS:
            fixed_tokens = round_up(fixed_tokens, _ROUNDING_TOKENS)
        system_prompt = params.system_prefix[-1] if params.system_prefix else params.system
        writer_rates = model_named(policy.summary.model, policy.models).rates if policy.summary.model else None
        return CutInputs(
            policy=policy,
            pricing=pricing,
            client_pricing=clients_pricing,
            summary_rates=_rounded_summary_rates(writer_rates, model.rates),
            fixed_tokens=fixed_tokens,
            fixed_has_breakpoint=_has_field(system_prompt.breakpoints, field),
            system_prefix_tokens=params.system_prefix_tokens,
            max_prompt_tokens=window.prompt if window else None,
            needs_breakpoints=model.needs_breakpoints or (caches_by_breakpoints and params.explicit_caching),
            adds_breakpoints=adds_breakpoints,
            breakpoint_field=field if may_add and policy.add_cache_marks else "",
            summary_breakpoint_fits=field == CACHE_BREAKPOINT and not _has_field(in_history, field),
            holds_documents=not (window and window.may_drop_documents),
            stale_thinking=params.stale_thinking,
            alternates=api_format.alternates,
            system_follows_user=api_format.system_follows_user,
        )

    def unchanged_report(
        self, messages: Sequence[Message], history_tokens: int, window: Window | None, inputs: CutInputs
    ) -> Report:
        """Return the report on forwarding `messages` as they are. `history_tokens` leaves out their system prefix."""
        tokens = self.params.fixed_tokens + inputs.system_prefix_tokens + history_tokens
        return Report(
            self.policy.name,
            outcome_of(self.request.mode, changed=False),
            tokenizer=self.context.counter.name,
            model=self.params.model,
            tokens_before=tokens,
            tokens_after=tokens,
            params=self.params,
            inputs=inputs,
            window=window,
            before=messages,
        )

    def _clients_pricing(self, breakpoints: list[Breakpoint]) -> Pricing:
        """Return the cache's prices under the client's last breakpoint, whose lifetime sets the price of a write."""
        params, model = self.params, self.model
        if params.explicit_caching and not breakpoints and not model.needs_breakpoints:
            return NO_CACHE
        if not model.takes_breakpoint:
            last = breakpoints[-1] if breakpoints else Breakpoint(CACHE_CONTROL)
        elif params.explicit_caching and breakpoints and breakpoints[-1].ttl:
            last = breakpoints[-1]
        else:
            last = params.breakpoint
        return _rounded_pricing(model.pricing, last)


def _with_conversation_window(
    of_model: LearntWindow | None, request: RewriteRequest, history: History
) -> LearntWindow | None:
    """Return the stricter of the model's learnt window and the latest that was learnt for this conversation."""
    for entry in reversed(history):
        if own := request.destination.conversation_windows.get(entry.digest.hex()):
            other = of_model or own
            return LearntWindow(min(own.tokens, other.tokens), own.may_drop_documents or other.may_drop_documents)
    return of_model


def _has_field(breakpoints: Sequence[Breakpoint], field: str) -> bool:
    return field in [each.field for each in breakpoints]


@functools.lru_cache(maxsize=1024)
def _rounded_pricing(pricing: Pricing, last: Breakpoint) -> Pricing:
    return pricing.under(last).rounded()


@functools.lru_cache(maxsize=1024)
def _rounded_summary_rates(writer: Rates | None, reader: Rates | None) -> Rates:
    return summary_rates(writer, reader).rounded()
