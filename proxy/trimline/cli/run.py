"""`trimline run`: serves on a free loopback port for as long as one command runs."""

import argparse
import asyncio
import contextlib
import os
import signal
import socket
import subprocess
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

_PASSED_ON: set[signal.Signals] = set()
if os.name == "posix":
    _PASSED_ON = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
# Both scripts wait for the end of their input. The witness fails only if it was sent SIGINT or SIGQUIT before that.
_WITNESS = "trap 'exit 1' INT QUIT; trap '' TERM HUP USR1 USR2 TSTP; read -r line; exit 0"
_CLEANER = 'read -r line; rm -rf -- "$FOLDER"'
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
    with server.listen("127.0.0.1", 0) as listener, _private_folder() as folder:
        launch, tally = Launch(command, dict(os.environ), listener.getsockname()[1], folder, upstream), Tally()
        clients.route(launch, options.skip_server_managed_settings)
        routes = tuple(launch.routes.items())
        source = Source(options.config, options.preset, routes=routes, record=options.record, is_loopback=True)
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
        return await _Command(launch).wait()
    except OSError as error:
        complain(f"{launch.command[0]}: cannot run it: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUN
    finally:
        proxy.should_exit = True
        await serving


class _Command:
    """The running command, to which our signals are passed on.

    It shares our process group, so Ctrl-C reaches it without our help, while a `kill` of our process does not.
    A signal handler cannot tell the two apart. So an idle shell, the witness, waits in the same group: if it got
    the signal too, so did the command.
    """

    def __init__(self, launch: Launch) -> None:
        # A signal that we ignore, as under nohup, is caught only once the command has inherited that.
        ignored = {number for number in _PASSED_ON if signal.getsignal(number) == signal.SIG_IGN}
        self._catch(_PASSED_ON - ignored)
        self._process = subprocess.Popen(launch.command, env=launch.env, close_fds=False)
        self._catch(ignored)
        if os.name != "posix":
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the console sends Ctrl-C to the command too
        self._witness = _start_shell(_WITNESS)

    async def wait(self) -> int:
        """Wait for the command to end, and return its status as a shell reports it."""
        status = await asyncio.to_thread(self._process.wait)
        if self._witness:
            self._witness.communicate()
        return status if status >= 0 else 128 - status

    def _catch(self, numbers: set[signal.Signals]) -> None:
        for number in numbers:
            asyncio.get_running_loop().add_signal_handler(number, self._pass_on, number)

    def _pass_on(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if number not in (signal.SIGINT, signal.SIGQUIT) or not self._has_the_signal_already():
                self._process.send_signal(number)

    def _has_the_signal_already(self) -> bool:
        """Return whether the signal went to a whole group that includes the command. This uses up one witness."""
        witness, self._witness = self._witness, _start_shell(_WITNESS)
        if witness is None:
            return False
        witness.communicate()
        return witness.returncode != 0 and os.getpgid(self._process.pid) == os.getpgrp()


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    """Yield a temporary folder that is removed even if this process or its whole group is killed.

    It may hold a copy of the user's settings. A file without a name would not do, because `npx` and other Node
    launchers do not pass descriptors on.
    """
    with tempfile.TemporaryDirectory(prefix="trimline-") as folder:
        # The path is not an argument, or `pkill -f trimline` would kill this shell too.
        cleaner = _start_shell(_CLEANER, env=os.environ | {"FOLDER": folder}, detached=True)
        with cleaner or contextlib.nullcontext():
            yield Path(folder)


def _start_shell(
    script: str, env: dict[str, str] | None = None, detached: bool = False
) -> subprocess.Popen[bytes] | None:
    """Start a script whose input ends when this process closes it or dies. Return None if there is no shell."""
    try:
        return subprocess.Popen(["/bin/sh", "-c", script], stdin=subprocess.PIPE, env=env, start_new_session=detached)
    except OSError:
        return None
