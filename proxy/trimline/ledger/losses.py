"""Finds out why trimming a request lost money, and warns of the policies that surely or probably lost money."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from trimline.config.kinds import AUTO
from trimline.config.schema import Config, Policy
from trimline.ledger.hints import Hint, Subject
from trimline.ledger.misses import SYSTEM, TOOLS
from trimline.ledger.remedies import FIXED, NOT_IN_FORCE, InForce, Remedy, for_a_change, in_force, with_auto
from trimline.ledger.rows import (
    MISSED_USD,
    NO_TEAM,
    SAVED,
    WOULD_SAVE,
    Figures,
    Rows,
    add_to,
    family,
    time_of,
    total_of,
)
from trimline.ledger.versions import Versions
from trimline.telemetry.record import Cost


class _Cause(NamedTuple):
    is_in: Callable[[Policy], object]  # Once this is false, the remedy has been applied.
    words: str
    remedy: str
    repaired: Callable[[Policy], Policy]


# The names are stored in the ledger.
_CAUSES = {
    "summary_calls": _Cause(
        lambda policy: policy.summary.model,
        "The calls for model summaries cost more than trimming saved.",
        "Use the built-in summary.",
        lambda policy: replace(policy, summary=replace(policy.summary, model=None)),
    ),
    "documents": _Cause(
        lambda policy: policy.select.keep_documents,
        "The same documents came again. Whole documents would have been read from the prompt cache, "
        "but each question selected different parts of them.",
        "Keep documents whole.",
        lambda policy: replace(policy, select=replace(policy.select, keep_documents=None, documents_in=None)),
    ),
    "fixed_limit": _Cause(
        lambda policy: policy.has_fixed_limit,
        "A fixed limit moves the cut whether or not that pays, and each move breaks the prompt cache.",
        "Move the cut only when that pays.",
        with_auto,
    ),
    "fixed_clearing": _Cause(
        lambda policy: policy.clear_beyond and policy.clear_beyond != AUTO,
        "A fixed limit clears results whether or not that pays, and each time that breaks the prompt cache.",
        "Clear results only when that pays.",
        lambda policy: replace(policy, clear_beyond=AUTO),
    ),
    "passing_recall": _Cause(
        lambda policy: policy.select.recall and not policy.recall_stays and policy.keep_lengths,
        "Recalled text changes on every turn, which breaks the prompt cache.",
        "Let recalled text stay until the cut moves.",
        lambda policy: replace(policy, select=replace(policy.select, recall_stays=True)),
    ),
    "move": _Cause(
        lambda policy: policy.keeps_the_bound,
        "Trimming costs more at first, and these conversations have not gone on long enough to repay it.",
        "If your conversations are usually this short, trim only to fit the context window.",
        lambda policy: replace(policy, clear_beyond=None, summarize_beyond=None, drop_beyond=None, keep_last=()),
    ),
    "marks": _Cause(
        lambda policy: policy.add_cache_marks,
        "Trimline misjudged which prompts would be read from the cache again, and so which to write there.",
        "Stop adding cache breakpoints.",
        lambda policy: replace(policy, add_cache_marks=False),
    ),
    "moved_lines": _Cause(
        lambda policy: policy.move_to_end and not policy.add_cache_marks,
        "The model caches up to the moved lines at the end of each request, and the next request lacks them.",
        "Let Trimline put a cache breakpoint before those lines.",
        lambda policy: replace(policy, add_cache_marks=True),
    ),
    "lifetime": _Cause(
        lambda policy: policy.cache_lifetime,
        "Cache writes with the longer lifetime cost more, and too few requests came after a pause to repay that.",
        "Go back to the usual lifetime.",
        lambda policy: replace(policy, cache_lifetime=None),
    ),
}
_CAUSES_IN_THE_CUT = ("fixed_limit", "fixed_clearing", "passing_recall", "move")
_CAUSES_IN_CACHING = ("moved_lines", "lifetime", "marks")
_UNKNOWN = "unknown"
_MIN_LOSS_USD = 1e-8  # A smaller sum is a rounding error.
_MIN_PROBABLE_SHARE = 0.02  # of the bill. A smaller loss gets a warning only if it is certain, and comes from trimming.


def loss_causes(versions: Versions | None, cost: Cost) -> tuple[str, str]:
    """Return why trimming lost money on a request, and why it would have in shadow mode. Each is "" if it did not."""
    real = _cause_of(versions, cost) if cost.saved_by_trimming_usd < -_MIN_LOSS_USD else ""
    in_shadow = _cause_of(versions, cost) if cost.would_save_usd < 0 else ""
    return real, in_shadow


def _cause_of(versions: Versions | None, cost: Cost) -> str:
    if cost.summary_usd and cost.summary_usd >= -cost.saved_by_trimming_usd:
        return "summary_calls"
    if not (versions and versions.policy):
        return _UNKNOWN
    suspects = _CAUSES_IN_THE_CUT if versions.has_moved else ("documents", *_CAUSES_IN_THE_CUT)
    return next((name for name in suspects if _CAUSES[name].is_in(versions.policy)), _UNKNOWN)


class _Loss(NamedTuple):
    saving: str  # SAVED or WOULD_SAVE
    against: str  # "direct" if it is a loss against calling the provider directly, or "caching" against caching alone
    lost_in: Callable[[Figures], float]
    bounds: tuple[str, ...]  # The loss may be smaller by the largest of these figures.

    def at_least(self, figures: Figures) -> float:
        return max(self.lost_in(figures) - max(figures.get(bound, 0) for bound in self.bounds), 0)


_ENFORCED_LOSSES = (
    _Loss(SAVED, "direct", lambda figures: -figures.get("saved_usd", 0), ("saved_more",)),
    _Loss(
        SAVED,
        "caching",
        lambda figures: figures.get("saved_by_caching_usd", 0) - figures.get("saved_usd", 0),
        ("saved_more", "saved_by_trimming_more"),
    ),
)
_SHADOW_LOSSES = (
    _Loss(WOULD_SAVE, "caching", lambda figures: -figures.get("would_save_usd", 0), ("would_save_more",)),
)


def warnings(rows: Rows, config: Config, hints: dict[Subject, Hint]) -> list[dict[str, Any]]:
    """Return a warning for each team and policy that lost money, with the largest loss first."""
    by_hour: dict[tuple[str, str], dict[int, Figures]] = defaultdict(lambda: defaultdict(dict))
    for key, figures in rows.items():
        add_to(by_hour[key.team, key.policy][key.hour], figures)
    found = []
    for (team, policy), hours in by_hour.items():
        total = total_of(hours.values())
        for losses in (_ENFORCED_LOSSES, _SHADOW_LOSSES):
            if loss := next((each for each in losses if _is_notable(each, total)), None):
                current, hint = in_force(team, policy, config), hints.get((team, policy), Hint())
                found.append(_warning(team, policy, loss, hours, current, hint))
    return sorted(found, key=lambda warning: -warning["lost_usd"])


def _is_notable(loss: _Loss, total: Figures) -> bool:
    lost = loss.lost_in(total)
    is_certain = loss.at_least(total) >= _MIN_LOSS_USD
    is_from_caching = loss.against == "direct" and total.get("saved_by_caching_usd", 0) <= -lost / 2
    return (is_certain and not is_from_caching) or lost > max(
        _MIN_PROBABLE_SHARE * total.get("prompt_usd", 0), _MIN_LOSS_USD
    )


def _warning(
    team: str, name: str, loss: _Loss, hours: dict[int, Figures], current: InForce | None, hint: Hint
) -> dict[str, Any]:
    total = total_of(hours.values())
    lost = loss.lost_in(total)
    at_least = loss.at_least(total)
    losing = [hour for hour, figures in hours.items() if loss.lost_in(figures) > 0]

    causes = family(total, f"{loss.saving}_lost_by:")
    cause = max(causes, key=causes.__getitem__, default=_UNKNOWN)
    is_from_caching = loss.against == "direct" and -total.get("saved_by_caching_usd", 0) > lost / 2
    if is_from_caching:
        cause = next((name for name in _CAUSES_IN_CACHING if current and _CAUSES[name].is_in(current.policy)), "marks")
    elif loss.saving == SAVED and total.get("summary_usd", 0) > lost:
        cause = "summary_calls"
    words, remedy = _CAUSES[cause].words if cause in _CAUSES else "", _remedy(cause, current)

    missed_usd, change = max([(total.get(MISSED_USD + each, 0), each) for each in (TOOLS, SYSTEM)])
    if is_from_caching and missed_usd > lost:  # A repair then saves far more than the loss.
        words = "The beginning of the prompt kept changing, so what Trimline wrote to the cache was not read."
        remedy = for_a_change(change, total, hint, current) if current else NOT_IN_FORCE
    return {
        "team": team or NO_TEAM,
        "policy": name,
        "mode": "enforce" if loss.saving == SAVED else "shadow",
        "against": loss.against,
        "certain": at_least >= _MIN_LOSS_USD,
        "lost_usd": round(lost, 8),
        "at_least_usd": round(at_least, 8),
        "from": time_of(min(losing)),
        "until": time_of(max(losing) + 1),
        "cause": words,
        **remedy._asdict(),
    }


def _remedy(cause: str, current: InForce | None) -> Remedy:
    if current is None or current.policy.mode == "off":
        return NOT_IN_FORCE
    policy = current.policy
    if cause in _CAUSES:
        known = _CAUSES[cause]
        return current.remedy(known.remedy, known.repaired(policy)) if known.is_in(policy) else FIXED
    if policy.mode == "shadow":
        return Remedy("Before you enforce it, compare other policies with trimline replay.")
    words = "Stop enforcing it, and compare other policies with trimline replay."
    return current.remedy(words, replace(policy, mode="shadow"))
