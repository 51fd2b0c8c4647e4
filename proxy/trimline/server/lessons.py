"""What a worker remembers of an upstream for a while, within a bound."""

import time
from collections.abc import Callable, Hashable
from typing import Generic, NamedTuple, TypeVar

from trimline.cache import ByteCache

T = TypeVar("T")

_HOUR = 3600.0  # seconds. Use does not renew a lesson, so an upstream that has changed is found
_MOST_BYTES, _MOST_MODELS = 2**20, 64  # of one kind of lesson, and in one scope
_MODEL_BYTES = 200
_MAX_REFUSALS_IN_A_ROW = 3


class Scope(NamedTuple):
    team: str
    upstream: str
    deployment: str  # Azure names the model in the path
    has_long_window: bool = False  # the caller asks for it by a header
    credential: int = 0  # a hash of it. One key's errors say nothing of another key

    @property
    def for_any_key(self) -> "Scope":
        """The scope of what the provider has cached, which the keys of one account share."""
        return self._replace(credential=0)


class Lessons(Generic[T]):
    """Of one kind, each for a scope and a model."""

    def __init__(self, clock: Callable[[], float] = time.monotonic, lifetime: float = _HOUR) -> None:
        self._clock, self._lifetime = clock, lifetime
        self._scopes = ByteCache(_MOST_BYTES)

    def of(self, scope: Hashable) -> dict[str, T]:
        """By model."""
        if not self._scopes.size:  # as on nearly every request
            return {}
        return {model: lesson for model, (lesson, _) in self._current(scope).items()}

    def remember(self, scope: Hashable, model: str, lesson: T) -> None:
        others = [item for item in self._current(scope).items() if item[0] != model]
        models = dict([*others, (model, (lesson, self._clock() + self._lifetime))][-_MOST_MODELS:])
        self._scopes.put(scope, models, len(str(scope)) + sum(len(name) + _MODEL_BYTES for name in models))

    def _current(self, scope: Hashable) -> dict[str, tuple[T, float]]:
        now = self._clock()
        return {model: entry for model, entry in (self._scopes.get(scope) or {}).items() if entry[1] > now}


class Addition:
    """Tracks whether upstreams accept one thing that Trimline adds to requests, such as cache breakpoints."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._refusals_left: Lessons[int] = Lessons(clock)

    def refusing(self, scope: Scope) -> set[str]:
        """Return the models that no longer get it."""
        return {model for model, left in self._refusals_left.of(scope).items() if not left}

    def is_accepted(self, scope: Scope, model: str) -> bool:
        """Return whether a request with it has lately worked."""
        return bool(self._refusals_left.of(scope).get(model))

    def note_accepted(self, scope: Scope, model: str) -> None:
        self._refusals_left.remember(scope, model, _MAX_REFUSALS_IN_A_ROW)

    def note_refused(self, scope: Scope, model: str) -> None:
        """Note that a request worked only without it. Where others have worked with it, that request may be odd."""
        left = self._refusals_left.of(scope).get(model, 1)
        self._refusals_left.remember(scope, model, max(left - 1, 0))
