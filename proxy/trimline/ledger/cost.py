"""Works out what one request cost and saved, in dollars."""

from collections.abc import Sequence

from trimline.config.schema import Models
from trimline.formats.answers import Usage
from trimline.ledger.baseline import PromptVersions, Saving
from trimline.ledger.history import SentPrompt
from trimline.pricing.models import model_named
from trimline.telemetry.record import Cost

SummaryCall = tuple[str, Usage]  # the model that wrote a summary, and what the call used

_NO_COST = Cost()
_NO_SAVING = Saving()


def cost_of_summaries(calls: Sequence[SummaryCall], models: Models) -> Cost:
    if not calls:
        return _NO_COST
    priced = [(model_named(name, models).rates, usage) for name, usage in calls]
    dollars = sum([rates.of_call(usage) for rates, usage in priced if rates])
    return Cost(saved_usd=-dollars, summary_usd=dollars, unpriced=not all(rates for rates, _ in priced))


def cost_of(
    prompt: SentPrompt,
    reported: Usage | None,
    summary_calls: Sequence[SummaryCall],
    models: Models,
    *,
    gateway_adds_breakpoints: bool = False,
) -> Cost:
    """Return the cost of an answered request. If a gateway adds its own cache breakpoints, ours saved nothing."""
    report = prompt.report
    model = model_named(report.model, models)
    rates = model.rates and model.rates._replace(
        write=model.rates.plain * model.pricing_under(report.sent.pricing).write
    )
    summaries = cost_of_summaries(summary_calls, models)
    usage = reported = reported if reported and reported.prompt else None

    saved = would_save = _NO_SAVING
    tokens_removed = 0
    is_changed = prompt.reuse.shared < report.tokens_before or report.plan.breakpoints or report.untrimmed
    if is_changed or usage is None:
        versions = PromptVersions(prompt, model, reported, gateway_adds_breakpoints)
        usage = reported or versions.estimated_usage()
        tokens_removed = versions.tokens_removed
        if rates and report.outcome != "shadow":
            saved = versions.saving(rates)
        elif rates:
            would_save = versions.saving(rates)
            would_save = would_save._replace(usd=would_save.usd - prompt.reuse.model_summary * rates.plain)
            if prompt.untrimmed:
                saved = PromptVersions(prompt.untrimmed, model, reported, gateway_adds_breakpoints).saving(rates)

    return Cost(
        rates.of_prompt(usage) if rates else 0,
        saved.usd - summaries.summary_usd,
        would_save.usd,
        summaries.summary_usd,
        usage.prompt,
        usage.cached,
        reported is None,
        summaries.unpriced or not rates,
        tokens_removed,
        *saved[1:],
        *would_save[1:],
    )
