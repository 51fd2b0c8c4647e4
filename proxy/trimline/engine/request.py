"""What the engine is asked to do."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

from trimline.policy.schema import Policy
from trimline.wire.dialects import Dialect


class Request(NamedTuple):
    data: bytes
    policy: Policy
    mode: str
    dialect: Dialect
    learnt: Mapping[str, int]  # the windows that the upstream's refusals have shown, by model
    live: bool  # it is on its way to a model. Otherwise its report is to show, in full, what enforcing does
    deadline: float = math.inf  # seconds after which its caller stops waiting

    @property
    def policy_in_effect(self) -> Policy:
        policy = self.policy
        if self.mode == "off":
            return _without_steps(policy.name)
        if self.dialect.system_follows_user and policy.summary.placement == "system":
            return dataclasses.replace(policy, summary=dataclasses.replace(policy.summary, placement="user"))
        return policy


@functools.lru_cache(maxsize=1024)
def _without_steps(name: str) -> Policy:
    return Policy(name)
