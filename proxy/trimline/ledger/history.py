"""Remembers when this worker last sent each conversation and prefix, and so what the provider's cache should hold.

There is one memory for each version of a prompt: as it came, as the policy makes it, and in shadow mode as it is sent
with our cache breakpoints. No text is held. Times are by the wall clock, since a provider's cache also expires while a
laptop sleeps.
"""

from collections import deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from cachetools import LRUCache, TTLCache
from msgspec.structs import replace

from trimline.engine.report import Report
from trimline.formats.answers import Usage
from trimline.formats.breakpoints import HOUR
from trimline.formats.message import SYSTEM_ROLES, Message, answered_requests
from trimline.pricing.cache_lookup import Lookup, PromptCache, Segment
from trimline.prompt_cache.breakpoints import BreakpointPlan
from trimline.prompt_cache.reuse import Reuse, reuse_of

MAX_LINGERING_SECONDS = HOUR  # A cache that needs no breakpoints promises no lifetime, and OpenAI's may last this long.
_MAX_PREFIX_MESSAGES = 24
_MAX_PREFIXES = 30_000
_MAX_CONVERSATIONS = 40_000
_MAX_SCOPES = 2000
_MAX_PAUSES = 50  # for each team and upstream
_MIN_OUTLIVED_RATIO = 1.5  # Two counts of the same prefix never differ by this factor.
_NO_PLAN = BreakpointPlan()


class CacheHistory(NamedTuple):
    """What this worker knew of the provider's cache when one request was sent."""

    pause: float | None = None  # the seconds since its previous turn, or None if this worker did not see that turn
    has_new_system_prefix: bool = False  # The system prompt or the tools have changed since that turn.
    outlived: float = 0  # the longest pause after which the provider recently still had a conversation cached
    usually_warm: float = 1  # among the team's recent turns whose pause is known, the share that were still cached
    is_repeated: bool = False  # The same request came within the cache's lifetime.
    # What the cache holds of the first messages of each version
    untrimmed: Lookup = Lookup()
    trimmed: Lookup = Lookup()
    marked: Lookup = Lookup()  # in shadow mode, the untrimmed version with our breakpoints


class SentPrompt(NamedTuple):
    """All that is needed to price a request. It holds no messages, so a long stream does not keep those in memory."""

    report: Report
    reuse: Reuse
    history: CacheHistory = CacheHistory()
    untrimmed: "SentPrompt | None" = None  # It goes with `report.untrimmed`.

    @property
    def sent(self) -> "SentPrompt":
        return self.untrimmed or self


class _LastRequest(NamedTuple):
    time: float
    system_prefix: int  # a hash of the system prompt and the tools


class ConversationTracker:
    def __init__(self) -> None:
        self._untrimmed = PromptCache(_MAX_PREFIXES, MAX_LINGERING_SECONDS)
        self._trimmed = PromptCache(_MAX_PREFIXES, MAX_LINGERING_SECONDS)
        self._marked = PromptCache(_MAX_PREFIXES, MAX_LINGERING_SECONDS)
        self._requests: LRUCache[int, _LastRequest] = LRUCache(_MAX_CONVERSATIONS)  # by a hash of the history
        self._were_warm: LRUCache[Hashable, deque[bool]] = LRUCache(_MAX_SCOPES)
        self._outlived: TTLCache[int, float] = TTLCache(_MAX_SCOPES, 24 * HOUR)  # by a hash of scope and model

    def note_answer(self, scope: Hashable, report: Report, sent_at: float, answered_at: float) -> SentPrompt:
        """Return what the cache held when the request was sent, and remember what it holds now that it is answered."""
        if not report.params:  # It could not be read, or it skipped the engine.
            return SentPrompt(report, Reuse(shared=report.tokens_before))
        if report.before and report.pricing.may_cache(report.tokens_before):
            return _sent_prompt(report, self._update(scope, report, sent_at, answered_at))
        return _sent_prompt(report, CacheHistory())

    def note_usage(self, scope: Hashable, prompt: SentPrompt, usage: Usage) -> None:
        """Notice a cache that lasts longer than documented. It finds more than the prefix after a long pause."""
        report, history = prompt.report, prompt.history
        if not (report.inputs and history.pause and history.pause > max(report.pricing.lifetime, history.outlived)):
            return
        sent = report.tokens_before if report.outcome == "shadow" else report.tokens_after
        system_prefix = report.inputs.fixed_tokens + report.inputs.system_prefix_tokens
        prefix = max(system_prefix, history.untrimmed.found, history.trimmed.found, report.pricing.minimum)
        if usage.cached * sent > _MIN_OUTLIVED_RATIO * prefix * usage.prompt:
            self._outlived[hash((scope, report.model))] = history.pause

    def _update(self, scope: Hashable, report: Report, sent_at: float, answered_at: float) -> CacheHistory:
        messages, prompt, lifetime = report.before, report.prompt, report.pricing.lifetime
        start = next((index for index, each in enumerate(messages) if each.role not in SYSTEM_ROLES), 0)
        digests = tuple([message.digest for message in messages])
        system_prefix = hash((*[segment.content for segment in prompt.head()], digests[:start]))

        key = hash((scope, digests[start:]))
        same = self._requests.get(key)
        is_repeated = bool(same and same.system_prefix == system_prefix and 0 <= sent_at - same.time <= lifetime)
        self._requests[key] = _LastRequest(answered_at, system_prefix)

        def look_up(cache: PromptCache, version: Sequence[Message], plan: BreakpointPlan) -> Lookup:
            marked = {place.holder for place in plan.breakpoints}
            segments = [Segment(scope, 0), *prompt.head(plan.breakpoints)]
            for index, each in enumerate(version[:_MAX_PREFIX_MESSAGES]):
                segments.append(Segment(each.digest, each.tokens, bool(each.breakpoints) or index in marked, each.raw))
            keeps_end = prompt.keeps_end and len(version) <= _MAX_PREFIX_MESSAGES
            lookup = cache.look_up(segments, report.pricing, keeps_end=keeps_end, time=sent_at)
            cache.keep(lookup, answered_at, lifetime)
            return lookup

        if report.after or report.plan.breakpoints or report.untrimmed:
            untrimmed = look_up(self._untrimmed, messages, _NO_PLAN)
            trimmed = look_up(self._trimmed, prompt.forwarded, report.plan)
        else:  # The two versions are the same, so one lookup serves both.
            untrimmed = trimmed = look_up(self._trimmed, messages, _NO_PLAN)
            self._untrimmed.keep(trimmed, answered_at, lifetime)

        were_warm = self._were_warm.setdefault(scope, deque(maxlen=_MAX_PAUSES))
        history = CacheHistory(
            outlived=self._outlived.get(hash((scope, report.model)), 0),
            usually_warm=sum(were_warm) / len(were_warm) if were_warm else 1,
            is_repeated=is_repeated,
            untrimmed=untrimmed,
            trimmed=trimmed,
            marked=look_up(self._marked, messages, report.untrimmed.plan) if report.untrimmed else Lookup(),
        )

        previous_length = next(answered_requests(messages), 0)
        previous = self._requests.get(hash((scope, digests[start:previous_length]))) if previous_length else None
        if previous is None:
            return history
        pause = max(sent_at - previous.time, 0)
        has_new_system_prefix = previous.system_prefix != system_prefix
        were_warm.append(pause <= max(lifetime, history.outlived) and not has_new_system_prefix)
        return history._replace(pause=pause, has_new_system_prefix=has_new_system_prefix)


def _sent_prompt(report: Report, history: CacheHistory) -> SentPrompt:
    reuse = reuse_of(report.prompt, report.after, report.plan)
    untrimmed = None
    if report.untrimmed:
        untrimmed = _sent_prompt(report.untrimmed, history._replace(trimmed=history.marked))
    return SentPrompt(_without_messages(report), reuse, history, untrimmed)


def _without_messages(report: Report) -> Report:
    untrimmed = report.untrimmed and _without_messages(report.untrimmed)
    return replace(report, params=None, before=(), after=(), view=None, written=(), untrimmed=untrimmed)
