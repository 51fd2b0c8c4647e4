"""Lets the event loop catch up between the calls that a rewriting thread makes on megabytes of text.

Each such call holds the interpreter lock for some milliseconds, and the loop gives the lock up at every system call.
Without pauses, one pass of the loop would wait for all of those calls in turn.
"""

import time

MAX_INLINE_BYTES = 2**20  # Anything of more bytes than this is handled on a thread.


def yield_gil(size: int) -> None:
    """Pause briefly if `size` bytes are enough to have kept the event loop waiting."""
    if size > MAX_INLINE_BYTES:
        time.sleep(0.003)
