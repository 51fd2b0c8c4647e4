"""A new message may refer to one that the cut has removed, as in a history that began without the proxy."""

from bisect import bisect_left
from collections.abc import Iterator

from trimline.fold.links import between
from trimline.fold.standing import Cut, Point, Standing
from trimline.steps.cut.held import sources_to_hold
from trimline.steps.cut.move import moved


def move_for_links(standing: Standing, point: Point) -> Standing:
    """Bring back the removed messages that the latest step refers to, at the price of a move."""
    cut = standing.cut
    if not (cut.removed and point.links.linked):
        return standing
    needed = {index for index in _needed_by_the_latest_step(cut, point) if cut.floor <= index < cut.at}
    if not needed or needed.issubset(cut.staying):
        return standing
    return standing._replace(cut=moved(cut, cut.at, "reference", point))


def _needed_by_the_latest_step(cut: Cut, point: Point) -> Iterator[int]:
    history, index_of = point.history, point.links
    for index in range(len(history) - 1, cut.at - 1, -1):
        entry = history[index]
        if entry.totals.steps < history[-1].totals.steps:
            return
        yield from entry.earlier_calls
        for name in entry.original.links.refers:
            yield from between(index_of.by_id.get(name, ()), cut.floor, cut.at)
        for name in entry.original.links.cites:
            citing = index_of.citing.get(name, [])
            place = bisect_left(citing, index)
            if not (place and citing[place - 1] >= cut.at):  # otherwise an earlier message in view needed the same
                yield from sources_to_hold(name, point, cut.at, cut.shed)
