"""An interval for a mean that holds however often one looks at it.

To test a mean, bet on each new value lying to one side of it. If that mean is true the bets are fair, and the chance
that they ever multiply the stake by twenty is at most one in twenty (Ville's inequality). Each bound is the mean at
which that has just happened. Nothing is assumed of the values but their range, and that they are independent.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

ERROR_RATE = 0.05  # of each bound
HIGHEST = 1.0
# The stake is divided among players, each of whom risks one share of their wealth on every value. The boldest wins
# fastest against steady values, and the others against noisy ones.
_PLAYERS = {1: 0.5, 1 / 2: 0.25, 1 / 4: 0.15, 1 / 8: 0.1}  # by the share risked, the part of the stake
_HALVINGS = 20


class Values(NamedTuple):
    counts: Mapping[float, float]  # how often each came
    lowest: float  # that any can be

    def times(self, factor: float) -> "Values":
        """More that are like these."""
        return Values({value: count * factor for value, count in self.counts.items()}, self.lowest)

    def is_surely_above(self, mean: float) -> bool:
        return self._wins(mean, self.lowest)

    def is_surely_below(self, mean: float) -> bool:
        return self._wins(mean, HIGHEST)

    def bounds(self) -> tuple[float, float]:
        return self._bound(self.lowest, HIGHEST), self._bound(HIGHEST, self.lowest)

    def _bound(self, ruled_out: float, possible: float) -> float:
        """Between an end of the range and the other."""
        worst = ruled_out
        for _ in range(_HALVINGS):
            middle = (ruled_out + possible) / 2
            if self._wins(middle, worst):
                ruled_out = middle
            else:
                possible = middle
        return ruled_out

    def _wins(self, mean: float, worst: float) -> bool:
        """A value at `worst` loses all that is risked, and one at `mean` gives it back."""
        wealth = 0.0
        for risked, stake in _PLAYERS.items():
            factors = [(1 - risked + risked * (value - worst) / (mean - worst), n) for value, n in self.counts.items()]
            if all(factor > 0 for factor, _ in factors):
                growth = sum([count * math.log(factor) for factor, count in factors])
                wealth += stake * math.exp(min(growth, 100))  # the cap spares an overflow, and is far past winning
        return wealth >= 1 / ERROR_RATE
