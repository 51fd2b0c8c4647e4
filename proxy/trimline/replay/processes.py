"""Divides a replay's policies among the machine's processors. Each process reads the whole log for its own policies.

The policies do not depend on each other, so the result is the same as from one process.
"""

import multiprocessing
import os
import signal
import sys
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection

from trimline.replay.comparison import Comparison
from trimline.replay.transcript import SortedLog

_MAX_PROCESSES = 4
_MIN_LOG_BYTES = 200_000  # A smaller log is done before other processes would be of use.


def replay_in_parallel(comparisons: Sequence[Comparison], replay: Callable[[bool], None], log: SortedLog) -> None:
    """Call `replay`, which adds the log to the comparisons. It is told whether it runs in the main process."""
    count = 1
    if sys.platform == "linux" and log.size >= _MIN_LOG_BYTES:  # Elsewhere, forking is missing or unsafe.
        count = min(len(os.sched_getaffinity(0)), _MAX_PROCESSES)

    def work(number: int, pipe: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        for comparison in comparisons:
            comparison.take_part(number, count, has_usage=log.has_usage)
        replay(False)
        pipe.send([comparison.own_totals() for comparison in comparisons])

    helpers = []
    for number in range(1, count):
        receiving, sending = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.get_context("fork").Process(target=work, args=(number, sending), daemon=True)
        process.start()
        sending.close()
        helpers.append((process, receiving))
    for comparison in comparisons:
        comparison.take_part(0, count, has_usage=log.has_usage)
    replay(True)
    for process, receiving in helpers:
        for comparison, totals in zip(comparisons, receiving.recv(), strict=True):
            comparison.adopt(totals)
        process.join()
