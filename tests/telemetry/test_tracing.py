import asyncio
import sys
import time

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.servers import CHAT, Upstream, completion, eventually
from trimline.telemetry.tracing import tracing_from_environment

TRACE, PARENT = "ab" * 16, "cd" * 8


@pytest.fixture
async def collector():
    async def accept(request, body):
        return web.Response()

    server = Upstream()
    server.handler = accept
    await server.start()
    server.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": server.url.removesuffix("/v1"), "OTEL_BSP_SCHEDULE_DELAY": "20"}
    yield server
    await server.stop()


def spans(collector):
    batches = [
        batch for seen in collector.seen for batch in ExportTraceServiceRequest.FromString(seen.body).resource_spans
    ]
    return [span for batch in batches for scope in batch.scope_spans for span in scope.spans]


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_a_span_joins_the_callers_trace_and_holds_nothing_private(serve, upstream, collector, workers):
    reached = []

    async def answer(request, body):
        reached.append(time.time_ns())
        return web.json_response(completion("private answer"))

    upstream.handler = answer
    proxy = await serve("", "--workers", workers, **collector.env)
    messages, headers = [{"role": "user", "content": "private text"}], {"traceparent": f"00-{TRACE}-{PARENT}-01"}
    reply = await proxy.chat(messages, f"{CHAT}?key=private", key="private", headers=headers)
    [span] = await eventually(lambda: spans(collector))
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("chat gpt-4o", TRACE, PARENT)
    assert span.start_time_unix_nano < reached[0] < span.end_time_unix_nano
    found = attributes(span)
    assert (found["gen_ai.usage.input_tokens"], found["gen_ai.usage.cache_read.input_tokens"]) == (70, 64)
    assert found["gen_ai.usage.cache_write.input_tokens"] == 0
    assert found["gen_ai.provider.name"] == "openai"
    assert found["trimline.request_id"] == reply.headers["x-trimline-request-id"] and "error.type" not in found
    assert b"private" not in collector.seen[0].body and b"service.name" in collector.seen[0].body


async def test_a_refusal_with_a_broken_traceparent_is_an_error_in_a_new_trace(serve, collector):
    proxy = await serve(**collector.env)
    await proxy.chat(b"{", headers={"traceparent": "nonsense"})
    [span] = await eventually(lambda: spans(collector))
    assert attributes(span)["error.type"] == "invalid_json" and not span.parent_span_id
    assert span.status.code == span.status.STATUS_CODE_ERROR


async def test_a_collector_that_never_answers_holds_up_neither_requests_nor_shutdown(serve, collector):
    collector.handler = lambda request, body: asyncio.Future()
    proxy = await serve(**collector.env, OTEL_EXPORTER_OTLP_TIMEOUT="600")
    await proxy.chat()
    await eventually(lambda: collector.active)
    assert (await proxy.chat()).status == 200
    proxy.process.terminate()
    await eventually(lambda: proxy.process.poll() is not None)


@pytest.mark.parametrize(
    ("name", "value", "warning"),
    [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "", ""),
        ("OTEL_TRACES_EXPORTER", "none", ""),
        ("OTEL_SDK_DISABLED", "true", ""),
        ("OTEL_TRACES_EXPORTER", "zipkin", "zipkin"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "grpc"),
    ],
)
async def test_tracing_stays_off_and_warns_only_of_what_it_cannot_do(
    collector, monkeypatch, caplog, name, value, warning
):
    for setting in (collector.env | {name: value}).items():
        monkeypatch.setenv(*setting)
    assert tracing_from_environment() is None
    assert warning in caplog.text if warning else not caplog.text


def test_a_missing_extra_is_named(monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.trace", None)
    assert tracing_from_environment() is None and "trimline[otel]" in caplog.text
