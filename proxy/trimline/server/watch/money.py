"""What one request cost and saved, in dollars."""

from collections.abc import Sequence
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.policy.schema import Models
from trimline.pricing.models import model_named
from trimline.pricing.price import Pricing, Rates
from trimline.wire.dialects.answers import Usage


class Money(NamedTuple):
    prompt_usd: float = 0  # what its prompt cost
    saved_usd: float = 0  # against sending everything, less summary calls. A loss is negative
    would_save_usd: float = 0  # the same, for what enforcing would have done in shadow mode
    summary_usd: float = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    estimated: bool = False  # the answer stated no usage, so the counts are ours and the cache is taken as warm
    unpriced: bool = False  # its model, or the one that summarized, has no known price


class _Prompt(NamedTuple):
    tokens: int
    found: int  # by a warm cache
    reach: int | None  # of a cache that needs marks, up to the last one

    def scaled(self, scale: float) -> "_Prompt":
        return _Prompt(round(scale * self.tokens), round(scale * self.found), self.reach and round(scale * self.reach))


_WARM = 0.8  # of what a warm cache would have found
_NEAR = 1.25  # times the shortest cached prefix: our count of one may be off by that much
_NEARLY_ALL = 0.98  # of a prompt: caches keep whole blocks


def money_of(
    report: Report, usage: Usage | None, recaps: Sequence[tuple[str, Usage]], models: Models, marked_later: bool = False
) -> Money:
    """The prompt that was sent is priced by the upstream's own usage, and the other one with the cache as warm.

    A request that is `marked_later`, by a gateway, would have been cached without our marks too.
    """
    reuse, is_shadow = report.reuse, report.outcome == "shadow"
    if marked_later:
        reuse = reuse.with_ends_marked
    untrimmed = _Prompt(report.tokens_before, reuse.untrimmed, reuse.untrimmed_reach)
    trimmed = _Prompt(report.tokens_after, reuse.trimmed_as_marked, reuse.trimmed_reach)
    sent, other = (untrimmed, trimmed) if is_shadow else (trimmed, untrimmed)
    stated = usage if usage and usage.prompt else None
    usage = stated or reuse.pricing.usage(*sent)

    calls = [(model_named(name, models).rates, call) for name, call in recaps]
    summary = sum([rates.of_call(call) for rates, call in calls if rates])
    cost = saved = would_save = 0.0
    if rates := _rates(report, models):
        cost = rates.of_prompt(usage)
        is_changed = report.marking.marks or (report.tokens_before, reuse.untrimmed) != (trimmed.tokens, reuse.trimmed)
        difference = rates.of_prompt(_otherwise(usage, sent, other, reuse.pricing)) - cost if is_changed else 0
        if is_shadow:
            would_save = -difference - reuse.recap * rates.plain
        else:
            saved = difference
    unpriced = rates is None or not all(rates for rates, _ in calls)
    return Money(cost, saved - summary, would_save, summary, usage.prompt, usage.cached, not stated, unpriced)


def _rates(report: Report, models: Models) -> Rates | None:
    """The model's, with the dearer write of marks that last longer than usual."""
    model = model_named(report.model, models)
    if model.rates and model.has_dearer_write(report.pricing):
        return model.rates._replace(write=model.rates.plain * report.pricing.write)
    return model.rates


def _otherwise(usage: Usage, sent: _Prompt, other: _Prompt, pricing: Pricing) -> Usage:
    """The usage that the other prompt would have had."""
    scale = usage.prompt / max(sent.tokens, 1)  # from our counts to the provider's
    sent, other = sent.scaled(scale), other.scaled(scale)
    expected, warm = pricing.usage(*sent), pricing.usage(other.tokens, other.found)
    if not warm.written or (other.reach is not None and other.reach < pricing.minimum):
        return pricing.usage(*other)
    reach = other.tokens if other.reach is None else other.reach
    cached = max(min(_cached_otherwise(usage, expected, warm, pricing), reach), 0)
    states_writes = usage.written or not expected.written
    return Usage(other.tokens, cached, 0, reach - cached if states_writes else 0)


def _cached_otherwise(usage: Usage, expected: Usage, warm: Usage, pricing: Pricing) -> int:
    """How `usage` differs from the `expected` shows the cache's state, which would have held for `warm` too."""
    if not usage.cached and expected.cached < _NEAR * pricing.minimum:  # perhaps too short, so no sign of a cold cache
        return warm.cached
    if usage.cached < _WARM * expected.cached:  # it had gone cold: only the start that others share was found
        return min(usage.cached, warm.cached)
    if usage.cached >= usage.prompt * _NEARLY_ALL > expected.cached:  # the same request again
        return warm.prompt - (usage.prompt - usage.cached)
    if not expected.cached:
        return max(warm.cached, usage.cached)
    return warm.cached + usage.cached - expected.cached
