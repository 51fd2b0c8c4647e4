"""The rules that move the cut and the clearing boundary: for a fixed limit, for price, and for a reference."""

from bisect import bisect_left
from collections.abc import Iterator

from msgspec.structs import replace

from trimline.config.kinds import AUTO
from trimline.conversation.decisions import WHOLE, CostEstimate, Cut, CutState, RequestPoint, Weighing
from trimline.conversation.entry import History, growth, totals_before
from trimline.conversation.links import between
from trimline.transforms.cut import cost
from trimline.transforms.cut.move import cleared, moved, sources_to_hold
from trimline.transforms.cut.positions import (
    latest_start,
    length_in_view,
    received_tokens,
    unchanged_by_clearing,
    view_tokens,
    with_clearing,
)
from trimline.transforms.summary.budget import words_will_fit_later

_REREAD_SHARE = 0.1  # An agent asks again for this share of the tool results that a move removes.
_REREAD_REQUESTS = 0.5  # That takes this many more requests for each move.
_MIN_FREED_SHARE = 0.5  # A move must free this share of what stays, or the cut would creep along on every request.
_MIN_CLEARED_SHARE = 0.3  # Clearing must free this share of what it has to write to the cache again.
_HELD_MESSAGES_PER_SKIPPED_STEP = 64


def clear_by_length(state: CutState, point: RequestPoint) -> CutState:
    """Clear all but `keep_last`, once more than the policy's fixed limit stands after the boundary."""
    history, limit, cut = point.history, point.inputs.policy.clear_beyond, state.cut
    if not limit or limit == AUTO or point.is_within_a_reply:
        return state
    if growth(history, max(cut.clearing.at, cut.at), len(history), limit.unit) <= limit.size:
        return state
    return state._replace(cut=cleared(cut, "length", point))


def move_by_length(state: CutState, point: RequestPoint) -> CutState:
    """Move the cut to where `keep_last` stays, once more than the policy's fixed limit is in view after clearing."""
    history, policy = point.history, point.inputs.policy
    cut, estimate = state
    if not policy.has_fixed_limit or history[-1].totals.steps < estimate.paused_until:
        return state
    if _is_within_the_limit(cut, point):
        return state
    if policy.clear_beyond == AUTO:  # The cache is lost either way.
        after = cleared(cut, "length", point)
        if _is_within_the_limit(after, point) and _frees_enough(cut, after, point):
            return CutState(after, estimate)
    at = latest_start(history, policy)
    if at <= cut.at or not totals_before(history, at).messages:
        return state
    after = moved(cut, at, "length", point)
    estimate, _ = _with_pause(estimate, after, history)
    return CutState(after, estimate)


def _is_within_the_limit(cut: Cut, point: RequestPoint) -> bool:
    limits = point.inputs.policy.cut_thresholds
    return any(length_in_view(cut, point.history, limit.unit) <= limit.size for limit in limits)


def move_by_price(state: CutState, point: RequestPoint) -> CutState:
    """Move the cut when that pays, under `auto`. Otherwise record why it stays, as the code that `explain` shows."""
    history, policy = point.history, point.inputs.policy
    cut, estimate = state
    if not policy.cuts_by_price or point.is_within_a_reply or history[-1].totals.steps < estimate.paused_until:
        return state
    at = latest_start(history, policy)
    if policy.beyond and policy.beyond.size:
        boundary = max(cut.at, cut.clearing.at)
        still_clearable = growth(history, boundary, max(at, boundary), "clearable")
        if length_in_view(cut, history, "tokens") - still_clearable <= policy.beyond.size:
            return _blocked(state, "length")
    if at <= cut.at:
        return _blocked(state, "short")
    after = moved(cut, at, "price", point)
    estimate, skipped_steps = _with_pause(estimate, after, history)
    if not after.removed:
        return _blocked(CutState(cut, estimate), "short")

    weighing = _weighed(estimate.cutting, state, after, point, requests=1 + skipped_steps)
    if weighing.blocked_by not in ("short", "rent") and policy.summarizes and words_will_fit_later(after, point):
        weighing = replace(weighing, blocked_by="words")
    return CutState(cut if weighing.blocked_by else after, replace(estimate, cutting=weighing))


def _blocked(state: CutState, cause: str) -> CutState:
    cut, estimate = state
    return CutState(cut, replace(estimate, cutting=replace(estimate.cutting, blocked_by=cause)))


def clear_by_price(state: CutState, point: RequestPoint) -> CutState:
    """Clear all but `keep_last` when that pays, under `auto`. Otherwise record why the boundary stays.

    The first move rewrites nearly the whole prompt, which the 10% bound seldom allows in a short conversation. With a
    cache that finds any prefix, the oldest results may therefore stay whole until the others have saved enough.
    """
    cut, estimate = state
    if point.inputs.policy.clear_beyond != AUTO or point.is_within_a_reply or point.has_changed(cut):
        return state
    # Once the cut may move by price it saves more, and clearing first would only put it off.
    if point.inputs.policy.cuts_by_price and estimate.cutting.blocked_by not in ("length", "words"):
        return CutState(cut, replace(estimate, clearing=Weighing(blocked_by="cut")))
    after = cleared(cut, "price", point)
    if after is cut:
        return CutState(cut, replace(estimate, clearing=replace(estimate.clearing, blocked_by="short")))
    weighing = _weighed(estimate.clearing, state, after, point)
    if not weighing.blocked_by:
        cut = after
    elif point.inputs.cut_pricing.cache == "prefix" and (cut.clearing.start or weighing.blocked_by != "rent"):
        partly = cleared(cut, "price", point, cut.clearing.start or _first_affordable(state, after, point))
        share = (partly.cleared_tokens - cut.cleared_tokens) / (after.cleared_tokens - cut.cleared_tokens)
        if share and not _weighed(Weighing(share * estimate.clearing.carrying_cost), state, partly, point).blocked_by:
            cut = partly
    return CutState(cut, replace(estimate, clearing=weighing))


def _first_affordable(state: CutState, after: Cut, point: RequestPoint) -> int:
    """Return the first message from which results can be cleared within the 10% bound, or 0 if some are already."""

    def is_affordable(start: int) -> bool:
        partly = with_clearing(after, replace(after.clearing, start=start), point.history)
        return not cost.move_breaks_the_bound(state, partly, cost.tokens_after_moving(state, partly, point), point)

    if state.cut.clearing.at > state.cut.at:
        return 0
    return bisect_left(range(after.clearing.at), True, lo=after.clearing.start, key=is_affordable)


def _weighed(so_far: Weighing, state: CutState, after: Cut, point: RequestPoint, requests: int = 1) -> Weighing:
    """Weigh a move once more, for so many requests. It is to be made unless the result says what blocks it.

    Text that a move would remove costs a cache read on every request, which is its carrying cost. A move is made once
    the carrying cost since the last one reaches the part of a move's price that is paid again with every move.
    """
    cut, estimate = state
    pricing = point.inputs.cut_pricing
    tokens_now, tokens_after = cost.sent_tokens(state, point), cost.tokens_after_moving(state, after, point)
    factor_for = pricing.factor_for  # A move may also bring the whole prompt into a cheaper price tier.
    removable = max(tokens_now * factor_for(tokens_now) - tokens_after * factor_for(tokens_after), 0)
    carrying_cost = so_far.carrying_cost + pricing.read * removable * requests
    extra = cost.price_of_moving(cut, after, tokens_after, point)
    extra -= cost.price_of_staying(tokens_now, estimate.sent, point)
    if point.has_moved(after):
        extra += _price_of_rereading(cut, after, tokens_after, point)
    else:  # Waiting would only put off the writing of what is newly cleared, and the agent's rereads of it.
        extra -= (pricing.write - pricing.read) * _newly_cleared_tokens(cut, after, point.history)

    blocked_by = ""
    if not _frees_enough(cut, after, point):
        blocked_by = "short"
    elif carrying_cost < extra:
        blocked_by = "rent"
    elif _loses_the_cache(after, point):
        blocked_by = "minimum"
    elif cost.move_breaks_the_bound(state, after, tokens_after, point):
        blocked_by = "tenth"
    elif not cut.changed_at and cost.return_breaks_the_bound(state, after, tokens_after, point):
        blocked_by = WHOLE
    return Weighing(carrying_cost, extra, blocked_by)


def _newly_cleared_tokens(before: Cut, after: Cut, history: History) -> int:
    """Return the size, once they are cleared, of the messages that the boundary passes from its first result on."""
    end = after.clearing.at
    start = min(unchanged_by_clearing(history, max(before.at, before.clearing.at, after.clearing.start)) or end, end)
    return growth(history, start, end, "processed") - growth(history, start, end, "clearable")


def _frees_enough(before: Cut, after: Cut, point: RequestPoint) -> bool:
    tokens = view_tokens(after, point)
    freed = view_tokens(before, point) - tokens
    if point.has_moved(after):
        return freed >= _MIN_FREED_SHARE * growth(point.history, after.at, len(point.history), "tokens")
    return freed >= _MIN_CLEARED_SHARE * (tokens - cost.found_after_clearing(before, after, point))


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
    results = growth(point.history, before.at, after.at, "results") + after.cleared_tokens - before.cleared_tokens
    if results <= 0:
        return 0
    pricing = point.inputs.cut_pricing
    return pricing.write * _REREAD_SHARE * results + pricing.read * _REREAD_REQUESTS * tokens


def _loses_the_cache(cut: Cut, point: RequestPoint) -> bool:
    """Return whether the view would be too short to be cached, and so cost more than the whole cached history."""
    pricing = point.inputs.cut_pricing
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
