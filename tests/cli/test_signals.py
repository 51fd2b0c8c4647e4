"""How commands take Ctrl-C and other signals. Each test has a terminal and a process group of its own."""

import asyncio
import contextlib
import json
import os
import shlex
import signal
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.servers import eventually, need

pty = pytest.importorskip("pty")

TRIMLINE = [sys.executable, "-m", "trimline"]
LOOPBACK = {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}
TAKE_THE_TERMINAL = """
import fcntl, os, signal, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
    signal.signal(number, signal.SIG_DFL)
os.execv(sys.argv[1], sys.argv[1:])
"""
# This prints each signal's name. It asks the proxy first, which answers only when `run` has dealt with the signal too.
REPORTER = """
import os, signal, urllib.request
def report(word):
    urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"].partition("/t/")[0] + "/healthz").close()
    print(word, flush=True)
received, wakeup = os.pipe()
os.set_blocking(wakeup, False)
signal.set_wakeup_fd(wakeup)
for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1):
    signal.signal(number, lambda *_: None)
report(os.getppid())
while (number := os.read(received, 1)[0]) != signal.SIGTERM:
    report(signal.Signals(number).name)
"""
SLEEPER = "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL); print('ready', flush=True); signal.pause()"


def run_python(code):
    return shlex.join([*TRIMLINE, "run", "--", sys.executable, "-c", code])


class Shell:
    """A bash script in the foreground of a terminal, with its output in pipes."""

    def __init__(self, process, keyboard):
        self.process, self.keyboard = process, keyboard

    def press(self, key):
        os.write(self.keyboard, key)

    async def line(self):
        return (await asyncio.wait_for(self.process.stdout.readline(), 60)).decode().strip()

    async def rest(self):
        out, err = await asyncio.wait_for(self.process.communicate(), 60)
        return out.decode(), err.decode()


@pytest.fixture
async def shell(tmp_path):
    keyboard, terminal = pty.openpty()
    started = []

    async def shell(script):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", TAKE_THE_TERMINAL, need("bash"), "-c", script),
            stdin=terminal,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            cwd=tmp_path,
            env=os.environ | LOOPBACK | {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)},
            start_new_session=True,
        )
        started.append(process)
        return Shell(process, keyboard)

    yield shell
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            if process.returncode is None:
                os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
    os.close(keyboard)
    os.close(terminal)


@pytest.mark.parametrize(
    "script",
    [
        "exec {}",
        "exec {} </dev/null",
        "trap : INT QUIT; echo | {}",
        "trap '' INT QUIT; {} & wait",
    ],
)
async def test_each_interrupt_reaches_the_command_once_and_the_proxy_stays_up(shell, script):
    bash = await shell(script.format(run_python(REPORTER)))
    run = int(await bash.line())
    for send, name in [
        (lambda: bash.press(b"\x03"), "SIGINT"),
        (lambda: os.kill(run, signal.SIGINT), "SIGINT"),
        (lambda: os.killpg(bash.process.pid, signal.SIGINT), "SIGINT"),
        (lambda: bash.press(b"\x1c"), "SIGQUIT"),
        (lambda: bash.press(b"\x03"), "SIGINT"),
    ]:
        send()
        assert await bash.line() == name
        os.kill(run, signal.SIGUSR1)  # a second copy of the interrupt would arrive before this
        assert await bash.line() == "SIGUSR1"
    os.kill(run, signal.SIGTERM)
    assert (await bash.rest())[0] == "" and bash.process.returncode == 0


async def test_ctrl_c_reaches_a_command_that_has_left_the_process_group(shell):
    leave = "import os, signal; os.setpgid(0, 0); signal.alarm(90)"  # the alarm ends it if the test fails
    bash = await shell(f"exec {run_python(leave + REPORTER)}")
    run = int(await bash.line())
    bash.press(b"\x03")
    assert await bash.line() == "SIGINT"
    os.kill(run, signal.SIGTERM)
    assert (await bash.rest())[0] == ""


async def test_the_command_inherits_an_ignored_signal(shell):
    code = "import signal; print(signal.getsignal(signal.SIGHUP).name)"
    bash = await shell(f"trap '' HUP; {run_python(code)}")
    assert (await bash.rest())[0] == "SIG_IGN\n"


async def test_ctrl_c_stops_a_loop_around_run_after_the_last_line(shell):
    bash = await shell(f"for i in 1 2; do {run_python(SLEEPER)}; echo went on; exit; done")
    assert await bash.line() == "ready"
    bash.press(b"\x03")
    out, err = await bash.rest()
    assert (out, bash.process.returncode) == ("", -signal.SIGINT)
    assert err.startswith("Trimline: no request came through") and "Traceback" not in err


async def test_ctrl_c_stops_a_loop_around_another_command(shell, tmp_path):
    os.mkfifo(tmp_path / "request.json")
    bash = await shell(f"for i in 1 2; do {shlex.join(TRIMLINE)} explain request.json; echo went on; exit; done")

    def writer():
        with contextlib.suppress(OSError):  # until the command has opened it
            return os.open(tmp_path / "request.json", os.O_WRONLY | os.O_NONBLOCK)

    descriptor = await eventually(writer, 60)
    os.killpg(bash.process.pid, signal.SIGINT)
    os.close(descriptor)
    assert await bash.rest() == ("", "") and bash.process.returncode == -signal.SIGINT


@pytest.mark.parametrize("killed", ["run", "the group"])
async def test_a_killed_run_leaves_no_copy_of_the_settings(shell, tmp_path, killed):
    settings = {"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9/own", "TOKEN": "top-secret"}}
    (tmp_path / "mine.json").write_text(json.dumps(settings))
    (tmp_path / "claude").write_text('#!/bin/sh\necho "$2"\nread -r line')
    (tmp_path / "claude").chmod(0o700)
    bash = await shell(f"exec {shlex.join(TRIMLINE)} run -- ./claude --settings mine.json")
    copy = Path(await bash.line())
    assert "top-secret" in copy.read_text() and copy.is_relative_to(tmp_path)
    assert not any("top-secret" in str(child.cmdline()) for child in psutil.Process(bash.process.pid).children())

    send = os.kill if killed == "run" else os.killpg
    send(bash.process.pid, signal.SIGKILL)
    await eventually(lambda: not copy.parent.exists())
