"""Explains why the provider's prompt cache missed when everything was sent, and what each cause cost.

Each cause is the gap between two caches, in a series where each is a little better than the one before:

1. what the provider reported;
2. the model's cache as replay simulates it (the gap is unexplained);
3. a cache that needs no breakpoints;
4. a cache that also never expires;
5. a cache that also finds a prompt whose beginning has changed.

A change is found by comparing a request with the one whose cached prompt it could have read. That is the previous
request of its conversation, or else a recent request with nearly the same tools and system prompt.
"""

import math
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile, zip_longest
from typing import NamedTuple

from trimline.byte_cache import ByteCache
from trimline.engine.report import Report, shown
from trimline.formats.message import SYSTEM_ROLES, Message, answered_requests
from trimline.formats.provider_state import tools_in
from trimline.prompt_cache.cache import PromptCache
from trimline.replay.bill import Bill, BilledRequest
from trimline.replay.prefix_changes import PrefixChanges, common_length
from trimline.replay.requests import instructions
from trimline.replay.transcript import Transcript
from trimline.text import exact_json

CHANGED, PAUSE, NO_BREAKPOINTS, UNEXPLAINED = "changed_opening", "pause", "no_marks", "unexplained"

_TOOL = "tool definition"  # Changes to any tool count as one cause.
_COUNTING_ERROR = 0.05  # Our count of a prefix and the provider's may differ by this share of the prompt.
_MAX_RECENT_PREFIXES = 8
_MIN_SHARE_ALIKE = 0.7  # of a system prefix's characters, for it to count as a changed copy of another
_CONTEXT_CHARS = 30  # quoted on each side of a difference
_MAX_MEMORY_BYTES = 2**26
_DIGEST_BYTES = 8

_Cause = tuple[str, str | None]  # a cause, and the place if it is a change


@dataclass
class CacheMiss:
    """All the misses that have one cause. The fields are named in the JSON report."""

    cause: str
    requests: int
    share: float  # of the warm bill
    # A change comes with its first example.
    place: str | None = None
    before: str | None = None
    after: str | None = None
    source: str | None = None


class SystemPrefix(NamedTuple):
    """What comes before the conversation: the model's name, the tools and the system prompt."""

    model: str
    places: tuple[str, ...]  # where each of the lines is, in words
    lines: tuple[str, ...]
    tools: int  # So many of the first lines are the tools' definitions.

    @classmethod
    def of(cls, transcript: Transcript, whole: Report) -> "SystemPrefix":
        tools = list(tools_in(transcript.fields, (), transcript.api_format))
        lines = {f"{_TOOL} {n}": exact_json.dumps(tool) for n, tool in enumerate(tools, 1)}
        if not transcript.unseen_tokens:
            in_history = [message.text for message in system_prefix_of(whole.before)]
            system = "\n".join([*instructions(transcript), *in_history]).splitlines()
            lines |= {f"line {n} of the system prompt": text for n, text in enumerate(system, 1)}
        return cls(whole.model, tuple(lines), tuple(lines.values()), len(tools))


class _PrefixChange(NamedTuple):
    place: str
    before: str | None  # None if only the later text is known
    after: str
    tokens: int  # what the cache would have found without the change


class CacheMisses:
    """The misses of one series of requests, which must be added in the order that they were sent."""

    def __init__(self, bill: Bill) -> None:
        self.changes = PrefixChanges()
        self._bill = bill
        self._ideal = PromptCache()
        self._tokens: dict[_Cause, dict[str, float]] = defaultdict(lambda: defaultdict(float))  # by model
        self._requests: Counter[_Cause] = Counter()
        self._examples: dict[_Cause, tuple[str | None, ...]] = {}
        # Each conversation's latest request, by its last two messages. A client may change or drop earlier ones.
        self._latest = ByteCache(_MAX_MEMORY_BYTES)
        self._recent: deque[SystemPrefix] = deque(maxlen=_MAX_RECENT_PREFIXES)

    def add(self, report: Report, billed: BilledRequest, prefix: SystemPrefix, time: float | None, source: str) -> None:
        lookup, usage = billed.lookup, billed.usage
        pricing, tokens = lookup.pricing, lookup.tokens
        if pricing.cache == "none":
            return
        ideal_model = billed.model._replace(pricing=pricing._replace(cache="prefix"))
        ideal = self._ideal.look_up(billed.prompt, ideal_model, time=time)
        self._ideal.keep(ideal, [0], time)
        found_by_cause: dict[_Cause, int] = {
            (UNEXPLAINED, None): lookup.usage(lookup.found(), 1).cached,
            (NO_BREAKPOINTS, None): ideal.found() if pricing.cache == "marks" else 0,
            (PAUSE, None): ideal.found(math.inf),
        }
        if change := self._find_change(report, prefix):
            found_by_cause[CHANGED, _TOOL if change.place.startswith(_TOOL) else change.place] = change.tokens
        scale = usage.prompt / tokens
        extra_price = billed.uncached_price / usage.prompt
        extra_price *= (pricing.write if usage.written else 1) - pricing.read
        so_far = usage.cached / scale
        for cause, found in found_by_cause.items():
            if found >= pricing.minimum and found - so_far > max(_COUNTING_ERROR * tokens, 2 * pricing.block):
                self._tokens[cause][report.model] += (found - so_far) * scale * extra_price
                self._requests[cause] += 1
                if change and cause[0] == CHANGED:
                    self._examples.setdefault(cause, (change.place, change.before, change.after, source))
                so_far = found

    def causes(self) -> list[CacheMiss]:
        """Return the causes, the most expensive first."""
        misses = [
            CacheMiss(cause[0], self._requests[cause], self._bill.share_of(tokens), *self._examples.get(cause, ()))
            for cause, tokens in self._tokens.items()
        ]
        return sorted(misses, key=lambda miss: -miss.share)

    def _find_change(self, report: Report, prefix: SystemPrefix) -> _PrefixChange | None:
        """Remember a request, and return where it first differs from the one whose prompt it could have read."""
        messages, fixed_tokens = report.before, report.prompt.params.fixed_tokens
        start = len(system_prefix_of(messages))
        previous_end = next(answered_requests(messages), start)
        digests = tuple(message.digest for message in messages[start:])
        previous_key = digests[: previous_end - start][-2:]
        previous = self._latest.get(previous_key)
        self._latest.discard(previous_key)
        self._latest.put(digests[-2:], (prefix, digests), _DIGEST_BYTES * len(digests) + sum(map(len, prefix.lines)))
        if not previous or previous_end <= start:
            return self._change_from_recent(prefix, fixed_tokens + sum(each.tokens for each in messages[:start]))

        old_prefix, old_digests = previous
        tokens = fixed_tokens + sum(message.tokens for message in messages[:previous_end])
        if change := self._change_in_prefix(old_prefix, prefix, tokens):
            return change
        for index, (digest, message) in enumerate(zip(old_digests, messages[start:], strict=False)):
            if digest != message.digest:
                place = "an earlier message" if index else "the first message after the system prompt"
                return _PrefixChange(place, None, _quote(shown(message), _CONTEXT_CHARS), tokens)
        return None

    def _change_from_recent(self, prefix: SystemPrefix, tokens: int) -> _PrefixChange | None:
        if prefix in self._recent:
            return None
        others = [(_share_alike(each, prefix), each) for each in self._recent if each.model == prefix.model]
        self._recent.appendleft(prefix)
        share, nearest = max(others, key=lambda other: other[0], default=(0, prefix))
        return self._change_in_prefix(nearest, prefix, int(share * tokens)) if share >= _MIN_SHARE_ALIKE else None

    def _change_in_prefix(self, old: SystemPrefix, new: SystemPrefix, tokens: int) -> _PrefixChange | None:
        if old.model != new.model:
            return _PrefixChange("the model's name", old.model, new.model, tokens)
        pairs = zip_longest(old.lines, new.lines, old.places, new.places, fillvalue="")
        for before, after, old_place, new_place in pairs:
            if before != after:
                self.changes.add_tools(old.lines[: old.tools], new.lines[: new.tools])
                self.changes.add_lines(old.lines[old.tools :], new.lines[new.tools :])
                at = common_length(before, after)
                return _PrefixChange(new_place or old_place, _quote(before, at), _quote(after, at), tokens)
        return None


def system_prefix_of(messages: Sequence[Message]) -> list[Message]:
    return list(takewhile(lambda message: message.role in SYSTEM_ROLES, messages))


def _share_alike(old: SystemPrefix, new: SystemPrefix) -> float:
    """Return the share of the new text that the old one has, in whole lines or else at its two ends."""
    known = set(old.lines)
    in_lines = sum(len(line) for line in new.lines if line in known)
    old_text, new_text = "".join(old.lines), "".join(new.lines)
    at_ends = common_length(old_text, new_text) + common_length(old_text[::-1], new_text[::-1])
    return min(max(in_lines, at_ends) / max(len(new_text), 1), 1)


def _quote(text: str, at: int) -> str:
    start, end = max(at - _CONTEXT_CHARS, 0), at + _CONTEXT_CHARS
    return f"{'…' * bool(start)}{text[start:end]}{'…' * (end < len(text))}"
