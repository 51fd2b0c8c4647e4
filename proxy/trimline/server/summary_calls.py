"""Makes the calls with which a model writes one request's summary."""

import hashlib
from typing import Any

from trimline.formats import CHAT
from trimline.formats.answers import Usage
from trimline.formats.usage import UsageReader
from trimline.model_summary.model import SummaryFailed
from trimline.model_summary.writer import Access
from trimline.server import outgoing
from trimline.server.connections import Connections
from trimline.server.exchange import Exchange
from trimline.telemetry.metrics import Metrics
from trimline.text import exact_json
from trimline.text.tokens import ESTIMATE

_MAX_REPLY_BYTES = 2**20


class SummaryCalls:
    """The calls go to `summary_upstream` if one is configured, and otherwise to the request's own upstream."""

    def __init__(self, exchange: Exchange, model: str, connections: Connections, metrics: Metrics) -> None:
        self._exchange = exchange
        self._model = model
        self._connections = connections
        self._metrics = metrics
        self._separate = exchange.config.summary_upstream
        self._api_format = CHAT if self._separate else exchange.client.api_format or CHAT

    def access(self) -> Access:
        """Return what the engine needs to make the calls. A summary is shared only by one team and credential."""
        exchange, separate = self._exchange, self._separate
        client = exchange.client
        # This is a part of a stored summary's key, so it cannot change. Gemini takes its API key in the query.
        scope = (
            exchange.record.team,
            sorted(client.keys),
            client.query,
            exchange.upstream.url,
            separate and separate.url,
        )
        digest = hashlib.sha256(ascii(scope).encode()).digest()
        return Access(digest, exchange.config.store, self._send, self._count, self._api_format, own_way=not separate)

    async def _send(self, body: dict[str, Any]) -> tuple[int, bytes]:
        exchange, separate = self._exchange, self._separate
        if separate and separate.has_provider_key and not exchange.caller.has_team_key:
            raise SummaryFailed("needs_team_key")
        request = outgoing.summary_call(exchange.client, exchange.upstream, separate, self._model, body)
        response = await self._connections.send(separate or exchange.upstream, request)
        reply = b""
        try:
            async for chunk in response.aiter_bytes():
                reply += chunk
                if len(reply) > _MAX_REPLY_BYTES:
                    raise SummaryFailed("too_long")
        finally:
            await response.aclose()

        if response.is_success:
            reader = UsageReader(self._api_format.answers, is_events=False)
            reader.feed(reply)
            exchange.summary_calls.append((self._model, reader.usage() or _estimated_usage(body, reply)))
        return response.status_code, reply

    def _count(self, result: str) -> None:
        self._metrics.count_summary_call(self._exchange.record, result)


def _estimated_usage(body: dict[str, Any], reply: bytes) -> Usage:
    return Usage(ESTIMATE.count(exact_json.dumps(body)), 0, ESTIMATE.count(reply.decode("utf-8", "replace")))
