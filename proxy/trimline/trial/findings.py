"""What the pairs say of one policy.

The loss is how much less the view agrees with the original than the original does with itself. Requests of one
conversation go together, so each conversation counts once, by the mean of its pairs.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from trimline.policy.schema import Policy
from trimline.trial.interval import Values
from trimline.trial.pairs import Pair

HARM, NO_HARM, TOO_FEW = "harm", "no_harm", "too_few"
# A model that seldom agrees with itself has little agreement to lose, whatever a policy does to it.
LEAST_WITH_ITSELF = 0.25
_MOST_CONVERSATIONS = 100_000  # that are ever said to be needed
_STEP = 1.01  # by which their number is raised until it suffices


class Findings:
    def __init__(self, policy: Policy, margin: float, changed: int, requests: int, *, is_judged: bool) -> None:
        """The policy `changed` that many of the log's `requests`."""
        self.policy, self.margin, self.changed, self.requests = policy, margin, changed, requests
        self.pairs: list[Pair] = []
        self.is_judged = is_judged
        self._losses: Counter[float] = Counter()  # how many conversations had each
        self._with_itself: list[float] = []  # of each conversation
        # If the view agrees with both originals they agree with each other, unless a judge says so.
        self._lowest = -1 if is_judged else -0.5

    def add(self, pairs: Sequence[Pair]) -> None:
        """Those of one conversation."""
        if pairs:
            self.pairs += pairs
            self._losses[fmean(pair.loss for pair in pairs)] += 1
            self._with_itself.append(fmean(pair.with_itself for pair in pairs))

    @property
    def conversations(self) -> int:
        return self._losses.total()

    @property
    def loss(self) -> float | None:
        return fmean(self._losses.elements()) if self._losses else None

    @property
    def with_itself(self) -> float | None:
        return fmean(self._with_itself) if self._losses else None

    @property
    def values(self) -> Values:
        return Values(self._losses, self._lowest)

    @property
    def is_too_unsteady(self) -> bool:
        return self.with_itself is not None and self.with_itself < LEAST_WITH_ITSELF

    @property
    def changes_nothing(self) -> bool:
        """The model reads the same, and the policy could remove no text from a longer conversation either."""
        return bool(self.requests) and not self.changed and not self.policy.may_remove_text

    @property
    def is_settled(self) -> bool:
        """More pairs would not help. A sure loss is tried further while it may yet prove to be within the margin."""
        values = self.values
        return values.is_surely_below(self.margin) or values.is_surely_above(self.margin)

    @property
    def verdict(self) -> str:
        if self.changes_nothing:
            return NO_HARM
        verdict = verdict_of(self.values, self.margin)
        return TOO_FEW if verdict == NO_HARM and self.is_too_unsteady else verdict

    def more_conversations(self) -> int | None:
        """That a verdict needs, if they are like those so far. None if no number would give one."""
        if self.is_too_unsteady:
            return None
        needed = conversations_needed(self.values, self.margin)
        return needed and max(needed - self.conversations, 1)


def verdict_of(values: Values, margin: float) -> str:
    if values.is_surely_below(margin):
        return NO_HARM
    return HARM if values.is_surely_above(0) else TOO_FEW


def conversations_needed(values: Values, margin: float) -> int | None:
    """In all. With none so far, it is the fewest that can show no harm."""
    if not values.counts:
        values = Values({0: 1}, values.lowest)
    so_far = needed = int(sum(values.counts.values()))
    while verdict_of(values.times(needed / so_far), margin) == TOO_FEW:
        needed = math.ceil(needed * _STEP)
        if needed > _MOST_CONVERSATIONS:
            return None
    return needed
