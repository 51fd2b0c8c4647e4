"""Does the work that no caller waits for: pricing requests, and passing their records to the log, metrics and ledger.

The handler only adds a request to a list. All requests of one pass of the event loop are then processed together at
the start of the next pass, by which time the loop has sent what the handlers wrote. The busier the worker is, the
larger the batches are, and the less each request costs.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from trimline.engine import Engine
from trimline.ledger.cost import cost_of, cost_of_summaries
from trimline.ledger.history import ConversationTracker
from trimline.ledger.ledger import Ledger
from trimline.ledger.losses import loss_causes
from trimline.server.capabilities import UpstreamCapabilities
from trimline.server.exchange import Exchange
from trimline.telemetry.activity import activity_of
from trimline.telemetry.log import Log
from trimline.telemetry.metrics import Metrics
from trimline.telemetry.record import RequestRecord, merge_alike
from trimline.telemetry.recording import Recorder

T = TypeVar("T")
Observer = Callable[[RequestRecord], None]  # It is told of each request that has ended.


class Bookkeeper:
    def __init__(
        self, engine: Engine, log: Log, metrics: Metrics, ledger: Ledger, observers: Sequence[Observer]
    ) -> None:
        self.metrics = metrics
        self.recorder = Recorder(log, metrics)
        self.capabilities = UpstreamCapabilities()
        self.in_flight = 0
        self._engine = engine
        self._log = log
        self._ledger = ledger
        self._observers = [self.recorder.finish, *observers]
        self._conversations = ConversationTracker()
        self._answered: list[Exchange] = []
        self._ended: list[Exchange] = []
        self._is_scheduled = False
        self._counted_evictions = 0

    def request_began(self) -> None:
        self.in_flight += 1
        self.metrics.in_flight.set(self.in_flight)

    def answer_began(self, exchange: Exchange) -> None:
        self._answered.append(exchange)
        self._schedule()

    def request_ended(self, exchange: Exchange) -> None:
        self.in_flight -= 1
        self._ended.append(exchange)
        self._schedule()

    def flush(self) -> None:
        self._is_scheduled = False
        answered, self._answered = self._answered, []
        ended, self._ended = self._ended, []
        _for_each(answered, self._note_answer)
        _for_each(ended, self._add_usage_and_cost)
        if ended:
            self._write([exchange.record for exchange in ended])
        self.metrics.in_flight.set(self.in_flight)

    def _schedule(self) -> None:
        if not self._is_scheduled:
            self._is_scheduled = True
            asyncio.get_running_loop().call_soon(self.flush)

    def _note_answer(self, exchange: Exchange) -> None:
        """Take what is needed from the request's messages, and then let go of them."""
        report, exchange.report = exchange.report, None
        assert report and exchange.client.api_format
        exchange.record.activity = activity_of(report)
        exchange.prompt = self._conversations.note_answer(exchange.scope.account, report, exchange.sent_at, time.time())
        self._engine.prepare_next_turn(report, exchange.client.api_format)

    def _add_usage_and_cost(self, exchange: Exchange) -> None:
        record, prompt, scope = exchange.record, exchange.prompt, exchange.scope
        if exchange.relay:
            record.usage, record.is_answered = exchange.relay.outcome()
        usage = record.usage

        if prompt and record.is_answered:
            if usage:
                self.capabilities.note_usage(scope, prompt, usage)
                self._conversations.note_usage(scope.account, prompt, usage)
            by_gateway = self.capabilities.gateway_adds_breakpoints(scope, prompt.report, usage)
            record.cost = cost_of(
                prompt, usage, exchange.summary_calls, exchange.models, gateway_adds_breakpoints=by_gateway
            )
        elif exchange.summary_calls:
            record.cost = cost_of_summaries(exchange.summary_calls, exchange.models)._replace(unpriced=0)
        if record.cost:
            record.loss_causes = loss_causes(prompt, record.cost)

    def _write(self, records: list[RequestRecord]) -> None:
        self._log.requests(records)
        self.metrics.time_rewrites(records)
        for merged in merge_alike(records):
            self.metrics.add(merged)
            self._ledger.add(merged)
        for observe in self._observers:
            _for_each(records, observe)

        evictions = self._engine.cache.evictions
        self.metrics.evictions.inc(evictions - self._counted_evictions)
        self._counted_evictions = evictions


def _for_each(items: Sequence[T], action: Callable[[T], None]) -> None:
    """Apply the action to each item, so that a fault in one request does not cost the records of its whole batch."""
    for item in items:
        try:
            action(item)
        except Exception as error:  # Its text may quote a prompt.
            logging.getLogger(__name__).error("A request could not be fully counted: %s.", type(error).__name__)
