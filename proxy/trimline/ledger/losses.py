"""Finds out why a request cost more than sending everything, and warns of the policies that surely lost money."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from trimline.config.schema import Config, Policy
from trimline.ledger.history import SentPrompt
from trimline.ledger.rows import NO_TEAM, SAVED, WOULD_SAVE, Figures, Rows, add_to, family, time_of, total_of
from trimline.telemetry.record import Cost


class _Cause(NamedTuple):
    is_in: Callable[[Policy], object]  # Once this is false, the remedy has been applied.
    words: str
    remedy: str  # {beyond} stands for summarize_beyond or drop_beyond.


# The names are stored in the ledger.
_CAUSES = {
    "summary_calls": _Cause(
        lambda policy: policy.summary.model,
        "The calls for model summaries cost more than trimming saved.",
        "Remove summary.model, or name a cheaper model.",
    ),
    "documents": _Cause(
        lambda policy: policy.select.keep_documents,
        "The same documents came again. Whole documents would have been read from the prompt cache, "
        "but each question selected different parts of them.",
        "Use lossless, or remove select.keep_documents.",
    ),
    "fixed_limit": _Cause(
        lambda policy: policy.has_fixed_limit,
        "A fixed limit moves the cut whether or not that pays, and each move breaks the prompt cache.",
        "Set {beyond}: auto.",
    ),
    "passing_recall": _Cause(
        lambda policy: policy.select.recall and not policy.recall_stays and policy.keep_lengths,
        "Recalled text changes on every turn, which breaks the prompt cache.",
        "Set select.recall_stays: true.",
    ),
    "move": _Cause(
        lambda policy: policy.cuts_by_price,
        "Moving the cut costs more at first, and these conversations have not gone on long enough to repay it.",
        "If your conversations are usually this short, use lossless or raise keep_last.",
    ),
    "marks": _Cause(
        lambda policy: policy.add_cache_marks,
        "Trimline's cache breakpoints wrote prompts to the cache at a higher price, and they were not read again.",
        "Set add_cache_marks: false.",
    ),
}
_CAUSES_IN_THE_CUT = ("fixed_limit", "passing_recall", "move")
_UNKNOWN = "unknown"
_MIN_LOSS_USD = 1e-8  # A smaller sum is a rounding error.


def loss_causes(prompt: SentPrompt | None, cost: Cost) -> tuple[str, str]:
    """Return the cause of a request's real loss and of its loss in shadow mode. Each is "" if there is no such loss."""
    real = _cause_of(prompt and prompt.sent, cost) if cost.saved_usd < 0 else ""
    in_shadow = _cause_of(prompt, cost) if cost.would_save_usd < 0 else ""
    return real, in_shadow


def _cause_of(prompt: SentPrompt | None, cost: Cost) -> str:
    if cost.summary_usd and cost.summary_usd >= -cost.saved_usd:
        return "summary_calls"
    if not (prompt and prompt.report.inputs):
        return _UNKNOWN
    if prompt.reuse.shared >= prompt.report.tokens_before:  # No text changed.
        suspects: tuple[str, ...] = ("marks",)
    elif prompt.reuse.has_moved:
        suspects = _CAUSES_IN_THE_CUT
    else:
        suspects = ("documents", *_CAUSES_IN_THE_CUT, "marks")
    for name in suspects:
        if _CAUSES[name].is_in(prompt.report.inputs.policy):
            return name
    return _UNKNOWN


def warnings(rows: Rows, config: Config) -> list[dict[str, Any]]:
    """Return a warning for each team and policy that lost money, with the largest loss first."""
    by_hour: dict[tuple[str, str], dict[int, Figures]] = defaultdict(lambda: defaultdict(dict))
    for key, figures in rows.items():
        add_to(by_hour[key.team, key.policy][key.hour], figures)
    found = []
    for (team, policy), hours in by_hour.items():
        for saving in (SAVED, WOULD_SAVE):
            if warning := _warning(team, policy, saving, hours, config):
                found.append(warning)
    return sorted(found, key=lambda warning: -warning["lost_usd"])


def _warning(team: str, policy: str, saving: str, hours: dict[int, Figures], config: Config) -> dict[str, Any] | None:
    total = total_of(hours.values())
    lost = -total.get(f"{saving}_usd", 0)
    at_least = lost - total.get(f"{saving}_more", 0)
    if at_least < _MIN_LOSS_USD:
        return None
    losing = [hour for hour, figures in hours.items() if figures.get(f"{saving}_usd", 0) < 0]
    causes = family(total, f"{saving}_lost_by:")
    cause = max(causes, key=causes.__getitem__, default=_UNKNOWN)
    if saving == SAVED and total.get("summary_usd", 0) > lost:
        cause = "summary_calls"
    return {
        "team": team or NO_TEAM,
        "policy": policy,
        "mode": "enforce" if saving == SAVED else "shadow",
        "lost_usd": round(lost, 8),
        "at_least_usd": round(at_least, 8),
        "from": time_of(min(losing)),
        "until": time_of(max(losing) + 1),
        "cause": _CAUSES[cause].words if cause in _CAUSES else "",
        "remedy": _remedy(cause, saving, _policy_in_force(team, policy, config)),
    }


def _policy_in_force(team: str, name: str, config: Config) -> Policy | None:
    """Return the named policy if the team still runs it."""
    if team and team not in config.teams:
        return None
    for each in config.policy_names(config.teams.get(team)):
        policy = config.policies[each]
        if policy.name == name and policy.mode != "off":
            return policy
    return None


def _remedy(cause: str, saving: str, policy: Policy | None) -> str:
    if policy is None:
        return "The team no longer runs this policy, so there is nothing to do."
    if cause not in _CAUSES:
        remedy = "Compare other policies with trimline replay."
    elif _CAUSES[cause].is_in(policy):
        remedy = _CAUSES[cause].remedy.format(beyond="summarize_beyond" if policy.summarizes else "drop_beyond")
    else:
        return "The policy has been fixed since then, so there is nothing to do."
    if saving == WOULD_SAVE or cause == "marks":  # Shadow mode adds cache breakpoints too.
        return remedy
    if policy.mode == "enforce":
        return f"{remedy} To stop the loss meanwhile, set mode: shadow."
    return f"The policy now runs in shadow mode. Before you enforce it: {remedy}"
