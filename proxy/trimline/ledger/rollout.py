"""Compares the two groups of a rollout, and says whether the model does worse under the policy.

A model that lacks text takes more steps for each user turn, and repeats its tool calls. The requests of one
conversation are not independent, so the interval must be over conversations, although the ledger holds only sums. Each
conversation is therefore assigned to one of a few buckets. The buckets are independent, and their spread gives the
variance (the method of random groups).

A conversation may change its group once, when its second user message arrives. The requests before and after that are
judged apart. Otherwise the first turns of all conversations with a canned opening would weigh on one group.
"""

import math
from collections import defaultdict
from typing import Any, NamedTuple

from trimline.engine.report import Report
from trimline.ledger.rows import COHORT, Figures, Rows, add_to, family
from trimline.telemetry.record import BUCKETS, Cohort

TOO_FEW, NO_HARM, WORSE = "too few to tell", "no sign of harm", "worse"

# The interval reaches so many standard errors below and above a difference. Its lower end decides "worse", and allows
# for several measures and for an operator who keeps looking. `tests/ledger/test_rollout.py` counts the false verdicts.
_ERRORS_BELOW, _ERRORS_ABOVE = 3.2, 2.0
_MIN_BUCKETS = 15  # with a conversation in them, in each group. That takes about 30 conversations.
_MIN_CHANGED_BUCKETS = 5
_VERSION_CHARS = 6
_STEPS_MARGIN = 0.25  # as a share of the steps that a turn takes in shadow mode
_REPEATS_MARGIN = 0.05  # repeated calls for each step


class Measure(NamedTuple):
    """One measure in both groups. The fields are named in the JSON."""

    enforced: float
    shadow: float
    low: float  # These two are the interval for the difference.
    high: float


def cohort_of(report: Report) -> Cohort:
    assert report.inputs
    policy, place = report.inputs.policy, report.rollout_place
    version = f"{policy.digest.hex()[:_VERSION_CHARS]}:{policy.rollout}"
    return Cohort(version, place.stage, place.conversation % BUCKETS, report.changes_text)


def rollouts(rows: Rows) -> dict[tuple[str, str], dict[str, Any]]:
    """Return the verdict on each team's and policy's latest rollout. Any change to a policy starts a new one."""
    sums: dict[tuple[str, str, str], dict[str, Figures]] = defaultdict(lambda: {"in": {}, "out": {}})
    latest: dict[tuple[str, str], tuple[float, str]] = {}
    for key, figures in rows.items():
        cohorts = family(figures, COHORT) if key.rollout else {}
        for name in [name for name in cohorts if name.endswith(":time")]:
            version = name.removesuffix(":time")
            own = family(cohorts, f"{version}:")
            add_to(sums[key.team, key.policy, version][key.rollout], own)
            mean_time = key.hour + own["time"] / (own.get("1:requests", 0) + own.get("2:requests", 0))
            latest[key.team, key.policy] = max(latest.get((key.team, key.policy), (0, "")), (mean_time, version))
    return {
        (team, policy): {"share": float(version.partition(":")[2])} | judged(*sums[team, policy, version].values())
        for (team, policy), (_, version) in latest.items()
    }


def judged(enforced: Figures, shadow: Figures) -> dict[str, Any]:
    """Return the verdict on two groups, from the stage of their conversations that tells most."""

    def weight(stage: dict[str, Any]) -> tuple[object, ...]:
        return stage["verdict"] == WORSE, stage["verdict"] == NO_HARM, sum(stage["changed"]), sum(stage["requests"])

    stages = [_judged_stage(family(enforced, prefix), family(shadow, prefix)) for prefix in ("1:", "2:")]
    totals = {
        name: [sum(stage[name][group] for stage in stages) for group in (0, 1)] for name in ("requests", "changed")
    }
    saved_usd = enforced.get("saved_usd", 0) + shadow.get("saved_usd", 0)  # if it were enforced for everyone
    return max(stages, key=weight) | totals | {"saved_usd": round(saved_usd, 8)}


def _judged_stage(enforced: Figures, shadow: Figures) -> dict[str, Any]:
    groups = (enforced, shadow)
    extra_steps = _compared(enforced, shadow, "tool_steps", "user_turns")
    steps = extra_steps and extra_steps._replace(enforced=1 + extra_steps.enforced, shadow=1 + extra_steps.shadow)
    repeats = _compared(enforced, shadow, "repeats", "steps")

    verdict = TOO_FEW
    has_conversations = all(_filled(group, "steps") >= _MIN_BUCKETS for group in groups)
    if steps and repeats and has_conversations and _filled(enforced, "changed") >= _MIN_CHANGED_BUCKETS:
        if steps.low > 0 or repeats.low > 0:
            verdict = WORSE
        elif steps.high < _STEPS_MARGIN * steps.shadow and repeats.high < _REPEATS_MARGIN:
            verdict = NO_HARM
    return {
        "verdict": verdict,
        "conversations": [int(group.get("conversations", 0)) for group in groups],
        "requests": [int(group.get("requests", 0)) for group in groups],
        "changed": [int(sum(_by_bucket(group, "changed"))) for group in groups],
        "steps_per_turn": steps and steps._asdict(),
        "repeats_per_step": repeats and repeats._asdict(),
        "has_interval": has_conversations,
    }


def _compared(enforced: Figures, shadow: Figures, events: str, per: str) -> Measure | None:
    """Compare the groups' rates of some events.

    A small group has seldom met the rare, costly conversations yet, so both are taken to vary as the wider one does.
    """
    sizes = [sum(_by_bucket(group, per)) for group in (enforced, shadow)]
    if not all(sizes):
        return None
    (rate, spread), (usual, usual_spread) = (_rate(group, events, per) for group in (enforced, shadow))
    error = math.sqrt(max(spread, usual_spread) * (1 / sizes[0] + 1 / sizes[1]))
    return Measure(rate, usual, rate - usual - _ERRORS_BELOW * error, rate - usual + _ERRORS_ABOVE * error)


def _rate(group: Figures, events: str, per: str) -> tuple[float, float]:
    """Return a group's rate, and the variance that each unit adds. That is never less than independent events give."""
    counts, sizes = _by_bucket(group, events), _by_bucket(group, per)
    rate = sum(counts) / sum(sizes)
    squares = sum([(count - rate * size) ** 2 for count, size in zip(counts, sizes, strict=True)])
    return rate, max(squares * BUCKETS / (BUCKETS - 1), sum(counts) + 1) / sum(sizes)


def _by_bucket(group: Figures, name: str) -> list[float]:
    return [group.get(f"{bucket}:{name}", 0) for bucket in range(BUCKETS)]


def _filled(group: Figures, name: str) -> int:
    return sum(map(bool, _by_bucket(group, name)))
