"""`trimline run`: serves on a free loopback port for as long as one command runs."""

import argparse
import asyncio
import contextlib
import os
import signal
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from trimline.advice import refusal_warnings
from trimline.cli import clients
from trimline.cli.clients.launch import Launch
from trimline.cli.inputs import url_in
from trimline.cli.tally import Tally
from trimline.cli.terminal import Failure, complain
from trimline.policy.files import read_files
from trimline.server import run as server
from trimline.server.app import build_app
from trimline.server.reload import Source
from trimline.text.vocabularies import available_vocabularies, load_tokenizers

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_NOT_FOUND, _NOT_RUN = 127, 126  # as a shell has them


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's."""
        yield


def run(options: argparse.Namespace) -> int:
    if not (command := options.program[1:] if options.program[:1] == ["--"] else options.program):
        raise Failure("Name the command to run, as in: trimline run -- python agent.py")
    upstream = url_in(options.upstream)
    try:
        log = os.open(options.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError as error:
        raise Failure(f"{options.log}: cannot write the log: {error.strerror}") from None
    with server.listen("127.0.0.1", 0) as listener, tempfile.TemporaryDirectory(prefix="trimline-") as folder:
        launch, tally = Launch(command, dict(os.environ), listener.getsockname()[1], Path(folder), upstream), Tally()
        clients.route(launch, options.skip_server_managed_settings)
        source = Source(options.config, options.preset, routes=tuple(launch.routes.items()), record=options.record)
        for warning in refusal_warnings(source.parse(read_files(source.path))):
            complain(f"warning: {warning}")
        app = build_app(source, load_tokenizers(available_vocabularies()), log_to=log, observers=[tally.add])
        status = asyncio.run(_beside(app, listener, launch))
    if status not in (_NOT_FOUND, _NOT_RUN) or tally.requests:
        complain(tally.line(launch.unrouted))
    return status


async def _beside(app: ASGIApp, listener: socket.socket, launch: Launch) -> int:
    proxy = _Server(server.configured(lambda: app, workers=1, grace=1, log_level="critical"))
    serving = asyncio.create_task(proxy.serve([listener]))
    try:
        child = await asyncio.create_subprocess_exec(*launch.command, env=launch.env, close_fds=False)
        for number in [getattr(signal, name) for name in _PASSED_ON] if os.name == "posix" else ():
            asyncio.get_running_loop().add_signal_handler(number, _pass_on, child, number)
        status = await child.wait()
        return status if status >= 0 else 128 - status
    except OSError as error:
        complain(f"{launch.command[0]}: cannot run it: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUN
    finally:
        proxy.should_exit = True
        await serving


def _pass_on(child: asyncio.subprocess.Process, number: int) -> None:
    with contextlib.suppress(OSError):
        if number in (signal.SIGINT, signal.SIGQUIT) and os.tcgetpgrp(0) == os.getpgrp():
            return  # the terminal has sent it to the command too
    with contextlib.suppress(ProcessLookupError):
        child.send_signal(number)
