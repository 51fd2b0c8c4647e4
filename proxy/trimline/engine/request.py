"""What the engine is asked to do."""

import dataclasses
import functools
import math
from collections.abc import Collection, Container, Iterable, Mapping
from typing import NamedTuple

from trimline.policy.schema import Models, Policy
from trimline.steps.marks.seen import Seen
from trimline.wire.dialects import Dialect


class Destination(NamedTuple):
    """What is known of where a request goes, beyond its body."""

    seen: Seen | None = None  # None inside a program that may add cache marks of its own afterwards
    windows: Mapping[str, int] = {}  # by model, that the upstream's refusals have shown
    spares_no_document: bool = False  # in the last try after such refusals
    own_windows: Mapping[str, tuple[int, bool]] = {}  # those two, for conversations with attachments
    has_long_window: bool = False  # the caller asks for it by a header
    refusing_marks: Container[str] = ()  # models
    marking_results: Container[str] = ()  # models that take a mark on a result as a whole, and not on its text
    binding_thinking: Container[str] = ()  # models that have refused stale thinking, whatever their names say
    left_whole: Collection[str] = ()  # conversations whose rewrite was refused, though their original was not
    refused_anyway: Collection[str] = ()  # those whose original was refused too

    def with_own_window(self, model: str, conversations: Iterable[str]) -> "Destination":
        """For a history that holds those, latest first."""
        if not (self.own_windows and (own := next(filter(None, map(self.own_windows.get, conversations)), None))):
            return self
        window = min(own[0], self.windows.get(model, own[0]))
        return self._replace(windows={model: window}, spares_no_document=own[1] or self.spares_no_document)


class Request(NamedTuple):
    data: bytes
    policy: Policy
    mode: str
    dialect: Dialect
    destination: Destination
    live: bool  # it is on its way to a model. Otherwise its report is to show, in full, what enforcing does
    deadline: float = math.inf  # seconds after which its caller stops waiting

    @property
    def policy_in_effect(self) -> Policy:
        policy = self.policy
        if self.mode == "off":
            return _without_steps(policy.name, policy.models)
        if self.dialect.system_follows_user and policy.summary.placement == "system":
            return dataclasses.replace(policy, summary=dataclasses.replace(policy.summary, placement="user"))
        return policy

    @property
    def seen(self) -> Seen | None:
        """None unless marks are to be added for what was seen."""
        return self.destination.seen if self.policy.add_cache_marks and self.mode != "off" else None


@functools.lru_cache(maxsize=1024)
def _without_steps(name: str, models: Models) -> Policy:
    return Policy(name, models, add_cache_marks=False)
