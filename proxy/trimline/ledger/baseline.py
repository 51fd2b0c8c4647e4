"""Compares the price of a request as it came with its price as the policy makes it. Only one of the two was sent.

The price of the other depends on what the provider's cache held. The worker's memory gives a list of likely states of
that cache, and the reported usage rules some of them out. The likeliest state gives the saving, and the others give
its error bounds.
"""

from typing import NamedTuple

from trimline.config.kinds import AUTO
from trimline.engine.report import Report
from trimline.formats.answers import Usage
from trimline.ledger.history import MAX_LINGERING_SECONDS, CacheHistory, SentPrompt
from trimline.pricing.models import Model
from trimline.pricing.price import Rates
from trimline.prompt_cache.baseline import Baseline, State, Version
from trimline.prompt_cache.reuse import Reuse


class Saving(NamedTuple):
    """A saving and its error bounds, in dollars."""

    usd: float = 0
    less: float = 0
    more: float = 0
    less_among_workers: float = 0  # how much less again it may be, unless this worker is the team's only one


class _Found(NamedTuple):
    """The tokens of each version that the cache finds in one state."""

    untrimmed: int
    trimmed: int
    unaided: int  # of `trimmed`, if the provider ignores the breakpoints that we add

    def __or__(self, other: "_Found") -> "_Found":
        return _Found(*map(max, self, other))


class _CacheStates(NamedTuple):
    likely: list[_Found]  # The likeliest is first.
    unlikely: list[_Found]
    elsewhere: list[_Found]  # possible only if another worker was sent the same prefix
    on_average: list[_Found]  # the best guess between the likely states, if nothing else decides


class PromptVersions:
    """One request, untrimmed and as the policy makes it.

    In shadow mode the untrimmed version has our cache breakpoints too, so the two differ only by trimming.
    """

    def __init__(self, prompt: SentPrompt, model: Model, usage: Usage | None, gateway_adds_breakpoints: bool) -> None:
        report, reuse, history = prompt.report, prompt.reuse, prompt.history
        if gateway_adds_breakpoints:
            reuse = reuse.with_ends_marked
        elif prompt.untrimmed:
            reuse = reuse.against(prompt.untrimmed.reuse)
            history = history._replace(untrimmed=history.marked)
        self._usage = usage
        self._pricing = reuse.pricing
        self._shared = reuse.shared
        self._is_shadow = report.outcome == "shadow"
        self._beyond_window = 0 if self._is_shadow else _tokens_beyond_window(report, model, usage)
        self._untrimmed = Version(report.tokens_before - self._beyond_window, reuse.untrimmed_reach)
        self._trimmed = Version(report.tokens_after, reuse.trimmed_reach)
        differ_in_breakpoints = bool(report.plan.breakpoints) and not report.untrimmed
        self._differ = differ_in_breakpoints or reuse.shared < report.tokens_before
        whole = _Found(report.tokens_before, report.tokens_after, min(report.tokens_after, reuse.unaided))
        self._states = _cache_states(reuse, history, whole, gateway_adds_breakpoints)

    @property
    def tokens_removed(self) -> int:
        return self._untrimmed.tokens - self._trimmed.tokens

    def estimated_usage(self) -> Usage:
        """Return the likeliest usage of the version that was sent."""
        untrimmed, trimmed = self._usages_in([*self._states.on_average, *self._states.likely][0])
        return untrimmed if self._is_shadow else trimmed

    def saving(self, rates: Rates) -> Saving:
        if not self._differ:
            return Saving()
        here, elsewhere = (
            [rates.of_prompt(untrimmed) - rates.of_prompt(trimmed) for untrimmed, trimmed in pairs]
            for pairs in self._possible_usages()
        )
        likeliest, lowest = here[0], min(here)
        return Saving(likeliest, likeliest - lowest, max(here) - likeliest, lowest - min([lowest, *elsewhere]))

    def _possible_usages(self) -> tuple[list[tuple[Usage, Usage]], list[tuple[Usage, Usage]]]:
        """Return pairs of untrimmed and trimmed usage: by what this worker knows, and by what another may have sent."""
        likely, unlikely, elsewhere, on_average = self._states
        reported = self._usage
        if not reported:
            return list(map(self._usages_in, [*on_average, *likely])), list(map(self._usages_in, elsewhere))

        def paired(others: list[Usage]) -> list[tuple[Usage, Usage]]:
            return [(reported, other) if self._is_shadow else (other, reported) for other in others]

        sent, other = (self._untrimmed, self._trimmed) if self._is_shadow else (self._trimmed, self._untrimmed)
        baseline = Baseline(reported, sent, other, self._shared, self._pricing)
        if all(baseline.usages_if(self._as_state(found)) for found in likely):  # The usage rules out none of them.
            likely = [*on_average, *likely]
        here = baseline.usages(list(map(self._as_state, likely)), list(map(self._as_state, unlikely)))
        there = [usage for found in elsewhere for usage in baseline.usages_if(self._as_state(found))]
        return paired(here), paired(there)

    def _usages_in(self, found: _Found) -> tuple[Usage, Usage]:
        def usage(version: Version, tokens: int) -> Usage:
            return self._pricing.usage(version.tokens, self._pricing.in_blocks(tokens), version.reach)

        return usage(self._untrimmed, self._within_window(found)), usage(self._trimmed, found.trimmed)

    def _as_state(self, found: _Found) -> State:
        if self._is_shadow:
            return State(found.untrimmed, found.trimmed, found.untrimmed)
        return State(found.trimmed, self._within_window(found), found.unaided)

    def _within_window(self, found: _Found) -> int:
        """Return the cached tokens of the untrimmed version, once its oldest turns are dropped to fit the window."""
        return max(found.untrimmed - self._beyond_window, min(found.untrimmed, self._shared))


def _cache_states(reuse: Reuse, history: CacheHistory, whole: _Found, gateway_adds_breakpoints: bool) -> _CacheStates:
    """Return the states in which the request may have met the cache. `whole` is the state that finds everything."""
    prefix = _found_of_prefix(history.untrimmed.found, history.trimmed.found, reuse, gateway_adds_breakpoints)
    lingering = _found_of_prefix(
        history.untrimmed.lingering, history.trimmed.lingering, reuse, gateway_adds_breakpoints
    )
    turn = prefix | _Found(reuse.untrimmed, reuse.trimmed_as_marked, reuse.unaided)
    document = prefix | _Found(whole.untrimmed, reuse.shared, 0)
    may_linger = reuse.pricing.cache == "prefix"

    pause = history.pause
    if history.is_repeated:
        likely = [whole]
    elif pause is None:  # The previous turn, if there was one, may have gone through another worker.
        likely = [turn, prefix]
    elif history.has_new_system_prefix:
        likely = [prefix]
    elif pause <= reuse.pricing.lifetime:
        likely = [turn]
    elif pause <= history.outlived:
        likely = [turn, prefix]
    elif may_linger and pause <= MAX_LINGERING_SECONDS:
        likely = [prefix, turn]
    else:
        likely = [prefix]
    if may_linger and prefix in likely:
        likely.append(lingering)
    if turn in likely and reuse.has_moved:  # The upstream may ignore the summary's breakpoint.
        likely.append(turn._replace(trimmed=turn.unaided))

    unlikely = [prefix, lingering, turn, document, whole]
    if pause is not None or history.is_repeated:
        return _CacheStates(likely, unlikely, [], [])
    share = history.usually_warm
    average = _Found(*(round(share * warm + (1 - share) * cold) for warm, cold in zip(turn, prefix, strict=True)))
    return _CacheStates(likely, unlikely, [document], [average])


def _found_of_prefix(untrimmed: int, trimmed: int, reuse: Reuse, gateway_adds_breakpoints: bool) -> _Found:
    if gateway_adds_breakpoints:
        untrimmed = max(untrimmed, min(trimmed, reuse.shared))
    return _Found(untrimmed, trimmed, trimmed if reuse.pricing.cache == "prefix" else min(untrimmed, trimmed))


def _tokens_beyond_window(report: Report, model: Model, usage: Usage | None) -> int:
    """Return the tokens of the untrimmed prompt that nobody could have paid for, since the model takes no more."""
    max_tokens = model.window
    if report.window and report.inputs and (report.window.is_learnt or report.inputs.policy.window == AUTO):
        max_tokens = report.window.tokens
    if not max_tokens:
        return 0
    max_tokens = min(max_tokens, model.limits.max_prompt or max_tokens)
    if usage and usage.prompt > report.tokens_after:  # The provider counts more tokens than we do.
        max_tokens = max_tokens * report.tokens_after // usage.prompt
    return max(report.tokens_before - max(max_tokens, report.tokens_after), 0)
