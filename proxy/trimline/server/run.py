"""Runs the application under uvicorn, in one process or several."""

import asyncio
import contextlib
import dataclasses
import functools
import gc
import logging
import math
import multiprocessing
import os
import re
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp
from uvicorn.config import STARTUP_FAILURE
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors.multiprocess import Multiprocess, Process

from trimline.config.files import ConfigFiles
from trimline.server.app import App
from trimline.server.reload import Snapshot, Source
from trimline.text.vocabularies import load_tokenizers

_BACKLOG = 4096
_KEEP_ALIVE_SECONDS = 75  # This is longer than clients and load balancers keep a connection, so they close first.
_MAX_SILENCE_SECONDS = 60  # After this, a worker counts as hung. Starting on a busy machine can take many seconds.
_OFFERS_HTTP2 = re.compile(rb"\r\nupgrade: *h2c", re.IGNORECASE)
# A response is left unfinished on purpose when its upstream breaks, and upgrades are declined on purpose.
_EXPECTED_MESSAGES = ("without completing response", "Unsupported upgrade", "No supported WebSocket")


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(
    listener: socket.socket, source: Source, files: ConfigFiles, vocabularies: list[str], workers: int, grace: float
) -> None:
    """Serve until stopped. All workers start from the same checked `files` and `vocabularies`, and so cut alike."""
    _raise_file_limit()
    if workers == 1:
        uvicorn.Server(configured(functools.partial(_worker, source, vocabularies), workers, grace)).run([listener])
        return
    with tempfile.TemporaryDirectory(prefix="trimline-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        source = dataclasses.replace(source, snapshot=Path(folder, "config"))
        source.keep(Snapshot(files, (), {}))
        _Supervisor(configured(functools.partial(_worker, source, vocabularies), workers, grace), [listener]).run()


class _Protocol(HttpToolsProtocol):
    """uvicorn's fast HTTP parser, except for clients that offer to upgrade to HTTP/2.

    Java's HttpClient makes that offer on every plain-HTTP request. The fast parser then drops the request's body,
    while h11 declines the offer and reads on.
    """

    _has_begun = False

    def data_received(self, data: bytes) -> None:
        if self._has_begun or not _OFFERS_HTTP2.search(data.partition(b"\r\n\r\n")[0]):
            self._has_begun = True
            super().data_received(data)
            return
        self.connections.discard(self)  # This protocol never hears of the close, and a shutdown would wait for it.
        other = H11Protocol(self.config, self.server_state, self.app_state, self.loop)
        other.connection_made(self.transport)
        self.transport.set_protocol(other)
        other.data_received(data)


class _Supervisor(Multiprocess):
    """Replaces workers that die or hang.

    uvicorn's own supervisor waits for each worker's answer. A stalled worker then delays both SIGTERM and the
    replacement of a dead one, and its socket stays open during shutdown.
    """

    def __init__(self, config: uvicorn.Config, sockets: list[socket.socket]) -> None:
        super().__init__(config, sockets)
        self._last_heard: dict[int | None, float] = {}  # by process id

    def keep_subprocess_alive(self) -> None:
        for position, worker in enumerate(self.processes):
            if self.should_exit.is_set():
                return
            if worker.exitcode is not None or self._silence(worker) >= _MAX_SILENCE_SECONDS:
                self._replace(position)

    def _silence(self, worker: Process) -> float:
        """Return the seconds since the worker last answered, or since it was first seen."""
        answered = worker.ping(timeout=0)  # This reads the answer to an earlier ping.
        if answered or worker.pid not in self._last_heard:
            self._last_heard[worker.pid] = time.monotonic()
        return time.monotonic() - self._last_heard[worker.pid]

    def _replace(self, position: int) -> None:
        """Replace a worker. If it could not start, stop Trimline, since the next one would fail in the same way."""
        worker = self.processes[position]
        status = worker.exitcode
        worker.kill()
        worker.join()
        self._last_heard.pop(worker.pid, None)

        log = logging.getLogger("uvicorn.error")
        if status == STARTUP_FAILURE:
            log.error("Worker %s failed to start, so Trimline stops.", worker.pid)
            self.should_exit.set()
            return
        cause = f"was silent for {_MAX_SILENCE_SECONDS} seconds" if status is None else f"ended with status {status}"
        log.warning("Worker %s %s, and is replaced.", worker.pid, cause)
        replacement = Process(self.config, self.sockets)
        replacement.start()
        self.processes[position] = replacement

    def terminate_all(self) -> None:
        for listener in self.sockets:  # While any process holds it, the system accepts connections that nobody reads.
            listener.close()
        super().terminate_all()


def configured(
    factory: Callable[[], ASGIApp], workers: int, grace: float, log_level: str = "warning"
) -> uvicorn.Config:
    return uvicorn.Config(
        factory,
        factory=True,
        workers=workers,
        backlog=_BACKLOG,
        http=_Protocol,
        ws="none",
        lifespan="on",
        log_level=log_level,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_worker_healthcheck=_MAX_SILENCE_SECONDS,
        timeout_graceful_shutdown=math.ceil(grace),
    )


def _worker(source: Source, vocabularies: list[str]) -> ASGIApp:
    app = App(source, load_tokenizers(vocabularies))
    if supervisor := multiprocessing.parent_process():
        threading.Thread(target=_stop_after, args=[supervisor.join], daemon=True).start()
    logging.getLogger("uvicorn.error").addFilter(_is_unexpected)
    # The event loop waits this long for the interpreter, after each system call, while a thread is rewriting.
    sys.setswitchinterval(0.0001)
    gc.freeze()
    gc.set_threshold(10_000, 3, 30)  # Collections are then rare, and each covers few objects.
    return app


def _stop_after(wait: Callable[[], None]) -> None:
    """Stop this worker once its supervisor has ended. It would otherwise hold the port for ever."""
    wait()
    os.kill(os.getpid(), signal.SIGTERM)


def _is_unexpected(record: logging.LogRecord) -> bool:
    cancelled = record.exc_info and record.exc_info[0] is asyncio.CancelledError
    return not cancelled and not any(words in str(record.msg) for words in _EXPECTED_MESSAGES)


def _raise_file_limit() -> None:
    """Raise the limit on open files. Each stream takes two descriptors, and the usual soft limit is 1,024."""
    with contextlib.suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
