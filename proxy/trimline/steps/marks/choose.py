"""Chooses the marks to add. The client's own stay as they are, and ours take what room they leave."""

from collections.abc import Mapping
from typing import NamedTuple

from trimline.steps.marks import likely
from trimline.steps.marks.prompt import Prompt, clients_marks
from trimline.steps.marks.seen import Notes, Seen, Sighting
from trimline.steps.view import View
from trimline.wire.marks import CACHE_BREAKPOINT, CACHE_CONTROL, MOST_MARKS, Mark, Place
from trimline.wire.validity import check_marks

ADDED = "cache_marks_added"


class Marking(NamedTuple):
    marks: Mapping[Place, Mark] = {}
    is_foreseen: bool = False  # some are there for what was seen, and not for the summary
    found: int | None = None  # tokens that our earlier marks have left in the cache. None if the client marks its end
    notes: Notes | None = None


def marking_of(prompt: Prompt, seen: Seen | None) -> Marking:
    """For a prompt whose premises allow marks. With no memory of what was `seen`, only the summary gets one.

    Raises InvalidRewrite.
    """
    premises = prompt.premises
    sections = _sections(prompt.view) if prompt.view else []
    if premises.mark == CACHE_BREAKPOINT:  # that cache looks only at the marks of the request in hand
        return Marking(dict.fromkeys(sections, Mark(CACHE_BREAKPOINT)))

    own = [each for each in clients_marks(prompt.envelope, prompt.forwarded) if each[1].field == CACHE_CONTROL]
    head, end = _forecasts(prompt, seen, [holder for holder, _ in own])
    summary = sections[-1:] if own or end.places else []
    places = list(dict.fromkeys([*end.places, *summary, *head.places]))[: max(MOST_MARKS - len(own), 0)]
    marks = {place: _like_the_next(place, own) for place in places}
    _check(own, marks)

    return Marking(
        marks,
        is_foreseen=any(place not in summary for place in places),
        found=max(head.found, end.found) if end.kind else None,
        notes=_notes(head, end, marks) if head.stops or end.stops else None,
    )


def _forecasts(prompt: Prompt, seen: Seen | None, holders: list[int]) -> tuple[likely.Forecast, likely.Forecast]:
    """Of the head and of the end, each unless it is among the `holders` of the client's marks."""
    head = end = likely.NOTHING
    if seen is None or not prompt.premises.adds_marks:
        return head, end
    if max(holders, default=-1) < likely.end_of(prompt.forwarded) - 1:
        end = likely.of_the_end(prompt, seen)
    if not holders or holders[0] >= len(likely.opening_of(prompt.forwarded)):
        head = likely.of_the_head(prompt, seen, is_free=bool(holders or end.places))
    return head, end


def _notes(head: likely.Forecast, end: likely.Forecast, marks: Mapping[Place, Mark]) -> Notes:
    stops = (*head.stops, *end.stops)
    return Notes(
        sightings={stop.prefix: Sighting(stop.run, stop.place in marks, stop.view) for stop in stops},
        unread={head.kind: head.unread, end.kind: end.unread},
        expected=next((each.kind for each in (end, head) if each.found and marks), None),
        writes=tuple([stop.prefix for stop in stops if stop.place in marks and not stop.is_cached]),
    )


def _sections(view: View) -> list[Place]:
    """Those of the summary that may be marked, in order."""
    places = []
    for holder, index in enumerate(view.kept):
        blocks = view.blocks.get(index, ())
        ahead = [block for block in blocks if not block.follows]
        behind = [block for block in blocks if block.follows]
        numbered = [*enumerate(ahead), *enumerate(behind, -len(behind))]
        places += [Place(holder, part) for part, block in numbered if block.may_be_marked]
    return places


def _like_the_next(place: Place, own: list[tuple[int, Mark]]) -> Mark:
    """No mark may outlive one before it. And with the next one's lifetime, ours changes the price of nothing."""
    return next((mark for holder, mark in own if _order(place) < _order_of_own(holder)), Mark(CACHE_CONTROL))


def _order(place: Place) -> tuple[int, int, int]:
    """Our blocks stand ahead of a message's own content or behind it, and the client's marks are on that."""
    return place.holder, 1 if place.part < 0 else -1, place.part


def _order_of_own(holder: int) -> tuple[int, int, int]:
    return holder, 0, 0


def _check(own: list[tuple[int, Mark]], added: Mapping[Place, Mark]) -> None:
    placed = [(_order_of_own(holder), mark) for holder, mark in own]
    placed += [(_order(place), mark) for place, mark in added.items()]
    check_marks([mark for _, mark in own], [mark for _, mark in sorted(placed, key=lambda each: each[0])])
