"""Recovery from a refusal for length: the window to try next, and whether it holds for other requests too."""

from trimline.wire.dialects import Dialect
from trimline.wire.overflow import Overflow

RETRIED, REFUSED = "retried_for_length", "refused_for_length"

_LADDER = sorted(thousands * 1000 * 2**power for thousands in (2, 3) for power in range(12))
_STEPS = 32  # a scaled limit is rounded down to this part of the stated one, so that replicas mostly agree


def reply_limit(data: bytes, dialect: Dialect) -> int:
    return dialect.reply_limit(dialect.split(data).fields)


def next_window(overflow: Overflow, prompt: int, reply: int, *, last_try: bool) -> int:
    """As counted here, reply included, or 0 if none can help.

    `prompt` is our count of what was refused, and `reply` the limit that the request set, if any.
    """
    limit, size = overflow.limit, prompt + reply
    if limit and reply >= limit:
        return 0
    window = limit
    if limit and overflow.prompt:
        step = max(limit // _STEPS, 1)
        window = ((limit - reply) * prompt // overflow.prompt + reply) // step * step
    if not 0 < window < size:
        below = prompt // 2 + reply if last_try else size
        window = max([rung for rung in _LADDER if rung < below], default=0)
    return window


def is_of_the_model(window: int, stated: int, known: int | None, *, is_repeated: bool) -> bool:
    """Whether a window that worked for plain text says something of the model. Tokenizers seldom differ by half."""
    return 2 * window >= (stated or known or 0) or (is_repeated and not stated)
