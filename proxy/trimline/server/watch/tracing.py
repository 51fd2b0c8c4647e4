"""One OpenTelemetry span for each request. No span holds prompt text, a key or a query.

The SDK is an extra, and slow to import, so it is imported only once the environment asks for spans.
"""

import logging
import os
import sys
import threading
import time

from trimline.server.exchange import Exchange

_LAST_EXPORT = 0.5  # seconds that shutdown waits. The SDK would retry a dead collector for far longer


class Tracing:
    def __init__(self, exporter: str) -> None:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

        if exporter not in ("otlp", "console"):
            raise ValueError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, not {exporter!r}")
        if exporter == "otlp" and (protocol := _otlp_setting("PROTOCOL")) not in ("", "http/protobuf"):
            raise ValueError(f"the OTLP protocol must be http/protobuf, not {protocol!r}")
        resource = Resource.create({"service.name": "trimline"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(
            BatchSpanProcessor(OTLPSpanExporter() if exporter == "otlp" else ConsoleSpanExporter(out=sys.stderr))
        )
        self._tracer = self._provider.get_tracer("trimline")

    def observe(self, exchange: Exchange) -> None:
        from opentelemetry.trace import SpanKind, StatusCode
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        ended, attributes = time.time_ns(), _attributes(exchange)
        started = ended - int((time.perf_counter() - exchange.started) * 1e9)
        name = exchange.method
        if operation := attributes.get("gen_ai.operation.name"):
            name = f"{operation} {attributes.get('gen_ai.request.model', '')}".strip()
        parent = TraceContextTextMapPropagator().extract({"traceparent": exchange.traceparent})
        span = self._tracer.start_span(name, parent, SpanKind.SERVER, attributes, start_time=started)
        if "error.type" in attributes:
            span.set_status(StatusCode.ERROR)
        span.end(ended)

    def close(self) -> None:
        closing = threading.Thread(target=self._provider.shutdown, daemon=True)
        closing.start()
        closing.join(_LAST_EXPORT)


def tracing_from_environment() -> Tracing | None:
    exporter = os.environ.get("OTEL_TRACES_EXPORTER", "").lower() or ("otlp" if _otlp_setting("ENDPOINT") else "none")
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


def _attributes(exchange: Exchange) -> dict[str, str | float]:
    found: dict[str, str | float] = {
        "http.request.method": exchange.method,
        "http.response.status_code": exchange.status,
        "url.path": exchange.path[:200],
        "error.type": exchange.error or (str(exchange.status) if exchange.status >= 400 else ""),
        "trimline.request_id": exchange.id,
        "trimline.team": exchange.team,
        "trimline.policy": exchange.policy,
    }
    if report := exchange.report:
        found |= {
            "gen_ai.operation.name": "" if exchange.only_counted else "chat",
            "gen_ai.provider.name": exchange.provider,
            "gen_ai.request.model": report.model[:100].encode("utf-8", "replace").decode(),
            "trimline.outcome": report.outcome,
            "trimline.reasons": ", ".join(report.reasons),
            "trimline.tokens_before": report.tokens_before,
            "trimline.tokens_after": report.tokens_after,
            "trimline.rewrite_ms": report.seconds * 1000,
        }
    if usage := exchange.usage:
        found |= {
            "gen_ai.usage.input_tokens": usage.prompt,
            "gen_ai.usage.output_tokens": usage.completion,
            "gen_ai.usage.cache_read.input_tokens": usage.cached,
            "gen_ai.usage.cache_write.input_tokens": usage.written,
        }
    if (money := exchange.money) and not (money.unpriced or exchange.is_made_up):
        found["trimline.saved_usd"] = float(money.saved_usd)
    return {name: value for name, value in found.items() if value != ""}
