"""Builds the JSON of /trimline/savings: the ledger's rows, summed in each of the ways that the page shows."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from trimline.config.schema import Config
from trimline.ledger.losses import warnings
from trimline.ledger.rows import (
    HOUR,
    KEPT_HOURS,
    MOCK,
    NO_TEAM,
    SAVED,
    WOULD_SAVE,
    Figures,
    Key,
    Rows,
    add_to,
    family,
    time_of,
    total_of,
)
from trimline.pricing.models import model_named
from trimline.telemetry.activity import Activity

T = TypeVar("T")

_DOLLARS = ("prompt_usd", "saved_usd", "saved_by_caching_usd", "would_save_usd", "summary_usd", "estimated_usd")
_COUNTS = (
    *("requests", "prompt_tokens", "cached_tokens", "estimated", "unpriced", "guessed", "unshared"),
    *("saved_tokens", "would_save_tokens", "saved_unpriced_tokens", "would_save_unpriced_tokens"),
    *Activity._fields,
)
_MAX_CHART_POINTS = 50
_CHART_STEP_HOURS = (1, 6, 24)


def hours_since(since: str, now: float) -> range:
    """Return the whole hours of a period such as "7d", from the hour in which it began. Raises ValueError."""
    length = 0
    if match := re.fullmatch(r"([0-9]{1,4})([hd])", since):
        length = int(match[1]) * (24 if match[2] == "d" else 1)
    if not 0 < length <= KEPT_HOURS:
        raise ValueError(f"since must be hours or days, such as 1h, 24h or 7d, and at most {KEPT_HOURS // 24}d.")
    hour = int(now // HOUR)
    return range(hour - length, hour + 1)


def savings(stored: Rows, hours: range, config: Config) -> dict[str, Any]:
    """Return the figures of a period. Those of the mock upstream are shown only if there are no real ones."""
    real, mock = _real_and_mock(stored)
    rows = _with_error_bounds(real or mock)

    def by(group: Callable[[Key], T]) -> dict[T, Figures]:
        sums: dict[T, Figures] = defaultdict(dict)
        for key, figures in rows.items():
            add_to(sums[group(key)], figures)
        return sums

    policies: dict[tuple[str, str], dict[str, Figures]] = defaultdict(dict)
    for (team, policy, rollout), figures in by(lambda key: (key.team, key.policy, key.rollout)).items():
        policies[team or NO_TEAM, policy][rollout] = figures
    fitting_steps = [step for step in _CHART_STEP_HOURS if len(hours) <= step * _MAX_CHART_POINTS]
    step = min(fitting_steps, default=_CHART_STEP_HOURS[-1])
    points = by(lambda key: key.hour // step)
    models = tuple(config.models.values())
    return {
        "from": time_of(hours[0]),
        "made_up": bool(mock and not real),
        "made_up_requests": int(total_of(mock.values()).get("requests", 0)),
        "total": _shown(*points.values()),
        "warnings": warnings(rows, config),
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
            {"time": time_of(point * step)} | _shown(points[point])
            for point in range(hours[0] // step, hours[-1] // step + 1)
        ],
    }


def _real_and_mock(rows: Rows) -> tuple[Rows, Rows]:
    real: Rows = {}
    mock: Rows = {}
    for key, figures in rows.items():
        if own := {name: amount for name, amount in figures.items() if not name.startswith(MOCK)}:
            real[key] = own
        if others := family(figures, MOCK):
            mock[key] = others
    return real, mock


def _with_error_bounds(rows: Rows) -> Rows:
    """Widen the error bounds of the rows that release 0.2 stored, if their team had several workers at the time.

    Its workers shared nothing, and so stored their names and a further bound for that case.
    """
    workers: dict[tuple[str, int], set[str]] = defaultdict(set)
    for key, figures in rows.items():
        for hour in (key.hour, key.hour + 1):
            workers[key.team, hour].update(family(figures, "worker:"))
    for key, figures in rows.items():
        if len(workers[key.team, key.hour]) > 1:
            wider = {f"{name}_less": figures.get(f"{name}_less_among_workers", 0) for name in (SAVED, WOULD_SAVE)}
            add_to(figures, wider)
    return rows


def _shown(*parts: Figures) -> dict[str, Any]:
    total = total_of(parts)

    def counts(prefix: str) -> dict[str, int]:
        return {name: int(count) for name, count in family(total, prefix).items()}

    def bounds(saving: str) -> list[float]:
        dollars, less, more = (total.get(f"{saving}_{name}", 0.0) for name in ("usd", "less", "more"))
        return [round(dollars - less, 8), round(dollars + more, 8)]

    return {
        **{name: int(total.get(name, 0)) for name in _COUNTS},
        **{name: round(total.get(name, 0.0), 8) for name in _DOLLARS},
        "saved_by_trimming_usd": round(total.get("saved_usd", 0.0) - total.get("saved_by_caching_usd", 0.0), 8),
        **{f"{saving}_range_usd": bounds(saving) for saving in (SAVED, WOULD_SAVE)},
        "outcomes": counts("outcome:"),
        "reasons": counts("reason:"),
    }
