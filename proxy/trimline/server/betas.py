"""The upstreams that refused the beta which has a provider drop stale thinking."""

import time
from collections.abc import Callable

_LIFETIME = 3600.0  # seconds. Use does not renew it, so an upstream that has gained the beta is found


class LackingBeta:
    """By URL."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._until: dict[str, float] = {}

    def remember(self, upstream: str) -> None:
        self._until[upstream] = self._clock() + _LIFETIME

    def __contains__(self, upstream: str) -> bool:
        return upstream in self._until and self._until[upstream] > self._clock()
