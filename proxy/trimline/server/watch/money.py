"""What one request cost and saved, in dollars."""

from collections.abc import Sequence
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.policy.schema import Models
from trimline.pricing.models import model_named
from trimline.server.watch.sightings import Sighted
from trimline.server.watch.versions import Doubt, Versions
from trimline.wire.dialects.answers import Usage

_UNSEEN = Sighted()


class Money(NamedTuple):
    prompt_usd: float = 0  # what its prompt cost
    saved_usd: float = 0  # against sending everything, less summary calls. A loss is negative
    would_save_usd: float = 0  # in shadow mode, what enforcing would have saved beyond that
    summary_usd: float = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    estimated: bool = False  # the answer stated no usage, so the counts are ours
    unpriced: bool = False  # its model, or the one that summarized, has no known price
    tokens_removed: int = 0  # as we count them. In shadow mode, that enforcing would have removed
    saved_doubt: Doubt = Doubt()
    would_save_doubt: Doubt = Doubt()
    is_answered: bool = True  # otherwise only its summary calls cost anything


def money_of_refusal(recaps: Sequence[tuple[str, Usage]], models: Models) -> Money:
    summary, _ = _cost_of(recaps, models)
    return Money(saved_usd=-summary, summary_usd=summary, is_answered=False)


def money_of(
    report: Report,
    usage: Usage | None,
    recaps: Sequence[tuple[str, Usage]],
    models: Models,
    sighted: Sighted = _UNSEEN,
    *,
    marked_later: bool = False,
) -> Money:
    """A request that is `marked_later`, by a gateway, would have been cached without our marks too."""
    model, stated = model_named(report.model, models), usage if usage and usage.prompt else None
    versions = Versions(report, model, stated, sighted, marked_later)
    usage = stated or versions.estimated_usage()
    summary, are_calls_priced = _cost_of(recaps, models)
    money = Money(
        saved_usd=-summary,
        summary_usd=summary,
        prompt_tokens=usage.prompt,
        cached_tokens=usage.cached,
        estimated=not stated,
        unpriced=not (model.rates and are_calls_priced),
        tokens_removed=versions.tokens_removed,
    )
    if not (rates := model.rates_under(report.sent.pricing)):
        return money

    saving, doubt = versions.saving(rates)
    money = money._replace(prompt_usd=rates.of_prompt(usage))
    if report.outcome != "shadow":
        return money._replace(saved_usd=saving - summary, saved_doubt=doubt)

    money = money._replace(would_save_usd=saving - report.reuse.recap * rates.plain, would_save_doubt=doubt)
    if not report.untrimmed:
        return money
    caching = Versions(report.untrimmed, model, stated, sighted._replace(trimmed=sighted.marked), marked_later)
    saving, doubt = caching.saving(rates)
    return money._replace(saved_usd=saving, saved_doubt=doubt)


def _cost_of(recaps: Sequence[tuple[str, Usage]], models: Models) -> tuple[float, bool]:
    """With whether all of them have a price."""
    calls = [(model_named(name, models).rates, call) for name, call in recaps]
    return sum([rates.of_call(call) for rates, call in calls if rates]), all(rates for rates, _ in calls)
