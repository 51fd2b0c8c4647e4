"""Gathers each answered request in memory, and hands the sums to the store about once a second."""

import asyncio
import contextlib
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator, Callable

from trimline.recaps.store import file_beside, locate
from trimline.server.exchange import Exchange
from trimline.server.ledger.figures import figures_of
from trimline.server.ledger.rows import HOUR, Batch, Key, LedgerBackend, Rows, add_to
from trimline.server.ledger.sqlite_ledger import SqliteLedger
from trimline.server.watch.log import Log
from trimline.server.watch.metrics import Metrics

MOST_MODELS = 30  # names that one worker keeps for a team in an hour, since callers choose them
MOST_WAITING = 10_000  # rows
OTHER_MODELS = "(other)"
_LONGEST_NAME = 100
_WORKER_NAME = 8  # characters
_PAUSE = 1.0
_TIMEOUT = 3.0


def open_backend(store: str | None) -> LedgerBackend:
    if isinstance(place := locate(store), str):
        from trimline.server.ledger.redis_ledger import RedisLedger  # slow to import, and few need it

        return RedisLedger(place)
    return SqliteLedger(file_beside(place, "ledger"))


class Ledger:
    def __init__(self, store: Callable[[], str | None], log: Log, metrics: Metrics) -> None:
        self._store, self._log, self._metrics = store, log, metrics
        self._backends: dict[str | None, LedgerBackend] = {}  # a reload may name another store
        self._waiting: Rows = {}
        self._batch = Batch(uuid.uuid4().hex, 0, {})  # has rows until the store confirms them
        self._writing = asyncio.Lock()
        self._flusher: asyncio.Task[None] | None = None
        self._hour = 0
        self._models: dict[str, set[str]] = {}
        self._faults: dict[str, str] = {}
        self._dropped = 0

    def observe(self, exchange: Exchange) -> None:
        if not ((money := exchange.money) and (report := exchange.report)):
            return
        hour = int(time.time() // HOUR)
        key = Key(hour, exchange.team, exchange.policy, self._named(hour, exchange.team, report.model), report.rollout)
        if key not in self._waiting and len(self._waiting) >= MOST_WAITING:
            self._dropped += 1
            self._metrics.dropped.labels("ledger").inc()
            return
        figures = figures_of(money, report, self._batch.writer[:_WORKER_NAME], is_made_up=exchange.is_made_up)
        add_to(self._waiting.setdefault(key, {}), figures)
        if not self._flusher or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush_while_needed())

    async def read(self, hours: range) -> Rows:
        """What the store holds, and what this worker could not yet give it."""
        await self.flush()
        rows: Rows = {}
        async with self._guarded("read"):
            rows = await self._backend().read(hours)
        for key, figures in [*self._batch.rows.items(), *self._waiting.items()] if "write" in self._faults else ():
            if key.hour in hours:
                add_to(rows.setdefault(key, {}), figures)
        return rows

    def health(self) -> dict[str, object]:
        return {"error": next(iter(self._faults.values()), None), "dropped_requests": self._dropped}

    async def flush(self) -> None:
        async with self._guarded("write"), self._writing:
            await self._write_batch()
            if self._waiting:
                self._batch = Batch(self._batch.writer, self._batch.number + 1, self._waiting)
                self._waiting = {}
                await self._write_batch()

    async def close(self) -> None:
        await asyncio.sleep(0)  # the last requests are observed in the loop's next pass
        if self._flusher:
            self._flusher.cancel()
        await self.flush()
        for backend in self._backends.values():
            await backend.close()

    async def _write_batch(self) -> None:
        if self._batch.rows:
            await self._backend().add(self._batch)
            self._batch = self._batch._replace(rows={})

    async def _flush_while_needed(self) -> None:
        while self._waiting or self._batch.rows:
            await asyncio.sleep(_PAUSE)
            await self.flush()

    def _backend(self) -> LedgerBackend:
        if (store := self._store()) not in self._backends:
            self._backends[store] = open_backend(store)
        return self._backends[store]

    def _named(self, hour: int, team: str, model: str) -> str:
        if hour != self._hour:
            self._hour, self._models = hour, {}
        name = model[:_LONGEST_NAME].encode("utf-8", "replace").decode()
        known = self._models.setdefault(team, set())
        if len(known) < MOST_MODELS:
            known.add(name)
        return name if name in known else OTHER_MODELS

    @contextlib.asynccontextmanager
    async def _guarded(self, operation: str) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(_TIMEOUT):
                yield
        except Exception as error:
            if not self._faults:
                self._log.event("ledger_unavailable", cause=_cause(error))
            self._faults[operation] = _cause(error)
        else:
            if self._faults.pop(operation, None) and not self._faults:
                self._log.event("ledger_recovered")


def _cause(error: Exception) -> str:
    """The text of other errors may quote a URL with a password."""
    detail = str(error) if isinstance(error, sqlite3.Error) else error.strerror if isinstance(error, OSError) else None
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__
