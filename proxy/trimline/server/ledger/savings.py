"""The answer of /trimline/savings: the ledger's rows, summed in each of the ways that the page shows."""

import re
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, TypeVar

from trimline.policy.schema import Models
from trimline.policy.teams import Refusal
from trimline.pricing.models import model_named
from trimline.server.ledger.rows import HOUR, KEPT_HOURS, Figures, Key, Rows, add_to

T = TypeVar("T")

NO_TEAM = "(no team)"
_DOLLARS = ("prompt_usd", "saved_usd", "would_save_usd", "summary_usd")
_COUNTS = ("requests", "prompt_tokens", "cached_tokens", "estimated", "unpriced")
_MOST_POINTS = 50
_STEPS = (1, 6, 24)  # hours


def hours_since(since: str, now: float) -> range:
    """Whole hours, from the one in which the period began."""
    match = re.fullmatch(r"([0-9]{1,4})([hd])", since)
    length = int(match[1]) * (24 if match[2] == "d" else 1) if match else 0
    if not 0 < length <= KEPT_HOURS:
        message = f"since must be hours or days, such as 1h, 24h or 7d, and at most {KEPT_HOURS // 24}d."
        raise Refusal(400, "invalid_since", message)
    hour = int(now // HOUR)
    return range(hour - length, hour + 1)


def savings(rows: Rows, hours: range, models: Models = ()) -> dict[str, Any]:
    def by(group: Callable[[Key], T]) -> dict[T, Figures]:
        sums: dict[T, Figures] = defaultdict(dict)
        for key, figures in rows.items():
            add_to(sums[group(key)], figures)
        return sums

    policies: dict[tuple[str, str], dict[str, Figures]] = defaultdict(dict)
    for (team, policy, rollout), figures in by(lambda key: (key.team, key.policy, key.rollout)).items():
        policies[team or NO_TEAM, policy][rollout] = figures
    step = next((step for step in _STEPS if len(hours) <= step * _MOST_POINTS), _STEPS[-1])
    points = by(lambda key: key.hour // step)
    return {
        "from": _time(hours[0]),
        "total": _shown(*points.values()),
        "teams": {team or NO_TEAM: _shown(figures) for team, figures in sorted(by(lambda key: key.team).items())},
        "models": {
            model: _shown(figures) | {"assumed_from": model_named(model, models).like or None}
            for model, figures in sorted(by(lambda key: key.model).items())
        },
        "policies": [
            {"team": team, "policy": policy}
            | _shown(*groups.values())
            | {"rollout": {name: _shown(figures) for name, figures in groups.items() if name}}
            for (team, policy), groups in sorted(policies.items())
        ],
        "step_hours": step,
        "series": [
            {"time": _time(point * step)} | _shown(points[point])
            for point in range(hours[0] // step, hours[-1] // step + 1)
        ],
    }


def _shown(*parts: Figures) -> dict[str, Any]:
    total: Figures = {}
    for figures in parts:
        add_to(total, figures)

    def counts(prefix: str) -> dict[str, int]:
        return {name.removeprefix(prefix): int(count) for name, count in total.items() if name.startswith(prefix)}

    return {
        **{name: int(total.get(name, 0)) for name in _COUNTS},
        **{name: round(total.get(name, 0.0), 8) for name in _DOLLARS},
        "outcomes": counts("outcome:"),
        "reasons": counts("reason:"),
    }


def _time(hour: int) -> str:
    return datetime.fromtimestamp(hour * HOUR, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
