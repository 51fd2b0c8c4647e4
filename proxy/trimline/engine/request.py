"""The input of a rewrite."""

import dataclasses
import functools
import math
from collections.abc import Collection, Container, Hashable, Mapping
from typing import Any, NamedTuple

from trimline.config.schema import Models, Policy
from trimline.conversation.conversation import Conversation
from trimline.formats import CHAT, ApiFormat
from trimline.formats.agents import Agent
from trimline.formats.body import Body
from trimline.prompt_cache.tracker import PrefixTracker


class LearntWindow(NamedTuple):
    """A context window that an upstream's errors have shown."""

    tokens: int
    may_drop_documents: bool = False  # Attached documents may go too, as they may be far larger than we count them.


class Destination(NamedTuple):
    """What is known of the upstream that a request goes to. The server learns most of it from errors."""

    tracker: PrefixTracker | None = None  # None inside a program that may add its own cache breakpoints afterwards
    end_will_be_read: bool | None = None  # A trial knows whether it will send this prompt again.
    has_long_window: bool = False  # The caller asks for a longer window with a header.
    agent: Agent | None = None  # the caller, if it compacts its own history
    is_compaction: bool = False  # The headers or the route say that the caller is doing so now.
    # Facts about models
    windows: Mapping[str, LearntWindow] = {}
    rejecting_breakpoints: Container[str] = ()
    breakpoints_on_results: Container[str] = ()  # They take a breakpoint on a whole tool result, and not on its text.
    rejecting_stale_thinking: Container[str] = ()  # They have rejected stale thinking, whatever their names suggest.
    # Facts about conversations, by `Report.conversation_digest`
    conversation_windows: Mapping[str, LearntWindow] = {}
    left_whole: Collection[str] = ()  # The upstream rejected their rewrite, but accepted their original.


class Rebuilt(NamedTuple):
    """What replay knows of a request that it has put together itself, and that need not be worked out again."""

    body: Body
    among_policies: dict[Hashable, Any] | None = None  # See `StepContext.shared`.
    earlier: Conversation | None = None  # The request has all of its messages unchanged, but perhaps for the last.
    needs_body: bool = True  # Otherwise only the report is read, and the view is not written out.


class RewriteRequest(NamedTuple):
    data: bytes
    policy: Policy
    mode: str = "enforce"
    api_format: ApiFormat = CHAT
    destination: Destination = Destination()
    is_real_traffic: bool = True  # Replay, trial and explain take no shortcuts, and ignore `rollout`.
    deadline: float = math.inf  # the seconds after which the caller stops waiting
    rebuilt: Rebuilt | None = None

    @property
    def policy_in_effect(self) -> Policy:
        policy = self.policy
        if self.mode == "off":
            return _empty_policy(policy.name, policy.models)
        if self.api_format.system_follows_user and policy.summary.placement == "system":
            return dataclasses.replace(policy, summary=dataclasses.replace(policy.summary, placement="user"))
        return policy

    @property
    def tracker(self) -> PrefixTracker | None:
        """The worker's memory of prefixes, or None if this request is to get no breakpoints from it."""
        if self.mode == "off" or not self.policy.add_cache_marks:
            return None
        return self.destination.tracker


@functools.lru_cache(maxsize=1024)
def _empty_policy(name: str, models: Models) -> Policy:
    return Policy(name, models, add_cache_marks=False)
