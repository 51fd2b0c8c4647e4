"""The request handler. `Handler._serve` follows one request from top to bottom."""

import asyncio
import contextlib
import functools
import random
import time
import traceback
from collections.abc import AsyncIterator, Mapping

from starlette.types import Receive, Scope, Send

from trimline.config.schema import Policy, Recording
from trimline.engine import Engine, RewriteRequest
from trimline.engine.executors import call_on_body
from trimline.engine.report import Report, outcome_of
from trimline.formats import CHAT, ApiFormat
from trimline.formats.addresses import ACCOUNT_HEADERS, always_reports_usage, deployment_in
from trimline.formats.agents import agent_of, announces_compaction
from trimline.formats.body import BadRequest, UnknownShape
from trimline.formats.message import digest_of, fingerprint_of
from trimline.formats.messages import asks_for_long_window, betas_in
from trimline.server import capabilities, outgoing
from trimline.server.auth import Authenticator
from trimline.server.bookkeeping import Bookkeeper
from trimline.server.client import BodiesInFlight, Client, RequestBody
from trimline.server.connections import Connections
from trimline.server.errors import ProxyError
from trimline.server.exchange import Exchange
from trimline.server.owners import Owners
from trimline.server.relay import Relay, trimline_headers
from trimline.server.reload import LiveConfig
from trimline.server.retries import Attempts
from trimline.server.summary_calls import SummaryCalls
from trimline.telemetry.archiver import IN_MEMORY
from trimline.telemetry.record import RequestRecord
from trimline.telemetry.recording import RecordedRequest, metadata_of

_CLIENT_HUNG_UP = 499  # This is nginx's status for it. It is logged, and never sent.
_MAX_PATH_CHARS = 200  # in a record
_MAX_MODEL_CHARS = 100
_NO_BODY = RequestBody(b"", b"")


class Handler:
    """The ASGI application for every request that is passed on to an upstream."""

    def __init__(self, live: LiveConfig, engine: Engine, bookkeeper: Bookkeeper) -> None:
        self._live = live
        self._engine = engine
        self._bookkeeper = bookkeeper
        self._capabilities = bookkeeper.capabilities
        self._connections = Connections()
        self._owners = Owners()
        self._bodies = BodiesInFlight()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Serve one request, and leave one record of it however it ends."""
        config, authenticator, version = self._live.current
        client = Client(scope, receive, self._bodies)
        record = _new_record(client, version)
        exchange = Exchange(client, config, record, config.upstream)
        self._bookkeeper.request_began()
        try:
            await self._serve(exchange, authenticator, send)
        except ProxyError as error:
            client.stop_watching()
            _clear_frames(error)
            record.status, record.error = error.status, error.code
            response = error.response(client.api_format)
            response.raw_headers += trimline_headers(record)
            await response(scope, receive, send)
        except asyncio.CancelledError:
            record.status = record.status or _CLIENT_HUNG_UP
            record.error = "client_hung_up" if client.hung_up else "cancelled"
            task = asyncio.current_task()
            if not client.hung_up or (task and task.uncancel()):  # The server is cancelling it too.
                raise
        except Exception as error:
            record.status = record.status or 500
            record.error = f"error:{type(error).__name__}"
            raise
        finally:
            client.stop_watching()
            client.release_body()
            self._bookkeeper.request_ended(exchange)
            if exchange.relay:
                await exchange.relay.close()

    async def close(self) -> None:
        await self._connections.close()
        await self._engine.close()
        await self._owners.close()

    async def _serve(self, exchange: Exchange, authenticator: Authenticator, send: Send) -> None:
        client, config, record = exchange.client, exchange.config, exchange.record

        # 1. Identify the team, and check that it may make this request.
        authenticator.check_origin(client)
        caller = exchange.caller = authenticator.identify(client.keys, client.team_name)
        upstream = exchange.upstream = config.upstream_of(caller.team)
        record.team = caller.team.name if caller.team else ""
        record.policy = config.policy_of(caller.team).name
        record.is_mock = upstream.url == "echo"
        if client.wants_websocket:  # On this status alone, Codex turns to HTTP at once.
            raise ProxyError(426, "websocket_not_supported", "WebSockets are not served. Send the request over HTTP.")
        outgoing.check_allowed(client, caller, upstream)
        if self._bookkeeper.in_flight > config.limits.max_in_flight:
            raise ProxyError(503, "overloaded", "Too many requests are in flight (limits.max_in_flight). Try again.")

        # 2. Read the body. Under a provider key from the configuration, check that the team owns the ids in it.
        body = await client.read_body(config.limits) if client.api_format else _NO_BODY
        ids = await self._owners.check(exchange, body.plain) if upstream.has_provider_key else None

        # 3. Rewrite the request and send it. A request without a history is sent as it is.
        if client.api_format:
            relay = await self._rewrite_and_send(exchange, client.api_format, body)
        else:
            relay = await self._send(exchange, await client.body_or_stream())
        del body  # A long stream must not hold it in memory.
        client.release_body()

        # 4. Stream the answer back. The bookkeeper does its work only after that has begun.
        if ids:
            ids.record_issued(relay)
        if exchange.report:
            self._bookkeeper.answer_began(exchange)
        await relay.send_head(send)
        await relay.send_body(send)

    async def _rewrite_and_send(self, exchange: Exchange, api_format: ApiFormat, body: RequestBody) -> Relay:
        """Send the rewritten request, and send it again for as long as the upstream's error can be repaired."""
        client, record, team = exchange.client, exchange.record, exchange.caller.team
        model = await _model_of(body.plain, api_format, client) if team and team.by_model else None
        policy = exchange.config.policy_of(team, model)
        mode = client.lowered_mode(policy.mode)
        record.policy = policy.name
        exchange.models = policy.models
        if client.has_unknown_encoding:
            return await self._send_unread(exchange, body.sent, policy, mode)

        attempts = self._attempts_for(exchange, api_format, body.plain, policy, mode)
        await attempts.rewrite()
        has_history = bool(attempts.result.report.before)
        try:
            while True:
                data, report = await attempts.body(), attempts.result.report
                exchange.sent_at = time.time()
                with self._capabilities.cache_write_in_progress(exchange.scope, report):
                    if data is body.plain:
                        relay = await self._send(exchange, body.sent, report.headers)
                    else:
                        relay = await self._send(exchange, data, report.headers, is_rewritten=True)
                if not await attempts.repair(relay.response):
                    break
                await relay.close()
            attempts.remember(relay.response)
        finally:
            _add_to_record(record, attempts)
            recordings = _recordings_of(exchange) if has_history else []
            for recording in recordings:
                metadata = metadata_of(record, recording, policy, api_format, betas_in(client.headers))
                recorded = RecordedRequest(recording, api_format, body.plain, attempts.result.body, metadata)
                self._bookkeeper.record(record, recorded, attempts.result.report)

        if relay.response.is_success and not record.is_token_count:
            exchange.report = report
        if recordings and any(recording.keep for recording in recordings):
            relay.keep_text(api_format.answers)
        if attempts.asks_usage:
            relay.hide_usage()
        return relay

    def _attempts_for(
        self, exchange: Exchange, api_format: ApiFormat, data: bytes, policy: Policy, mode: str
    ) -> Attempts:
        client, upstream = exchange.client, exchange.upstream
        headers = [*client.headers, *upstream.raw_headers]
        has_long_window = asks_for_long_window(headers)
        scope = exchange.scope = _scope_of(exchange, has_long_window)
        destination = self._capabilities.destination(scope, has_long_window=has_long_window)
        is_compaction = announces_compaction(client.header) or bool(client.route and client.route.is_compaction)
        if (agent := agent_of(client.header)) or is_compaction:
            destination = destination._replace(agent=agent, is_compaction=is_compaction)
        if exchange.record.is_token_count:  # That route does not take the option which turns a cache write off.
            destination = destination._replace(end_will_be_read=True)
        deadline = exchange.config.limits.rewrite_deadline
        request = RewriteRequest(data, policy, mode, api_format, destination, deadline=deadline)

        access = None
        if policy.summary.model and mode == "enforce" and not exchange.record.is_token_count:
            access = SummaryCalls(exchange, policy.summary.model, self._connections, self._bookkeeper.metrics).access()
        may_ask_usage = (
            api_format is CHAT and mode != "off" and upstream.ask_usage and not always_reports_usage(upstream.url)
        )
        return Attempts(self._engine, request, access, self._capabilities, scope, may_ask_usage=may_ask_usage)

    async def _send_unread(self, exchange: Exchange, data: bytes, policy: Policy, mode: str) -> Relay:
        """Send a body whose compression is unknown."""
        record = exchange.record
        record.outcome = outcome_of(mode, changed=False)
        record.reasons = ("unknown_encoding",)
        record.tokenizer = self._engine.tokenizers.default.name
        relay = await self._send(exchange, data)
        if not record.is_token_count:
            exchange.report = Report(policy.name, record.outcome)
        return relay

    async def _send(
        self,
        exchange: Exchange,
        body: bytes | AsyncIterator[bytes],
        added_headers: Mapping[bytes, bytes] | None = None,
        *,
        is_rewritten: bool = False,
    ) -> Relay:
        """Make one call to the upstream, and return once the response's headers have arrived."""
        client, upstream = exchange.client, exchange.upstream
        request = outgoing.forwarded(client, upstream, body, added_headers, is_rewritten=is_rewritten)
        response = await self._connections.send(upstream, request)
        relay = exchange.relay = Relay(response, client, upstream, exchange.record)
        return relay


def _new_record(client: Client, config_version: str) -> RequestRecord:
    record = RequestRecord(
        client.method,
        client.path[:_MAX_PATH_CHARS],
        id=random.randbytes(12).hex(),
        started=time.perf_counter(),
        config_version=config_version,
        traceparent=client.header.get(b"traceparent", b"").decode("latin-1"),
    )
    if client.route:
        record.provider = client.route.api_format.provider
        record.is_token_count = client.route.is_token_count
    return record


def _recordings_of(exchange: Exchange) -> list[Recording]:
    team, record = exchange.caller.team, exchange.record
    if record.is_token_count:
        return []
    own = [team.record] if team and team.record else []
    return [*own, IN_MEMORY] if record.is_mock else own


def _add_to_record(record: RequestRecord, attempts: Attempts) -> None:
    report = attempts.result.report
    record.outcome = report.outcome
    record.reasons = attempts.reasons()
    record.model = report.model[:_MAX_MODEL_CHARS].encode("utf-8", "replace").decode()
    record.tokenizer = report.tokenizer
    record.tokens_before = report.tokens_before
    record.tokens_after = report.tokens_after
    record.rewrite_seconds = attempts.seconds
    record.rollout = report.rollout
    record.warm = report.warm


def _scope_of(exchange: Exchange, has_long_window: bool) -> capabilities.Scope:
    client, upstream = exchange.client, exchange.upstream
    account = _account_of(exchange.record.team, upstream.url, deployment_in(client.path), has_long_window)
    organizations = map(client.header.get, ACCOUNT_HEADERS)
    keys_in_query = [pair for pair in client.query.split(b"&") if b"key=" in pair]  # Gemini takes its key there.
    key = hash((account, *client.keys, *organizations, *keys_in_query, upstream.api_key, *upstream.raw_headers))
    return capabilities.Scope(account, key)


@functools.lru_cache(maxsize=1024)
def _account_of(*names: object) -> int:
    return fingerprint_of(digest_of("account", list(map(str, names))))


async def _model_of(data: bytes, api_format: ApiFormat, client: Client) -> str | None:
    """Return the model that a request names in its body, or else in its path as on Azure."""
    with contextlib.suppress(BadRequest, UnknownShape):  # The rewrite will report what is wrong.
        body = await call_on_body(api_format.split, data)
        return api_format.model(body.fields) or deployment_in(client.path)
    return None


def _clear_frames(error: BaseException | None) -> None:
    """Free a failed call's frames. They hold its body in a reference cycle, and in an outage those would pile up."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__
