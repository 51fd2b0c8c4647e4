"""Lets the event loop catch up between the calls that a rewriting thread makes on megabytes of text.

Each such call holds the interpreter for some milliseconds, and the loop gives it up at every system call. Without
pauses, one pass of the loop would wait for all of those calls in turn.
"""

import time

HUGE = 2**20  # bytes. Anything larger is handled on a thread


def yield_gil(size: int) -> None:
    if size > HUGE:
        time.sleep(0.003)
