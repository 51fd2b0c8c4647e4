"""Why the provider's cache missed when everything was sent, and what that cost.

Each cause is the gap between two caches, each a little worse than the last. The best finds a prompt even if its
opening has changed, the next never expires, the next needs no marks, the next is the model's own as we reckon it, and
the last is what the provider stated.
"""

from collections import Counter, defaultdict
from typing import NamedTuple

from trimline.engine.report import Report
from trimline.pricing.prompt_cache import PromptCache
from trimline.replay.bill import Bill, Billed
from trimline.replay.openings import Change, Opening, Openings

CHANGED, PAUSE, NO_MARKS, UNEXPLAINED = "changed_opening", "pause", "no_marks", "unexplained"
_NOISE = 0.05  # of a prompt, by which our count of a prefix and the provider's may differ

_Cause = tuple[str, str | None]  # with the place of a change


class Miss(NamedTuple):
    cause: str
    requests: int
    share: float  # of the warm bill
    # The first example of a changed opening
    place: str | None = None
    before: str | None = None
    after: str | None = None
    source: str | None = None


class Misses:
    def __init__(self) -> None:
        self._ideal, self._openings = PromptCache(), Openings()
        self._amounts: dict[_Cause, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._requests: Counter[_Cause] = Counter()
        self._examples: dict[_Cause, tuple[Change, str]] = {}

    def add(self, report: Report, billed: Billed, opening: Opening, time: float | None, source: str) -> None:
        pricing, usage, tokens = billed.pricing, billed.usage, billed.version.tokens
        if pricing.cache == "none":
            return
        ideal = self._ideal.send(billed.segments, pricing._replace(cache="prefix"), keeps_end=True, time=time)
        change = self._openings.change_in(report, opening)
        scale = usage.prompt / tokens
        steps: list[tuple[_Cause, int]] = [
            ((UNEXPLAINED, None), pricing.usage(tokens, billed.lookup.found, billed.version.reach).cached),
            ((NO_MARKS, None), ideal.found if pricing.cache == "marks" else 0),
            ((PAUSE, None), ideal.lingering),
            ((CHANGED, change and change.place), change.tokens if change else 0),
        ]
        dearer_by = (pricing.write if usage.written else 1) - pricing.read
        so_far = usage.cached / scale
        for cause, found in steps:
            if found >= pricing.minimum and found - so_far > max(_NOISE * tokens, 2 * pricing.block):
                self._amounts[cause][report.model] += (found - so_far) * scale * dearer_by
                self._requests[cause] += 1
                if change and cause[0] == CHANGED:
                    self._examples.setdefault(cause, (change, source))
                so_far = found

    def causes(self, bill: Bill) -> list[Miss]:
        """The dearest first."""
        misses = []
        for cause, amounts in self._amounts.items():
            miss = Miss(cause[0], self._requests[cause], bill.cost_of(amounts) / (bill.cost(warm=True) or 1))
            if cause in self._examples:
                change, source = self._examples[cause]
                miss = miss._replace(place=change.place, before=change.before, after=change.after, source=source)
            misses.append(miss)
        return sorted(misses, key=lambda miss: -miss.share)
