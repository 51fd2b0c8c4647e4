"""Compares the price of a request as it came with its price as the policy makes it."""

from typing import NamedTuple

from trimline.engine.report import Report
from trimline.policy.kinds import AUTO
from trimline.pricing.models import Model
from trimline.pricing.otherwise import Otherwise, State, Version
from trimline.pricing.price import Rates
from trimline.server.watch.cache_states import Found, states_of
from trimline.server.watch.sightings import Sighted
from trimline.wire.dialects.answers import Usage


class Doubt(NamedTuple):
    """The dollars by which a saving may be off, since the state of the provider's cache is not known."""

    less: float = 0
    more: float = 0
    less_among_workers: float = 0  # beyond `less`, unless this worker is the only one


class Versions:
    """A request untrimmed and as the policy makes it. One of the two was sent.

    In shadow mode the untrimmed one has our cache marks too, so the two differ only by trimming.
    """

    def __init__(
        self, report: Report, model: Model, stated: Usage | None, sighted: Sighted, marked_later: bool
    ) -> None:
        reuse = report.reuse
        if marked_later:
            reuse = reuse.with_ends_marked
        elif report.untrimmed:
            reuse = reuse.against(report.untrimmed.reuse)
            sighted = sighted._replace(untrimmed=sighted.marked)
        self._stated, self._pricing, self._shared = stated, reuse.pricing, reuse.shared
        self._is_shadow = report.outcome == "shadow"
        self._beyond_window = 0 if self._is_shadow else _beyond_window(report, model, stated)
        self._untrimmed = Version(report.tokens_before - self._beyond_window, reuse.untrimmed_reach)
        self._trimmed = Version(report.tokens_after, reuse.trimmed_reach)
        differ_in_marks = bool(report.marking.marks) and not report.untrimmed
        self._differ = differ_in_marks or reuse.shared < report.tokens_before
        whole = Found(report.tokens_before, report.tokens_after, min(report.tokens_after, reuse.unaided))
        self._states = states_of(reuse, sighted, whole, marked_later=marked_later)

    @property
    def tokens_removed(self) -> int:
        return self._untrimmed.tokens - self._trimmed.tokens

    def estimated_usage(self) -> Usage:
        untrimmed, trimmed = self._usages_in([*self._states.on_average, *self._states.likely][0])
        return untrimmed if self._is_shadow else trimmed

    def saving(self, rates: Rates) -> tuple[float, Doubt]:
        if not self._differ:
            return 0, Doubt()
        here, elsewhere = (
            [rates.of_prompt(untrimmed) - rates.of_prompt(trimmed) for untrimmed, trimmed in pairs]
            for pairs in self._possible_usages()
        )
        saving, least = here[0], min(here)
        return saving, Doubt(saving - least, max(here) - saving, least - min([least, *elsewhere]))

    def _possible_usages(self) -> tuple[list[tuple[Usage, Usage]], list[tuple[Usage, Usage]]]:
        """Untrimmed and trimmed: by what this worker knows, and if another has seen the same opening."""
        likely, unlikely, elsewhere, on_average = self._states
        if not (stated := self._stated):
            return list(map(self._usages_in, [*on_average, *likely])), list(map(self._usages_in, elsewhere))

        def paired(others: list[Usage]) -> list[tuple[Usage, Usage]]:
            return [(stated, other) if self._is_shadow else (other, stated) for other in others]

        sent, other = (self._untrimmed, self._trimmed) if self._is_shadow else (self._trimmed, self._untrimmed)
        otherwise = Otherwise(stated, sent, other, self._shared, self._pricing)
        if all(otherwise.usages_if(self._as_state(found)) for found in likely):  # the usage rules out none
            likely = [*on_average, *likely]
        here = otherwise.usages(list(map(self._as_state, likely)), list(map(self._as_state, unlikely)))
        there = [usage for found in elsewhere for usage in otherwise.usages_if(self._as_state(found))]
        return paired(here), paired(there)

    def _usages_in(self, found: Found) -> tuple[Usage, Usage]:
        def usage(version: Version, tokens: int) -> Usage:
            return self._pricing.usage(version.tokens, self._pricing.in_blocks(tokens), version.reach)

        return usage(self._untrimmed, self._within_window(found)), usage(self._trimmed, found.trimmed)

    def _as_state(self, found: Found) -> State:
        if self._is_shadow:
            return State(found.untrimmed, found.trimmed, found.untrimmed)
        return State(found.trimmed, self._within_window(found), found.unaided)

    def _within_window(self, found: Found) -> int:
        """What is beyond the window is taken from the old turns, which stand after what both versions share."""
        return max(found.untrimmed - self._beyond_window, min(found.untrimmed, self._shared))


def _beyond_window(report: Report, model: Model, stated: Usage | None) -> int:
    """The tokens of the untrimmed prompt that nobody could have paid for, since the model takes no more."""
    most = model.window
    if report.window and report.premises and (report.window.is_learnt or report.premises.policy.window == AUTO):
        most = report.window.tokens
    if not most:
        return 0
    most = min(most, model.limits.most_prompt or most)
    if stated and stated.prompt > report.tokens_after:  # the provider counts more than we do
        most = most * report.tokens_after // stated.prompt
    return max(report.tokens_before - max(most, report.tokens_after), 0)
