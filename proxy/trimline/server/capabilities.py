"""What a worker has learnt about its upstreams from their answers and errors.

A fact expires whether or not it is used, so an upstream that has changed is noticed within an hour.
"""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Generic, NamedTuple, TypeVar

import httpx
from cachetools import LRUCache, TTLCache

from trimline.engine import Destination
from trimline.engine.report import Report
from trimline.engine.request import LearntWindow
from trimline.formats.answers import Usage
from trimline.ledger.versions import Versions
from trimline.pricing.models import Model
from trimline.prompt_cache.tracker import PrefixTracker

T = TypeVar("T")
Clock = Callable[[], float]

_HOUR = 3600.0
_TEN_MINUTES = 600.0
_MAX_FACTS = 10_000  # of one kind, in all scopes together
_MAX_FACTS_IN_A_SCOPE = 64
_FACTS_PER_EMPTY_SCOPE = 4  # An empty scope takes as much memory as this many facts.
_MAX_NAME_CHARS = 300
_MAX_REJECTIONS_IN_A_ROW = 3
_LITELLM_HEADER = "x-litellm-call-id"


class Scope(NamedTuple):
    """The requests for which a fact holds. Both fields are hashes, and `account` is the same on every worker."""

    account: int  # the team, the upstream and its deployment. The keys of one account share the provider's cache.
    key: int  # that and the credential. One key's errors say nothing about another key.


class LearntFacts(Generic[T]):
    """Facts of one kind, by scope and then by the name of a model or a conversation."""

    def __init__(self, clock: Clock, lifetime: float = _HOUR) -> None:
        self._clock = clock
        self._lifetime = lifetime
        self._by_scope: LRUCache[int, TTLCache[str, T]] = LRUCache(
            _MAX_FACTS, getsizeof=lambda facts: len(facts) + _FACTS_PER_EMPTY_SCOPE
        )

    def of(self, scope: int) -> dict[str, T]:
        """Return a copy of the scope's facts, which a rewriting thread can read safely."""
        if scope not in self._by_scope:
            return {}
        facts = self._by_scope[scope]
        with facts.timer:  # This stops the clock, so that nothing expires during the copy.
            return dict(facts)

    def remember(self, scope: int, name: str, fact: T) -> None:
        if len(name) <= _MAX_NAME_CHARS:
            facts = self._by_scope.get(scope) or TTLCache(_MAX_FACTS_IN_A_SCOPE, self._lifetime, self._clock)
            facts[name] = fact
            self._by_scope[scope] = facts


class Addition:
    """Tracks which models accept one thing that Trimline adds to requests, such as cache breakpoints."""

    def __init__(self, clock: Clock) -> None:
        self._rejections_left: LearntFacts[int] = LearntFacts(clock)

    def rejecting(self, scope: int) -> list[str]:
        """Return the models that no longer get the addition."""
        return [model for model, left in self._rejections_left.of(scope).items() if not left]

    def is_accepted(self, scope: int, model: str) -> bool:
        """Return whether a request with the addition has recently worked."""
        return bool(self._rejections_left.of(scope).get(model))

    def note_accepted(self, scope: int, model: str) -> None:
        self._rejections_left.remember(scope, model, _MAX_REJECTIONS_IN_A_ROW)

    def note_rejected(self, scope: int, model: str) -> None:
        """Note that a request worked only without the addition. If others worked with it, this one may just be odd."""
        left = self._rejections_left.of(scope).get(model, 1)
        self._rejections_left.remember(scope, model, max(left - 1, 0))


class UpstreamCapabilities:
    def __init__(self, clock: Clock = time.monotonic) -> None:
        # These come from errors, and are kept by `Scope.key`. `retries.py` writes them.
        self.windows: LearntFacts[LearntWindow] = LearntFacts(clock)
        self.overflowed: LearntFacts[bool] = LearntFacts(clock)  # models that have rejected plain text as too long
        self.rejecting_stale_thinking: LearntFacts[bool] = LearntFacts(clock)  # by model
        # The upstream does not know the beta that drops stale thinking, for any model.
        self.lacking_beta: LearntFacts[bool] = LearntFacts(clock)
        self.asking_usage = Addition(clock)
        self.adding_breakpoints = Addition(clock)
        self.conversation_windows: LearntFacts[LearntWindow] = LearntFacts(clock)
        # The upstream rejected the rewrite of these conversations, but accepted their original.
        self.left_whole: LearntFacts[bool] = LearntFacts(clock, _TEN_MINUTES)
        self.rejected_anyway: LearntFacts[bool] = LearntFacts(clock)  # conversations whose original was rejected too
        # For each kind of error, this is how many retries have failed in a row.
        self.failed_retries: LearntFacts[int] = LearntFacts(clock, _TEN_MINUTES)

        # These come from answers, and are kept by `Scope.account`.
        self._breakpoints_on_results: LearntFacts[bool] = LearntFacts(clock)
        self._gateway_adds_breakpoints: LearntFacts[bool] = LearntFacts(clock, math.inf)  # Few requests can show this.
        self._tracker = PrefixTracker()
        self._clock = clock

    def destination(self, scope: Scope, *, has_long_window: bool = False) -> Destination:
        """Return what the engine needs to know about the upstream."""
        return Destination(
            tracker=self.tracker(scope),
            has_long_window=has_long_window,
            windows=self.windows.of(scope.key),
            rejecting_breakpoints=self.adding_breakpoints.rejecting(scope.key),
            breakpoints_on_results=self._breakpoints_on_results.of(scope.account),
            rejecting_stale_thinking=self.rejecting_stale_thinking.of(scope.key),
            conversation_windows=self.conversation_windows.of(scope.key),
            left_whole=self.left_whole.of(scope.key),
        )

    def tracker(self, scope: Scope) -> PrefixTracker:
        return self._tracker.at(self._clock(), scope.account)

    def cache_write_in_progress(self, scope: Scope, report: Report) -> AbstractContextManager[None]:
        """Return a context in which other requests know that this one is writing its prefixes to the cache."""
        prefixes = report.plan.forecast.new_forks
        return self.tracker(scope).writing(prefixes) if prefixes else nullcontext()

    def note_answer(self, scope: Scope, report: Report, response: httpx.Response) -> None:
        """Remember the request's prefixes. A prompt is in the provider's cache only once its answer has begun."""
        report.plan.remember(self.tracker(scope))
        if _LITELLM_HEADER in response.headers:
            self._breakpoints_on_results.remember(scope.account, report.model, True)

    def note_usage(self, scope: Scope, versions: Versions, usage: Usage | None) -> None:
        """Learn whether our breakpoints pay, and whether a gateway adds its own."""
        if versions.bets:
            self.tracker(scope).payoffs.judge(versions.bets, usage)
        model = versions.model
        if usage and versions.has_no_breakpoint and usage.prompt >= model.pricing.minimum:
            self._gateway_adds_breakpoints.remember(scope.account, model.name, bool(usage.cached or usage.written))

    def gateway_adds_breakpoints(self, scope: Scope, model: Model) -> bool:
        """Return whether the upstream has cached a request for this model although it had no breakpoint."""
        return model.needs_breakpoints and self._gateway_adds_breakpoints.of(scope.account).get(model.name, False)
