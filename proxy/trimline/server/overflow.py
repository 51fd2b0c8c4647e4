"""Recovery from a refusal for length: the window to try next, and the memory of those that worked."""

import time
from collections.abc import Callable
from typing import NamedTuple

from trimline.cache import ByteCache
from trimline.wire.dialects import Dialect
from trimline.wire.overflow import Overflow

RETRIED, REFUSED = "retried_for_length", "refused_for_length"

_LADDER = sorted(thousands * 1000 * 2**power for thousands in (2, 3) for power in range(12))
_STEPS = 32  # a scaled limit is rounded down to this part of the stated one, so that replicas mostly agree
_LIFETIME = 3600.0  # seconds. Use does not renew it, so a window that has been raised is found
_MOST_BYTES, _MOST_MODELS = 2**20, 64  # in all, and in one scope
_MODEL_BYTES = 200


class Guess(NamedTuple):
    window: int  # as counted here, reply included
    general: bool  # it says something of the model, not just of this request


def reply_limit(data: bytes, dialect: Dialect) -> int:
    return dialect.reply_limit(dialect.split(data).fields)


def next_window(overflow: Overflow, prompt: int, reply: int, *, last_try: bool) -> Guess | None:
    """`prompt` is our count of what was refused, and `reply` the limit that the request set, if any."""
    limit, size = overflow.limit, prompt + reply
    if limit and reply >= limit:
        return None
    window = limit
    if limit and overflow.prompt:
        step = max(limit // _STEPS, 1)
        window = ((limit - reply) * prompt // overflow.prompt + reply) // step * step
    if not 0 < window < size:
        below = prompt // 2 + reply if last_try else size
        window = max([rung for rung in _LADDER if rung < below], default=0)
    # Tokenizers seldom differ by half. Attachments do, and they belong to one conversation.
    return Guess(window, general=2 * window >= limit) if window else None


class Scope(NamedTuple):
    team: str
    upstream: str
    deployment: str  # Azure names the model in the path


class LearntWindows:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._scopes = ByteCache(_MOST_BYTES)

    def of(self, scope: Scope) -> dict[str, int]:
        """By model."""
        return {model: window for model, (window, _) in self._current(scope).items()}

    def remember(self, scope: Scope, model: str, window: int) -> None:
        others = [item for item in self._current(scope).items() if item[0] != model]
        models = dict([*others, (model, (window, self._clock() + _LIFETIME))][-_MOST_MODELS:])
        self._scopes.put(scope, models, len(scope.deployment) + sum(len(name) + _MODEL_BYTES for name in models))

    def _current(self, scope: Scope) -> dict[str, tuple[int, float]]:
        now = self._clock()
        return {model: entry for model, entry in (self._scopes.get(scope) or {}).items() if entry[1] > now}
