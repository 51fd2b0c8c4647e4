"""`window`: moves the cut when the view would not fit, whatever `keep_last` and the bill say.

What is held behind the cut may have to be shed. If the last step alone is too large, its results are shortened,
the same way until the cut next moves.
"""

from bisect import bisect_left

from msgspec.structs import replace

from trimline.fold.entry import History
from trimline.fold.standing import Cut, Point, Standing
from trimline.steps.cut.move import moved
from trimline.steps.cut.places import latest_start, request_before
from trimline.steps.cut.shedding import held_at_most, shed_to_fit
from trimline.steps.cut.sizes import dangling, pinned_tokens, tokens_at, view_tokens
from trimline.steps.tool_results.shorten import SHORTEST_RESULT
from trimline.wire.message import MESSAGE_OVERHEAD

# Shares of what the system prompt, the tools and the request leave. The rest is room to grow until the next move.
_AFTER_A_MOVE, _AFTER_SHORTENING = 0.6, 0.85


def move_to_fit(standing: Standing, point: Point) -> Standing:
    (cut, account), most = standing, point.premises.most_tokens
    if most is None:
        return standing
    recalled = 0 if point.has_moved(cut) else account.recall
    if view_tokens(cut, point) + recalled <= most:
        return standing
    needed = never_cut(point)
    if needed > most or point.history[-1].last_start < 0:
        return standing

    shed = shed_to_fit(point.before.cut, most, needed + _AFTER_SHORTENING * (most - needed), point)
    before = replace(point.before.cut, shed=shed)
    needed += tokens_at(point.history, held_at_most(shed, point))
    at = _first_start_within(needed + _AFTER_A_MOVE * (most - needed), before, cut.at, point)
    cut = moved(before, max(at, before.at), "window", point)
    if (tokens := view_tokens(cut, point)) > most:
        excess = tokens - int(min(needed + _AFTER_SHORTENING * (most - needed), most))
        cut = _with_shorter_results(cut, excess, point.history)
    return Standing(cut, account)


def never_cut(point: Point) -> int:
    """The tokens of the tools, the system prompt and the user's request."""
    history = point.history
    tokens = point.premises.fixed + pinned_tokens(point, len(history))
    if (start := history[-1].last_start) >= 0:
        tokens += tokens_at(history, request_before(history, start) or (start,))
    return tokens


def _first_start_within(tokens: float, before: Cut, after: int, point: Point) -> int:
    """The first place for a cut beyond `after` that leaves a view of at most `tokens`, or else the last place."""
    history = point.history

    def fits(index: int) -> bool:
        start = history[index].last_start
        return start > after and view_tokens(moved(before, start, "window", point), point) <= tokens

    last = history[-1].last_start
    first = min(max(latest_start(history, point.premises.policy), after + 1, 1), last)
    return history[bisect_left(range(last), True, lo=first, key=fits)].last_start


def _with_shorter_results(cut: Cut, excess: int, history: History) -> Cut:
    """The largest results give way first."""
    results = (index for index in range(cut.at, len(history)) if history[index].original.results)
    by_index = {index: history[index].admitted.message.tokens for index in results}
    for pointer in dangling(cut, history):
        by_index[pointer.message] += pointer.tokens
    sizes = by_index.values()

    def saved(longest: int) -> int:
        return sum([max(size - longest, 0) for size in sizes])

    longest = bisect_left(range(max(sizes, default=0)), True, key=lambda size: saved(size) < excess) - 1
    longest = max(longest, SHORTEST_RESULT + MESSAGE_OVERHEAD)
    return replace(cut, longest_result=longest, shortened_tokens=saved(longest)) if saved(longest) else cut
