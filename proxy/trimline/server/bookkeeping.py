"""Does the work that no caller waits for: pricing requests, and passing their records to the log, metrics and ledger.

The handler only adds a request to a list. The requests are processed together two milliseconds later, by which time a
caller on the same machine has had the processor to read its answer. The busier the worker is, the larger the batches
are, and the less each request costs.

A saving depends on what other workers have sent, so it is counted up to a second later: see `ledger/sharing.py`.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from trimline.engine import Engine
from trimline.engine.report import Report
from trimline.formats.answers import Usage
from trimline.formats.message import checksum_of
from trimline.ledger.cost import cost_of, cost_of_summaries
from trimline.ledger.hints import Hints
from trimline.ledger.ledger import Ledger
from trimline.ledger.losses import loss_causes
from trimline.ledger.misses import Clues, MissFinder, miss_of, with_miss
from trimline.ledger.rollout import cohort_of
from trimline.ledger.sharing import Sharing
from trimline.ledger.versions import CacheHistory, Versions
from trimline.pricing.models import model_named
from trimline.prompt_cache.cache import Candidate
from trimline.server.capabilities import Scope, UpstreamCapabilities
from trimline.server.exchange import Exchange
from trimline.storage.prefixes import Write
from trimline.telemetry.activity import activity_of
from trimline.telemetry.archiver import Archiver
from trimline.telemetry.log import Log
from trimline.telemetry.metrics import Metrics
from trimline.telemetry.record import LIFETIME_IGNORED, Cost, RequestRecord, merge_alike
from trimline.telemetry.recording import RecordedRequest, Recorder

T = TypeVar("T")
Observer = Callable[[RequestRecord], None]  # It is told of each request that has ended, once its cost is known.

_BATCH_SECONDS = 0.002


class _Answered(NamedTuple):
    """A request that is ready to be priced."""

    record: RequestRecord
    versions: Versions
    usage: Usage | None
    summaries: Cost
    gateway_adds_breakpoints: bool
    scope: Scope
    regret: Candidate  # The store has a use of this key whenever a worker regrets that it turned a cache write off.
    clues: Clues | None
    conversation: Candidate | None


class Bookkeeper:
    def __init__(
        self,
        engine: Engine,
        log: Log,
        metrics: Metrics,
        ledger: Ledger,
        archiver: Archiver,
        observers: Sequence[Observer],
    ) -> None:
        self.metrics = metrics
        self.archiver = archiver
        self.hints = Hints(ledger.store)
        self.capabilities = UpstreamCapabilities()
        self.in_flight = 0
        self._engine = engine
        self._log = log
        self._ledger = ledger
        self._recorder = Recorder(log, metrics)
        self._observers = [*observers, archiver.finish]
        self._sharing = Sharing(ledger.store, self._write_late_costs)
        self._history = CacheHistory(self._sharing.publish)
        self._misses = MissFinder(self._sharing.publish, self.hints.note)
        self._answered: list[Exchange] = []
        self._unremembered: list[Exchange] = []  # those of `_answered` whose prefixes the tracker still lacks
        self._ended: list[Exchange] = []
        self._is_scheduled = False
        self._counted_evictions = 0

    def request_began(self) -> None:
        self._remember_prefixes()  # This request may continue one of them.
        self.in_flight += 1
        self.metrics.in_flight.set(self.in_flight)

    def record(self, record: RequestRecord, request: RecordedRequest, report: Report) -> None:
        if request.recording.path:
            self._recorder.begin(record.id, request)
        else:
            self.archiver.begin(record, request, report)

    def answer_began(self, exchange: Exchange) -> None:
        self._answered.append(exchange)
        if exchange.report and exchange.report.plan.prompt:
            self._unremembered.append(exchange)
        self._schedule()

    def request_ended(self, exchange: Exchange) -> None:
        self.in_flight -= 1
        exchange.record.ended = time.perf_counter()
        self._ended.append(exchange)
        self._schedule()

    def flush(self) -> None:
        self._is_scheduled = False
        self._remember_prefixes()
        answered, self._answered = self._answered, []
        ended, self._ended = self._ended, []
        _for_each(answered, self._note_answer)
        _for_each(ended, self._note_end)
        if ended:
            self._write([exchange.record for exchange in ended])
        self.metrics.in_flight.set(self.in_flight)

    async def settle(self) -> None:
        """Price every request that has ended, without waiting any longer for what other workers have sent."""
        self.flush()
        await self._sharing.flush()

    async def close(self) -> None:
        self.flush()
        await self._sharing.close()
        self._recorder.close()
        await self.archiver.close()
        await self.hints.close()

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_later(_BATCH_SECONDS, self.flush)

    def _remember_prefixes(self) -> None:
        if self._unremembered:
            exchanges, self._unremembered = self._unremembered, []
            _for_each(exchanges, self._remember_prefix)

    def _remember_prefix(self, exchange: Exchange) -> None:
        assert exchange.report and exchange.relay
        self.capabilities.note_answer(exchange.scope, exchange.report, exchange.relay.response)

    def _note_answer(self, exchange: Exchange) -> None:
        """Take what is needed from the request's messages, and then let go of them."""
        report, exchange.report = exchange.report, None
        assert report and exchange.client.api_format
        scope, model = exchange.scope, model_named(report.model, exchange.models)
        record, now = exchange.record, time.time()
        record.activity = activity_of(report)
        by_gateway = self.capabilities.gateway_adds_breakpoints(scope, model)
        versions = self._history.note_answer(scope.account, report, model, exchange.sent_at, now, by_gateway=by_gateway)
        exchange.versions = versions
        self._engine.prepare_next_turn(report, exchange.client.api_format)
        if report.rollout:
            record.cohort = cohort_of(report)
            key = hash((scope.account, report.rollout_place.conversation, checksum_of(record.cohort.version)))
            exchange.conversation = self._misses.note_conversation(key, exchange.sent_at)
        exchange.clues = self._misses.note_answer(record.team, report, versions)

    def _note_end(self, exchange: Exchange) -> None:
        """Read the usage. Price the request now, unless its price depends on what other workers have sent."""
        record, versions, scope = exchange.record, exchange.versions, exchange.scope
        if exchange.relay:
            record.usage, record.is_answered = exchange.relay.outcome()
            self.archiver.note_answer(record.id, exchange.relay.said())
        summaries = cost_of_summaries(exchange.summary_calls, exchange.models)
        if not (versions and record.is_answered):
            if exchange.summary_calls:
                record.cost = summaries._replace(unpriced=0)
                record.loss_causes = loss_causes(None, record.cost)
            return

        usage = record.usage if record.usage and record.usage.prompt else None
        self.capabilities.note_usage(scope, versions, usage)
        if usage and versions.was_lifetime_ignored(usage):
            record.reasons = (*record.reasons, LIFETIME_IGNORED)
        by_gateway = self.capabilities.gateway_adds_breakpoints(scope, versions.model)
        regret = Candidate(0, hash((scope.account, versions.model_key)), 0, math.inf)
        clues, conversation = exchange.clues, exchange.conversation
        answered = _Answered(record, versions, usage, summaries, by_gateway, scope, regret, clues, conversation)
        unknown = clues.unknown(versions, usage) if clues else []
        if conversation and conversation.age == math.inf:
            unknown.append(conversation)
        depends_on_others = versions.differ or (versions.sent.previous and not usage)
        if unknown or (depends_on_others and versions.sent.pricing.cache != "none"):
            record.awaits_cost = True
            self._sharing.complete(answered, [*unknown, *versions.unknown(), regret], versions.sent_at)
            self._share_regret(answered)
        else:
            self._add_cost(answered, is_shared=True)

    def _add_cost(self, answered: _Answered, is_shared: bool) -> None:
        record, versions, usage, summaries, by_gateway, *_ = answered
        self._share_regret(answered)
        cost = cost_of(
            versions, usage, self._history, summaries, gateway_adds_breakpoints=by_gateway, is_shared=is_shared
        )
        if answered.clues:
            miss = miss_of(answered.clues, versions, cost, usage)
            record.cache_miss, cost = miss.cause, with_miss(cost, miss, versions, usage)
        if answered.conversation and answered.conversation.age == math.inf:
            cost = cost._replace(conversations=1)
        record.cost, record.loss_causes = cost, loss_causes(versions, cost)

    def _share_regret(self, answered: _Answered) -> None:
        """Resume OpenAI's cache writes if this request missed one, or if another worker's request has."""
        versions, regret = answered.versions, answered.regret
        if not versions.model_key:
            return
        sent_at, lifetime = versions.sent_at, versions.model.pricing.lifetime
        if versions.may_have_missed_a_write:
            regret.age = 0
            self._sharing.publish([Write(regret.key, sent_at, sent_at, lifetime, lifetime)])
        if regret.age <= lifetime:
            self.capabilities.tracker(answered.scope).payoffs.note_regret(versions.model_key, sent_at - regret.age)

    def _write(self, records: list[RequestRecord]) -> None:
        self._log.requests(records)
        _for_each(records, self._recorder.finish)
        self.metrics.time_rewrites(records)
        merged = merge_alike(records)
        for each in merged:
            self.metrics.add(each)
        self._write_costs([record for record in records if not record.awaits_cost], merged)

        evictions = self._engine.cache.evictions
        self.metrics.evictions.inc(evictions - self._counted_evictions)
        self._counted_evictions = evictions

    def _write_late_costs(self, waited: Sequence[_Answered], is_shared: bool) -> None:
        _for_each(waited, lambda answered: self._add_cost(answered, is_shared))
        records = [answered.record for answered in waited]
        self._write_costs(records, merge_alike(records))

    def _write_costs(self, records: list[RequestRecord], merged: list[RequestRecord]) -> None:
        for each in merged:
            self.metrics.add_cost(each)
            self._ledger.add(each)
        for observe in self._observers:
            _for_each(records, observe)


def _for_each(items: Sequence[T], action: Callable[[T], None]) -> None:
    """Apply the action to each item, so that a fault in one request does not cost the records of its whole batch."""
    for item in items:
        try:
            action(item)
        except Exception as error:  # Its text may quote a prompt.
            logging.getLogger(__name__).error("A request could not be fully counted: %s.", type(error).__name__)
