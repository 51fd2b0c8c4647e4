"""Chooses a team's policy in two steps: first `lossless`, and then the best policy that removes text.

The second step is recommended only if it loses few enough values, and if enough values were tested to prove that.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import yaml

from trimline.config.describe import plain
from trimline.config.kinds import AUTO
from trimline.config.policies import as_name, overlaid, presets
from trimline.config.schema import Policy
from trimline.replay.comparison import Comparison, PolicyResult
from trimline.replay.losses import values_needed
from trimline.replay.repairs import MIN_SAVING, WITH_REPAIRS, Repair, advised

LOSSLESS = "lossless"
CANDIDATES = (LOSSLESS, "default", "chat", "agent", "rag", "tight")
AGENT = "agent"
WITH_SUMMARIES = " with summaries"
# Evidence is strong if it has enough values to show that 95% are kept, from more than a few conversations.
STRONG_VALUES = values_needed(0.95)
STRONG_CONVERSATIONS = 5
_NEARLY_AS_CHEAP = 0.02  # Among policies within this share of the bill of the cheapest, the one that loses least wins.


def with_summaries(policy: Policy) -> Policy:
    """Return a copy of the policy with `summarize_beyond: auto`, which saves more and loses more."""
    return replace(policy, name=policy.name + WITH_SUMMARIES, summarize_beyond=AUTO)


class Traffic(NamedTuple):
    """The requests that get one policy: a team's, or those that match one pattern of its `by_model`."""

    team: str | None = None
    pattern: str | None = None
    policy: str = ""  # the name of the policy that the configuration gives these requests

    def __str__(self) -> str:
        if self.pattern:
            return f"{self.team} ({self.pattern})"
        return self.team or ""

    def settings(self, policy: str | dict[str, Any]) -> dict[str, Any]:
        """Return the configuration that chooses this policy for these requests."""
        if not self.team:
            return {"default_policy": policy}
        choice = {"by_model": {self.pattern: policy}} if self.pattern else {"policy": policy}
        return {"teams": {as_name(self.team): choice}}


class Recommendation:
    """The advice for one kind of traffic."""

    def __init__(
        self,
        traffic: Traffic,
        comparison: Comparison,
        tolerance: float,
        current: str | None,
        repairs: Sequence[Repair] = (),
    ) -> None:
        """`tolerance` is the share of values that may be lost, and `current` names the policy that is in force."""
        self.traffic, self.comparison, self.tolerance = traffic, comparison, tolerance
        self.repairs = repairs
        self.results = comparison.results(with_candidates=True)
        self.everything = self.results[0]
        self.candidates = {result.policy: result for result in self.results if not result.baseline}
        self.current = self.candidates.get(current or "")
        self.lossless = self.candidates.get(LOSSLESS + WITH_REPAIRS) or self.candidates[LOSSLESS]
        self.agents = [] if "" in comparison.agents else sorted(comparison.agents)  # whose own histories these are
        self.trimming = self._best_trimming()
        self.chosen = self._choose()
        self.starts_in_shadow = bool(self.chosen and self.chosen is not self.current and not self.trusts(self.chosen))

    def trusts(self, result: PolicyResult) -> bool:
        """Return whether a policy can be advised without shadow mode. For an agent's own history, any can."""
        return bool(self.agents) or is_proven(result)

    def _best_trimming(self) -> PolicyResult | None:
        """Return the best policy that saves more than `lossless`. If all lose too much, return the least harmful."""
        saving = list(filter(self._saves_by_trimming, self.candidates.values()))
        if self.agents:
            others = presets().keys() - {AGENT}  # These are not made for an agent.
            saving = [each for each in saving if each.policy.removesuffix(WITH_REPAIRS) not in others]
        tolerable = list(filter(self.tolerates, saving))
        if self.agents and (own := [each for each in tolerable if each.policy.removesuffix(WITH_REPAIRS) == AGENT]):
            return min(own, key=lambda each: each.warm_bill)  # It keeps every message.
        if tolerable:
            cheapest = min(result.warm_bill for result in tolerable)
            saving = [result for result in tolerable if result.warm_bill <= cheapest + _NEARLY_AS_CHEAP]
        saving.sort(key=lambda each: (each.lost, each.sentences_gone, each is not self.current, each.warm_bill))
        return saving[0] if saving else None

    def _choose(self) -> PolicyResult | None:
        """Return the policy to recommend, or None if even `lossless` is worse than sending everything."""
        if self.trimming and self.tolerates(self.trimming):
            if self.trusts(self.trimming):
                return self.trimming
            if self.current and self._saves_by_trimming(self.current) and self.tolerates(self.current):
                return self.current  # Shadow mode would give up what it saves, and would prove nothing more.
            if self.lossless.warm_bill > 1 - MIN_SAVING:
                return self.trimming
        current = self.current
        is_as_cheap = current and current.warm_bill < (1 + MIN_SAVING) * self.lossless.warm_bill
        if current and is_as_cheap and advised(self.repairs) and not current.requests_cut:
            return current  # It has the repairs already.
        if self.lossless.warm_bill < 1 + MIN_SAVING and self.tolerates(self.lossless):
            return self.lossless
        return None

    def _saves_by_trimming(self, result: PolicyResult) -> bool:
        return bool(result.requests_cut) and result.warm_bill <= min(self.lossless.warm_bill, 1) - MIN_SAVING

    def tolerates(self, result: PolicyResult) -> bool:
        """Return whether a policy loses few enough values.

        One loss is allowed unless the tolerance is 0. Among few values it is a large share, yet it may be mere wording.
        """
        if not self.tolerance:
            return not result.lost
        return result.lost <= max(self.tolerance * self.comparison.evidence.uses, 1)

    def saved_dollars(self, result: PolicyResult) -> float | None:
        if result.warm_dollars is None or self.everything.warm_dollars is None:
            return None
        return self.everything.warm_dollars - result.warm_dollars

    def settings(self, result: PolicyResult | None, *, in_shadow: bool = False) -> dict[str, Any]:
        """Return the configuration that gives the traffic this policy, or no policy."""
        if result is None:
            return {"policies": {"untrimmed": {"mode": "off"}}} | self.traffic.settings("untrimmed")
        policy = self.comparison.tried[self.results.index(result)].policy
        if policy.is_inline:  # It has no name to refer to.
            return self.traffic.settings(plain(policy) | {"mode": "shadow" if in_shadow else "enforce"})
        name, own = policy.name.removesuffix(WITH_REPAIRS), {}
        if name.endswith(WITH_SUMMARIES):
            own["summarize_beyond"] = str(AUTO)
        if name != policy.name:
            own |= {repair.key: plain(getattr(policy, repair.key)) for repair in advised(self.repairs)}
        if own:
            mode = {"mode": "shadow" if in_shadow else "enforce"} if in_shadow or policy.mode != "enforce" else {}
            return self.traffic.settings({"extends": name.removesuffix(WITH_SUMMARIES)} | own | mode)
        if in_shadow:
            name = f"{policy.name}-shadow"
            return {"policies": {name: {"extends": policy.name, "mode": "shadow"}}} | self.traffic.settings(name)
        return self.traffic.settings(policy.name)


def is_proven(result: PolicyResult) -> bool:
    """Return whether a policy removed no text, or enough values were tested after it had."""
    is_strong = result.values_tested >= STRONG_VALUES and result.conversations_tested >= STRONG_CONVERSATIONS
    return is_strong or not result.requests_cut


def as_yaml(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)


def on_one_line(settings: dict[str, Any]) -> str:
    """Return a few keys as YAML that can be pasted into a policy."""
    flow = yaml.safe_dump(settings, default_flow_style=True, allow_unicode=True, width=math.inf)
    return flow.strip().removeprefix("{").removesuffix("}")


def how_to_follow(recommendations: list[Recommendation]) -> tuple[str, str]:
    """Return a sentence, and the lines that it introduces: YAML, or for an agent's own history the command to run."""
    advice, *others = recommendations
    if others or not advice.agents:
        return "To follow this advice, merge these lines into the configuration:", merged_yaml(recommendations)
    if advice.chosen is None:
        return "To follow this advice, run your agent without Trimline:", "\n".join(advice.agents)
    if advice.chosen.policy in presets():
        commands = [f"trimline run --preset {advice.chosen.policy} -- {agent}" for agent in advice.agents]
        return "To follow this advice, run:", "\n".join(commands)
    commands = [f"trimline run --config trimline.yaml -- {agent}" for agent in advice.agents]
    return (
        f"To follow this advice, put these lines into trimline.yaml, and run `{'` or `'.join(commands)}`:",
        merged_yaml([advice]),
    )


def merged_yaml(recommendations: list[Recommendation]) -> str:
    """Return one document for all the teams, because a file may hold each key only once."""
    settings: dict[str, Any] = {}
    for each in recommendations:
        settings = overlaid(settings, each.settings(each.chosen, in_shadow=each.starts_in_shadow))
    return as_yaml(settings)
