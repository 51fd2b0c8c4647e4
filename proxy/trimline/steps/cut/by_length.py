"""A fixed limit: once more than that is in view, the cut moves to where `keep_last` stays."""

from trimline.fold.entry import growth, totals_before
from trimline.fold.standing import Point, Standing
from trimline.steps.cut.move import moved
from trimline.steps.cut.places import latest_start


def move_by_length(standing: Standing, point: Point) -> Standing:
    history, policy, cut = point.history, point.premises.policy, standing.cut
    if not policy.has_fixed_limit:
        return standing
    if any(growth(history, cut.at, len(history), limit.unit) <= limit.size for limit in policy.limits):
        return standing
    at = latest_start(history, policy)
    if at <= cut.at or not totals_before(history, at).messages:
        return standing
    return standing._replace(cut=moved(cut, at, "length", point))
