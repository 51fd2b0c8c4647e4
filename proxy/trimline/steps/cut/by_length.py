"""A fixed limit: once more than that is in view, the cut moves to where `keep_last` stays."""

from msgspec.structs import replace

from trimline.fold.entry import growth, totals_before
from trimline.fold.standing import Point, Standing
from trimline.steps.cut.move import moved, steps_to_rest
from trimline.steps.cut.places import latest_start


def move_by_length(standing: Standing, point: Point) -> Standing:
    history, policy, cut = point.history, point.premises.policy, standing.cut
    steps = history[-1].totals.steps
    if not policy.has_fixed_limit or steps < standing.account.rests_until:
        return standing
    if any(growth(history, cut.at, len(history), limit.unit) <= limit.size for limit in policy.limits):
        return standing
    at = latest_start(history, policy)
    if at <= cut.at or not totals_before(history, at).messages:
        return standing
    cut, account = moved(cut, at, "length", point), standing.account
    if rest := steps_to_rest(cut, history):
        account = replace(account, rests_until=steps + rest + 1)
    return Standing(cut, account)
