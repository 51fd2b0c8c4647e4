"""`trimline run`: serves on a free loopback port for as long as one command runs, and then prints what was saved.

The command must behave as it would without Trimline. It keeps its terminal and its descriptors, gets each signal
exactly once, and its exit status becomes ours.
"""

import argparse
import asyncio
import contextlib
import operator
import os
import signal
import socket
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp

from trimline.advice import policy_file_warnings
from trimline.cli import clients
from trimline.cli.terminal import Failure, complain, failing_with
from trimline.config.files import read_files
from trimline.config.load import upstream_option
from trimline.engine.report import FOR_COMPACTION, IS_COMPACTION
from trimline.server import run as server
from trimline.server.app import App
from trimline.server.reload import Source
from trimline.telemetry.record import Cost, RequestRecord
from trimline.text.display import counted
from trimline.text.vocabularies import available_vocabularies, load_tokenizers

_PASSED_SIGNALS: set[signal.Signals] = set()
if os.name == "posix":
    _PASSED_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2}
# Both scripts wait for the end of their input. The witness fails only if it was sent SIGINT or SIGQUIT before that.
_WITNESS_SCRIPT = "trap 'exit 1' INT QUIT; trap '' TERM HUP USR1 USR2 TSTP; read -r line; exit 0"
_CLEANER_SCRIPT = 'read -r line; rm -rf -- "$FOLDER"'
_NOT_FOUND, _NOT_RUN = 127, 126  # the exit statuses that a shell uses

_HOW_TO_LOOK = "Pass --log FILE to see each request."
_FIXES = {  # by reason code
    "provider_state": "The provider stores the history. Make the client send all of it, without previous_response_id.",
    "invalid_history": "The history has a tool call without a result, or a result without a call. Fix the client.",
    "signed_thinking": "The client forbids dropping stale thinking. Leave prefix_mismatch_behavior unset.",
    "request_over_window": "The request alone does not fit the context window. Set the model's window under models.",
}


class _ServerWithoutSignals(uvicorn.Server):
    """A server that installs no signal handlers, because signals are meant for the command."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield


def run(options: argparse.Namespace) -> int:
    command = options.program[1:] if options.program[:1] == ["--"] else options.program
    if not command:
        raise Failure("Name the command to run, as in: trimline run -- python agent.py")
    upstream = options.upstream and upstream_option(options.upstream)
    with failing_with(f"{options.log}: cannot write the log"):
        log = os.open(options.log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    with server.listen("127.0.0.1", 0) as listener, _private_folder() as folder:
        launch = clients.Launch(command, dict(os.environ), listener.getsockname()[1], folder, upstream)
        clients.route(launch, options.skip_server_managed_settings)
        routes = tuple(launch.routes.items())
        source = Source(options.config, options.preset, routes=routes, record=options.record, is_loopback=True)
        for warning in policy_file_warnings(source.parse(read_files(source.path))):
            complain(f"warning: {warning}")
        totals = _RunTotals()
        app = App(source, load_tokenizers(available_vocabularies()), log_to=log, observers=[totals.add])
        status = asyncio.run(_serve_during_command(app, listener, launch))
    if status not in (_NOT_FOUND, _NOT_RUN) or totals.requests:
        complain(" ".join(["Trimline:", *totals.sentences(launch.unrouted)]))
    return status


async def _serve_during_command(app: ASGIApp, listener: socket.socket, launch: clients.Launch) -> int:
    proxy = _ServerWithoutSignals(server.configured(lambda: app, workers=1, grace=1, log_level="critical"))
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

    def __init__(self, launch: clients.Launch) -> None:
        # A signal that we ignore, as under nohup, is caught only once the command has inherited that.
        ignored = {number for number in _PASSED_SIGNALS if signal.getsignal(number) == signal.SIG_IGN}
        self._catch(_PASSED_SIGNALS - ignored)
        self._process = subprocess.Popen(launch.command, env=launch.env, close_fds=False)
        self._catch(ignored)
        if os.name != "posix":
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # The console sends Ctrl-C to the command too.
        self._witness = _start_shell(_WITNESS_SCRIPT)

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
        witness, self._witness = self._witness, _start_shell(_WITNESS_SCRIPT)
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
        cleaner = _start_shell(_CLEANER_SCRIPT, env=os.environ | {"FOLDER": folder}, detached=True)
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


class _RunTotals:
    """Adds up the requests of a run, for its last line: what was saved, or else why nothing was."""

    def __init__(self) -> None:
        self.requests = 0  # those that were answered
        self._tokens_sent = self._tokens_removed = self._longest = 0
        self._cost = Cost()  # of the answered requests
        self._saved = 0.0  # by all requests
        self._is_mock = False
        self._policy = self._unread_path = self._last_failure = ""
        self._outcomes: set[str] = set()
        self._reasons: Counter[str] = Counter()  # for not rewriting

    def add(self, record: RequestRecord) -> None:
        cost = record.cost
        if cost:
            self._saved += cost.saved_usd
        if not (cost and record.is_answered):
            if record.outcome and record.status >= 400:
                self._last_failure = _describe_failure(record.status, [record.error, *record.reasons])
            elif not record.outcome and record.method == "POST":
                self._unread_path = record.path[:100]
            return
        self.requests += 1
        if record.outcome == "rewritten":
            self._tokens_sent += record.tokens_after
            self._tokens_removed += cost.tokens_removed
        else:
            self._tokens_sent += record.tokens_before
            self._reasons.update(set(record.reasons) - {FOR_COMPACTION, IS_COMPACTION})
        self._is_mock |= record.is_mock
        self._longest = max(self._longest, record.tokens_before)
        self._cost = Cost._make(map(operator.add, self._cost, cost))
        self._policy = record.policy
        self._outcomes.add(record.outcome)

    def sentences(self, unrouted: list[str]) -> Iterator[str]:
        """Yield the sentences of the last line. `unrouted` says which calls may have gone past the proxy."""
        if not self.requests:
            yield self._why_no_request(unrouted)
            return
        cost = self._cost
        yield (
            f"{counted(self.requests, 'request')} went through, with {self._tokens_sent:,} of the original "
            f"{self._tokens_sent + self._tokens_removed:,} prompt tokens."
        )
        if cost.unpriced < self.requests:
            verb = "saved" if self._saved >= 0 else "added"
            yield f"The prompts cost ${cost.prompt_usd:,.4f}, and the policy {verb} ${abs(self._saved):,.4f}."
        if self._is_mock:
            yield "The upstream is echo, so these dollars are not real."
        if cost.would_save_usd:
            verb = "save" if cost.would_save_usd > 0 else "add"
            yield f"Enforcing the policy would {verb} ${abs(cost.would_save_usd):,.4f}."
        if cost.estimated:
            yield f"The cost of {counted(cost.estimated, 'request')} is estimated, because no usage was reported."
        if cost.unpriced:
            yield f"No price is known for {counted(cost.unpriced, 'request')}."
        if self._tokens_removed <= 0:
            yield f"Nothing was trimmed. {self._why_untrimmed()}"

    def _why_no_request(self, unrouted: list[str]) -> str:
        if self._last_failure:
            return f"no request was answered. The last one got {self._last_failure}"
        if self._unread_path:
            return (
                f"nothing was trimmed, because requests went to {self._unread_path}, which is relayed unread. "
                "Make the client use Chat Completions, Responses or Messages."
            )
        advice = " ".join(unrouted) or (
            "If the command called a model, it took its URL from somewhere else. Run claude, codex or opencode "
            "directly instead of through a shell, or point the client at trimline serve."
        )
        return f"no request came through. {advice}"

    def _why_untrimmed(self) -> str:
        for mode in ("shadow", "off"):
            if mode in self._outcomes:
                return f"The policy {self._policy} ran with mode: {mode}. Set mode: enforce."
        if self._reasons:
            reason = self._reasons.most_common(1)[0][0]
            return _FIXES.get(reason, f"The reason code was {reason}. {_HOW_TO_LOOK}")
        if self._policy == "lossless":
            return "The policy lossless never removes text. To trim, pass --preset agent or --preset chat."
        advice = "To trim sooner, pass --preset agent or --preset chat."
        if self._policy in ("agent", "chat"):
            advice = "It trims longer runs, but never attached documents."
        longest = f"The longest history had {counted(self._longest, 'token')}."
        return f"The policy {self._policy} found nothing to trim that would save money. {longest} {advice}"


def _describe_failure(status: int, causes: list[str]) -> str:
    for cause in causes:
        if cause in _FIXES:
            return f"status {status}. {_FIXES[cause]}"
    advice = _HOW_TO_LOOK if status == 400 else "Check the key and the upstream's URL."
    return f"status {' '.join(filter(None, [str(status), *causes]))}. {advice}"
