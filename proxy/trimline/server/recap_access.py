"""How one caller's request may have a model write its recap."""

import functools
import hashlib
from typing import Any

from trimline.policy.schema import Config, Policy
from trimline.policy.teams import Caller
from trimline.recaps.model import RecapFailed
from trimline.recaps.writer import Access
from trimline.server import outgoing
from trimline.server.client import Client, keys_in
from trimline.server.exchange import Exchange
from trimline.server.transports import Transports
from trimline.server.watch.metrics import Metrics
from trimline.text import exact_json
from trimline.text.tokens import ESTIMATE
from trimline.wire.dialects import CHAT
from trimline.wire.dialects.answers import Usage
from trimline.wire.usage import UsageReader

_LONGEST_REPLY = 2**20


def recap_access(
    client: Client,
    caller: Caller,
    config: Config,
    policy: Policy,
    transports: Transports,
    metrics: Metrics,
    exchange: Exchange,
) -> Access:
    upstream, apart = config.upstream_of(caller.team), config.summary_upstream
    dialect = CHAT if apart else client.dialect or CHAT
    team = caller.team.name if caller.team else ""
    model = policy.summary.model or ""

    async def send(body: dict[str, Any]) -> tuple[int, bytes]:
        if apart and apart.lends_credential and not caller.has_team_key:
            raise RecapFailed("needs_team_key")
        response = await transports.send(apart or upstream, outgoing.recap_call(client, upstream, apart, model, body))
        reply = bytearray()
        try:
            async for chunk in response.aiter_bytes():
                reply += chunk
                if len(reply) > _LONGEST_REPLY:
                    raise RecapFailed("too_long")
        finally:
            await response.aclose()
        if response.is_success:
            reader = UsageReader(dialect.answers, is_events=False)
            reader.feed(bytes(reply))
            guess = Usage(ESTIMATE.count(exact_json.dumps(body)), 0, ESTIMATE.count(reply.decode("utf-8", "replace")))
            exchange.summary_calls.append((model, reader.usage() or guess))
        return response.status_code, bytes(reply)

    # The query is part of the credential, since Gemini takes its key there.
    scope = (team, sorted(keys_in(client.headers)), client.query, upstream.url, apart and apart.url)
    on_call = functools.partial(metrics.summary_call, team, policy.name)
    return Access(
        hashlib.sha256(ascii(scope).encode()).digest(), config.store, send, on_call, dialect, own_way=not apart
    )
