"""Runs `trimline` in a process that is forked with its imports done, which would take a second for each server."""

import multiprocessing
import os
import sys

from trimline.cli.main import main
from trimline.model_table import load_table
from trimline.text.cues import load_lexicon

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "trimline.cli.serve"])
load_table()
load_lexicon()


class Forked:
    """As much of Popen as the tests use."""

    def __init__(self, arguments, folder, env, stdout, stderr):
        self._process = _FORKS.Process(target=_run, args=(arguments, folder, env, stdout, stderr))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def terminate(self):
        self._process.terminate()

    def send_signal(self, number):
        os.kill(self.pid, number)


def _run(arguments, folder, env, stdout, stderr):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in enumerate((stdout, stderr), 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.exit(main(arguments))
