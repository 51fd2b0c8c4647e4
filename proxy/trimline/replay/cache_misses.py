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
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import compress, count
from operator import attrgetter, ne

from trimline.byte_cache import ByteCache
from trimline.conversation.entry import growth
from trimline.engine.report import Report, shown
from trimline.formats.message import answered_requests
from trimline.prompt_cache.cache import PromptCache
from trimline.prompt_cache.changes import (
    Difference,
    PrefixChanges,
    SystemPrefix,
    is_a_miss,
    quoted_around,
    system_prefix_of,
)
from trimline.replay.bill import Bill, BilledRequest

CHANGED, PAUSE, NO_BREAKPOINTS, UNEXPLAINED = "changed_opening", "pause", "no_marks", "unexplained"

_TOOL = "tool definition"  # Changes to any tool count as one cause.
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
        change, found_without_change = self._find_change(report, prefix)
        if change:
            found_by_cause[CHANGED, _TOOL if change.is_in_tools else change.place] = found_without_change
        scale = usage.prompt / tokens
        extra_price = billed.uncached_price / usage.prompt
        extra_price *= (pricing.write if usage.written else 1) - pricing.read
        so_far = usage.cached / scale
        for cause, found in found_by_cause.items():
            if is_a_miss(found, so_far, lookup):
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

    def _find_change(self, report: Report, prefix: SystemPrefix) -> tuple[Difference | None, int]:
        """Remember a request, and return where it first differs from the one whose prompt it could have read.

        Also return the tokens that the cache would have found without that change.
        """
        assert report.params and report.view
        messages, history = report.before, report.view.history
        start = len(system_prefix_of(messages))
        head_tokens = report.params.fixed_tokens + sum([message.tokens for message in messages[:start]])
        previous_end = next(answered_requests(messages), start)
        digests = list(map(attrgetter("digest"), messages[start:]))
        previous_key = tuple(digests[: previous_end - start][-2:])
        previous = self._latest.get(previous_key)
        self._latest.discard(previous_key)
        size = _DIGEST_BYTES * len(digests) + sum(map(len, prefix.tools + prefix.lines))
        self._latest.put(tuple(digests[-2:]), (prefix, digests), size)
        if not previous or previous_end <= start:
            nearest = None if self.changes.is_recent(prefix) else self.changes.compare_with_recent(prefix, prefix)
            return (nearest.difference, int(nearest.share * head_tokens)) if nearest else (None, 0)

        old_prefix, old_digests = previous
        tokens = head_tokens + growth(history, start, previous_end, "received")
        if old_prefix != prefix and (difference := self.changes.compare(old_prefix, prefix)):
            return difference, tokens
        index = next(compress(count(), map(ne, old_digests, digests)), None)
        if index is None:
            return None, 0
        place = "an earlier message" if index else "the first message after the system prompt"
        return Difference(place, None, quoted_around(shown(messages[start + index]))), tokens
