"""Looks up each version of a request in the simulated prompt cache. Only one of the versions was really sent.

Each version has a cache of its own, as if every request had been sent that way. Times are by the wall clock, since a
provider's cache also expires while a laptop sleeps.
"""

import math
from collections.abc import Callable, Sequence

import msgspec
from cachetools import TTLCache

from trimline.config.kinds import AUTO
from trimline.config.schema import Policy
from trimline.engine.report import Report
from trimline.engine.window import NEARLY_FULL_SHARE
from trimline.formats.answers import Usage
from trimline.formats.breakpoints import HOUR
from trimline.pricing.models import Model
from trimline.prompt_cache.baseline import AS_DOCUMENTED, Baseline, likely_states
from trimline.prompt_cache.breakpoints import NO_PLAN, BreakpointPlan, plan_breakpoints
from trimline.prompt_cache.cache import Candidate, Lookup, PromptCache
from trimline.prompt_cache.growth import extends_previous
from trimline.prompt_cache.payoff import Bet
from trimline.prompt_cache.prompt import Prompt
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.storage.prefixes import Write
from trimline.transforms.cut.cost import price_of_summary_calls

_MAX_PREFIXES = 60_000
_MAX_SCOPES = 2000
_COMPACTED_TOKENS = 4000  # An agent's own summary takes about this many.
_DIRECT, _CACHED, _TRIMMED = 1, 2, 3  # These tell the three caches apart.


class Versions(msgspec.Struct):
    """All that is needed to price a request. It holds no messages, so a long stream does not keep those in memory."""

    model: Model
    sent_at: float
    # Versions that do not differ are the same object.
    direct: Lookup  # as it came
    cached: Lookup  # with cache breakpoints, and with the repairs unless it is in shadow mode
    trimmed: Lookup  # as the policy makes it
    is_shadow: bool = False
    policy: Policy | None = None
    scope: int = 0
    is_repaired: bool = False
    has_no_breakpoint: bool = False  # It was sent without any, although its model needs one.
    has_moved: bool = False  # the cut
    is_rearranged: bool = False  # Trimline has changed text that the conversation's previous request had.
    shared_tokens: int = 0  # with which `cached` and `trimmed` both begin
    model_summary: float = 0  # what the calls for its model summary would cost, in ordinary tokens
    # These are set for a model whose own cache writes Trimline may turn off.
    model_key: int = 0
    is_chained: bool = False  # It continues a response that the provider holds, and would read that one's write.
    bets: Sequence[Bet] = ()  # of the breakpoints that were sent
    unsent_bets: Sequence[Bet] = ()  # of those that the other of `cached` and `trimmed` would have had

    @property
    def sent(self) -> Lookup:
        return self.cached if self.is_shadow else self.trimmed

    @property
    def unsent(self) -> Lookup:
        return self.trimmed if self.is_shadow else self.cached

    @property
    def differ(self) -> bool:
        return not self.direct is self.cached is self.trimmed

    def unknown(self) -> list[Candidate]:
        """Return the prefixes that this worker does not know to have been cached."""
        lookups = (self.direct, self.cached, self.trimmed)
        return [each for lookup in lookups for each in lookup.candidates if each.age > lookup.pricing.lifetime]

    @property
    def may_have_missed_a_write(self) -> bool:
        """True if the request would have found much more, had Trimline never turned a write off."""
        missed = self.direct.found() - self.sent.found() if self.cached is self.trimmed else 0
        return self.is_chained or 2 * missed > self.sent.pricing.minimum

    def was_lifetime_ignored(self, usage: Usage) -> bool:
        """Return whether the provider wrote with the short lifetime although the policy had asked for the longer."""
        asked = self.policy and self.policy.cache_lifetime and self.sent.pricing.lifetime > self.model.pricing.lifetime
        return bool(asked and usage.written and usage.written_long == 0)


class CacheHistory:
    """What one worker knows of the providers' caches."""

    def __init__(self, publish: Callable[[list[Write]], None] = lambda writes: None) -> None:
        """`publish` tells other workers what this one has sent."""
        self._publish = publish
        self._cache = PromptCache(_MAX_PREFIXES)
        self._unsent = PrefixTracker()  # It places the breakpoints of versions that are not sent.
        # For each scope and model, this is the longest pause after which the provider still had a prompt cached.
        self._outlived: TTLCache[tuple[int, str], float] = TTLCache(_MAX_SCOPES, 24 * HOUR)

    def note_answer(
        self,
        scope: int,
        report: Report,
        model: Model,
        sent_at: float,
        answered_at: float,
        *,
        by_gateway: bool = False,
    ) -> Versions:
        """Return how each version met the cache, and remember what each has left there.

        `by_gateway` says that a gateway adds a breakpoint at the end of each request.
        """
        if not report.inputs:  # It could not be read, or it skipped the engine.
            only = Lookup(model.pricing, report.tokens_before, report.tokens_before)
            return Versions(model, sent_at, only, only, only)

        policy, is_shadow = report.inputs.policy, report.outcome == "shadow"
        changes_text = report.outcome in ("shadow", "rewritten") and report.changes_text
        # Even a document that stays whole meets another cache than it would have without the policy.
        # So does a history that is forwarded whole again after it was trimmed.
        has_own_cache = policy.select.keep_documents or (report.view and report.view.cut.changed_at)
        may_differ_in_text = changes_text or (bool(has_own_cache) and report.outcome != "fallback")
        is_repaired = changes_text and bool(report.original) and not is_shadow
        has_caching = report.inputs.adds_breakpoints or report.inputs.longer_breakpoint or policy.repairs_prefix

        def send(prompt: Prompt, plan: BreakpointPlan, *versions: int) -> Lookup:
            """Look a prompt up in the first version's cache, and leave it in the cache of each."""
            scopes = [hash((scope, version)) for version in versions]
            lookup = self._cache.look_up(
                prompt, model, plan, sent_at, scopes[0], end_is_marked=by_gateway, looks_inside=may_differ_in_text
            )
            self._publish(self._cache.keep(lookup, scopes, sent_at, answered_at))
            return lookup

        plan = report.plan
        if not (may_differ_in_text or has_caching):
            received = report.received
            only = send(received, plan, _TRIMMED, _DIRECT)
            return _with_model_key(Versions(model, sent_at, only, only, only, is_shadow, policy, scope), received)

        received = plan.prompt if plan.prompt and (is_shadow or not changes_text) else report.received
        untrimmed = report.untrimmed if is_repaired else received
        rewritten = received
        if changes_text:
            rewritten = report.prompt if is_shadow else plan.prompt or report.prompt
        direct = send(received, NO_PLAN, _DIRECT)

        unsent_plan = NO_PLAN
        if may_differ_in_text and not (is_repaired and rewritten.tokens == untrimmed.tokens):
            if plan is not NO_PLAN:  # Otherwise the upstream takes no breakpoints.
                tracker = self._unsent.at(sent_at, (scope, is_shadow))
                unsent_plan = plan_breakpoints(rewritten if is_shadow else untrimmed, tracker)
                unsent_plan.remember(tracker)
            cached = send(untrimmed, plan if is_shadow else unsent_plan, _CACHED) if has_caching else direct
            trimmed = send(rewritten, unsent_plan if is_shadow else plan, _TRIMMED)
        else:
            cached = trimmed = send(rewritten, plan, _TRIMMED, _CACHED)

        versions = Versions(model, sent_at, direct, cached, trimmed, is_shadow, policy, scope, is_repaired)
        versions.bets, versions.unsent_bets = plan.forecast.bets, unsent_plan.forecast.bets
        versions.has_no_breakpoint = model.needs_breakpoints and not (plan.breakpoints or received.client_breakpoints)
        if cached is not trimmed:
            _add_trimming(versions, report, untrimmed, rewritten)
        return _with_model_key(versions, received)

    def baseline(self, versions: Versions, reported: Usage | None, *, is_shared: bool) -> Baseline:
        """Return the estimate of each version's usage, and learn from it for later requests."""
        key, sent = (versions.scope, versions.model.name), versions.sent
        outlived = self._outlived.get(key, 0)
        baseline = Baseline(sent, reported, likely_states(sent, outlived=outlived, is_shared=is_shared))
        likeliest = baseline.states[0]
        found = sent.longest(likeliest.lifetime)
        if found and found.age > outlived and AS_DOCUMENTED not in baseline.states:
            self._outlived[key] = found.age
        if versions.unsent_bets:
            usage = baseline.usage(versions.unsent, likeliest, versions.shared_tokens)
            self._unsent.at(None, (versions.scope, versions.is_shadow)).payoffs.judge(versions.unsent_bets, usage)
        return baseline


def _with_model_key(versions: Versions, prompt: Prompt) -> Versions:
    if versions.model.takes_breakpoint:
        versions.model_key = prompt.model_key
        versions.is_chained = prompt.params.uses_provider_state
    return versions


def _add_trimming(versions: Versions, report: Report, untrimmed: Prompt, rewritten: Prompt) -> None:
    versions.shared_tokens = untrimmed.shared_tokens(rewritten)
    versions.has_moved = rewritten.has_moved
    if versions.is_shadow and report.view and versions.has_moved:
        view = report.view
        versions.model_summary = price_of_summary_calls(view.point.before.cut, view.cut, view.inputs)
    if versions.is_shadow:
        return
    versions.is_rearranged = not extends_previous(rewritten)
    max_tokens = _max_prompt_tokens(report, versions.model)
    if report.inputs and report.inputs.max_history and report.view:
        opening = untrimmed.sizes[untrimmed.head_length - 1]
        # A client that is sent its whole history sees its real usage, so the window has not yet made it compact.
        by_window = math.inf if report.view.cut.is_whole else NEARLY_FULL_SHARE * max_tokens
        excess = _tokens_compacted(report.tokens_before, opening, min(report.inputs.max_history, by_window))
    else:  # Nobody could have paid for more than the model takes.
        opening = versions.shared_tokens
        excess = int(max(report.tokens_before - max(max_tokens, report.tokens_after), 0))
    if excess:
        for lookup in {id(each): each for each in (versions.direct, versions.cached)}.values():
            lookup.shorten(excess, opening)


def _tokens_compacted(tokens: int, opening: int, threshold: float) -> int:
    """Return how many of these tokens an agent would have compacted away, had it done so at each `threshold`.

    A compaction takes it back to its `opening` and a summary. What the compaction itself costs is not counted.
    """
    if tokens <= threshold:
        return 0
    restart = min(opening + _COMPACTED_TOKENS, threshold / 2)
    return int((tokens - restart) // (threshold - restart) * (threshold - restart))


def _max_prompt_tokens(report: Report, model: Model) -> float:
    """Return the longest prompt that the model takes, by our count."""
    max_tokens, ratio = model.window, model.limits.token_ratio
    if report.window and report.inputs and (report.window.is_learnt or report.inputs.policy.window == AUTO):
        max_tokens, ratio = report.window.tokens, report.window.token_ratio
    return min(max_tokens, model.limits.max_prompt or max_tokens) / ratio if max_tokens else math.inf
