"""Adds a team's requests to a private JSON Lines file that `trimline replay` and `trimline explain` read."""

import contextlib
import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from trimline.policy.schema import Recording
from trimline.server.exchange import Exchange
from trimline.server.watch.backlog import Backlog
from trimline.server.watch.log import Log
from trimline.server.watch.metrics import Metrics
from trimline.text import exact_json
from trimline.wire.body import POLICY_VERSION, REFUSED, SINGLE_REQUEST
from trimline.wire.dialects import CHAT, Dialect

_MOST_WAITING = 16 * 2**20
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")  # in valid JSON a raw line break is only ever white space


class _Request(NamedTuple):
    recording: Recording
    dialect: Dialect
    about: dict[str, object]
    received: bytes
    forwarded: bytes

    @property
    def size(self) -> int:
        return len(self.received) + (0 if self.forwarded is self.received else len(self.forwarded))


class Recorder:
    def __init__(self, log: Log, metrics: Metrics) -> None:
        self._log, self._metrics = log, metrics
        self._backlog: Backlog[_Request] = Backlog(self._write, _MOST_WAITING)
        self._problems: dict[str, str] = {}
        self._open: dict[str, _Request] = {}  # by id, until their answers end
        self._open_bytes = 0

    def begin(
        self, recording: Recording, exchange: Exchange, dialect: Dialect, received: bytes, forwarded: bytes
    ) -> None:
        """A request waits for its answer's usage, unless too many do."""
        assert exchange.report
        about: dict[str, object] = {
            SINGLE_REQUEST: True,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "id": exchange.id,
            "team": exchange.team if recording.names_team else None,
            "policy": exchange.policy,
            POLICY_VERSION: exchange.policy_version,
            "outcome": exchange.report.outcome,
            "reasons": list(exchange.report.reasons),
            **({} if dialect is CHAT else {"api": dialect.name}),
            **({"betas": list(exchange.betas)} if exchange.betas else {}),
        }
        request = _Request(recording, dialect, about, received, forwarded)
        if self._open_bytes + request.size > _MOST_WAITING:
            self._add(request)
        else:
            self._open[exchange.id] = request
            self._open_bytes += request.size

    def finish(self, exchange: Exchange) -> None:
        if request := self._open.pop(exchange.id, None):
            self._open_bytes -= request.size
            if not exchange.is_answered:
                request.about[REFUSED] = exchange.status
            elif exchange.usage and not exchange.is_made_up:
                request.about["usage"] = exchange.stated_tokens()
            self._add(request)

    def close(self) -> None:
        while self._open:
            self._add(self._open.popitem()[1])
        self._backlog.close()

    def _add(self, request: _Request) -> None:
        if not self._backlog.add(request, request.size):
            self._metrics.dropped.labels("recording").inc()

    def _write(self, batch: list[_Request]) -> None:
        for request in batch:
            path = request.recording.path
            event, problem = _recorded(request)
            if problem:
                self._metrics.dropped.labels("recording").inc()
                if self._problems.get(path) != problem:
                    self._log.event(event, path=path, cause=problem)
            self._problems[path] = problem


def _recorded(request: _Request) -> tuple[str, str]:
    """The event to log and its cause, if it could not be."""
    try:
        if _append(request.recording, _line(request)):
            return "", ""
    except OSError as error:
        return "recording_stopped", error.strerror or "cannot write"
    if request.recording.rotate:
        return "recording_skipped", "a request is larger than half of max_size"
    return "recording_stopped", "the file has reached max_size"


def _line(request: _Request) -> bytes:
    dialect = request.dialect
    body = dialect.split(request.received)
    fields = {name: exact_json.encode(value) for name, value in request.about.items()}
    fields |= {name: raw for name, raw in body.fields.items() if dialect.is_recorded(name)}
    fields |= {name: exact_json.encode(value) for name, value in dialect.routing(body.fields).items()}
    fields[dialect.history_field] = body.history
    if request.forwarded is not request.received:
        fields["forwarded"] = dialect.split(request.forwarded).history
    members = b",".join(b'"%b":%b' % (name.encode(), raw) for name, raw in fields.items())
    return b"{%b}\n" % members.translate(_ONE_LINE)


def _append(recording: Recording, line: bytes) -> bool:
    """Opened anew each time, so the file may be moved away."""
    path = Path(recording.path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    most = recording.max_size // 2 if recording.rotate else recording.max_size
    if len(line) > most:
        return False
    with open(path, "ab", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        _lock(file.fileno())
        status = os.fstat(file.fileno())
        if status.st_size + len(line) <= most:
            try:
                rest = memoryview(line)
                while rest:
                    rest = rest[file.write(rest) :]
            except OSError:
                with contextlib.suppress(OSError):  # or the next line would be glued to this fragment
                    file.truncate(status.st_size)
                raise
            return True
        if not recording.rotate:
            return False
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(status, path.stat()):  # otherwise another worker has just turned it over
                path.replace(f"{path}.1")
    return _append(recording, line)


def _lock(descriptor: int) -> None:
    """Keeps workers apart until the file is closed."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)
