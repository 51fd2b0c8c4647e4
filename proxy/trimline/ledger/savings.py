"""Builds the answer of /trimline/savings: the ledger's rows, summed in each of the ways that the console shows."""

import calendar
import csv
import io
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from trimline.config.schema import Config
from trimline.ledger.hints import Hint, Subject
from trimline.ledger.losses import warnings
from trimline.ledger.remedies import cache_misses, for_a_rollout, in_force, notices
from trimline.ledger.rollout import rollouts
from trimline.ledger.rows import (
    COHORT,
    FAILED,
    MISSES,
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
from trimline.text.display import escape_controls

T = TypeVar("T")

_DOLLARS = (
    "prompt_usd",
    "saved_usd",
    "saved_by_caching_usd",
    "would_save_usd",
    "summary_usd",
    "estimated_usd",
    "missed_usd",
)
_COUNTS = (
    *("requests", "prompt_tokens", "cached_tokens", "estimated", "unpriced", "guessed", "unshared"),
    *("saved_tokens", "would_save_tokens", "saved_unpriced_tokens", "would_save_unpriced_tokens"),
    *Activity._fields,
)
_CSV_COUNTS = ("requests", "prompt_tokens", "cached_tokens", "saved_tokens", "estimated", "unpriced", "guessed")
_CSV_DOLLARS = (
    *("prompt_usd", "summary_usd", "saved_usd", "saved_by_caching_usd", "saved_by_trimming_usd"),
    *("would_save_usd", "missed_usd"),
)
# A name is safe if it begins with a letter, unless it reads as a truth value or a date. Some spreadsheets also begin a
# new cell or row at a semicolon, a tab or a line break, even within quotes.
_MONTHS = "|".join([f"{month[:3]}(?:{month[3:]})?" for month in calendar.month_name[1:]])
_NOT_TEXT = re.compile(rf"^(?=[\W\d]|(?:true|false|(?:{_MONTHS})[\W\d]+)$)|(?<=[;\t\n])(?=\W)", re.IGNORECASE)
_MAX_CHART_POINTS = 50
_CHART_STEP_HOURS = (1, 6, 24)


class Savings:
    """The figures of a period. Those of the mock upstream are shown only if there are no real ones."""

    def __init__(self, stored: Rows, hours: range, config: Config) -> None:
        self._hours, self._config = hours, config
        self._failed = total_of([family(figures, FAILED) for figures in stored.values()])
        real, self._mock = _real_and_mock(stored)
        self._is_mock = bool(self._mock and not real)
        rows = _with_error_bounds(real or self._mock)
        self._rollouts = rollouts(rows)
        self._rows = {key: _without(figures, COHORT) if key.rollout else figures for key, figures in rows.items()}
        self._by_policy = self._by(lambda key: (key.team, key.policy))

    def with_misses(self) -> list[Subject]:
        """Return each team and policy that missed the prompt cache."""
        return [subject for subject, figures in self._by_policy.items() if family(figures, MISSES)]

    def as_json(self, hints: dict[Subject, Hint]) -> dict[str, Any]:
        hours, config = self._hours, self._config
        fitting_steps = [step for step in _CHART_STEP_HOURS if len(hours) <= step * _MAX_CHART_POINTS]
        step = min(fitting_steps, default=_CHART_STEP_HOURS[-1])
        points = self._by(lambda key: key.hour // step)
        by_model, models = self._by(lambda key: key.model), tuple(config.models.values())
        return {
            "from": time_of(hours.start),
            "until": time_of(hours.stop),
            "made_up": self._is_mock,
            "made_up_requests": int(total_of(self._mock.values()).get("requests", 0)),
            "failed": {cause: int(count) for cause, count in self._failed.items()},
            "total": _shown(*points.values()),
            "warnings": warnings(self._rows, config, hints),
            "notices": notices(self._by_policy, by_model, config),
            "cache_misses": cache_misses(self._by_policy, hints, config),
            "teams": {team or NO_TEAM: _shown(each) for team, each in sorted(self._by(lambda key: key.team).items())},
            "models": {
                model: _shown(figures) | {"assumed_from": model_named(model, models).like or None}
                for model, figures in sorted(by_model.items())
            },
            "policies": self._policies(),
            "step_hours": step,
            "series": [
                {"time": time_of(max(point * step, hours.start))} | _shown(points[point])
                for point in range(hours[0] // step, hours[-1] // step + 1)
            ],
        }

    def as_csv(self) -> str:
        """Return a row for each day, team, policy and model."""
        output = io.StringIO()
        writer = csv.writer(output)
        writer.writerow(["date", "team", "policy", "model", *_CSV_COUNTS, *_CSV_DOLLARS, "made_up"])
        days = self._by(lambda key: (time_of(key.hour).partition("T")[0], key.team, key.policy, key.model))
        for (day, *names), figures in sorted(days.items()):
            shown = _shown(figures)
            counts = [shown[name] for name in _CSV_COUNTS]
            dollars = [f"{shown[name]:z.8f}" for name in _CSV_DOLLARS]
            writer.writerow([day, *map(_as_text_cell, names), *counts, *dollars, int(self._is_mock)])
        return output.getvalue()

    def _policies(self) -> list[dict[str, Any]]:
        groups = self._by(lambda key: (key.team, key.policy, key.rollout))
        policies = []
        for (team, policy), figures in sorted(self._by_policy.items()):
            own = {name: _shown(groups[team, policy, name]) for name in ("in", "out") if (team, policy, name) in groups}
            verdict = self._rollouts.get((team, policy))
            if verdict:
                current = in_force(team, policy, self._config)
                is_the_same = current and current.policy.name == policy
                verdict |= for_a_rollout(verdict, current if is_the_same else None)._asdict()
            about = {"team": team or NO_TEAM, "policy": policy}
            policies.append(about | _shown(figures) | {"rollout": own, "rollout_verdict": verdict})
        return policies

    def _by(self, group: Callable[[Key], T]) -> dict[T, Figures]:
        sums: dict[T, Figures] = defaultdict(dict)
        for key, figures in self._rows.items():
            add_to(sums[group(key)], figures)
        return sums


def only_mock(figures: Figures) -> Figures:
    return {name: amount for name, amount in figures.items() if name.startswith((MOCK, FAILED))}


def _as_text_cell(name: str) -> str:
    """Put an apostrophe wherever a spreadsheet would begin to read a formula, a number or a date."""
    return _NOT_TEXT.sub("'", escape_controls(name))


def _without(figures: Figures, *prefixes: str) -> Figures:
    return {name: amount for name, amount in figures.items() if not name.startswith(prefixes)}


def _real_and_mock(rows: Rows) -> tuple[Rows, Rows]:
    real: Rows = {}
    mock: Rows = {}
    for key, figures in rows.items():
        if own := _without(figures, MOCK, FAILED):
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
