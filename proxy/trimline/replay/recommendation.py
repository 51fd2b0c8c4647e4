"""Which policy a team should have: the cheapest that lost neither money nor a value."""

from typing import Any, NamedTuple

import yaml

from trimline.replay.comparison import Comparison, Row
from trimline.replay.evidence import values_needed

CANDIDATES = ("lossless", "default", "chat", "agent", "rag")
_WORTHWHILE = 0.99  # of the bill: a policy that saves less than 1% is not worth its risk
# Evidence is strong with enough values to show that 95% are kept, from more than a few conversations.
_STRONG_VALUES = values_needed(0.95)
_STRONG_CONVERSATIONS = 5


class Recommendation(NamedTuple):
    team: str | None
    policy: str | None  # None: send everything
    saved: float  # a share of the warm bill
    saved_dollars: float | None
    requests: int
    distinct_values: int
    conversations_with_values: int
    evidence: str  # strong or weak
    why: str
    yaml: str


def recommend(team: str | None, comparison: Comparison) -> Recommendation:
    everything, _sliding_window, *rows = comparison.rows(with_candidates=True)
    best = min(filter(_is_safe, rows), key=lambda row: row.warm_bill, default=None)
    values = comparison.evidence.values
    conversations = comparison.evidence.conversations
    is_strong = values >= _STRONG_VALUES and conversations >= _STRONG_CONVERSATIONS
    strength = "strong" if is_strong else "weak"

    why = _why_this(best, everything) if best else _why_none(rows)
    why += f" The evidence is {strength}: requests {comparison.requests:,}, distinct values {values:,}, "
    why += f"conversations with values {conversations:,}."
    if best and not is_strong:
        why += f" Strong takes {_STRONG_VALUES} values from {_STRONG_CONVERSATIONS} conversations, so start in shadow."

    return Recommendation(
        team=team,
        policy=best.policy if best else None,
        saved=1 - best.warm_bill if best else 0,
        saved_dollars=_dollars_saved(best or everything, everything),
        requests=comparison.requests,
        distinct_values=values,
        conversations_with_values=conversations,
        evidence=strength,
        why=why,
        yaml=_yaml(team, best, is_strong),
    )


def _is_safe(row: Row) -> bool:
    """It lost no value, saves money with a warm cache, and costs no more with a cold one."""
    return not row.lost and row.warm_bill <= _WORTHWHILE and row.cold_bill <= 1


def _dollars_saved(row: Row, everything: Row) -> float | None:
    if row.warm_dollars is None or everything.warm_dollars is None:
        return None
    return everything.warm_dollars - row.warm_dollars


def _why_this(best: Row, everything: Row) -> str:
    why = f"{best.policy} saves {1 - best.warm_bill:.1%} of the warm bill"
    dollars = _dollars_saved(best, everything)
    if dollars is not None:
        why += f" (${dollars:,.4f} of ${everything.warm_dollars:,.4f})"
    why += " and lost no value."
    if best.sentences_gone:
        why += f" {best.sentences_gone:,} of the user's {best.sentences:,} sentences left the view."
    return why


def _why_none(rows: list[Row]) -> str:
    faults = "; ".join(f"{row.policy}: bill {row.warm_bill:.3f}, {row.lost:,} lost" for row in rows)
    return f"Send everything. No policy saves 1% and keeps every value ({faults})."


def _yaml(team: str | None, best: Row | None, is_strong: bool) -> str:
    """The lines of configuration that follow the advice."""
    settings: dict[str, Any] = {}
    if best is None:
        name = "untrimmed"
        settings["policies"] = {name: {"mode": "off"}}
    elif is_strong:
        name = best.policy
    else:
        name = f"{best.policy}-shadow"
        settings["policies"] = {name: {"extends": best.policy, "mode": "shadow"}}

    if team:
        settings["teams"] = {team: {"policy": name}}
    else:
        settings["default_policy"] = name
    return yaml.safe_dump(settings, sort_keys=False)


def merged_yaml(recommendations: list[Recommendation]) -> str:
    """One document for all teams, since a file may hold each key only once."""
    settings: dict[str, Any] = {}
    for each in recommendations:
        for key, value in yaml.safe_load(each.yaml).items():
            if isinstance(value, dict):
                settings.setdefault(key, {}).update(value)
            else:
                settings[key] = value
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
