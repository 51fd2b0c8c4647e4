"""Sums the requests of one worker in memory, and adds the sums to the store about once a second."""

import asyncio
import contextlib
import sqlite3
import time
import uuid
from collections.abc import AsyncIterator, Callable

from trimline.ledger.rows import HOUR, Batch, Key, LedgerBackend, Rows, add_to, figures_of
from trimline.ledger.sqlite import SqliteLedger
from trimline.storage.store import PerStore, file_beside, locate
from trimline.telemetry.log import Log
from trimline.telemetry.metrics import Metrics
from trimline.telemetry.record import RequestRecord

MAX_MODELS = 30  # Callers choose model names, so a worker keeps only this many for a team in an hour.
MAX_WAITING_ROWS = 10_000
_OTHER_MODELS = "(other)"
_FLUSH_INTERVAL_SECONDS = 1.0
_TIMEOUT_SECONDS = 3.0


def open_backend(store: str | None) -> LedgerBackend:
    place = locate(store)
    if isinstance(place, str):
        from trimline.ledger.redis import RedisLedger  # It is slow to import, and few users need it.

        return RedisLedger(place)
    return SqliteLedger(file_beside(place, "ledger"))


class Ledger:
    def __init__(self, store: Callable[[], str | None], log: Log, metrics: Metrics) -> None:
        """`store` returns the current setting, which a reload may change."""
        self.store = store
        self._log = log
        self._metrics = metrics
        self._backends = PerStore(store, open_backend)
        self._waiting: Rows = {}
        self._batch = Batch(uuid.uuid4().hex, 0, {})  # It keeps its rows until the store has confirmed them.
        self._writing = asyncio.Lock()
        self._flusher: asyncio.Task[None] | None = None
        self._hour = 0
        self._models: dict[str, set[str]] = {}  # the names that each team has used in that hour
        self._faults: dict[str, str] = {}  # the cause for each operation that is failing
        self._dropped = 0

    def add(self, record: RequestRecord) -> None:
        """Count the requests that a record stands for."""
        now = time.time()
        figures = figures_of(record, now)
        if not figures:
            return
        hour = int(now // HOUR)
        key = Key(hour, record.team, record.policy, self._model_name(hour, record), record.rollout)
        if key not in self._waiting and len(self._waiting) >= MAX_WAITING_ROWS:
            self._dropped += record.count
            self._metrics.dropped.labels("ledger").inc(record.count)
            return
        add_to(self._waiting.setdefault(key, {}), figures)
        if not self._flusher or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush_while_needed())

    async def read(self, hours: range) -> Rows:
        """Return what the store holds, plus what this worker has been unable to write to it."""
        await self.flush()
        rows: Rows = {}
        async with self._guarded("read"):
            rows = await self._backends.current.read(hours)
        if "write" in self._faults:
            for key, figures in [*self._batch.rows.items(), *self._waiting.items()]:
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
        if self._flusher:
            self._flusher.cancel()
        await self.flush()
        await self._backends.close()

    async def _write_batch(self) -> None:
        if self._batch.rows:
            await self._backends.current.add(self._batch)
            self._batch = self._batch._replace(rows={})

    async def _flush_while_needed(self) -> None:
        while self._waiting or self._batch.rows:
            await asyncio.sleep(_FLUSH_INTERVAL_SECONDS)
            await self.flush()

    def _model_name(self, hour: int, record: RequestRecord) -> str:
        if hour != self._hour:
            self._hour, self._models = hour, {}
        known = self._models.setdefault(record.team, set())
        if len(known) < MAX_MODELS:
            known.add(record.model)
        return record.model if record.model in known else _OTHER_MODELS

    @contextlib.asynccontextmanager
    async def _guarded(self, operation: str) -> AsyncIterator[None]:
        """Bound an operation's time and swallow its errors. Log only the start and the end of an outage."""
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                yield
        except Exception as error:
            if not self._faults:
                self._log.event("ledger_unavailable", cause=_cause(error))
            self._faults[operation] = _cause(error)
        else:
            if self._faults.pop(operation, None) and not self._faults:
                self._log.event("ledger_recovered")


def _cause(error: Exception) -> str:
    """Describe an error. Only SQLite's and the system's texts are quoted, as others may hold a URL with a password."""
    kind = type(error).__name__
    if isinstance(error, sqlite3.Error):
        return f"{kind}: {error}"
    if isinstance(error, OSError) and error.strerror:
        return f"{kind}: {error.strerror}"
    return kind
