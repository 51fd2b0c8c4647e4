"""The rules that move the cut for a fixed limit, for price, and for a reference to a removed message."""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec.structs import replace

from trimline.conversation.decisions import CostEstimate, Cut, CutState, RequestPoint
from trimline.conversation.entry import History, growth, totals_before
from trimline.conversation.links import between
from trimline.transforms.cut import cost
from trimline.transforms.cut.move import moved, sources_to_hold
from trimline.transforms.cut.positions import latest_start, received_tokens, view_tokens
from trimline.transforms.summary.budget import words_will_fit_later

_REREAD_SHARE = 0.1  # An agent asks again for this share of the tool results that a move removes.
_REREAD_REQUESTS = 0.5  # That takes this many more requests for each move.
_MIN_FREED_SHARE = 0.5  # A move must free this share of what stays, or the cut would creep along on every request.
_HELD_MESSAGES_PER_SKIPPED_STEP = 64


def move_by_length(state: CutState, point: RequestPoint) -> CutState:
    """Move the cut to where `keep_last` stays, once more than the policy's fixed limit is in view."""
    history, policy = point.history, point.inputs.policy
    cut, estimate = state
    if not policy.has_fixed_limit or history[-1].totals.steps < estimate.paused_until:
        return state
    if any(growth(history, cut.at, len(history), limit.unit) <= limit.size for limit in policy.cut_thresholds):
        return state
    at = latest_start(history, policy)
    if at <= cut.at or not totals_before(history, at).messages:
        return state
    after = moved(cut, at, "length", point)
    estimate, _ = _with_pause(estimate, after, history)
    return CutState(after, estimate)


def move_by_price(state: CutState, point: RequestPoint) -> CutState:
    """Move the cut when that pays, under `auto`. Otherwise record why it stays, as the code that `explain` shows.

    Text that a move would remove costs a cache read on every request, which is its carrying cost. The cut moves once
    the carrying cost since the last move reaches what moving adds to this request's price, with the agent's rereads.
    """
    history, inputs = point.history, point.inputs
    cut, estimate = state
    if not inputs.policy.cuts_by_price or point.is_within_a_reply or history[-1].totals.steps < estimate.paused_until:
        return state
    at = latest_start(history, inputs.policy)
    if at <= cut.at:
        return CutState(cut, replace(estimate, blocked_by="short"))
    after = moved(cut, at, "price", point)
    estimate, skipped_steps = _with_pause(estimate, after, history)
    if not after.removed:
        return CutState(cut, replace(estimate, blocked_by="short"))

    tokens_now, tokens_after = cost.sent_tokens(state, point), view_tokens(after, point)
    factor_for = inputs.pricing.factor_for  # A move may also bring the whole prompt into a cheaper price tier.
    removable = max(tokens_now * factor_for(tokens_now) - tokens_after * factor_for(tokens_after), 0)
    carrying_cost = estimate.carrying_cost + inputs.pricing.read * removable * (1 + skipped_steps)
    price = cost.price_of_moving(cut, after, tokens_after, point)
    extra = price - cost.price_of_staying(tokens_now, estimate.sent, point)
    extra += _price_of_rereading(cut, after, tokens_after, point)

    if view_tokens(cut, point) - tokens_after < _MIN_FREED_SHARE * growth(history, at, len(history), "tokens"):
        blocked_by = "short"
    elif carrying_cost < extra:
        blocked_by = "rent"
    elif inputs.policy.summarizes and words_will_fit_later(after, point):
        blocked_by = "words"
    elif _loses_the_cache(after, point):
        blocked_by = "minimum"
    elif cost.move_breaks_the_bound(state, after, price, point):
        blocked_by = "tenth"
    else:
        blocked_by, cut = "", after
    return CutState(cut, replace(estimate, carrying_cost=carrying_cost, extra=extra, blocked_by=blocked_by))


def _with_pause(estimate: CostEstimate, after: Cut, history: History) -> tuple[CostEstimate, int]:
    """Put off the next look at a move. Return the new estimate, and how many of the model's steps are skipped.

    Working out a move takes time for each message that it holds. Pausing in proportion keeps the total linear, and
    delays the cut by only a small part of what is in view anyway.
    """
    held = totals_before(history, after.at).messages - after.removed
    skipped_steps = held // _HELD_MESSAGES_PER_SKIPPED_STEP
    if skipped_steps:
        estimate = replace(estimate, paused_until=history[-1].totals.steps + skipped_steps + 1)
    return estimate, skipped_steps


def _price_of_rereading(before: Cut, after: Cut, tokens: int, point: RequestPoint) -> float:
    """Return the price of the further requests in which an agent asks again for results that a move removes."""
    results = growth(point.history, before.at, after.at, "results")
    if not results:
        return 0
    pricing = point.inputs.pricing
    return pricing.write * _REREAD_SHARE * results + pricing.read * _REREAD_REQUESTS * tokens


def _loses_the_cache(cut: Cut, point: RequestPoint) -> bool:
    """Return whether the view would be too short to be cached, and so cost more than the whole cached history."""
    pricing = point.inputs.pricing
    if pricing.cache == "none" or view_tokens(cut, point) - cut.added_tokens >= pricing.minimum:
        return False
    history_tokens = received_tokens(point) - point.inputs.fixed_tokens
    return pricing.read * history_tokens < pricing.write * pricing.minimum


def move_for_links(state: CutState, point: RequestPoint) -> CutState:
    """Bring back the removed messages that the latest step refers to, at the price of a move.

    Such references occur in a history that began without the proxy.
    """
    cut = state.cut
    if not (cut.removed and point.links.linked):
        return state
    needed = {index for index in _needed_by_the_latest_step(cut, point) if cut.floor <= index < cut.at}
    if needed.issubset(cut.staying):
        return state
    return state._replace(cut=moved(cut, cut.at, "reference", point))


def _needed_by_the_latest_step(cut: Cut, point: RequestPoint) -> Iterator[int]:
    history, links = point.history, point.links
    for index in range(len(history) - 1, cut.at - 1, -1):
        entry = history[index]
        if entry.totals.steps < history[-1].totals.steps:
            return
        yield from entry.earlier_calls
        for name in entry.original.links.refers:
            yield from between(links.by_id.get(name, ()), cut.floor, cut.at)
        for name in entry.original.links.cites:
            citing = links.citing.get(name, [])
            place = bisect_left(citing, index)
            if not (place and citing[place - 1] >= cut.at):  # Otherwise an earlier message in view holds it.
                yield from sources_to_hold(name, point, cut.at, cut.evicted)
