"""Adds a team's requests to a private JSON Lines file that `trimline replay` and `trimline explain` read."""

import contextlib
import os
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from trimline.config.schema import Policy, Recording
from trimline.formats import CHAT, ApiFormat
from trimline.formats.body import POLICY_VERSION, REFUSED, SINGLE_REQUEST, Body
from trimline.telemetry.backlog import Backlog
from trimline.telemetry.log import Log
from trimline.telemetry.metrics import Metrics
from trimline.telemetry.record import RequestRecord
from trimline.text import exact_json

_MAX_WAITING_BYTES = 16 * 2**20
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")  # In valid JSON, a raw line break is only ever white space.


class RecordedRequest(NamedTuple):
    recording: Recording
    api_format: ApiFormat
    received: bytes
    forwarded: bytes  # If nothing changed, this is the same object as `received`.
    metadata: dict[str, object]

    @property
    def size(self) -> int:
        return len(self.received) + (0 if self.forwarded is self.received else len(self.forwarded))


def metadata_of(
    record: RequestRecord, recording: Recording, policy: Policy, api_format: ApiFormat, betas: Sequence[str]
) -> dict[str, object]:
    """Return the fields that a recorded line has besides those of the request."""
    metadata: dict[str, object] = {
        SINGLE_REQUEST: True,
        "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
        "id": record.id,
        "team": record.team if recording.names_team else None,
        "policy": record.policy,
        POLICY_VERSION: policy.digest.hex()[:12],
        "outcome": record.outcome,
        "reasons": list(record.reasons),
    }
    if api_format is not CHAT:
        metadata["api"] = api_format.name
    if betas:
        metadata["betas"] = list(betas)
    return metadata


def answer_fields(record: RequestRecord) -> dict[str, object]:
    """Return the fields that are added once the answer has ended."""
    if not record.is_answered:
        return {REFUSED: record.status}
    return {"usage": record.reported_tokens()} if record.usage and not record.is_mock else {}


def recorded_fields(body: Body, api_format: ApiFormat) -> dict[str, bytes]:
    """Return those of a request's fields that are recorded, apart from its history."""
    fields = {name: raw for name, raw in body.fields.items() if api_format.is_recorded(name)}
    return fields | {name: exact_json.encode(value) for name, value in api_format.routing(body.fields).items()}


class Recorder:
    def __init__(self, log: Log, metrics: Metrics) -> None:
        self._log = log
        self._metrics = metrics
        self._backlog: Backlog[RecordedRequest] = Backlog(self._write, _MAX_WAITING_BYTES)
        self._problems: dict[str, str] = {}  # the latest for each path, so that each is logged once
        self._open: dict[str, RecordedRequest] = {}  # by request id, until the answer ends
        self._open_bytes = 0

    def begin(self, request_id: str, request: RecordedRequest) -> None:
        """Hold the request until its answer's usage is known, or write it now if too many are being held."""
        if self._open_bytes + request.size > _MAX_WAITING_BYTES:
            self._add(request)
        else:
            self._open[request_id] = request
            self._open_bytes += request.size

    def finish(self, record: RequestRecord) -> None:
        if request := self._open.pop(record.id, None):
            self._open_bytes -= request.size
            request.metadata.update(answer_fields(record))
            self._add(request)

    def close(self) -> None:
        while self._open:
            self._add(self._open.popitem()[1])
        self._backlog.close()

    def _add(self, request: RecordedRequest) -> None:
        if not self._backlog.add(request, request.size):
            self._metrics.dropped.labels("recording").inc()

    def _write(self, batch: list[RecordedRequest]) -> None:
        for request in batch:
            path = request.recording.path
            event, problem = _try_to_record(request)
            if problem:
                self._metrics.dropped.labels("recording").inc()
                if self._problems.get(path) != problem:
                    self._log.event(event, path=path, cause=problem)
            self._problems[path] = problem


def _try_to_record(request: RecordedRequest) -> tuple[str, str]:
    """Write the request. If that fails, return the event to log and its cause, and otherwise two empty strings."""
    try:
        if _append(request.recording, _line(request)):
            return "", ""
    except OSError as error:
        return "recording_stopped", error.strerror or "cannot write"
    if request.recording.rotate:
        return "recording_skipped", "a request is larger than half of max_size"
    return "recording_stopped", "the file has reached max_size"


def _line(request: RecordedRequest) -> bytes:
    api_format = request.api_format
    body = api_format.split(request.received)
    fields = {name: exact_json.encode(value) for name, value in request.metadata.items()}
    fields |= recorded_fields(body, api_format)
    fields[api_format.history_field] = body.history
    if request.forwarded is not request.received:
        fields["forwarded"] = api_format.split(request.forwarded).history
    members = b",".join(b'"%b":%b' % (name.encode(), raw) for name, raw in fields.items())
    return b"{%b}\n" % members.translate(_ONE_LINE)


def _append(recording: Recording, line: bytes) -> bool:
    """Append the line and return whether it fitted. The file is opened anew each time, so users may move it away."""
    path = Path(recording.path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    max_bytes = recording.max_size // 2 if recording.rotate else recording.max_size
    if len(line) > max_bytes:
        return False
    with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        _lock(file.fileno())
        status = os.fstat(file.fileno())
        if status.st_size + len(line) <= max_bytes:
            try:
                rest = memoryview(line)
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                with contextlib.suppress(OSError):  # Otherwise the next line would be joined to this fragment.
                    file.truncate(status.st_size)
                raise
            return True
        if not recording.rotate:
            return False
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(status, path.stat()):  # Otherwise another worker has just rotated it.
                path.replace(f"{path}.1")
    return _append(recording, line)


def _lock(descriptor: int) -> None:
    """Keep other workers from writing until the file is closed."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)
