"""Chooses a team's policy in two steps: first `lossless`, and then the best policy that removes text.

The second step is recommended only if it loses few enough values, and if enough values were tested to prove that.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import yaml

from trimline.config.edits import Traffic, advice_as_yaml, as_written
from trimline.config.kinds import AUTO
from trimline.config.policies import overlaid, presets
from trimline.config.schema import FULL_ROLLOUT, Config, Policy
from trimline.replay.comparison import Comparison, PolicyResult
from trimline.replay.losses import values_needed
from trimline.replay.repairs import MIN_SAVING, WITH_REPAIRS, Repair, advised

LOSSLESS = "lossless"
CANDIDATES = (LOSSLESS, "default", "chat", "agent", "rag", "tight")
AGENT = "agent"
WITH_SUMMARIES = " with summaries"
FOR_EVERYONE = " at 100%"
# Evidence is strong if it has enough values to show that 95% are kept, from more than a few conversations.
STRONG_VALUES = values_needed(0.95)
STRONG_CONVERSATIONS = 5
_NEARLY_AS_CHEAP = 0.02  # Among policies within this share of the bill of the cheapest, the one that loses least wins.


def with_summaries(policy: Policy) -> Policy:
    """Return a copy of the policy with `summarize_beyond: auto`, which saves more and loses more."""
    return replace(policy, name=policy.name + WITH_SUMMARIES, summarize_beyond=AUTO)


def for_everyone(policy: Policy) -> Policy:
    return replace(policy, name=policy.name + FOR_EVERYONE, rollout=FULL_ROLLOUT)


class Recommendation:
    """The advice for one kind of traffic."""

    def __init__(
        self,
        traffic: Traffic,
        comparison: Comparison,
        tolerance: float,
        config: Config,
        *,
        is_configured: bool = False,
        repairs: Sequence[Repair] = (),
        logged_name: str | None = None,
    ) -> None:
        """`tolerance` is the share of values that may be lost. `logged_name` is how the log spells the team's name.

        `is_configured` says that the traffic's policy is in force, and is not merely the default.
        """
        self.traffic, self.comparison, self.tolerance = traffic, comparison, tolerance
        self.repairs, self.logged_name = repairs, logged_name or traffic.team
        self.config = config
        self.results = comparison.results(with_candidates=True)
        self.everything = self.results[0]
        self.candidates = {result.policy: result for result in self.results if not result.baseline}
        self.in_force = config.policies.get(traffic.policy) if is_configured else None
        self.current = self.candidates.get(traffic.policy) if self.in_force and self.in_force.mode != "off" else None
        self.is_in_shadow = bool(self.current and self.in_force and self.in_force.mode == "shadow")
        self.current_for_everyone = self.current and self.candidates.get(traffic.policy + FOR_EVERYONE, self.current)
        self.lossless = self.candidates.get(LOSSLESS + WITH_REPAIRS) or self.candidates[LOSSLESS]
        self.agents = [] if "" in comparison.agents else sorted(comparison.agents)  # whose own histories these are
        self.trimming = self._best_trimming()
        self.chosen = self._choose()
        is_enforced = self.chosen is self.current and not self.is_in_shadow
        self.runs_in_shadow = bool(self.chosen and not is_enforced and not self.trusts(self.chosen))

    def trusts(self, result: PolicyResult) -> bool:
        """Return whether a policy can be advised without shadow mode. For an agent's own history, any can."""
        return bool(self.agents) or is_proven(result)

    def _best_trimming(self) -> PolicyResult | None:
        """Return the best policy that saves more than `lossless`. If all lose too much, return the least harmful."""
        saving = list(filter(self._saves_by_trimming, self.candidates.values()))
        in_part = {name.removesuffix(FOR_EVERYONE) for name in self.candidates if name.endswith(FOR_EVERYONE)}
        saving = [each for each in saving if each.policy.removesuffix(WITH_REPAIRS) not in in_part]
        if self.agents:
            others = presets().keys() - {AGENT}  # These are not made for an agent.
            saving = [each for each in saving if each.policy.removesuffix(WITH_REPAIRS) not in others]
        tolerable = list(filter(self.tolerates, saving))
        if self.agents and (own := [each for each in tolerable if each.policy.removesuffix(WITH_REPAIRS) == AGENT]):
            return min(own, key=lambda each: each.warm_bill)  # It keeps every message.
        if tolerable:
            cheapest = min(result.warm_bill for result in tolerable)
            saving = [result for result in tolerable if result.warm_bill <= cheapest + _NEARLY_AS_CHEAP]
        saving.sort(
            key=lambda each: (each.lost, each.sentences_gone, each is not self.current_for_everyone, each.warm_bill)
        )
        return saving[0] if saving else None

    def _choose(self) -> PolicyResult | None:
        """Return the policy to recommend, or None if even `lossless` is worse than sending everything."""
        if self.trimming and self.tolerates(self.trimming):
            if self.trusts(self.trimming):
                return self.trimming
            own = self.current_for_everyone
            if own and self._saves_by_trimming(own) and self.tolerates(own):
                return self.current  # A change would give up what it saves, or the evidence that it is gathering.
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

    def saved_dollars(self, bill: float) -> float | None:
        total = self.everything.warm_dollars
        return None if total is None else (1 - bill) * total

    def settings(self, result: PolicyResult | None, *, in_shadow: bool = False) -> dict[str, Any]:
        """Return the configuration that gives the traffic this policy, or no policy."""
        if result is None or result.baseline:
            return self.traffic.settings({"mode": "off"})
        policy = self.comparison.tried[self.results.index(result)].policy
        base = self.config.policies[
            policy.name.removesuffix(WITH_REPAIRS).removesuffix(WITH_SUMMARIES).removesuffix(FOR_EVERYONE)
        ]
        rollout = policy.rollout if policy.mode == "enforce" or in_shadow else FULL_ROLLOUT  # That is what was priced.
        wanted = replace(policy, mode="shadow" if in_shadow else "enforce", rollout=rollout)
        written = as_written(base, wanted)
        if self.in_force and isinstance(written, dict):  # The old values must not outlive a merge, or end unseen.
            if self.in_force.mode != wanted.mode:
                written["mode"] = wanted.mode
            if self.in_force.rollout != wanted.rollout:
                written["rollout"] = f"{wanted.rollout:g}%"
        return self.traffic.settings(written)


def is_proven(result: PolicyResult) -> bool:
    """Return whether a policy removed no text, or enough values were tested after it had."""
    is_strong = result.values_tested >= STRONG_VALUES and result.conversations_tested >= STRONG_CONVERSATIONS
    return is_strong or not result.requests_cut


def on_one_line(settings: dict[str, Any]) -> str:
    """Return a few keys as YAML that can be pasted into a policy."""
    flow = yaml.safe_dump(settings, default_flow_style=True, allow_unicode=True, width=math.inf)
    return flow.strip().removeprefix("{").removesuffix("}")


def how_to_follow(recommendations: list[Recommendation]) -> tuple[str, str]:
    """Return a sentence, and the lines that it introduces: YAML, or for an agent's own history the command to run."""
    advice, *others = recommendations
    if others or not advice.agents:
        sentence = "To follow this advice, put each policy below in place of the old one in the configuration:"
        return sentence, merged_yaml(recommendations)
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
        settings = overlaid(settings, each.settings(each.chosen, in_shadow=each.runs_in_shadow))
    return advice_as_yaml(settings, recommendations[0].config)
