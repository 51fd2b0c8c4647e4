"""Records requests into the store, or into memory for the `echo` upstream. No request waits for this."""

import asyncio
import contextlib
import functools
import sys
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from trimline.config.schema import Config, Recording
from trimline.engine.report import Report
from trimline.formats.answers import Said
from trimline.formats.message import Message, answered_requests
from trimline.storage.recordings import InSqlite, RecordingBackend, open_recordings
from trimline.storage.store import Guard, PerStore, StoreUnavailable
from trimline.telemetry.archive import Entry, Nodes, compressed, entry_nodes, layout_nodes
from trimline.telemetry.log import Log
from trimline.telemetry.metrics import Metrics
from trimline.telemetry.record import RequestRecord
from trimline.telemetry.recording import RecordedRequest, answer_fields

IN_MEMORY = Recording(keep=3600, max_size=2**23)  # for the `echo` upstream

_INTERVAL_SECONDS = 0.2
_SWEEPING_INTERVAL_SECONDS = 60
_TIMEOUT_SECONDS = 10
_MAX_WAITING_BYTES = 2**26
_MAX_BATCH_LENGTH = 100
_MAX_USER_CHARS = 300
_ENTRY_BYTES = 1000  # of memory, besides the answer


class _Job(NamedTuple):
    team: str
    recording: Recording
    size: int
    nodes: Callable[[], Nodes]  # It is slow, and runs on a thread.


class Archiver:
    def __init__(self, config: Callable[[], Config], log: Log, metrics: Metrics) -> None:
        self.memory = InSqlite(None)
        self.stored = PerStore(lambda: config().store, open_recordings)
        self._config, self._log, self._dropped = config, log, metrics.dropped.labels("recording")
        self._guard = Guard("Recording into the store", _TIMEOUT_SECONDS)
        self._open: dict[str, list[tuple[Recording, Entry]]] = {}  # by request id, until the answer has been priced
        self._answers: dict[str, Sequence[Said]] = {}
        self._jobs: list[_Job] = []
        self._waiting_bytes = 0
        self._writing = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def begin(self, record: RequestRecord, request: RecordedRequest, report: Report) -> None:
        """Queue a request's messages, so that a long answer does not keep them in memory."""
        if len(request.received) > request.recording.max_size // 2:  # It might push out everything else.
            self._log.event("recording_skipped", team=record.team, cause="a request is larger than half of max_size")
            self._dropped.inc()
            return
        now, messages = time.time(), report.before
        entry: Entry = request.metadata | {
            "at": now,
            "model": record.model,
            "user": report.user[:_MAX_USER_CHARS],
            "tokens_before": record.tokens_before,
            "tokens_after": record.tokens_after,
            "end": _end_of(messages, len(messages)),
            "previous_end": _end_of(messages, next(answered_requests(messages), 0)),
        }
        bodies = (request.received, request.forwarded)
        nodes = functools.partial(layout_nodes, record.id, now, *bodies, report, request.api_format)
        if self._queue(_Job(record.team, request.recording, request.size, nodes)):
            self._open.setdefault(record.id, []).append((request.recording, entry))

    def note_answer(self, request_id: str, answer: Sequence[Said]) -> None:
        if request_id in self._open:
            self._answers[request_id] = answer

    def finish(self, record: RequestRecord) -> None:
        """Queue the entry of a request that has ended and been priced."""
        answer = self._answers.pop(record.id, ())
        for recording, entry in self._open.pop(record.id, ()):
            entry |= answer_fields(record) | {"status": record.status, "error": record.error, "reasons": record.reasons}
            if record.cache_miss and record.cost:
                entry |= {"cache_miss": record.cache_miss, "missed_usd": round(record.cost.missed_usd, 8)}
            size = _ENTRY_BYTES + sum([len(said.text) for said in answer])
            self._queue(_Job(record.team, recording, size, functools.partial(entry_nodes, entry, answer)))

    async def flush(self) -> None:
        """Write what is waiting. If the store is failing, its part stays for the next try."""
        async with self._writing:
            jobs, self._jobs = self._jobs, []
            batches: dict[tuple[str, Recording], list[_Job]] = {}
            for job in jobs:
                batches.setdefault((job.team, job.recording), []).append(job)
            unwritten = []
            for batch in batches.values():
                with contextlib.suppress(StoreUnavailable):
                    while batch:
                        await self._write(batch[:_MAX_BATCH_LENGTH])
                        self._waiting_bytes -= sum([job.size for job in batch[:_MAX_BATCH_LENGTH]])
                        del batch[:_MAX_BATCH_LENGTH]
                unwritten += batch
            self._jobs[:0] = unwritten

    async def sweep_for_ever(self) -> None:
        """Delete expired requests, also of the teams that are idle or no longer record."""
        while True:
            with contextlib.suppress(Exception):  # The ledger reports a failing store.
                for backend in (self.memory, self.stored.current):
                    await self._sweep(backend)
            await asyncio.sleep(_SWEEPING_INTERVAL_SECONDS)

    async def close(self) -> None:
        await self.flush()
        if self._task:
            self._task.cancel()
        await self.memory.close()
        await self.stored.close()

    async def _sweep(self, backend: RecordingBackend) -> None:
        for name, keep in (await backend.teams()).items():
            team = None if backend is self.memory else self._config().teams.get(name)
            recording = (
                team.record if team and team.record and team.record.keep else Recording(keep, max_size=sys.maxsize)
            )
            while await backend.add(name, [], recording.keep, recording.max_size):
                pass

    def _queue(self, job: _Job) -> bool:
        if self._waiting_bytes > _MAX_WAITING_BYTES:
            self._dropped.inc()
            return False
        self._jobs.append(job)
        self._waiting_bytes += job.size
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._flush_while_needed())
        return True

    async def _flush_while_needed(self) -> None:
        while self._jobs:
            await asyncio.sleep(_INTERVAL_SECONDS)
            await self.flush()

    async def _write(self, jobs: list[_Job]) -> None:
        team, recording = jobs[0][:2]

        async def write(backend: RecordingBackend) -> None:
            nodes = await asyncio.to_thread(self._nodes_of, jobs)
            new = {key for key, node in nodes.items() if node.time is not None}
            level = list(new)
            while wanted := {child for key in level for child in nodes[key].children if child in nodes} - new:
                level = await backend.missing(team, list(wanted))
                new.update(level)
            added = await asyncio.to_thread(compressed, [node for key, node in nodes.items() if key in new])
            while await backend.add(team, added, recording.keep, recording.max_size):
                added = []

        if recording is IN_MEMORY:
            await write(self.memory)
        else:
            await self._guard.run(lambda: write(self.stored.current))

    def _nodes_of(self, jobs: list[_Job]) -> Nodes:
        nodes: Nodes = {}
        for job in jobs:
            try:
                nodes |= job.nodes()
            except Exception:  # One request that cannot be stored must not hold up the others.
                self._dropped.inc()
        return nodes


def _end_of(messages: Sequence[Message], length: int) -> int:
    """Return a hash of the last two of so many messages, by which a request finds the one before it."""
    return length and hash(tuple([message.fingerprint for message in messages[max(length - 2, 0) : length]])) % 2**48
