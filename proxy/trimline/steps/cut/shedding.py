"""What a full window takes from behind the cut: first the sources that tools gave, then the oldest of the user's
documents and the pinned results.
"""

from bisect import bisect_left

from msgspec.structs import replace

from trimline.fold.entry import growth
from trimline.fold.standing import Cut, Point, Shed
from trimline.steps.cut.held import held_behind
from trimline.steps.cut.move import moved
from trimline.steps.cut.places import request_before
from trimline.steps.cut.sizes import tokens_at, view_tokens
from trimline.steps.tool_results.shorten import SHORTEST_RESULT

_FOR_SOURCES = 4  # the part of the window that they may take. Beyond it they would crowd out the user's words


def held_at_most(shed: Shed, point: Point) -> tuple[int, ...]:
    """Behind the last place for a cut."""
    last = point.history[-1].last_start
    return held_behind(point, last, request_before(point.history, last), shed)


def shed_to_fit(before: Cut, most: int, goal: float, point: Point) -> Shed:
    """A document goes only if the view would pass `most` however much else was cut. Then they go down to the `goal`."""
    history, shed = point.history, before.shed
    last, held = history[-1].last_start, held_at_most(shed, point)
    may_be_shortened = max(growth(history, last, len(history), "results") - SHORTEST_RESULT, 0)

    def least_tokens(shed: Shed) -> int:
        return view_tokens(moved(replace(before, shed=shed), last, "window", point), point) - may_be_shortened

    if not held:
        return shed
    without_sources = shed._replace(sources=last)  # all at once, since one that goes spoils the numbers of the rest
    documents = held_at_most(without_sources, point)
    if tokens_at(history, held) - tokens_at(history, documents) > most // _FOR_SOURCES or least_tokens(shed) > most:
        shed = without_sources
    if not documents or least_tokens(shed) <= most:
        return shed
    fewer = [shed._replace(documents=max(index + 1, shed.documents)) for index in documents]
    return fewer[bisect_left(fewer[:-1], True, key=lambda each: least_tokens(each) <= goal)]
