"""Turns one policy's pairs into a verdict.

The loss is how much less the view agrees with the original than the original agrees with itself. The requests of one
conversation are not independent, so each conversation counts once, as the mean of its pairs.

The confidence interval for the mean loss holds however often one looks at it. To test a mean, we bet that each new
value lies on one side of it. If that mean is the true one, the bets are fair, and the chance that they ever multiply
the stake by twenty is at most one in twenty (Ville's inequality). Each bound is the mean at which that has just
happened. Nothing is assumed about the values except their range, and that they are independent.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from trimline.config.schema import Policy
from trimline.trial.pairs import Pair

HARM, NO_HARM, TOO_FEW = "harm", "no_harm", "too_few"

_ERROR_RATE = 0.05  # of each bound
_MAX_LOSS = 1.0
# The stake is divided among players, each of whom risks a fixed share of their wealth on every value. The boldest wins
# fastest against steady values, and the others against noisy ones.
_PLAYERS = {1: 0.5, 1 / 2: 0.25, 1 / 4: 0.15, 1 / 8: 0.1}  # the share risked, and the player's part of the stake
_BISECTIONS = 20
# A model that seldom agrees with itself has little agreement to lose, whatever a policy does.
_MIN_SELF_AGREEMENT = 0.25
_MAX_CONVERSATIONS_NEEDED = 100_000
_SEARCH_FACTOR = 1.01  # The number of conversations needed is raised by this factor until it is enough.


class Observations(NamedTuple):
    """The losses of the conversations so far."""

    counts: Mapping[float, float]  # how often each loss occurred
    min_loss: float  # the lowest that is possible

    def is_surely_above(self, mean: float) -> bool:
        return self._bets_win(mean, self.min_loss)

    def is_surely_below(self, mean: float) -> bool:
        return self._bets_win(mean, _MAX_LOSS)

    def bounds(self) -> tuple[float, float]:
        return self._bound(self.min_loss, _MAX_LOSS), self._bound(_MAX_LOSS, self.min_loss)

    def verdict(self, margin: float) -> str:
        if self.is_surely_below(margin):
            return NO_HARM
        return HARM if self.is_surely_above(0) else TOO_FEW

    def _bound(self, ruled_out: float, possible: float) -> float:
        """Return the last mean that is ruled out, going from one end of the range towards the other."""
        worst = ruled_out
        for _ in range(_BISECTIONS):
            middle = (ruled_out + possible) / 2
            if self._bets_win(middle, worst):
                ruled_out = middle
            else:
                possible = middle
        return ruled_out

    def _bets_win(self, mean: float, worst: float) -> bool:
        """Return whether the bets rule a mean out. A value at `worst` loses the bet, and one at `mean` breaks even."""
        wealth = 0.0
        for risked, stake in _PLAYERS.items():
            factors = [(1 - risked + risked * (value - worst) / (mean - worst), n) for value, n in self.counts.items()]
            if all(factor > 0 for factor, _ in factors):
                growth = sum([count * math.log(factor) for factor, count in factors])
                wealth += stake * math.exp(min(growth, 100))  # The cap prevents an overflow, and is far past winning.
        return wealth >= 1 / _ERROR_RATE


class Findings:
    """The pairs of one policy, and what they show."""

    def __init__(self, policy: Policy, margin: float, changed: int, requests: int, *, is_judged: bool) -> None:
        """The log has so many `requests`, of which the policy has `changed` so many."""
        self.policy, self.margin, self.is_judged = policy, margin, is_judged
        self.changed, self.requests = changed, requests
        self.pairs: list[Pair] = []
        self._losses: Counter[float] = Counter()
        self._with_itself: list[float] = []  # for each conversation
        # Without a judge, if the view agrees with both originals then they agree with each other.
        self.observations = Observations(self._losses, -1 if is_judged else -0.5)

    def add(self, pairs: Sequence[Pair]) -> None:
        """Add all the pairs of one conversation."""
        if pairs:
            self.pairs += pairs
            self._losses[fmean(pair.loss for pair in pairs)] += 1
            self._with_itself.append(fmean(pair.with_itself for pair in pairs))

    @property
    def conversations(self) -> int:
        return self._losses.total()

    @property
    def loss(self) -> float | None:
        return fmean(self._losses.elements()) if self.pairs else None

    @property
    def with_itself(self) -> float | None:
        return fmean(self._with_itself) if self.pairs else None

    @property
    def is_too_unsteady(self) -> bool:
        return self.with_itself is not None and self.with_itself < _MIN_SELF_AGREEMENT

    @property
    def changes_nothing(self) -> bool:
        """True if the model reads the same text, and the policy could remove none from a longer conversation either."""
        return bool(self.requests) and not self.changed and not self.policy.may_remove_text

    @property
    def is_settled(self) -> bool:
        """True if more pairs would not help. A sure loss is tried further while it may be within the margin."""
        return self.observations.is_surely_below(self.margin) or self.observations.is_surely_above(self.margin)

    @property
    def verdict(self) -> str:
        if self.changes_nothing:
            return NO_HARM
        verdict = self.observations.verdict(self.margin)
        return TOO_FEW if verdict == NO_HARM and self.is_too_unsteady else verdict

    def more_conversations(self) -> int | None:
        """Return how many more conversations like these a verdict needs, or None if no number would give one.

        Before the first conversation, this is the fewest that can show no harm.
        """
        if self.is_too_unsteady:
            return None
        counts = self.observations.counts or {0: 1}
        so_far = needed = self.conversations or 1
        while needed <= max(_MAX_CONVERSATIONS_NEEDED, so_far):
            scaled = {loss: count * (needed / so_far) for loss, count in counts.items()}
            if Observations(scaled, self.observations.min_loss).verdict(self.margin) != TOO_FEW:
                return max(needed - self.conversations, 1)
            needed = math.ceil(needed * _SEARCH_FACTOR)
        return None
