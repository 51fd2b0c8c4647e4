"""Exports one OpenTelemetry span for each request. No span holds prompt text, a key or a query string.

The SDK is an extra, and slow to import, so it is imported only once the environment asks for spans.
"""

import logging
import os
import sys
import threading
import time

from trimline.telemetry.record import RequestRecord

_MAX_CLOSING_SECONDS = 0.5  # The SDK would retry a dead collector for far longer.


class Tracing:
    def __init__(self, exporter: str) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        if exporter not in ("otlp", "console"):
            raise ValueError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, not {exporter!r}")
        protocol = _otlp_setting("PROTOCOL")
        if exporter == "otlp" and protocol not in ("", "http/protobuf"):
            raise ValueError(f"the OTLP protocol must be http/protobuf, not {protocol!r}")
        resource = Resource.create({"service.name": "trimline"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(
            BatchSpanProcessor(OTLPSpanExporter() if exporter == "otlp" else ConsoleSpanExporter(out=sys.stderr))
        )
        self._tracer = self._provider.get_tracer("trimline")

    def add(self, record: RequestRecord) -> None:
        from opentelemetry.trace import SpanKind, StatusCode
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        clock_offset = time.time_ns() - time.perf_counter_ns()
        started, ended = (clock_offset + int(moment * 1e9) for moment in (record.started, record.ended))
        attributes = _attributes(record)
        name = f"chat {record.model}".strip() if "gen_ai.operation.name" in attributes else record.method
        parent = TraceContextTextMapPropagator().extract({"traceparent": record.traceparent})
        span = self._tracer.start_span(name, parent, SpanKind.SERVER, attributes, start_time=started)
        if "error.type" in attributes:
            span.set_status(StatusCode.ERROR)
        span.end(ended)

    def close(self) -> None:
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_MAX_CLOSING_SECONDS)


def tracing_from_environment() -> Tracing | None:
    """Return a tracer if the OTEL_* variables ask for one. If it cannot be set up, log a warning."""
    default = "otlp" if _otlp_setting("ENDPOINT") else "none"
    exporter = os.environ.get("OTEL_TRACES_EXPORTER", "").lower() or default
    if exporter == "none" or os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true":
        return None
    try:
        return Tracing(exporter)
    except ImportError:
        cause = "OTEL_* asks for spans, but the extra trimline[otel] is not installed"
    except ValueError as error:
        cause = str(error)
    logging.getLogger(__name__).warning("warning: tracing is off: %s", cause)
    return None


def _otlp_setting(name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _attributes(record: RequestRecord) -> dict[str, str | float]:
    attributes: dict[str, str | float] = {
        "http.request.method": record.method,
        "http.response.status_code": record.status,
        "url.path": record.path,
        "trimline.request_id": record.id,
        "trimline.team": record.team,
        "trimline.policy": record.policy,
    }
    if record.error or record.status >= 400:
        attributes["error.type"] = record.error or str(record.status)
    if record.outcome:
        attributes |= {
            "gen_ai.operation.name": "" if record.is_token_count else "chat",
            "gen_ai.provider.name": record.provider,
            "gen_ai.request.model": record.model,
            "trimline.outcome": record.outcome,
            "trimline.reasons": ", ".join(record.reasons),
            "trimline.tokens_before": record.tokens_before,
            "trimline.tokens_after": record.tokens_after,
            "trimline.rewrite_ms": record.rewrite_seconds * 1000,
        }
    if record.usage:
        attributes |= {
            "gen_ai.usage.input_tokens": record.usage.prompt,
            "gen_ai.usage.output_tokens": record.usage.completion,
            "gen_ai.usage.cache_read.input_tokens": record.usage.cached,
            "gen_ai.usage.cache_write.input_tokens": record.usage.written,
        }
    if record.cost and not (record.cost.unpriced or record.is_mock):
        attributes["trimline.saved_usd"] = float(record.cost.saved_usd)
    return {name: value for name, value in attributes.items() if value != ""}
