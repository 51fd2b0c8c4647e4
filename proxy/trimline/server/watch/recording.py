"""Adds a team's requests to a private JSON Lines file that `trimline replay` reads."""

import os
from pathlib import Path

from trimline.policy.schema import Recording
from trimline.server.watch.backlog import Backlog
from trimline.server.watch.log import Log
from trimline.server.watch.metrics import Metrics
from trimline.wire.body import SINGLE_REQUEST, split
from trimline.wire.dialects import CHAT, Dialect

_MOST_WAITING = 16 * 2**20
_ONE_LINE = bytes.maketrans(b"\r\n", b"  ")  # in valid JSON a raw line break is only ever white space


class Recorder:
    def __init__(self, log: Log, metrics: Metrics) -> None:
        self._log, self._metrics = log, metrics
        self._backlog: Backlog[tuple[Recording, bytes, Dialect]] = Backlog(self._write, _MOST_WAITING)
        self._problems: dict[str, str] = {}

    def add(self, recording: Recording, body: bytes, dialect: Dialect) -> None:
        if not self._backlog.add((recording, body, dialect), len(body)):
            self._metrics.dropped.labels("recording").inc()

    def close(self) -> None:
        self._backlog.close()

    def _write(self, batch: list[tuple[Recording, bytes, Dialect]]) -> None:
        for recording, body, dialect in batch:
            try:
                problem = "" if _append(recording, _line(body, dialect)) else "the file has reached max_size"
            except OSError as error:
                problem = error.strerror or "cannot write"
            if problem:
                self._metrics.dropped.labels("recording").inc()
                if self._problems.get(recording.path) != problem:
                    self._log.event("recording_stopped", path=recording.path, cause=problem)
                    self._problems[recording.path] = problem


def _line(data: bytes, dialect: Dialect) -> bytes:
    """Only the prompt is kept: some gateways take a credential in another field of the body."""
    body = split(data, dialect.history_field)
    fields = {
        SINGLE_REQUEST: b"true",
        **({} if dialect is CHAT else {"api": b'"%b"' % dialect.name.encode()}),
        **{name: raw for name, raw in body.fields.items() if name in dialect.prompt_fields},
    }
    fields[dialect.history_field] = data[body.start : body.end]
    members = b",".join(b'"%b":%b' % (name.encode(), raw) for name, raw in fields.items())
    return b"{%b}\n" % members.translate(_ONE_LINE)


def _append(recording: Recording, line: bytes) -> bool:
    """Opened anew each time, so the file may be moved away. One appending write keeps workers' lines apart."""
    path = Path(recording.path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    try:
        if os.fstat(descriptor).st_size + len(line) > recording.max_size:
            return False
        os.write(descriptor, line)
        return True
    finally:
        os.close(descriptor)
