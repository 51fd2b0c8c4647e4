"""The state of one request while the server handles it."""

import msgspec

from trimline.config.schema import Config, Models, Upstream
from trimline.engine.report import Report
from trimline.ledger.cost import SummaryCall
from trimline.ledger.misses import Clues
from trimline.ledger.versions import Versions
from trimline.prompt_cache.cache import Candidate
from trimline.server.auth import Caller
from trimline.server.capabilities import Scope
from trimline.server.client import Client
from trimline.server.relay import Relay
from trimline.telemetry.record import RequestRecord


class Exchange(msgspec.Struct):
    """One request and its answer. The handler fills in the fields from top to bottom."""

    client: Client
    config: Config  # It stays the same for the whole request, even if the files are reloaded meanwhile.
    record: RequestRecord
    upstream: Upstream
    caller: Caller = Caller(None, False)
    # Only a request with a history has these.
    scope: Scope = Scope(0, 0)
    models: Models = ()  # the prices that apply to it
    summary_calls: list[SummaryCall] = []
    sent_at: float = 0  # by the wall clock
    report: Report | None = None  # It holds the messages, so it is replaced by `versions` once it is answered.
    versions: Versions | None = None
    clues: Clues | None = None
    conversation: Candidate | None = None  # in a rollout, with the time since its previous request
    # The upstream's latest response
    relay: Relay | None = None
