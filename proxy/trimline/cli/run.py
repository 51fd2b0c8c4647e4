"""`trimline run`: serves on a free loopback port for as long as one command runs."""

import argparse
import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import Iterator

import uvicorn
from starlette.types import ASGIApp

from trimline.cli.terminal import Failure, complain
from trimline.policy.kinds import upstream_url
from trimline.server import run as server
from trimline.server.app import build_app
from trimline.server.exchange import Exchange
from trimline.server.reload import Source
from trimline.text.vocabularies import available_vocabularies, load_tokenizers
from trimline.wire.addresses import PROVIDERS

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_NOT_FOUND, _NOT_RUN = 127, 126  # as a shell has them


class _Tally:
    def __init__(self) -> None:
        self.requests = self.before = self.after = self.estimated = self.unpriced = 0
        self.cost = self.saved = self.would_save = 0.0

    def add(self, exchange: Exchange) -> None:
        if (money := exchange.money) and (report := exchange.report):
            self.requests += 1
            self.before += report.tokens_before
            self.after += report.tokens_after if report.outcome == "rewritten" else report.tokens_before
            self.estimated += money.estimated
            self.unpriced += money.unpriced
            self.cost += money.prompt_usd
            self.saved += money.saved_usd
            self.would_save += money.would_save_usd

    def __str__(self) -> str:
        if not self.requests:
            return "Trimline: no request came through."
        words = [f"Trimline: {self.requests:,} requests, {self.after:,} of {self.before:,} prompt tokens sent."]
        if self.unpriced < self.requests:
            words.append(
                f"Prompts cost ${self.cost:,.4f}; {'saved' if self.saved >= 0 else 'lost'} ${abs(self.saved):,.4f}."
            )
        if self.would_save:
            words.append(f"Enforcing would {'save' if self.would_save > 0 else 'lose'} ${abs(self.would_save):,.4f}.")
        words += [f"{self.estimated:,} stated no usage, and are estimated."] if self.estimated else []
        words += [f"{self.unpriced:,} have no known price."] if self.unpriced else []
        return " ".join(words)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the command's."""
        yield


def run(options: argparse.Namespace) -> int:
    if not (command := options.program[1:] if options.program[:1] == ["--"] else options.program):
        raise Failure("Name the command to run, as in: trimline run -- python agent.py")
    routes = []
    for name, variable, url, _ in PROVIDERS:
        try:
            routes.append((name, upstream_url(options.upstream or os.environ.get(variable) or url)))
        except ValueError as error:
            raise Failure(f"{'--upstream' if options.upstream else variable}: expected {error}") from None
    try:
        log = os.open(options.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    except OSError as error:
        raise Failure(f"{options.log}: cannot write the log: {error.strerror}") from None
    source, tally = Source(options.config, options.preset, routes=tuple(routes)), _Tally()
    app = build_app(source, load_tokenizers(available_vocabularies()), log_to=log, observers=[tally.add])
    status = asyncio.run(_beside(app, server.listen("127.0.0.1", 0), command))
    complain(str(tally))
    return status


async def _beside(app: ASGIApp, listener: socket.socket, command: list[str]) -> int:
    proxy = _Server(server.configured(lambda: app, workers=1, grace=1, log_level="critical"))
    serving = asyncio.create_task(proxy.serve([listener]))
    try:
        child = await asyncio.create_subprocess_exec(*command, env=_environment(listener.getsockname()[1]))
        for number in [getattr(signal, name) for name in _PASSED_ON] if os.name == "posix" else ():
            asyncio.get_running_loop().add_signal_handler(number, _pass_on, child, number)
        status = await child.wait()
        return status if status >= 0 else 128 - status
    except OSError as error:
        complain(f"{command[0]}: cannot run it: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _NOT_RUN
    finally:
        proxy.should_exit = True
        await serving


def _environment(port: int) -> dict[str, str]:
    urls = {each.variable: f"http://127.0.0.1:{port}/t/{each.name}{each.ending}" for each in PROVIDERS}
    exempt = ",".join(filter(None, [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1"]))
    return {**os.environ, **urls, "NO_PROXY": exempt, "no_proxy": exempt}


def _pass_on(child: asyncio.subprocess.Process, number: int) -> None:
    with contextlib.suppress(OSError):
        if number in (signal.SIGINT, signal.SIGQUIT) and os.tcgetpgrp(0) == os.getpgrp():
            return  # the terminal has sent it to the command too
    with contextlib.suppress(ProcessLookupError):
        child.send_signal(number)
