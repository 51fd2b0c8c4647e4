"""A new message may refer to one that the cut has removed, as in a history that began without the proxy."""

from trimline.fold.entry import History
from trimline.fold.standing import Point, Standing
from trimline.steps.cut.held import held_behind
from trimline.steps.cut.move import moved


def move_for_links(standing: Standing, point: Point) -> Standing:
    """That one comes back, at the price of a move."""
    history, cut = point.history, standing.cut
    if not (cut.removed and _latest_step_refers(history)):
        return standing
    if set(held_behind(history, cut.at, cut.request, cut.shed)) <= set(cut.held):
        return standing
    return standing._replace(cut=moved(cut, cut.at, "reference", point))


def _latest_step_refers(history: History) -> bool:
    for index in reversed(history[-1].linked):
        entry = history[index]
        if entry.totals.steps < history[-1].totals.steps:
            break
        if entry.original.links.refers or entry.original.links.cites:
            return True
    return False
