"""One JSON line for each request and each event, on standard output. No line holds prompt text, a key or a query."""

import contextlib
import functools
import os
import time
from datetime import UTC, datetime
from typing import Any

import msgspec

from trimline.server.exchange import Exchange
from trimline.server.watch.backlog import Backlog
from trimline.server.watch.metrics import Metrics
from trimline.text.harmless import harmless_json

STDOUT = 1
_ATOMIC = 4096  # bytes that one write puts in a pipe without mixing with another worker's
_MOST_WAITING = 4 * 2**20


class Log:
    def __init__(self, metrics: Metrics, descriptor: int = STDOUT) -> None:
        self._metrics = metrics
        self._backlog: Backlog[bytes] = Backlog(functools.partial(_write, descriptor), _MOST_WAITING)

    def event(self, name: str, **fields: Any) -> None:
        line = msgspec.json.encode({"time": datetime.now(UTC), "event": name, **fields}) + b"\n"
        line = line if line.isascii() and b"\x7f" not in line else harmless_json(line.decode()).encode()
        if not self._backlog.add(line, len(line)):
            self._metrics.dropped.labels("log").inc()

    def request(self, exchange: Exchange) -> None:
        fields: dict[str, Any] = {
            "id": exchange.id,
            "team": exchange.team,
            "policy": exchange.policy,
            "config_version": exchange.config_version,
            "method": exchange.method,
            "path": exchange.path[:200],
            "status": exchange.status,
            "duration_ms": round((time.perf_counter() - exchange.started) * 1000, 2),
        }
        if report := exchange.report:
            fields |= {
                "model": report.model[:100].encode("utf-8", "replace").decode(),
                "outcome": report.outcome,
                "reasons": report.reasons,
                "tokens_before": report.tokens_before,
                "tokens_after": report.tokens_after,
                "rewrite_ms": round(report.seconds * 1000, 3),
            }
        if exchange.usage:
            fields["usage"] = exchange.stated_tokens()
        if exchange.trace_id:
            fields["trace_id"] = exchange.trace_id
        if exchange.upstream_id:
            fields["upstream_id"] = exchange.upstream_id
        if exchange.error:
            fields["error"] = exchange.error
        self.event("request", **fields)

    def close(self) -> None:
        self._backlog.close()


def _write(descriptor: int, lines: list[bytes]) -> None:
    groups = [b""]
    for line in lines:
        if len(groups[-1]) + len(line) > _ATOMIC:
            groups.append(b"")
        groups[-1] += line
    with contextlib.suppress(OSError):  # standard output is closed or full: there is nowhere left to say so
        for group in groups:
            while group:
                group = group[os.write(descriptor, group) :]
