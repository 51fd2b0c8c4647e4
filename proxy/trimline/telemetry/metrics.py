"""Prometheus metrics. Labels come from the configuration and from fixed lists, and never from a request."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from trimline.telemetry.record import REWRITE_REFUSED, Cost, RequestRecord

_BUCKET_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_MAX_CACHED_SERIES = 10_000

# The name and help text of each counter, and the labels that it has besides `team` and `policy`.
_TEAM_COUNTERS = {
    "requests": ("Requests, by the status of the response.", "status"),
    "errors": ("Trimline's own errors, upstream failures and client disconnects.", "code"),
    "outcomes": ("Requests with a history, by what was done to them.", "outcome"),
    "reasons": ("Requests, by reason code.", "reason"),
    "refused_rewrites": ("Rewrites that an upstream rejected, although it accepted the original.",),
    "tokens_before": ("Prompt tokens received.", "outcome"),
    "tokens_after": ("Prompt tokens forwarded. In shadow mode, those that enforcing would forward.", "outcome"),
    "upstream_tokens": ("Tokens that the upstream reported. cached and written are parts of prompt.", "kind"),
    "summary_calls": ("Calls for a model summary.", "result"),
    "prompt_usd": ("The cost of prompts.", "rollout"),
    "summary_usd": ("The cost of calls for a model summary.", "rollout"),
    "cache_miss_usd": ("What missing the prompt cache added to the cost of prompts.", "cause"),
    "gained_usd": ("The savings of the requests that cost less than they would have without Trimline.", "mode"),
    "lost_usd": ("The losses of the requests that cost more than they would have without Trimline.", "mode"),
    "doubt_usd": ("The error bounds of the savings: how much less or more they may be.", "mode", "side"),
    "answered": ("Answered requests, by how their cost is known.", "rollout", "basis"),
    "steps": ("The model's replies.", "rollout"),
    "user_turns": ("The model's replies that answer a person, and not a tool.", "rollout"),
    "tool_calls": ("The model's tool calls.", "rollout"),
    "repeated_calls": ("Tool calls that repeat an earlier call.", "rollout", "result"),
}
# These are gauges, because a loss lowers them.
_SAVINGS = {
    "saved_by_caching_usd": "The net saving from cache breakpoints and a stable prefix.",
    "saved_by_trimming_usd": "The net saving from removing text, beyond what caching alone saves.",
}


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        counter = functools.partial(Counter, namespace="trimline", registry=self._registry)
        gauge = functools.partial(Gauge, namespace="trimline", registry=self._registry)

        self._by_team: dict[str, Counter | Gauge | Histogram] = {
            name: counter(name, text, ("team", "policy", *labels)) for name, (text, *labels) in _TEAM_COUNTERS.items()
        }
        for name, text in _SAVINGS.items():
            self._by_team[name] = gauge(name, text, ("team", "policy"), multiprocess_mode="sum")
        self._by_team["rewrite_seconds"] = Histogram(
            "trimline_rewrite_seconds",
            "The time that a rewrite takes.",
            ("team", "policy"),
            buckets=_BUCKET_SECONDS,
            registry=self._registry,
        )
        self._series = functools.lru_cache(_MAX_CACHED_SERIES)(self._find_series)

        self._lookups = counter("cache_lookups", "Lookups of long conversations in the worker's cache.", ["result"])
        self.evictions = counter("cache_evictions", "Evictions from the worker's cache.")
        self.reloads = counter("config_reloads", "Reloads of the configuration, counted by each worker.", ["result"])
        self.dropped = counter("dropped_lines", "Log lines, recordings and ledger entries not written.", ["kind"])
        self.in_flight = gauge("in_flight", "Open requests.", multiprocess_mode="livesum")
        self.config_ok = gauge("config_ok", "0 while any configuration file is rejected.", multiprocess_mode="livemin")
        self.policy_refused = gauge(
            "policy_refused", "1 while a policy in policies_dir has errors.", ["policy"], multiprocess_mode="livemax"
        )

    def add(self, record: RequestRecord) -> None:
        """Count the requests that a record stands for."""
        self._count(record, "requests", record.count, record.status)
        if record.error:
            self._count(record, "errors", record.count, record.error)
        if record.outcome:
            self._add_rewrite(record)
        for kind, tokens in record.reported_tokens().items():
            self._count(record, "upstream_tokens", tokens, kind)

    def add_cost(self, record: RequestRecord) -> None:
        """Count what the requests of a record cost, which may be known only a moment after they have ended."""
        if record.cost and record.is_answered:
            self._add_answer(record, record.cost)
        if record.cost and not record.is_mock:
            self._add_dollars(record, record.cost)

    def time_rewrites(self, records: Sequence[RequestRecord]) -> None:
        for record in records:
            if record.outcome:
                self._series("rewrite_seconds", record.team, record.policy).observe(record.rewrite_seconds)

    def count_summary_call(self, record: RequestRecord, result: str) -> None:
        self._count(record, "summary_calls", 1, result)

    def render(self) -> bytes:
        """Return the metrics of all workers in the Prometheus text format."""
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        if not folder:
            return generate_latest(self._registry)
        for pid in {int(file.stem.rpartition("_")[2]) for file in Path(folder).glob("gauge_live*.db")}:
            if _has_ended(pid):
                multiprocess.mark_process_dead(pid, folder)  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry, folder)  # type: ignore[no-untyped-call]
        return generate_latest(registry)

    def _add_rewrite(self, record: RequestRecord) -> None:
        self._count(record, "outcomes", record.count, record.outcome)
        if not record.is_token_count:
            self._count(record, "tokens_before", record.tokens_before, record.outcome)
            self._count(record, "tokens_after", record.tokens_after, record.outcome)
        self._count(record, "refused_rewrites", record.count if REWRITE_REFUSED in record.reasons else 0)
        for reason in record.reasons:
            self._count(record, "reasons", record.count, reason)
        if record.warm is not None:
            self._lookups.labels("hit" if record.warm else "miss").inc(record.count)

    def _add_answer(self, record: RequestRecord, cost: Cost) -> None:
        activity, group = record.activity, record.rollout
        self._count(record, "answered", record.count, group, _basis(record, cost))
        self._count(record, "steps", activity.steps, group)
        self._count(record, "user_turns", activity.user_turns, group)
        self._count(record, "tool_calls", activity.calls, group)
        self._count(record, "repeated_calls", activity.repeats_out_of_view, group, "out_of_view")
        self._count(record, "repeated_calls", activity.repeats_in_view, group, "in_view")

    def _add_dollars(self, record: RequestRecord, cost: Cost) -> None:
        self._count(record, "prompt_usd", cost.prompt_usd, record.rollout)
        self._count(record, "summary_usd", cost.summary_usd, record.rollout)
        if record.cache_miss:
            self._count(record, "cache_miss_usd", cost.missed_usd, record.cache_miss)
        for name in _SAVINGS:
            self._series(name, record.team, record.policy).inc(getattr(cost, name))
        for mode, saving, less, more in (
            ("enforce", cost.saved_usd, cost.saved_less, cost.saved_more),
            ("shadow", cost.would_save_usd, cost.would_save_less, cost.would_save_more),
        ):
            self._count(record, "gained_usd", saving, mode)
            self._count(record, "lost_usd", -saving, mode)
            self._count(record, "doubt_usd", less, mode, "less")
            self._count(record, "doubt_usd", more, mode, "more")

    def _count(self, record: RequestRecord, name: str, amount: float, *labels: object) -> None:
        """Add a positive amount. The series is created in any case, since PromQL cannot reckon with a missing one."""
        series = self._series(name, record.team, record.policy, *labels)
        if amount > 0:
            series.inc(amount)

    def _find_series(self, name: str, *labels: object) -> Any:
        return self._by_team[name].labels(*labels)


def _basis(record: RequestRecord, cost: Cost) -> str:
    if record.is_mock:
        return "made_up"
    if cost.unpriced:
        return "unpriced"
    return "estimated" if cost.estimated else "stated"


def _has_ended(pid: int) -> bool:
    try:
        if os.name == "posix":  # On other systems, signal 0 is not harmless.
            os.kill(pid, 0)
    except OSError:
        return True
    return False
