"""Renders the replay's report as one HTML page, from the template `page.html`.

The trial's page shares `render_template`, `layout.html` and `page.css`. Neither page has a script or loads anything.
Both quote users' text, so every value is escaped and its control characters are made visible.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import jinja2
from markupsafe import Markup

from trimline.config.schema import Policy
from trimline.engine.report import Change, Report, shown
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.replay import report
from trimline.replay.bill import tokens_sent
from trimline.replay.comparison import Comparison
from trimline.replay.recommendation import Recommendation, how_to_follow
from trimline.replay.requests import LoggedRequests, request_ends
from trimline.text.display import counted, escape_controls

_MAX_CHART_POINTS = 400


def render_template(path: str, **values: Any) -> str:
    """Render the template at a path within the `trimline` package."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trimline", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_with_visible_controls,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "thousands": "{:,}".format}
    return environment.get_template(path).render(values)


def _with_visible_controls(value: object) -> str:
    if isinstance(value, Markup):  # A macro wrote it, and its values have already passed through here.
        return value
    return escape_controls(str(value).replace("\r\n", "\n"))


def render(recommendations: list[Recommendation], notes: Sequence[str]) -> str:
    return render_template(
        "replay/page.html",
        recommendations=recommendations,
        notes=notes,
        how_to_follow=how_to_follow(recommendations),
        report=report,
        sample_reports=_sample_reports,
        line_chart=_line_chart,
        runs_of_changes=_runs_of_changes,
        shown=shown,
    )


def _sample_reports(logged: LoggedRequests, policy: Policy, limit: int) -> list[Report]:
    """Rewrite up to `limit` of a conversation's requests. They are evenly spread, and include the last."""
    ends = request_ends(logged.whole.before)
    stride = math.ceil(len(ends) / limit)
    prefixes = PrefixTracker()
    return [logged.report_on(logged.body(end), policy, prefixes) for end in reversed(ends[::-stride])]


def _line_chart(comparison: Comparison, logged: LoggedRequests, names: list[str]) -> tuple[int, dict[str, list[int]]]:
    """Return the top of a chart's axis, and the tokens of each request under the baselines and the named policies."""
    series = {}
    for totals in comparison.tried:
        if totals.is_baseline or totals.policy.name in names:
            reports = _sample_reports(logged, totals.policy, _MAX_CHART_POINTS)
            series[totals.policy.name] = list(map(tokens_sent, reports))
    highest = max(map(max, series.values()))
    unit = 10 ** (len(str(highest)) - 1)
    return math.ceil(highest / unit) * unit, series


def _runs_of_changes(request: Report) -> list[tuple[str, list[Change]]]:
    """Group a request's neighbouring messages by what the policy does to them."""
    return [(fate, list(run)) for fate, run in groupby(request.changes(), key=lambda change: change.fate)]
