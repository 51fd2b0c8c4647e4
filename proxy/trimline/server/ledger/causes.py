"""Why a request cost more than sending everything, and what would put that right."""

from collections.abc import Callable
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.policy.schema import Policy
from trimline.server.watch.money import Money


class Cause(NamedTuple):
    is_in: Callable[[Policy], object]  # once it is not, the remedy has been applied
    words: str
    remedy: str  # {beyond} stands for summarize_beyond or drop_beyond


CAUSES = {
    "summary_calls": Cause(
        lambda policy: policy.summary.model,
        "Its summary calls cost more than the cuts saved.",
        "Remove summary.model, or name a cheaper one.",
    ),
    "documents": Cause(
        lambda policy: policy.select.keep_documents,
        "The same documents came again. Whole, they would have been read from the cache, but each selection is new.",
        "Use lossless, or remove select.keep_documents.",
    ),
    "fixed_limit": Cause(
        lambda policy: policy.has_fixed_limit,
        "A fixed limit moves the cut whether or not that pays, and each move breaks the prompt cache.",
        "Set {beyond}: auto.",
    ),
    "passing_recall": Cause(
        lambda policy: policy.select.recall and not policy.recall_stays and policy.kept,
        "Recalled text changes on every turn, which breaks the prompt cache.",
        "Set select.recall_stays: true.",
    ),
    "move": Cause(
        lambda policy: policy.priced,
        "Moving the cut costs more at first, and these conversations have not gone on long enough to repay it.",
        "If they seldom do, use lossless or raise keep_last.",
    ),
    "marks": Cause(
        lambda policy: policy.add_cache_marks,
        "Prompts that we marked were written to the cache, at a higher price, and not read again.",
        "Set add_cache_marks: false.",
    ),
}
_OF_THE_CUT = ("fixed_limit", "passing_recall", "move")
UNKNOWN = "unknown"


def cause_of(report: Report, money: Money) -> str:
    if money.summary_usd and money.summary_usd >= -money.saved_usd:
        return "summary_calls"
    if not report.premises:
        return UNKNOWN
    if report.reuse.shared >= report.tokens_before:  # no text changed
        suspects: tuple[str, ...] = ("marks",)
    elif report.reuse.has_moved:
        suspects = _OF_THE_CUT
    else:
        suspects = ("documents", *_OF_THE_CUT, "marks")
    return next((name for name in suspects if CAUSES[name].is_in(report.premises.policy)), UNKNOWN)
