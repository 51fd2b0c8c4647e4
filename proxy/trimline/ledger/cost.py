"""Works out what one request cost and saved, in dollars."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from trimline.config.schema import Models
from trimline.formats.answers import Usage
from trimline.ledger.versions import CacheHistory, Versions
from trimline.pricing.models import model_named
from trimline.pricing.tariff import Tariff
from trimline.prompt_cache.baseline import AS_DOCUMENTED, Baseline, CacheState
from trimline.prompt_cache.cache import Lookup
from trimline.telemetry.record import Cost

SummaryCall = tuple[str, Usage]  # the model that wrote a summary, and what the call used

_NO_COST = Cost()


class _Savings(NamedTuple):
    """What each step saves in one state of the cache."""

    by_caching: float
    by_trimming: float


def cost_of_summaries(calls: Sequence[SummaryCall], models: Models) -> Cost:
    if not calls:
        return _NO_COST
    priced = [(Tariff(model_named(name, models), usage), usage) for name, usage in calls]
    dollars = sum([tariff.of_call(usage) for tariff, usage in priced])
    return Cost(saved_usd=-dollars, summary_usd=dollars, unpriced=not all(tariff.plain for tariff, _ in priced))


def cost_of(
    versions: Versions,
    reported: Usage | None,
    history: CacheHistory,
    summaries: Cost = _NO_COST,
    *,
    gateway_adds_breakpoints: bool = False,
    is_shared: bool = True,
) -> Cost:
    """Return the cost of an answered request. `is_shared` is false if other workers' requests could not be read."""
    model = versions.model
    if reported and reported.omits == "writes" and model.needs_breakpoints:  # The provider bills them all the same.
        reach = reported.prompt * versions.sent.reach // max(versions.sent.tokens, 1)
        reported = reported._replace(written=model.pricing.usage(reported.prompt, reported.cached, reach).written)
    tariff = Tariff(model, reported, versions.sent_at)
    sent, usage = versions.sent, reported
    baseline = None
    may_have_outlived = sent.candidates and usage and usage.cached and sent.found(math.inf) > sent.found()
    if versions.differ or not usage or may_have_outlived:
        baseline = history.baseline(versions, reported, is_shared=is_shared)
        usage = baseline.usage(sent, baseline.states[0], 0)
    cost = Cost(
        prompt_usd=tariff.of_prompt(usage, sent.pricing),
        saved_usd=summaries.saved_usd,
        summary_usd=summaries.summary_usd,
        prompt_tokens=usage.prompt,
        cached_tokens=usage.cached,
        estimated=not reported,
        unpriced=summaries.unpriced or not tariff.plain,
        guessed=tariff.is_guess,
        unshared=not is_shared,
    )
    if not (baseline and versions.differ):
        return cost

    # Our breakpoints save nothing if a gateway adds its own. Without a usage, that cannot be ruled out.
    may_be_marked_anyway = gateway_adds_breakpoints or (model.needs_breakpoints and not reported)
    direct = versions.cached if may_be_marked_anyway and not versions.is_repaired else versions.direct
    savings = [_savings_in(state, baseline, versions, direct, tariff) for state in baseline.states]
    works_by_breakpoints = model.needs_breakpoints or model.takes_breakpoint
    if works_by_breakpoints and (not reported or reported.omits == "cache"):  # The simulation then gives a bound.
        savings.append(_savings_in(AS_DOCUMENTED, Baseline(sent, None, ()), versions, versions.direct, tariff))
    return _with_savings(cost, versions, savings, tariff)


def _savings_in(state: CacheState, baseline: Baseline, versions: Versions, direct: Lookup, tariff: Tariff) -> _Savings:
    def price(version: Lookup, shared_tokens: int) -> float:
        return tariff.of_prompt(baseline.usage(version, state, shared_tokens), version.pricing)

    shared = versions.shared_tokens
    cached = price(versions.cached, shared)
    shared_with_direct = 0 if versions.is_repaired else shared
    return _Savings(price(direct, shared_with_direct) - cached, cached - price(versions.trimmed, shared))


def _with_savings(cost: Cost, versions: Versions, savings: list[_Savings], tariff: Tariff) -> Cost:
    """Add the savings in the likeliest state of the cache, which is first. The other states give the error bounds."""
    by_trimming = [each.by_trimming for each in savings]
    trimming_less, trimming_more = by_trimming[0] - min(by_trimming), max(by_trimming) - by_trimming[0]
    if versions.is_shadow:
        saved = [each.by_caching for each in savings]
        cost = cost._replace(
            would_save_usd=by_trimming[0] - versions.model_summary * tariff.plain,
            would_save_less=trimming_less,
            would_save_more=trimming_more,
        )
    else:
        saved = list(map(sum, savings))
        cost = cost._replace(saved_by_trimming_more=trimming_more)
    return cost._replace(
        saved_usd=cost.saved_usd + saved[0],
        saved_by_caching_usd=savings[0].by_caching,
        saved_less=saved[0] - min(saved),
        saved_more=max(saved) - saved[0],
        tokens_removed=versions.cached.tokens - versions.trimmed.tokens,
    )
