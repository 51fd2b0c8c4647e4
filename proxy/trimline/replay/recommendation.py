"""Which policy a team should have, in two steps: `lossless`, and then the best policy that cuts."""

from typing import Any, NamedTuple

import yaml

from trimline.policy.catalog import as_name
from trimline.policy.describe import plain
from trimline.policy.inheritance import overlaid
from trimline.replay.comparison import Comparison
from trimline.replay.evidence import values_needed
from trimline.replay.tally import Row

LOSSLESS = "lossless"
CANDIDATES = (LOSSLESS, "default", "chat", "agent", "rag", "tight")
WORTHWHILE = 0.01  # of the bill: a smaller saving is not worth a change
_AS_CHEAP = 0.02  # of the bill. Among policies that close to the cheapest, the one that loses least is the best
# Evidence is strong with enough values to show that 95% are kept, from more than a few conversations.
STRONG_VALUES = values_needed(0.95)
STRONG_CONVERSATIONS = 5


class Traffic(NamedTuple):
    """The requests that get one policy: a team's, or those that match one pattern of its `by_model`."""

    team: str | None = None
    pattern: str | None = None

    def __str__(self) -> str:
        return f"{self.team} ({self.pattern})" if self.pattern else self.team or ""

    def settings(self, policy: str | dict[str, Any]) -> dict[str, Any]:
        """Return the lines of configuration that choose this policy for these requests."""
        if not self.team:
            return {"default_policy": policy}
        choice = {"by_model": {self.pattern: policy}} if self.pattern else {"policy": policy}
        return {"teams": {as_name(self.team): choice}}


class Recommendation(NamedTuple):
    traffic: Traffic
    comparison: Comparison
    rows: list[Row]  # every policy tried, from sending everything on
    tolerance: float  # the share of values that a policy may lose
    current: Row | None  # the policy that the file gives the team

    @property
    def lossless(self) -> Row:
        return next(row for row in self.rows if row.policy == LOSSLESS and not row.baseline)

    @property
    def cutting(self) -> Row | None:
        """The best that saves more than `lossless`. If all lose too much, it is the one that loses least."""
        saving = list(filter(self._saves, self.rows))
        if tolerable := [row for row in saving if self.tolerates(row)]:
            cheapest = min(row.warm_bill for row in tolerable)
            saving = [row for row in tolerable if row.warm_bill <= cheapest + _AS_CHEAP]
        return min(
            saving, key=lambda row: (row.lost, row.sentences_gone, row is not self.current, row.warm_bill), default=None
        )

    @property
    def chosen(self) -> Row | None:
        """None if even `lossless` costs more than sending everything."""
        cutting, lossless = self.cutting, self.lossless
        if cutting and self.tolerates(cutting):
            if is_proven(cutting):
                return cutting
            if self.current and self._saves(self.current) and self.tolerates(self.current):
                return self.current  # shadow mode would give up what it saves, and prove nothing more
            if lossless.warm_bill > 1 - WORTHWHILE:
                return cutting
        return lossless if lossless.warm_bill < 1 + WORTHWHILE and self.tolerates(lossless) else None

    @property
    def starts_in_shadow(self) -> bool:
        return self.chosen is not None and self.chosen is not self.current and not is_proven(self.chosen)

    def _saves(self, row: Row) -> bool:
        """By cutting, and more than `lossless` does."""
        to_beat = min(self.lossless.warm_bill, 1) - WORTHWHILE
        return bool(row.requests_cut) and not row.baseline and row.warm_bill <= to_beat

    def tolerates(self, row: Row) -> bool:
        """Among few values, a single one is a large share, and yet may be ordinary wording."""
        allowed = self.tolerance * self.comparison.evidence.uses
        return row.lost <= (max(allowed, 1) if self.tolerance else 0)

    def saved_dollars(self, row: Row) -> float | None:
        everything = self.rows[0].warm_dollars
        return None if row.warm_dollars is None or everything is None else everything - row.warm_dollars

    def settings(self, row: Row | None, *, in_shadow: bool = False) -> dict[str, Any]:
        """The lines of configuration that give the team this policy."""
        if row is None:
            return {"policies": {"untrimmed": {"mode": "off"}}} | self.traffic.settings("untrimmed")
        policy = self.comparison.tried[self.rows.index(row)].policy
        if policy.is_inline:  # it has no name to refer to
            return self.traffic.settings(plain(policy) | {"mode": "shadow" if in_shadow else "enforce"})
        if in_shadow:
            name = f"{row.policy}-shadow"
            return {"policies": {name: {"extends": row.policy, "mode": "shadow"}}} | self.traffic.settings(name)
        return self.traffic.settings(row.policy)


def recommend(traffic: Traffic, comparison: Comparison, tolerance: float, current: str | None) -> Recommendation:
    rows = comparison.rows(with_candidates=True)
    own = next((row for row in rows if row.policy == current and not row.baseline), None)
    return Recommendation(traffic, comparison, rows, tolerance, own)


def is_proven(row: Row) -> bool:
    """It removed no text, or enough values were tested after it had."""
    is_strong = row.values_tested >= STRONG_VALUES and row.conversations_tested >= STRONG_CONVERSATIONS
    return is_strong or not row.requests_cut


def as_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def merged_yaml(recommendations: list[Recommendation]) -> str:
    """One document for all teams, since a file may hold each key only once."""
    settings: dict[str, Any] = {}
    for each in recommendations:
        settings = overlaid(settings, each.settings(each.chosen, in_shadow=each.starts_in_shadow))
    return as_yaml(settings)
