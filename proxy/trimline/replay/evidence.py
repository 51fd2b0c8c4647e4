"""How much stands behind a share of values kept."""

import math
from collections.abc import Hashable, Iterable
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.95)
_FEWEST = 30
_HIGHEST = 0.99  # no number of values can show a share of 1


class Evidence:
    def __init__(self) -> None:
        self.uses = 0
        self._values: dict[Hashable, set[int]] = {}

    def add(self, conversation: Hashable, values: Iterable[str]) -> None:
        for value in values:
            self.uses += 1
            self._values.setdefault(conversation, set()).add(hash(value))

    @property
    def conversations(self) -> int:
        return len(self._values)

    @property
    def values(self) -> int:
        """One that a conversation uses again and again is one piece of evidence."""
        return sum(map(len, self._values.values()))


def lower_bound(share: float, count: int) -> float:
    """Wilson's, one-sided at 95%."""
    spread = _Z * math.sqrt(count * share * (1 - share) + _Z**2 / 4)
    return max((count * share + _Z**2 / 2 - spread) / (count + _Z**2), 0)


def values_needed(share: float) -> int:
    """The fewest whose lower bound reaches `share` if none is lost."""
    share = min(share, _HIGHEST)
    return max(math.ceil(_Z**2 * share / (1 - share)), _FEWEST)
