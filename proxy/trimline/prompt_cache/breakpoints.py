"""Chooses the cache breakpoints to add. The client's own stay where they are, and ours take the room that is left."""

from collections.abc import Mapping
from typing import NamedTuple

from trimline.formats.breakpoints import CACHE_BREAKPOINT, CACHE_CONTROL, MAX_BREAKPOINTS, TOOLS, Breakpoint, Place
from trimline.formats.validity import check_breakpoints
from trimline.prompt_cache.forecast import Forecast, forecast_for, provisional_forecast
from trimline.prompt_cache.prompt import Prompt
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.transforms.cut.positions import unchanged_by_clearing
from trimline.transforms.view import View

ADDED = "cache_marks_added"


class BreakpointPlan(NamedTuple):
    breakpoints: Mapping[Place, Breakpoint] = {}
    longer: Breakpoint | None = None  # The client's breakpoints get this one's lifetime.
    forecast: Forecast = Forecast()
    prompt: Prompt | None = None  # for which it was made

    @property
    def is_predicted(self) -> bool:
        """True if some breakpoints are for prefixes that the forecast chose, and not for the summary."""
        return any(stop.place in self.breakpoints for stop in (*self.forecast.ends, *self.forecast.forks))

    @property
    def changes_request(self) -> bool:
        return bool(self.breakpoints or self.longer or self.forecast.skips_end)

    def remember(self, tracker: PrefixTracker) -> None:
        """Tell the tracker of a request that was sent by this plan, once its answer has begun."""
        forecast = self.forecast
        if forecast.is_provisional and self.prompt:
            forecast = forecast_for(self.prompt, tracker, None)
            self.forecast.bets = forecast.bets
        if forecast.sighting:
            written = [stop.prefix for stop in (*forecast.ends, *forecast.forks) if stop.place in self.breakpoints]
            next_forks = None
            if forecast.writes_end and not forecast.ends:  # The provider has written it unasked.
                written.append(forecast.sighting.prefixes[-1])
                next_forks = forecast.forks
            tracker.remember(forecast.sighting, written, forecast.kind_of_end, next_forks)


NO_PLAN = BreakpointPlan()


def plan_breakpoints(prompt: Prompt, tracker: PrefixTracker | None, will_be_read: bool | None = None) -> BreakpointPlan:
    """Return the breakpoints to add. Without a tracker, only what a move keeps gets any. Raises InvalidRewrite."""
    field, longer = prompt.inputs.breakpoint_field, prompt.inputs.longer_breakpoint
    own = [(position + TOOLS, each) for position, each in prompt.client_breakpoints]
    has_shorter = longer and any(each.field == longer.field and each.lifetime < longer.lifetime for _, each in own)
    plan = BreakpointPlan(longer=longer if has_shorter else None)
    if not field:
        return plan

    forecast = Forecast()
    if tracker and prompt.inputs.adds_breakpoints:
        forecast = provisional_forecast(prompt, tracker) or forecast_for(prompt, tracker, will_be_read)
    sections = _sections(prompt.view) if prompt.view else []
    boundaries = _boundaries(prompt.view) if prompt.view else []
    ends, forks = [stop.place for stop in forecast.ends], [stop.place for stop in forecast.forks]
    if field == CACHE_BREAKPOINT:  # OpenAI takes any number, and finds a section only by a breakpoint there.
        places = [*forks, *sections, *boundaries, *ends]
        return BreakpointPlan(dict.fromkeys(places, longer or Breakpoint(field)), plan.longer, forecast, prompt)

    own = [(holder, longer or each) for holder, each in own if each.field == CACHE_CONTROL]
    splits = [place for place in forks if place.offset]
    for_the_next_move = [*boundaries, *sections[-1:]] if own or ends else []
    places = list(dict.fromkeys([*splits, *ends[:2], *for_the_next_move, *forks, *ends]))
    room = max(MAX_BREAKPOINTS - len(own), 0)
    breakpoints = {place: longer or _like_the_next(place, own) for place in places[:room]}
    _check(own, breakpoints)
    return BreakpointPlan(breakpoints, plan.longer, forecast, prompt)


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


def _boundaries(view: View) -> list[Place]:
    """Return the place up to which the next move of the clearing boundary leaves the prompt as it is.

    A request that moves the boundary first needs the previous such place, in order to read the cache up to there.
    """
    cut, history = view.cut, view.history
    is_weighing = view.state.estimate.clearing.blocked_by in ("rent", "tenth")
    # OpenAI keeps the end of every request for long enough, so it needs no breakpoint before the first move.
    if not (cut.clearing.at > cut.at or (is_weighing and view.inputs.breakpoint_field == CACHE_CONTROL)):
        return []
    if view.state.estimate.clearing.blocked_by == "cut":  # The next move will be the cut's.
        return []
    boundaries = [cut.clearing.previous] * (cut.clearing.point == len(history)) + [cut.clearing.at]
    holders = list(view.kept) or range(len(history))
    places = []
    for boundary in boundaries:
        end = unchanged_by_clearing(history, max(boundary, cut.at)) or boundary
        if end > cut.at and not history[end - 1].original.breakpoints:
            places.append(Place(holders.index(end - 1)))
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
