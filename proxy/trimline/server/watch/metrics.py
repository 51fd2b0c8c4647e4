"""Prometheus metrics. Labels come from the configuration and from fixed lists, never from a request."""

import functools
import os
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from trimline.cache import ByteCache
from trimline.engine.report import Report
from trimline.server.attempts import OUR_FAULT
from trimline.server.exchange import Exchange
from trimline.server.watch.money import Money

_SECONDS = (0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)

_Amounts = list[tuple[Counter, tuple[str, ...], float]]  # each with its further labels


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()

        def by_team(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"trimline_{name}", meaning, ("team", "policy", *labels), registry=registry)

        self._requests = by_team("requests", "Requests, by the status of the answer.", "status")
        self._errors = by_team("errors", "Refusals, upstream failures and hang-ups.", "code")
        self._outcomes = by_team("outcomes", "Requests with a history, by what was done to them.", "outcome")
        self._reasons = by_team("reasons", "Steps that were skipped or failed.", "reason")
        self._refused = by_team("refused_rewrites", "Rewrites that an upstream refused, though it took the original.")
        self._before = by_team("tokens_before", "Prompt tokens received.", "outcome")
        self._after = by_team("tokens_after", "Prompt tokens forwarded; for shadow, what would have been.", "outcome")
        self._usage = by_team("upstream_tokens", "The upstream's own counts. cached and written are in prompt.", "kind")
        self._summaries = by_team("summary_calls", "Calls to a summarizing model.", "result")
        self._cost = by_team("prompt_usd", "What prompts cost.", "rollout")
        self._summary_cost = by_team("summary_usd", "What summary calls cost.", "rollout")
        self._gained = by_team("gained_usd", "Savings of the requests that cost less than untrimmed.", "mode")
        self._lost = by_team("lost_usd", "Losses of the requests that cost more than untrimmed.", "mode")
        self._doubt = by_team("doubt_usd", "By how much savings may be less or more than counted.", "mode", "side")
        self._answered = by_team("answered", "Requests in the ledger, by how their cost is known.", "rollout", "basis")
        self._steps = by_team("steps", "Turns of the model.", "rollout")
        self._user_turns = by_team("user_turns", "Those that answer a person, and not a tool.", "rollout")
        self._calls = by_team("tool_calls", "Calls that the model made.", "rollout")
        self._repeats = by_team("repeated_calls", "Those that repeat an earlier one.", "rollout", "result")
        self._seconds = Histogram(
            "trimline_rewrite_seconds", "Time to rewrite.", ("team", "policy"), buckets=_SECONDS, registry=registry
        )
        self._lookups = Counter(
            "trimline_cache_lookups", "Long conversations, found or not.", ["result"], registry=registry
        )
        self._evictions = Counter("trimline_cache_evictions", "Entries pushed out of the cache.", registry=registry)
        self._evicted = 0
        self.reloads = Counter("trimline_config_reloads", "Reloads, by each worker.", ["result"], registry=registry)
        self.dropped = Counter("trimline_dropped_lines", "Lines that were not written.", ["kind"], registry=registry)
        self.in_flight = Gauge("trimline_in_flight", "Open requests.", registry=registry, multiprocess_mode="livesum")
        self.config_ok = Gauge(
            "trimline_config_ok", "0 while any file is refused.", registry=registry, multiprocess_mode="livemin"
        )
        self.policy_refused = Gauge(
            "trimline_policy_refused",
            "1 while a policy in policies_dir has errors.",
            ["policy"],
            registry=registry,
            multiprocess_mode="livemax",
        )
        self._series = functools.lru_cache(maxsize=10_000)(_series)

    def observe(self, exchange: Exchange) -> None:
        series, who = self._series, (exchange.team, exchange.policy)
        series(self._requests, who, exchange.status).inc()
        if exchange.error:
            series(self._errors, who, exchange.error).inc()
        if report := exchange.report:
            series(self._outcomes, who, report.outcome).inc()
            if not exchange.only_counted:
                series(self._before, who, report.outcome).inc(report.tokens_before)
                series(self._after, who, report.outcome).inc(report.tokens_after)
            series(self._seconds, who).observe(report.seconds)
            series(self._refused, who).inc(OUR_FAULT in report.reasons)
            for reason in report.reasons:
                series(self._reasons, who, reason).inc()
        for kind, count in exchange.stated_tokens().items():
            series(self._usage, who, kind).inc(count)
        if (money := exchange.money) and report:
            if money.is_answered:
                series(self._answered, who, report.rollout, _basis(exchange, money)).inc()
                self._observe_activity(who, report)
            if not exchange.is_made_up:
                self._observe_dollars(who, money, report)

    def _observe_activity(self, who: tuple[str, str], report: Report) -> None:
        activity, group = report.activity, report.rollout
        amounts: _Amounts = [
            (self._steps, (group,), activity.steps),
            (self._user_turns, (group,), activity.user_turns),
            (self._calls, (group,), activity.calls),
            (self._repeats, (group, "out_of_view"), activity.repeats_out_of_view),
            (self._repeats, (group, "in_view"), activity.repeats_in_view),
        ]
        self._add(who, amounts)

    def _observe_dollars(self, who: tuple[str, str], money: Money, report: Report) -> None:
        amounts: _Amounts = [
            (self._cost, (report.rollout,), money.prompt_usd),
            (self._summary_cost, (report.rollout,), money.summary_usd),
        ]
        for mode, saving, doubt in (
            ("enforce", money.saved_usd, money.saved_doubt),
            ("shadow", money.would_save_usd, money.would_save_doubt),
        ):
            amounts += [
                (self._gained, (mode,), saving),
                (self._lost, (mode,), -saving),
                (self._doubt, (mode, "less"), doubt.less + doubt.less_among_workers),
                (self._doubt, (mode, "more"), doubt.more),
            ]
        self._add(who, amounts)

    def _add(self, who: tuple[str, str], amounts: _Amounts) -> None:
        """A counter cannot fall. All always exist, since PromQL's arithmetic with a missing series is empty."""
        for counter, labels, amount in amounts:
            series = self._series(counter, who, *labels)
            if amount > 0:
                series.inc(amount)

    def observe_cache(self, cache: ByteCache, exchange: Exchange) -> None:
        if exchange.report and exchange.report.warm is not None:
            self._series(self._lookups, (), "hit" if exchange.report.warm else "miss").inc()
        if (evicted := cache.evictions) > self._evicted:
            self._evictions.inc(evicted - self._evicted)
            self._evicted = evicted

    def summary_call(self, team: str, policy: str, result: str) -> None:
        self._summaries.labels(team, policy, result).inc()

    def render(self) -> bytes:
        folder = os.environ.get("PROMETHEUS_MULTIPROC_DIR")
        if not folder:
            return generate_latest(self._registry)
        for pid in {int(file.stem.rpartition("_")[2]) for file in Path(folder).glob("gauge_live*.db")}:
            if _has_ended(pid):
                multiprocess.mark_process_dead(pid, folder)  # type: ignore[no-untyped-call]
        registry = CollectorRegistry()
        multiprocess.MultiProcessCollector(registry, folder)  # type: ignore[no-untyped-call]
        return generate_latest(registry)


def _basis(exchange: Exchange, money: Money) -> str:
    if exchange.is_made_up:
        return "made_up"
    if money.unpriced:
        return "unpriced"
    return "estimated" if money.estimated else "stated"


def _series(metric: Counter | Histogram, who: tuple[str, ...], *labels: object) -> Any:
    return metric.labels(*who, *labels)


def _has_ended(pid: int) -> bool:
    try:
        if os.name == "posix":  # elsewhere, signal 0 is not harmless
            os.kill(pid, 0)
    except OSError:
        return True
    return False
