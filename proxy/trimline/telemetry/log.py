"""Writes one JSON line for each request and each event. No line holds prompt text, a key or a query string."""

import contextlib
import os
import re
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec

from trimline.telemetry.backlog import Backlog
from trimline.telemetry.metrics import Metrics
from trimline.telemetry.record import RequestRecord
from trimline.text.display import escape_controls_in_json

STDOUT = 1
_MAX_ATOMIC_WRITE_BYTES = 4096  # A pipe does not mix a write of this size with another worker's.
_MAX_WAITING_BYTES = 4 * 2**20
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-[0-9a-f]{16}-")
_ENCODER = msgspec.json.Encoder()


class Log:
    def __init__(self, metrics: Metrics, descriptor: int = STDOUT) -> None:
        self._metrics = metrics
        self._descriptor = descriptor
        self._backlog: Backlog[bytes] = Backlog(self._write, _MAX_WAITING_BYTES)

    def event(self, name: str, **fields: Any) -> None:
        self._add([{"time": datetime.now(UTC), "event": name, **fields}])

    def requests(self, records: Sequence[RequestRecord]) -> None:
        now, ended = datetime.now(UTC), time.perf_counter()
        self._add([_fields_of(record, now, ended) for record in records])

    def close(self) -> None:
        self._backlog.close()

    def _add(self, entries: list[dict[str, Any]]) -> None:
        lines = _ENCODER.encode_lines(entries)
        if not lines.isascii() or b"\x7f" in lines:
            lines = b"\n".join([escape_controls_in_json(line.decode()).encode() for line in lines.split(b"\n")])
        if not self._backlog.add(lines, len(lines)):
            self._metrics.dropped.labels("log").inc(len(entries))

    def _write(self, batch: list[bytes]) -> None:
        """Write whole lines, and as many at a time as stay together in a pipe."""
        data, start = b"".join(batch), 0
        with contextlib.suppress(OSError):  # The output is closed or full, so there is nowhere left to say so.
            while start < len(data):
                end = data.rfind(b"\n", start, start + _MAX_ATOMIC_WRITE_BYTES)
                if end < 0:
                    end = data.index(b"\n", start)
                start += os.write(self._descriptor, data[start : end + 1])


def _fields_of(record: RequestRecord, now: datetime, ended: float) -> dict[str, Any]:
    fields: dict[str, Any] = {
        "time": now,
        "event": "request",
        "id": record.id,
        "team": record.team,
        "policy": record.policy,
        "config_version": record.config_version,
        "method": record.method,
        "path": record.path,
        "status": record.status,
        "duration_ms": round((ended - record.started) * 100_000) / 100,
    }
    if record.outcome:
        fields["model"] = record.model
        fields["outcome"] = record.outcome
        fields["reasons"] = record.reasons
        fields["tokens_before"] = record.tokens_before
        fields["tokens_after"] = record.tokens_after
        fields["rewrite_ms"] = round(record.rewrite_seconds * 1_000_000) / 1000
    if record.usage:
        fields["usage"] = record.reported_tokens()
    if match := _TRACEPARENT.match(record.traceparent):
        fields["trace_id"] = match[1]
    if record.upstream_id:
        fields["upstream_id"] = record.upstream_id
    if record.error:
        fields["error"] = record.error
    return fields
