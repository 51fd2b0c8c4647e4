"""What one request cost and saved, in dollars."""

from collections.abc import Sequence
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.policy.schema import Models
from trimline.pricing.models import Pricing, Rates, model_named
from trimline.wire.dialects.base import Usage


class Money(NamedTuple):
    prompt_usd: float = 0  # what its prompt cost
    saved_usd: float = 0  # against sending everything, less summary calls. A loss is negative
    would_save_usd: float = 0  # the same, for what enforcing would have done in shadow mode
    summary_usd: float = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    estimated: bool = False  # the answer stated no usage, so the counts are ours and the cache is taken as warm
    unpriced: bool = False  # its model, or the one that summarized, has no known price


_WARM = 0.8  # of what a warm cache would have found
_NEAR = 1.25  # times the shortest cached prefix: our count of one may be off by that much


def money_of(report: Report, usage: Usage | None, summaries: Sequence[tuple[str, Usage]], models: Models) -> Money:
    """The prompt that was sent is priced by the upstream's own usage, and the other one with the cache as warm."""
    stated = usage if usage and usage.prompt else None
    reuse, rates = report.reuse, model_named(report.model, models).rates
    shadow = report.outcome == "shadow"
    untrimmed, trimmed = (report.tokens_before, reuse.untrimmed), (report.tokens_after, reuse.trimmed)
    sent, other = (untrimmed, trimmed) if shadow else (trimmed, untrimmed)
    usage = stated or _estimate(*sent, reuse.pricing)
    calls = [(model_named(name, models).rates, call) for name, call in summaries]
    summary = sum([_dollars(call, prices) + call.completion * prices.output for prices, call in calls if prices])
    unpriced = rates is None or not all(prices for prices, _ in calls)
    cost = saved = would_save = 0.0
    if rates:
        if reuse.pricing.write >= 2 > rates.write / rates.plain:  # marks that last an hour
            rates = rates._replace(write=rates.plain * reuse.pricing.write)
        cost = _dollars(usage, rates)
        difference = _dollars(_otherwise(usage, sent, other, reuse.pricing), rates) - cost if sent != other else 0
        saved, would_save = (0, -difference - reuse.recap * rates.plain) if shadow else (difference, 0)
    return Money(cost, saved - summary, would_save, summary, usage.prompt, usage.cached, not stated, unpriced)


def _dollars(usage: Usage, rates: Rates) -> float:
    plain = max(usage.prompt - usage.cached - usage.written, 0)
    return plain * rates.plain + usage.cached * rates.read + usage.written * rates.write


def _estimate(tokens: int, found: int, pricing: Pricing) -> Usage:
    if pricing.cache == "none" or tokens < pricing.minimum:
        return Usage(tokens, 0, 0)
    found = found if found >= pricing.minimum else 0
    return Usage(tokens, found, 0, tokens - found)


def _otherwise(usage: Usage, sent: tuple[int, int], other: tuple[int, int], pricing: Pricing) -> Usage:
    """The usage that the other prompt would have had. Each is its tokens and those that a warm cache finds."""
    scale = usage.prompt / max(sent[0], 1)  # from our counts to the provider's
    expected, result = (
        _estimate(round(scale * tokens), round(scale * found), pricing) for tokens, found in (sent, other)
    )
    if not result.written:
        return result
    if not usage.cached and expected.cached < _NEAR * pricing.minimum:  # perhaps too short, so no sign of a cold cache
        cached = result.cached
    elif usage.cached < _WARM * expected.cached:  # it had gone cold: only the start that others share was found
        cached = min(usage.cached, result.cached)
    elif usage.cached >= usage.prompt * 0.98 > expected.cached:  # the same request again
        cached = result.prompt - (usage.prompt - usage.cached)
    else:
        cached = (
            max(result.cached, usage.cached) if expected.cached == 0 else result.cached + usage.cached - expected.cached
        )
    cached = max(min(cached, result.prompt), 0)
    states_writes = usage.written or not expected.written
    return Usage(result.prompt, cached, 0, result.prompt - cached if states_writes else 0)
