"""Reads everything in a request besides its history, and derives the inputs of the cut's decisions from that."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimline.byte_cache import ByteCache
from trimline.config.kinds import AUTO
from trimline.config.schema import Policy
from trimline.conversation.cache import ConversationCache
from trimline.conversation.context import StepContext
from trimline.conversation.decisions import CutInputs
from trimline.conversation.entry import History, totals_before
from trimline.engine.prefix_repairs import Repaired, may_move_lines, repair
from trimline.engine.report import Original, Report, outcome_of
from trimline.engine.request import LearntWindow, RewriteRequest
from trimline.engine.window import Window, round_up, window_for
from trimline.formats import ApiFormat
from trimline.formats.agents import asks_for_compaction
from trimline.formats.body import Body
from trimline.formats.breakpoints import CACHE_BREAKPOINT, CACHE_CONTROL, LONGEST, Breakpoint
from trimline.formats.message import Message
from trimline.formats.params import RequestParams
from trimline.pricing.models import model_named
from trimline.pricing.price import NO_CACHE, Pricing, Rates, summary_rates
from trimline.text.tokens import Tokenizers
from trimline.transforms.documents.select import client_breakpoints_in

# Clients put a changing timestamp into a long system prompt. Its size is rounded, so that this does not move the cut.
_MIN_ROUNDED_TOKENS = 2048
_ROUNDING_TOKENS = 128
_COMPACTION_MESSAGES = 3  # A request for a summary stands among this many at the end of a history.
_REPAIRING_SPEEDUP = 10  # Repairing a body is this much faster than counting its tokens.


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
        self.received = body
        self.policy = policy = request.policy_in_effect

        self._name = api_format.model(body.fields)
        self.model = model_named(self._name, policy.models)
        self.context = worker.context_for(policy, api_format, self.model.name, budget)
        self.context.among_policies = request.rebuilt.among_policies if request.rebuilt else None
        self.params = self._params_of(body, pins_system=policy.pin_system)

        self.repaired = Repaired(body)
        self._received_params: RequestParams | None = None  # only if a repair has changed the request
        if policy.repairs_prefix:
            self.context.spend(len(body.data) // _REPAIRING_SPEEDUP)
            may_move = may_move_lines(body, self.params, self.model, request.destination)
            self.repaired = repair(body, policy, api_format, may_move=may_move)
        self.body = self.repaired.body
        if self.body is not body:
            self._received_params = self._params_of(body, pins_system=True)
            self.params = self._params_of(self.body, pins_system=policy.pin_system)

        self.items = self.body.items[len(self.params.system_prefix) :]
        if policy.select.keep_documents:
            self.context.client_breakpoints = client_breakpoints_in(self.body, api_format)

    def window(self, history: History = ()) -> Window | None:
        """Return the context window, allowing for any that was learnt for the model or for this conversation."""
        destination = self.request.destination
        learnt = destination.windows.get(self.params.model)
        if destination.conversation_windows:
            learnt = _with_conversation_window(learnt, self.request, history)
        return window_for(self.policy.window, self.model, self.params.reply_limit, learnt, destination.has_long_window)

    def is_compaction(self, history: History, inputs: CutInputs) -> bool:
        """Return whether the client is compacting a history that the provider would accept whole."""
        last_messages = [entry.original for entry in history[-_COMPACTION_MESSAGES:]]
        if not (self.request.destination.is_compaction or asks_for_compaction(last_messages)):
            return False
        window = self._real_window(self.window(history))
        tokens = inputs.fixed_tokens + inputs.system_prefix_tokens + totals_before(history, len(history)).received
        return self.policy.may_remove_text and (window is None or tokens < window.nearly_full.stop)

    def _real_window(self, window: Window | None) -> Window | None:
        """Return the policy's window, or the model's if the policy fits requests to none."""
        has_long_window = self.request.destination.has_long_window
        return window or window_for(AUTO, self.model, self.params.reply_limit, None, has_long_window)

    def _whole_lengths(self, window: Window | None) -> range:
        """Return the lengths at which an agent's history is forwarded whole. They reach to where it compacts."""
        agent = self.request.destination.agent
        if not (agent and self.policy.may_remove_text and (window := self._real_window(window))):
            return range(0)
        lengths = window.nearly_full
        max_prompt = min(window.tokens, self.model.limits.max_prompt or window.tokens) / window.token_ratio
        return range(lengths.start, max(lengths.stop, int(max_prompt) + 1)) if agent.reserves_reply else lengths

    def cut_inputs(self, window: Window | None, in_history: Sequence[Breakpoint]) -> CutInputs:
        """Return the inputs of the cut's decisions. `in_history` holds the breakpoints after the system prefix.

        Clients vary their breakpoints from turn to turn, so nothing here may depend on how many there are.
        """
        params, model, policy, api_format = self.params, self.model, self.policy, self.request.api_format
        field = model.breakpoint_field
        in_prefix = [each for message in params.system_prefix for each in message.breakpoints]
        breakpoints = [each for each in params.all_breakpoints([*in_prefix, *in_history]) if each.field == field]

        is_supported = field in api_format.breakpoint_kinds
        caches_by_breakpoints = model.pricing.cache == "marks"
        adds_breakpoints = is_supported and self.request.tracker is not None and not params.uses_provider_state
        if model.takes_breakpoint:
            adds_breakpoints &= not params.explicit_caching
            may_add = is_supported and bool(breakpoints or not params.explicit_caching)
        else:
            adds_breakpoints &= model.needs_breakpoints
            may_add = caches_by_breakpoints and bool(breakpoints or adds_breakpoints)

        longer = None
        asked = policy.cache_lifetime
        asks_for_longer = asked and Breakpoint(field, asked).lifetime > model.pricing.lifetime
        if asks_for_longer and is_supported and caches_by_breakpoints and (breakpoints or adds_breakpoints):
            longer = LONGEST[field]
        # Clients vary the lifetime of their breakpoints too, so the cut is priced by the usual one.
        pricing = cut_pricing = _rounded_pricing(model.pricing, longer or Breakpoint(field))
        max_write = pricing.write
        last_is_ours = adds_breakpoints and model.needs_breakpoints and not (in_history or params.end_breakpoints)
        if not (longer or last_is_ours):
            pricing = self._clients_pricing(breakpoints)
            if pricing is NO_CACHE:
                cut_pricing, max_write = NO_CACHE, NO_CACHE.write
            elif breakpoints or params.has_cache_options:
                max_write = _rounded_pricing(model.pricing, LONGEST[field]).write

        agent = self.request.destination.agent
        fixed_tokens = params.fixed_tokens
        if fixed_tokens >= _MIN_ROUNDED_TOKENS:
            fixed_tokens = round_up(fixed_tokens, _ROUNDING_TOKENS)
        system_prompt = params.system_prefix[-1] if params.system_prefix else params.system
        writer_rates = model_named(policy.summary.model, policy.models).rates if policy.summary.model else None
        return CutInputs(
            policy=policy,
            pricing=pricing,
            cut_pricing=cut_pricing,
            max_write=max_write,
            summary_rates=_rounded_summary_rates(writer_rates, model.rates),
            fixed_tokens=fixed_tokens,
            fixed_has_breakpoint=_has_field(system_prompt.breakpoints, field),
            system_prefix_tokens=params.system_prefix_tokens,
            max_prompt_tokens=window.prompt if window else None,
            whole_lengths=self._whole_lengths(window),
            max_history=agent.max_history / model.limits.token_ratio if agent else 0,
            adds_breakpoints=adds_breakpoints,
            breakpoint_field=field if may_add and policy.add_cache_marks else "",
            longer_breakpoint=longer,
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
        tokens = tokens_before = self.params.fixed_tokens + inputs.system_prefix_tokens + history_tokens
        original = moved = None
        if received := self._received_params:
            removed = len(self.received.items) - len(self.body.items)  # system messages that had only moved lines
            original = Original(received, [*received.system_prefix, *messages[len(received.system_prefix) - removed :]])
            tokens_before = received.fixed_tokens + sum([message.tokens for message in original.messages])
        if self.repaired.moved_lines:
            moved = self.context.new_message("user", self.repaired.moved_lines)
            tokens += moved.tokens
        return Report(
            self.policy.name,
            outcome_of(self.request.mode, changed=False),
            tokenizer=self.context.counter.name,
            model=self.params.model,
            user=self.params.user,
            tokens_before=tokens_before,
            tokens_after=tokens,
            api_format=self.request.api_format,
            params=self.params,
            inputs=inputs,
            window=window,
            before=messages,
            original=original,
            moved=moved,
        )

    def _params_of(self, body: Body, *, pins_system: bool) -> RequestParams:
        api_format, name = self.request.api_format, self._name
        params = api_format.params(body, self.model.name, self.context, pins_system=pins_system)
        if name != self.model.name:  # An alias follows the real model's rules, but is reported under its own name.
            params = replace(params, model=name)
        if name in self.request.destination.rejecting_stale_thinking:
            params = replace(params, stale_thinking=api_format.stale_thinking(body.fields, "claude"), binding="always")
        return params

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
