"""The figures that one request adds to its row. A name with a colon is one of a family."""

from trimline.engine.report import Report
from trimline.server.ledger.causes import cause_of
from trimline.server.ledger.rows import Figures
from trimline.server.watch.money import Money

SAVED, WOULD_SAVE = "saved", "would_save"  # how the names of a saving begin, when enforced and in shadow mode
MADE_UP = "made_up:"  # stands before each name for the echo upstream, so that no release adds those to real ones
WORKER = "worker:"


def figures_of(money: Money, report: Report, worker: str, *, is_made_up: bool) -> Figures:
    saving = WOULD_SAVE if report.outcome == "shadow" else SAVED
    figures: Figures = {
        "prompt_usd": money.prompt_usd,
        "summary_usd": money.summary_usd,
        "saved_usd": money.saved_usd,
        "would_save_usd": money.would_save_usd,
        "prompt_tokens": money.prompt_tokens,
        "cached_tokens": money.cached_tokens,
        "estimated": money.estimated,
        "estimated_usd": money.prompt_usd if money.estimated else 0,
        "unpriced": money.unpriced,
        f"{saving}_tokens": money.tokens_removed,
        f"{saving}_unpriced_tokens": money.tokens_removed if money.unpriced else 0,
    }
    for name, doubt, source in ((SAVED, money.saved_doubt, report.sent), (WOULD_SAVE, money.would_save_doubt, report)):
        figures |= {f"{name}_{side}": dollars for side, dollars in doubt._asdict().items() if dollars}
        if (loss := -figures[f"{name}_usd"]) > 0:
            figures[f"{name}_lost_by:{cause_of(source, money)}"] = loss
    if money.is_answered:
        reasons = [f"reason:{reason}" for reason in report.reasons]
        figures |= dict.fromkeys(["requests", f"outcome:{report.outcome}", WORKER + worker, *reasons], 1)
        figures |= report.activity._asdict()
    return {MADE_UP + name: amount for name, amount in figures.items()} if is_made_up else figures


def family(figures: Figures, prefix: str) -> Figures:
    """By what follows the prefix."""
    return {name.removeprefix(prefix): amount for name, amount in figures.items() if name.startswith(prefix)}
