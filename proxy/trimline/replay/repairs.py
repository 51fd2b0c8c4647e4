"""Finds the repairs that may lower a team's bill, and prices each of them on the team's own traffic.

`sort_tools` and `move_to_end` are priced in that order, each on top of the one before, since the cache stops at the
first thing that changes. The other two are each priced on top of both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from trimline.config.describe import plain
from trimline.config.schema import Policy
from trimline.formats.breakpoints import LONGEST
from trimline.replay.cache_misses import PAUSE
from trimline.replay.comparison import CACHING_ALONE, Comparison

MIN_SAVING = 0.01  # A smaller share of the bill is not worth a change.
WITH_REPAIRS = " with repairs"
DROP_TOOLS = "drop_tools"
CUMULATIVE = ("sort_tools", "move_to_end")  # These steady the prefix, and each is priced on top of the one before.


@dataclass
class Repair:
    key: str  # in a policy
    value: Any
    saved: float  # as a share of the bill for sending everything
    saved_dollars: float | None
    pays: bool

    @property
    def settings(self) -> dict[str, Any]:
        return {self.key: plain(self.value)}


class RepairTrial:
    """The repairs that one comparison suggests."""

    def __init__(self, comparison: Comparison) -> None:
        self._suspects = _suspects(comparison)
        so_far = Policy(CACHING_ALONE, comparison.everything.policy.models)
        self.policies = [so_far] if self._suspects else []  # These must be replayed for `repairs`.
        self._baselines: dict[str, str] = {}
        for key, value in self._suspects.items():
            self._baselines[key] = so_far.name
            self.policies.append(replace(so_far, name=key, **{key: value}))
            if key in CUMULATIVE:
                so_far = self.policies[-1]

    def repairs(self, comparison: Comparison) -> list[Repair]:
        """Return each repair with its saving, from a comparison of `policies`."""
        results = {result.policy: result for result in comparison.results()}
        repairs = []
        for key, value in self._suspects.items():
            before, after = results[self._baselines[key]], results[key]
            saved, dollars = before.warm_bill - after.warm_bill, None
            if before.warm_dollars is not None and after.warm_dollars is not None:
                dollars = before.warm_dollars - after.warm_dollars
            repairs.append(Repair(key, value, saved, dollars, pays=saved >= MIN_SAVING * before.warm_bill))
        return repairs


def _suspects(comparison: Comparison) -> dict[str, Any]:
    misses, models = comparison.cache_misses, comparison.everything.bill.models.values()
    suspects: dict[str, Any] = {"sort_tools": misses.changes.tools_change_order}
    suspects["move_to_end"] = tuple(misses.changes.patterns())
    fields = {model.breakpoint_field for model in models if model.needs_breakpoints or model.takes_breakpoint}
    if fields and any(miss.cause == PAUSE for miss in misses.causes()):
        suspects["cache_lifetime"] = LONGEST[min(fields)].ttl
    suspects[DROP_TOOLS] = tuple(comparison.spending.never_called())
    return {key: value for key, value in suspects.items() if value}


def advised(repairs: Sequence[Repair]) -> list[Repair]:
    """Return the repairs that go into the advised policy. Only the team knows whether it can do without a tool."""
    return [repair for repair in repairs if repair.pays and repair.key != DROP_TOOLS]


def with_repairs(policies: Sequence[Policy], repairs: Sequence[Repair]) -> list[Policy]:
    """Return each policy once with the advised repairs, or none if no repair is advised."""
    changes = {repair.key: repair.value for repair in advised(repairs)}
    repaired = {}
    for policy in policies if changes else ():
        patterns = tuple(dict.fromkeys([*policy.move_to_end, *changes.get("move_to_end", ())]))
        repaired[policy.name] = replace(
            replace(policy, **changes), name=policy.name + WITH_REPAIRS, move_to_end=patterns
        )
    return list(repaired.values())
