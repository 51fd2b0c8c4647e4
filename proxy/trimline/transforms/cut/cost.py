"""Estimates what a conversation costs, in ordinary prompt tokens.

Each request is billed as it was decided. Under `auto` the estimate holds the bill within the 10% bound: at most 10%
above sending everything. Recall gets the tokens that the bound and the window can bear.

A move is priced from outlines. An outline is the beginning of a view as prompt segments, worked out from its cut alone.
Comparing the outlines before and after a move shows how much the prompt cache still finds.
"""

from collections.abc import Hashable

import msgspec
from msgspec.structs import replace

from trimline.conversation.decisions import (
    CostEstimate,
    Cut,
    CutInputs,
    CutState,
    RequestPoint,
    Section,
    Weighing,
    recall_stays,
)
from trimline.conversation.entry import History, growth
from trimline.formats.answers import Usage
from trimline.pricing.price import USUAL_OUTPUT
from trimline.transforms.cut.positions import (
    dangling_pointers,
    pinned_tokens,
    received_tokens,
    unchanged_by_clearing,
    view_tokens,
)
from trimline.transforms.notices import CUT_TOKENS

_MAX_BILL_RATIO = 1.1  # This is the 10% bound.
MAX_SUMMARY_CALLS = 3  # One move makes at most this many calls for a model summary.
_SUMMARY_PROMPT_TOKENS = 200  # Each of those calls has instructions of this size.
_RECALL_TURNS = 2  # Recall that stays in view earns its full size over this many turns.
_MAX_RECALL_SHARE_OF_SAVING = 0.7  # If recall took back all that the cut saves, no move would pay.
_RECALL_WINDOW_DIVISOR = 8  # Recall takes at most an eighth of the room that is left in the window.


class _Segment(msgspec.Struct, frozen=True, gc=False):
    """A part of an outline, at whose end a cached prefix can stop."""

    content: Hashable  # anything that identifies its text
    tokens: int
    marked: bool = False


def _found(previous: list[_Segment], current: list[_Segment], cache: str) -> list[_Segment]:
    """Return the first segments of `current` that this kind of cache finds, once it has been sent `previous`."""
    length = 0
    for same, (old, new) in enumerate(zip(previous, current, strict=False), 1):
        if old.content != new.content:
            break
        if cache == "prefix" or (cache == "marks" and old.marked):
            length = same
    return current[:length]


def _outlines(before: Cut, after: Cut, point: RequestPoint) -> tuple[list[_Segment], list[_Segment]]:
    """Return the outlines of the views before and after a move."""
    if after.is_whole:
        return [], []
    current = _outline(after, point)
    if before.removed:
        return _outline(before, point), current
    # Until now everything was sent, so the view began with the first message that is not pinned.
    first = after.floor
    while first < after.at and point.history[first].is_pinned_system:
        first += 1
    return [_pinned_segment(before, after.at, point), _message_segment(first, point)], current


def _outline(cut: Cut, point: RequestPoint) -> list[_Segment]:
    """Return the segments of a view, from the pinned messages up to where the kept part starts.

    A segment's content is a message's index, or a `Section` of the summary, which counts by its token budget.
    """
    by_range = {(section.start, section.end): _Segment(section, section.budget) for section in cut.sections}
    for index in cut.request:
        by_range[index, index] = _message_segment(index, point)
    segments = [by_range[key] for key in sorted(by_range)]
    if cut.sections:
        segments[-1] = replace(segments[-1], marked=bool(point.inputs.breakpoint_field))
    else:
        segments.insert(0, _Segment(("notice", cut.point), CUT_TOKENS))
    return [_pinned_segment(cut, cut.at, point), *segments]


def _message_segment(index: int, point: RequestPoint) -> _Segment:
    return _Segment(index, point.history[index].processed.message.tokens)


def _pinned_segment(cut: Cut, end: int, point: RequestPoint) -> _Segment:
    """Return one segment for all that precedes the summary. It changes with each move if a model writes the summary."""
    inputs, tokens = point.inputs, pinned_tokens(point, end)
    model_summary = cut.point if inputs.policy.summary.model else None
    has_breakpoint = inputs.fixed_has_breakpoint and tokens == inputs.system_prefix_tokens
    size = 0 if inputs.system_follows_user else tokens
    return _Segment(("pinned", tokens, cut.held, model_summary), size, has_breakpoint)


def price_of_moving(before: Cut, after: Cut, tokens: int, point: RequestPoint) -> float:
    """Return the price of the request that moves the cut or the clearing boundary, whose view then has `tokens`."""
    inputs, pricing = point.inputs, point.inputs.cut_pricing
    if not point.has_moved(after):
        return pricing.price(tokens, found_after_clearing(before, after, point))
    fixed = _Segment("fixed", inputs.fixed_tokens, inputs.fixed_has_breakpoint)
    old, new = _outlines(before, after, point)
    previous, current = [fixed, *old], [fixed, *new]
    min_cached = max_cached = 0
    for segment in _found(previous, current, pricing.cache):
        max_cached += segment.tokens
        if not isinstance(segment.content, Section):
            min_cached += segment.tokens

    price = pricing.price(tokens, max_cached)
    if min_cached < pricing.minimum <= max_cached:  # The summary may be too short to have been cached.
        price = max(price, pricing.price(tokens - (max_cached - pricing.minimum), 0))
    return price + price_of_summary_calls(before, after, inputs)


def found_after_clearing(before: Cut, after: Cut, point: RequestPoint) -> int:
    """Return the tokens that the cache still finds when more results are cleared."""
    history, inputs = point.history, point.inputs
    if not (inputs.cut_pricing.cache == "prefix" or inputs.breakpoint_field):
        return inputs.fixed_has_breakpoint * (inputs.fixed_tokens + inputs.system_prefix_tokens)
    start = before.clearing.at if after.clearing.start == before.clearing.start else after.clearing.start
    start = unchanged_by_clearing(history, max(start, before.at if before.removed else 0))
    rest = growth(history, start, len(history), "processed")
    rest -= growth(history, min(max(start, before.clearing.start), before.clearing.at), before.clearing.at, "clearable")
    rest += sum([pointer.tokens for pointer in dangling_pointers(before, history)])
    return view_tokens(before, point) - rest


def _worst_price_of_moving(before: Cut, after: Cut, tokens: int, point: RequestPoint) -> float:
    """Return the price of a move without Trimline's cache breakpoint, unless that breakpoint is sure to be sent.

    The bill uses this price, so that the 10% bound holds whatever breakpoints the client sets.
    """
    if not point.inputs.summary_breakpoint_fits:
        point = replace(point, inputs=replace(point.inputs, breakpoint_field=""))
    return price_of_moving(before, after, tokens, point)


def move_breaks_the_bound(state: CutState, after: Cut, tokens: int, point: RequestPoint) -> bool:
    """Return whether a move that leaves so many tokens could put the bill over the 10% bound."""
    return _slack_after_moving(state, after, tokens, point) < 0


def return_breaks_the_bound(state: CutState, after: Cut, tokens: int, point: RequestPoint) -> bool:
    """Return whether a first move comes too late for a client that will soon get its history back whole.

    That return writes the whole history to the cache again. Until then, the conversation is taken to grow as it has in
    its second half, and to save the same share of its tokens.
    """
    history, inputs, pricing = point.history, point.inputs, point.inputs.cut_pricing
    if not inputs.whole_lengths or received_tokens(point) >= inputs.whole_lengths.stop:
        return False
    now, end = received_tokens(point), inputs.whole_lengths.start
    steps, grown = (growth(history, len(history) // 2, len(history), total) for total in ("steps", "received"))
    still_to_come = max(end - now, 0)
    reads = pricing.read * (now + end) / 2 * still_to_come * steps / max(grown, 1)
    saving = reads * (now - tokens) / now
    allowance = (_MAX_BILL_RATIO - 1) * (reads + pricing.write * still_to_come)
    price = (pricing.write - pricing.read) * (end - inputs.fixed_tokens - inputs.system_prefix_tokens)
    return _slack_after_moving(state, after, tokens, point) + saving + allowance < price


def _slack_after_moving(state: CutState, after: Cut, tokens: int, point: RequestPoint) -> float:
    price = _worst_price_of_moving(state.cut, after, tokens, point)
    return _slack(_with_request(state.estimate, price, tokens, point, is_a_move=True), point)


def _slack(estimate: CostEstimate, point: RequestPoint) -> float:
    """Return what further cache writes may cost within the 10% bound, at the usual price of a write.

    The client may be paying more for a longer lifetime. The bound must then hold for its whole bill, with the replies.
    """
    pricing, max_write, totals = point.inputs.cut_pricing, point.inputs.max_write, point.history[-1].totals
    slack = _MAX_BILL_RATIO * estimate.untrimmed - estimate.paid
    if max_write <= pricing.write or pricing.read >= pricing.write:
        return slack
    surcharge = (max_write - pricing.write) / (pricing.write - pricing.read)  # as a share of a rewrite's price
    larger_bill = (max_write - pricing.write) * totals.received + USUAL_OUTPUT * totals.replies
    long_slack = slack + (_MAX_BILL_RATIO - 1) * larger_bill - surcharge * estimate.rewrites
    return min(slack, long_slack / (1 + surcharge))


def _with_request(
    estimate: CostEstimate, price: float, tokens: int, point: RequestPoint, *, is_a_move: bool
) -> CostEstimate:
    """Return the estimate with one more request, whose view has this price and so many tokens."""
    received = received_tokens(point)
    rewrite = (
        price - price_of_staying(tokens, max(tokens - (received - estimate.received), 0), point) if is_a_move else 0
    )
    return replace(
        estimate,
        paid=estimate.paid + price,
        untrimmed=estimate.untrimmed + price_of_staying(received, estimate.received, point),
        rewrites=estimate.rewrites + max(rewrite, 0),
        sent=tokens,
        received=received,
    )


def price_of_summary_calls(before: Cut, after: Cut, inputs: CutInputs) -> float:
    """Return the price of the calls that a move makes for a model summary."""
    settings = inputs.policy.summary
    if not (settings.model and after.sections):
        return 0
    new = min(after.removed_tokens - before.removed_tokens, MAX_SUMMARY_CALLS * settings.window)
    calls = min(1 + new // settings.window, MAX_SUMMARY_CALLS)
    reply = settings.max_tokens // 2  # The model is asked for a quarter as many words.
    read = new + calls * (_SUMMARY_PROMPT_TOKENS + reply)  # Each call reads the summary so far.
    return inputs.summary_rates.of_call(Usage(read, 0, calls * reply))


def update_estimate(state: CutState, point: RequestPoint) -> CutState:
    """Add this request to the estimated bill, and grant recall its budget if the user has just spoken."""
    cut, estimate = state
    policy = point.inputs.policy
    if not (policy.keeps_the_bound or policy.select.recall):
        return state
    is_a_move = point.has_moved(cut) or point.has_changed(cut)
    if is_a_move:
        tokens = tokens_after_moving(state, cut, point)
        recall = 0 if point.has_moved(cut) else estimate.recall
        estimate = replace(estimate, recall=recall, cutting=Weighing(), clearing=Weighing())
        price = _worst_price_of_moving(point.before.cut, cut, tokens, point)
    elif point.is_within_a_reply:
        return state
    else:
        tokens = sent_tokens(state, point)
        price = price_of_staying(tokens, estimate.sent, point)
    estimate = _with_request(estimate, price, tokens, point, is_a_move=is_a_move)
    if policy.select.recall and _user_just_spoke(point.history):
        estimate = _with_recall(estimate, cut, int(policy.select.recall.size), point)
    return CutState(cut, estimate)


def sent_tokens(state: CutState, point: RequestPoint) -> int:
    """Return the tokens of the view, with the recalled text that stays in it."""
    recalled = state.estimate.recall if recall_stays(point.history, point.inputs) else 0
    return view_tokens(state.cut, point) + recalled


def tokens_after_moving(state: CutState, after: Cut, point: RequestPoint) -> int:
    """Return the tokens of the view after a move. Recalled text outlasts clearing, but not a move of the cut."""
    return view_tokens(after, point) if point.has_moved(after) else sent_tokens(state._replace(cut=after), point)


def price_of_staying(tokens: int, previous: int, point: RequestPoint) -> float:
    """Return the price of a prompt that extends one of `previous` tokens.

    The system prompt and the tools count as cached from the start, since other conversations share them.
    """
    cached = previous or point.inputs.fixed_tokens + pinned_tokens(point, len(point.history))
    return point.inputs.cut_pricing.price(tokens, cached)


def _user_just_spoke(history: History) -> bool:
    last = history[-1]
    return last.last_user >= 0 and history[last.last_user].totals.steps == last.totals.steps


def _with_recall(estimate: CostEstimate, cut: Cut, max_tokens: int, point: RequestPoint) -> CostEstimate:
    """Return the estimate with new recall granted and paid for. It must already include the rest of this request."""
    pricing, stays = point.inputs.cut_pricing, recall_stays(point.history, point.inputs)
    penalty = 0 if stays else _price_of_removing_recall(cut, point)
    grant = _recall_wanted(cut, estimate.sent, max_tokens, point)
    if point.inputs.policy.keeps_the_bound:
        grant = min(grant, int((_slack(estimate, point) - penalty) / pricing.write))
    if grant <= 0:
        return estimate if stays else replace(estimate, recall=0)
    price = pricing.write * grant + penalty
    estimate = replace(estimate, paid=estimate.paid + price, rewrites=estimate.rewrites + price)
    if stays:
        return replace(estimate, recall=estimate.recall + grant, sent=estimate.sent + grant)
    return replace(estimate, recall=grant)


def _recall_wanted(cut: Cut, sent: int, max_tokens: int, point: RequestPoint) -> int:
    """Return the tokens that new recall may take, before the 10% bound is applied."""
    history, inputs = point.history, point.inputs
    if cut.is_whole or not (cut.removed or history[-1].totals.selected):
        return 0
    priced, stays = inputs.policy.cuts_by_price, recall_stays(history, inputs)
    wanted = max_tokens // _RECALL_TURNS if priced and stays and not point.has_moved(cut) else max_tokens
    if priced or stays:
        without_recall = view_tokens(cut, point)
        saving, already_recalled = received_tokens(point) - without_recall, sent - without_recall
        wanted = min(wanted, int(_MAX_RECALL_SHARE_OF_SAVING * saving) - already_recalled)
    if inputs.max_prompt_tokens is not None:
        wanted = min(wanted, (inputs.max_prompt_tokens - sent) // _RECALL_WINDOW_DIVISOR)
    return wanted


def _price_of_removing_recall(cut: Cut, point: RequestPoint) -> float:
    """Return what the next request pays for its cache miss, once the recalled text is gone from it."""
    pricing = point.inputs.cut_pricing
    lost = view_tokens(cut, point) if pricing.cache == "marks" else point.history[-1].processed.message.tokens
    return (pricing.write - pricing.read) * lost
