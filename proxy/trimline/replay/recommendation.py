"""Which policy a team should have: the cheapest that lost neither money nor a value."""

from typing import Any, NamedTuple

import yaml

from trimline.replay.comparison import Comparison
from trimline.replay.evidence import values_needed

CANDIDATES = ("default", "chat", "agent", "rag")
_WORTHWHILE = 0.99  # of the bill
_VALUES, _CONVERSATIONS = values_needed(0.95), 5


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
    everything, _, *rows = comparison.rows(with_candidates=True)
    safe = [row for row in rows if not row.lost and row.warm_bill <= _WORTHWHILE and row.cold_bill <= 1]
    best = min(safe, key=lambda row: row.warm_bill, default=None)
    values, conversations = comparison.evidence.values, comparison.evidence.conversations
    is_strong = values >= _VALUES and conversations >= _CONVERSATIONS
    strength = "strong" if is_strong else "weak"
    share, dollars = 1 - best.warm_bill if best else 0, None
    if (spent := (best or everything).warm_dollars) is not None and everything.warm_dollars is not None:
        dollars = everything.warm_dollars - spent
    if best:
        money = "" if dollars is None else f" (${dollars:,.4f} of ${everything.warm_dollars:,.4f})"
        why = f"{best.policy} saves {share:.1%} of the warm bill{money} and lost no value."
        if best.sentences_gone:
            why += f" {best.sentences_gone:,} of the user's {best.sentences:,} sentences left the view."
        own = {} if is_strong else {"extends": best.policy, "mode": "shadow"}
        name = f"{best.policy}-shadow" if own else best.policy
    else:
        faults = (f"{row.policy}: bill {row.warm_bill:.3f}, {row.lost:,} lost" for row in rows)
        why = f"Send everything. No policy saves 1% and keeps every value ({'; '.join(faults)})."
        name, own = "untrimmed", {"mode": "off"}
    why += f" The evidence is {strength}: requests {comparison.requests:,}, distinct values {values:,}, "
    why += f"conversations with values {conversations:,}."
    if best and not is_strong:
        why += f" Strong takes {_VALUES} values from {_CONVERSATIONS} conversations, so start in shadow."
    settings: dict[str, Any] = {"policies": {name: own}} if own else {}
    settings |= {"teams": {team: {"policy": name}}} if team else {"default_policy": name}
    text = yaml.safe_dump(settings, sort_keys=False)
    policy = best.policy if best else None
    return Recommendation(team, policy, share, dollars, comparison.requests, values, conversations, strength, why, text)


def merged_yaml(recommendations: list[Recommendation]) -> str:
    """One document for all teams, since a file may hold each key only once."""
    settings: dict[str, Any] = {}
    for each in recommendations:
        for key, value in yaml.safe_load(each.yaml).items():
            settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
