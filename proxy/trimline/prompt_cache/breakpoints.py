"""Chooses the cache breakpoints to add. The client's own stay as they are, and ours take the room that is left."""

from collections.abc import Mapping
from typing import NamedTuple

from trimline.formats.breakpoints import CACHE_BREAKPOINT, CACHE_CONTROL, MAX_BREAKPOINTS, Breakpoint, Place
from trimline.formats.validity import check_breakpoints
from trimline.prompt_cache import forecast
from trimline.prompt_cache.prompt import Prompt, client_breakpoints
from trimline.prompt_cache.tracker import PrefixTracker, SentPrefix, TrackerUpdate
from trimline.transforms.view import View

ADDED = "cache_marks_added"


class BreakpointPlan(NamedTuple):
    breakpoints: Mapping[Place, Breakpoint] = {}
    is_predicted: bool = False  # Some are for prefixes that the tracker predicts, and not for the summary.
    found: int | None = None  # the tokens that our earlier breakpoints cached, or None if the client marks the end
    update: TrackerUpdate | None = None


def plan_breakpoints(prompt: Prompt, tracker: PrefixTracker | None) -> BreakpointPlan:
    """Return the breakpoints to add. Without a tracker, only the summary gets one. Raises InvalidRewrite."""
    inputs = prompt.inputs
    sections = _sections(prompt.view) if prompt.view else []
    if inputs.breakpoint_field == CACHE_BREAKPOINT:  # OpenAI's cache looks only at the current request's breakpoints.
        return BreakpointPlan(dict.fromkeys(sections, Breakpoint(CACHE_BREAKPOINT)))

    own = [each for each in client_breakpoints(prompt.params, prompt.forwarded) if each[1].field == CACHE_CONTROL]
    system, end = _forecasts(prompt, tracker, [holder for holder, _ in own])
    summary = sections[-1:] if own or end.places else []
    places = list(dict.fromkeys([*end.places, *summary, *system.places]))[: max(MAX_BREAKPOINTS - len(own), 0)]
    breakpoints = {place: _like_the_next(place, own) for place in places}
    _check(own, breakpoints)

    return BreakpointPlan(
        breakpoints,
        is_predicted=any(place not in summary for place in places),
        found=max(system.found, end.found) if end.kind else None,
        update=_tracker_update(system, end, breakpoints) if system.stops or end.stops else None,
    )


def _forecasts(
    prompt: Prompt, tracker: PrefixTracker | None, holders: list[int]
) -> tuple[forecast.Forecast, forecast.Forecast]:
    """Return the forecasts for the system prefix and for the end, each unless the client has a breakpoint there."""
    system = end = forecast.NOTHING
    if tracker is None or not prompt.inputs.adds_breakpoints:
        return system, end
    if max(holders, default=-1) < forecast.end_of(prompt.forwarded) - 1:
        end = forecast.for_end(prompt, tracker)
    if not holders or holders[0] >= len(forecast.system_prefix_of(prompt.forwarded)):
        system = forecast.for_system_prefix(prompt, tracker, is_free=bool(holders or end.places))
    return system, end


def _tracker_update(
    system: forecast.Forecast, end: forecast.Forecast, breakpoints: Mapping[Place, Breakpoint]
) -> TrackerUpdate:
    stops = (*system.stops, *end.stops)
    return TrackerUpdate(
        prefixes_sent={stop.prefix: SentPrefix(stop.run, stop.place in breakpoints, stop.view) for stop in stops},
        unread={system.kind: system.unread, end.kind: end.unread},
        expected=next((each.kind for each in (end, system) if each.found and breakpoints), None),
        writes=tuple([stop.prefix for stop in stops if stop.place in breakpoints and not stop.is_cached]),
    )


def _sections(view: View) -> list[Place]:
    """Return the places of the summary's sections that may get a breakpoint, in order."""
    places = []
    for holder, index in enumerate(view.kept):
        blocks = view.blocks.get(index)
        if not blocks:
            continue
        ahead = [block for block in blocks if not block.follows]
        behind = [block for block in blocks if block.follows]
        numbered = [*enumerate(ahead), *enumerate(behind, -len(behind))]
        places += [Place(holder, part) for part, block in numbered if block.may_be_marked]
    return places


def _like_the_next(place: Place, own: list[tuple[int, Breakpoint]]) -> Breakpoint:
    """Return a breakpoint with the lifetime of the client's next one.

    No breakpoint may outlive an earlier one, and with that lifetime ours changes no price.
    """
    return next(
        (breakpoint for holder, breakpoint in own if _order(place) < _order_of_own(holder)), Breakpoint(CACHE_CONTROL)
    )


def _order(place: Place) -> tuple[int, int, int]:
    """Return a sort key.

    Our blocks stand before or after a message's own content, which has the client's breakpoints.
    """
    return place.holder, 1 if place.part < 0 else -1, place.part


def _order_of_own(holder: int) -> tuple[int, int, int]:
    return holder, 0, 0


def _check(own: list[tuple[int, Breakpoint]], added: Mapping[Place, Breakpoint]) -> None:
    placed = [(_order_of_own(holder), breakpoint) for holder, breakpoint in own]
    placed += [(_order(place), breakpoint) for place, breakpoint in added.items()]
    check_breakpoints(
        [breakpoint for _, breakpoint in own],
        [breakpoint for _, breakpoint in sorted(placed, key=lambda each: each[0])],
    )
