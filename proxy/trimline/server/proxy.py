"""The request handler: pick the team, rewrite, forward, relay."""

import asyncio
import contextlib
import functools
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence

import httpx
from starlette.types import Receive, Scope, Send

from trimline.engine import Engine
from trimline.engine.lanes import INLINE_WORK
from trimline.engine.report import Report
from trimline.policy.kinds import OFF
from trimline.policy.schema import Config, Upstream
from trimline.policy.teams import Caller, Refusal
from trimline.server import lessons, outgoing
from trimline.server.attempts import Attempts
from trimline.server.bodies import BodiesInFlight, Claim
from trimline.server.client import Client, keys_in
from trimline.server.encodings import READABLE
from trimline.server.errors import error_response
from trimline.server.exchange import Exchange
from trimline.server.learnt import Learnt
from trimline.server.owners import Owners
from trimline.server.recap_access import recap_access
from trimline.server.relay import relay
from trimline.server.reload import LiveConfig
from trimline.server.transports import Transports
from trimline.server.watch.log import Log
from trimline.server.watch.metrics import Metrics
from trimline.server.watch.money import Money, money_of, money_of_refusal
from trimline.server.watch.recording import Recorder
from trimline.text.pauses import HUGE
from trimline.wire.addresses import ACCOUNT_HEADERS, always_states_usage, deployment_in
from trimline.wire.body import BadRequest, UnknownShape
from trimline.wire.dialects import CHAT, RESPONSES, Dialect
from trimline.wire.dialects.messages import asks_for_long_window, betas_in
from trimline.wire.provider_ids import UsedIds, ids_used_by

_HUNG_UP = 499  # nginx's status for it; logged, never sent
_BODILESS = httpx.Request("POST", "/")

Observer = Callable[[Exchange], None]  # told of each request once it has ended
_Body = bytes | AsyncIterator[bytes]
# The body, whether it was rewritten, and values to add to headers.
_Call = Callable[[_Body, bool, Mapping[bytes, bytes]], Awaitable[httpx.Response]]


class Proxy:
    def __init__(
        self, live: LiveConfig, engine: Engine, metrics: Metrics, log: Log, observers: Sequence[Observer]
    ) -> None:
        self._live, self._engine, self._metrics, self._log = live, engine, metrics, log
        self._observers = (metrics.observe, log.request, *observers)
        self._transports = Transports()
        self._recorder = Recorder(log, metrics)
        self._learnt = Learnt()
        self._owners = Owners()
        self._bodies = BodiesInFlight()
        self._in_flight = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = Client(scope, receive)
        exchange = Exchange(client.method, client.path, only_counted=bool(client.route and client.route.counts))
        self._count(+1)
        try:
            await self._answer(client, send, exchange)
        except Refusal as refusal:
            client.stop_watching()
            _let_go(refusal)
            response = error_response(refusal, client.dialect)
            response.raw_headers += exchange.headers()
            exchange.status, exchange.error = refusal.status, refusal.code
            await response(scope, receive, send)
        except asyncio.CancelledError:
            exchange.status = exchange.status or _HUNG_UP
            exchange.error = "client_hung_up" if client.hung_up else "cancelled"
            task = asyncio.current_task()
            if not client.hung_up or (task and task.uncancel()):
                raise
        except Exception as error:
            exchange.status, exchange.error = exchange.status or 500, f"error:{type(error).__name__}"
            raise
        finally:
            client.stop_watching()
            # uvloop sends what was written only when this pass of the loop ends.
            asyncio.get_running_loop().call_soon(self._after, exchange)

    async def close(self) -> None:
        await self._transports.close()
        await self._engine.close()
        await self._owners.close()
        self._recorder.close()

    def _after(self, exchange: Exchange) -> None:
        self._count(-1)
        if exchange.tap:
            exchange.usage = exchange.tap.usage() or exchange.usage
        if exchange.report and not exchange.only_counted:
            exchange.money = self._money(exchange, exchange.report)
        self._recorder.finish(exchange)
        for observe in self._observers:
            observe(exchange)

    def _money(self, exchange: Exchange, report: Report) -> Money | None:
        scope, usage, recaps = exchange.scope, exchange.usage, exchange.summary_calls
        if not exchange.is_answered:
            return money_of_refusal(recaps, exchange.models) if recaps else None
        if scope and usage:
            self._learnt.marks.note_usage(scope, report, usage)
            self._learnt.sightings.note_usage(scope, report, exchange.sighted, usage)
        marked_later = bool(scope and self._learnt.marks.may_be_added(scope, report, usage))
        return money_of(report, usage, recaps, exchange.models, exchange.sighted, marked_later=marked_later)

    def _count(self, change: int) -> None:
        self._in_flight += change
        self._metrics.in_flight.set(self._in_flight)

    async def _answer(self, client: Client, send: Send, exchange: Exchange) -> None:
        config, directory = self._live.current  # one version for the whole request, whatever is reloaded meanwhile
        exchange.config_version, exchange.trace_id = self._live.version, client.trace_id
        exchange.traceparent = client.header.get(b"traceparent", b"").decode("latin-1")
        self._live.check_origin(client.headers)
        caller = directory.identify(keys_in(client.headers), client.team_name)
        upstream = config.upstream_of(caller.team)
        exchange.team, exchange.policy = caller.team.name if caller.team else "", config.policy_of(caller.team).name
        if client.wants_websocket:  # on this status alone, Codex turns to HTTP at once
            raise Refusal(426, "websocket_not_supported", "WebSockets are not served. Send the request over HTTP.")
        outgoing.check_allowed(client, caller, upstream)
        if self._in_flight > config.limits.max_in_flight:
            raise Refusal(503, "overloaded", "Too many requests are in flight (limits.max_in_flight). Try again.")
        # Closes every response. The request's body lives only in `_forward`, so a long stream does not hold it.
        async with contextlib.AsyncExitStack() as responses:
            call = functools.partial(self._call, client, upstream, responses)
            with Claim(self._bodies, config.limits.max_bytes_in_flight) as claim:
                response = await self._forward(client, caller, config, exchange, call, claim)
            last = await relay(response, send, exchange, client.dialect)
            client.stop_watching()
            if last is not None:
                await send({"type": "http.response.body", "body": last})

    async def _call(
        self,
        client: Client,
        upstream: Upstream,
        responses: contextlib.AsyncExitStack,
        body: _Body,
        rewritten: bool,
        added: Mapping[bytes, bytes],
    ) -> httpx.Response:
        response = await self._transports.send(upstream, outgoing.forwarded(client, upstream, body, rewritten, added))
        response.request = _BODILESS  # the transport's link to the real one would hold its body as long as the stream
        for name in ("location", "content-location"):
            if name in response.headers:
                address = outgoing.own_location(response.headers[name].encode("latin-1", "replace"), client, upstream)
                response.headers[name] = address.decode("latin-1")
        responses.push_async_callback(_close, response)
        return response

    async def _forward(
        self, client: Client, caller: Caller, config: Config, exchange: Exchange, call: _Call, claim: Claim
    ) -> httpx.Response:
        """Read the body, and send the request on. Under a lent key, its ids and those of its answer need an owner."""
        upstream, sent, plain = config.upstream_of(caller.team), b"", b""
        if client.dialect:
            exchange.provider, exchange.is_made_up = client.dialect.provider, upstream.url == "echo"
            sent = plain = await client.body(config.limits.max_body, claim)
            if client.encoding in READABLE:
                plain = await claim.inflated(sent, client.encoding, config.limits.max_body)

        team = caller.team if upstream.lends_credential else None
        is_shared = bool(team and client.dialect and team.name in config.teams_sharing_a_key)
        stored = outgoing.stored_response(client, upstream) if team and not client.dialect else ""
        used = await _ids_in(plain, client) if is_shared else UsedIds(loaded={stored} - {""})
        if team and (used.loaded or used.carried):
            await self._owners.of(team, config.store).check(used)

        if client.dialect:
            response = await self._rewrite_and_send(client, caller, config, exchange, call, sent, plain)
        else:
            response = await call(await client.body_or_stream(), False, {})

        # A team that has a key to itself gets owners for its responses too, so that it can fetch them.
        is_a_response = client.dialect is RESPONSES or bool(stored)
        if team and (is_shared or is_a_response):
            self._owners.of(team, config.store).note_issued(response, used, stores_messages=is_a_response)
        return response

    async def _rewrite_and_send(
        self, client: Client, caller: Caller, config: Config, exchange: Exchange, call: _Call, sent: bytes, plain: bytes
    ) -> httpx.Response:
        """Send a request with a history. `sent` is its body as it came, and `plain` is that body decompressed."""
        upstream, limits, dialect = config.upstream_of(caller.team), config.limits, client.dialect
        assert dialect
        model = await _model_of(plain, dialect, client) if caller.team and caller.team.by_model else None
        policy = config.policy_of(caller.team, model)
        exchange.policy, exchange.policy_version, exchange.models = policy.name, policy.digest.hex()[:12], policy.models
        mode = client.lowered(policy.mode)
        if client.encoding and client.encoding not in READABLE:
            exchange.report = Report.unread(policy.name, mode, "unknown_encoding", self._engine.tokenizers.default.name)
            return await call(sent, False, {})

        access = functools.partial(
            recap_access, client, caller, config, policy, self._transports, self._metrics, exchange
        )
        rewrite = functools.partial(
            self._engine.serve, plain, policy, mode, limits.rewrite_deadline, None if exchange.only_counted else access
        )
        scope = _scope_of(client, exchange.team, upstream)
        exchange.scope = scope.for_any_key
        attempts = Attempts(
            rewrite,
            dialect,
            self._learnt,
            scope,
            is_enforced=mode == "enforce",
            may_shrink=policy.window != OFF,
            asks_usage=dialect is CHAT
            and mode != "off"
            and upstream.ask_usage
            and not always_states_usage(upstream.url),
        )
        try:
            first = await attempts.rewritten()
        except BadRequest as error:
            raise Refusal(400, "invalid_json", str(error)) from None
        has_history = bool(first.report.before)
        recording = caller.team.record if caller.team and has_history and not exchange.only_counted else None

        def post(body: bytes, headers: Mapping[bytes, bytes]) -> Awaitable[httpx.Response]:
            return call(sent if body is plain else body, body is not plain, headers)

        try:
            return await attempts.answer(first, post, exchange)
        finally:
            if recording:
                exchange.betas = betas_in(client.headers)
                self._recorder.begin(recording, exchange, dialect, plain, attempts.forwarded or plain)


async def _ids_in(data: bytes, client: Client) -> UsedIds:
    """Return the provider ids that a request uses. One that cannot be read might use any, and so is refused."""
    if client.encoding and client.encoding not in READABLE:
        raise Refusal(400, "invalid_encoding", "Under a shared provider key, compress the body with gzip or zstd only.")
    try:
        return await asyncio.to_thread(ids_used_by, data) if len(data) > INLINE_WORK else ids_used_by(data)
    except BadRequest as error:
        raise Refusal(400, "invalid_json", str(error)) from None


def _scope_of(client: Client, team: str, upstream: Upstream) -> lessons.Scope:
    configured = [(name.encode(), value.encode()) for name, value in upstream.headers.items()]
    is_long = asks_for_long_window([*client.headers, *configured])
    account = [value for name, value in client.headers if name in ACCOUNT_HEADERS]
    key_in_query = [pair for pair in client.query.split(b"&") if b"key=" in pair]  # as Gemini takes it
    credential = hash((*keys_in(client.headers), *account, *key_in_query, upstream.api_key, *configured))
    return lessons.Scope(team, upstream.url, deployment_in(client.path), is_long, credential)


async def _model_of(data: bytes, dialect: Dialect, client: Client) -> str | None:
    """Return the model that a request names in its body, or else in its path as on Azure."""
    try:
        body = await asyncio.to_thread(dialect.split, data) if len(data) > HUGE else dialect.split(data)
        return dialect.model(body.fields) or deployment_in(client.path)
    except (BadRequest, UnknownShape):  # the rewrite reports what is wrong
        return None


async def _close(response: httpx.Response) -> None:
    with contextlib.suppress(httpx.HTTPError):
        await response.aclose()


def _let_go(error: BaseException | None) -> None:
    """A failed call's frames hold its body in a reference cycle. In an outage those would pile up."""
    while error:
        traceback.clear_frames(error.__traceback__)
        error = error.__cause__ or error.__context__
