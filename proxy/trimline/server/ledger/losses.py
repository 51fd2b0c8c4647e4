"""Warns of the policies that surely lost money: how much, when, why, and what is left to do about it."""

from collections import defaultdict
from typing import Any

from trimline.policy.schema import Config, Policy
from trimline.server.ledger.causes import CAUSES, UNKNOWN
from trimline.server.ledger.figures import SAVED, WOULD_SAVE, family
from trimline.server.ledger.rows import NO_TEAM, Figures, Rows, add_to, time_of, total_of

_SMALLEST = 1e-8  # dollars, below which a sum is a rounding error


def warnings(rows: Rows, config: Config) -> list[dict[str, Any]]:
    """The largest first."""
    by_hour: dict[tuple[str, str], dict[int, Figures]] = defaultdict(lambda: defaultdict(dict))
    for key, figures in rows.items():
        add_to(by_hour[key.team, key.policy][key.hour], figures)
    found = [
        warning
        for (team, policy), hours in by_hour.items()
        for saving in (SAVED, WOULD_SAVE)
        if (warning := _warning(team, policy, saving, hours, config))
    ]
    return sorted(found, key=lambda warning: -warning["lost_usd"])


def _warning(team: str, policy: str, saving: str, hours: dict[int, Figures], config: Config) -> dict[str, Any] | None:
    total = total_of(hours.values())
    lost = -total.get(f"{saving}_usd", 0)
    if (at_least := lost - total.get(f"{saving}_more", 0)) < _SMALLEST:
        return None
    losing = [hour for hour, figures in hours.items() if figures.get(f"{saving}_usd", 0) < 0]
    causes = family(total, f"{saving}_lost_by:")
    cause = max(causes, key=causes.__getitem__, default=UNKNOWN)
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
        "cause": CAUSES[cause].words if cause in CAUSES else "",
        "remedy": _remedy(cause, saving, _in_force(team, policy, config)),
    }


def _in_force(team: str, name: str, config: Config) -> Policy | None:
    if team and team not in config.teams:
        return None
    policies = [config.policies[each] for each in config.policy_names(config.teams.get(team))]
    return next((policy for policy in policies if policy.name == name and policy.mode != "off"), None)


def _remedy(cause: str, saving: str, policy: Policy | None) -> str:
    if policy is None:
        return "The team no longer runs this policy, so there is nothing to do."
    if cause not in CAUSES:
        remedy = "Compare other policies with trimline replay."
    elif CAUSES[cause].is_in(policy):
        remedy = CAUSES[cause].remedy.format(beyond="summarize_beyond" if policy.summarizes else "drop_beyond")
    else:
        return "The policy has been put right since, so there is nothing to do."
    if saving == WOULD_SAVE or cause == "marks":  # shadow mode adds cache marks too
        return remedy
    if policy.mode == "enforce":
        return f"{remedy} To stop the loss meanwhile, set mode: shadow."
    return f"It now runs in shadow mode. Before you enforce it: {remedy}"
