"""Moves the cut when the view would not fit the context window, whatever `keep_last` and the bill say.

Clearing comes first, if the policy clears and that is enough.

Messages that are held behind the cut may have to be evicted: first the sources that tools gave, and then the oldest of
the user's documents and the pinned results. If the last step alone is too large, its results are shortened, in the
same way until the cut next moves.
"""

from bisect import bisect_left

from msgspec.structs import replace

from trimline.conversation.decisions import Cut, CutState, Evicted, RequestPoint
from trimline.conversation.entry import History, growth
from trimline.formats.message import MESSAGE_OVERHEAD
from trimline.transforms.cut.move import cleared, held_behind, moved
from trimline.transforms.cut.positions import (
    dangling_pointers,
    latest_start,
    pinned_tokens,
    request_before,
    tokens_at,
    view_tokens,
)
from trimline.transforms.tool_results.shorten import MIN_RESULT_TOKENS

# A forced move fills only these shares of the room that the system prompt, the tools and the request leave. The rest
# lets the conversation grow until the next move.
_FILL_AFTER_MOVING = 0.6
_FILL_AFTER_SHORTENING = 0.85
_SOURCES_WINDOW_DIVISOR = 4  # Sources from tools take at most a quarter, or they would crowd out the user's words.


def move_to_fit(state: CutState, point: RequestPoint) -> CutState:
    cut, estimate = state
    limit = point.inputs.max_prompt_tokens
    if limit is None:
        return state
    recalled = 0 if point.has_moved(cut) else estimate.recall
    if view_tokens(cut, point) + recalled <= limit:
        return state
    needed = uncuttable_tokens(point)
    if needed > limit or point.history[-1].last_start < 0:
        return state

    goal = needed + _FILL_AFTER_SHORTENING * (limit - needed)
    if view_tokens(after := cleared(cut, "window", point), point) + recalled <= goal:
        return CutState(after, estimate)

    evicted = _evicted_to_fit(limit, goal, point)
    before = replace(point.before.cut, evicted=evicted)
    needed += tokens_at(point.history, _held_by_last_cut(evicted, point))
    at = _first_start_within(needed + _FILL_AFTER_MOVING * (limit - needed), before, cut.at, point)
    cut = moved(before, max(at, before.at), "window", point)
    tokens = view_tokens(cut, point)
    if tokens > limit:
        goal = min(needed + _FILL_AFTER_SHORTENING * (limit - needed), limit)
        cut = _with_shorter_results(cut, tokens - int(goal), point.history)
    return CutState(cut, estimate)


def uncuttable_tokens(point: RequestPoint) -> int:
    """Return the tokens that no cut can remove: the tools, the system prompt and the user's request."""
    history = point.history
    tokens = point.inputs.fixed_tokens + pinned_tokens(point, len(history))
    start = history[-1].last_start
    if start >= 0:
        tokens += tokens_at(history, request_before(history, start) or (start,))
    return tokens


def _held_by_last_cut(evicted: Evicted, point: RequestPoint) -> tuple[int, ...]:
    """Return the messages that a cut at the last possible place would hold."""
    last = point.history[-1].last_start
    return held_behind(point, last, request_before(point.history, last), evicted)


def _evicted_to_fit(limit: int, goal: float, point: RequestPoint) -> Evicted:
    """Return how far held messages must be evicted.

    Documents go only if the view would pass `limit` however much else was cut. They then go until it is within `goal`.
    """
    history, before = point.history, point.before.cut
    evicted, last = before.evicted, history[-1].last_start
    held = _held_by_last_cut(evicted, point)
    if not held:
        return evicted
    may_be_shortened = max(growth(history, last, len(history), "results") - MIN_RESULT_TOKENS, 0)

    def min_tokens(evicted: Evicted) -> int:
        return view_tokens(moved(replace(before, evicted=evicted), last, "window", point), point) - may_be_shortened

    # The sources go all at once, since one that goes spoils the numbers of the rest.
    without_sources = evicted._replace(sources=last)
    documents = _held_by_last_cut(without_sources, point)
    source_tokens = tokens_at(history, held) - tokens_at(history, documents)
    if source_tokens > limit // _SOURCES_WINDOW_DIVISOR or min_tokens(evicted) > limit:
        evicted = without_sources
    if not documents or min_tokens(evicted) <= limit:
        return evicted
    choices = [evicted._replace(documents=max(index + 1, evicted.documents)) for index in documents]
    return choices[bisect_left(choices[:-1], True, key=lambda choice: min_tokens(choice) <= goal)]


def _first_start_within(tokens: float, before: Cut, after: int, point: RequestPoint) -> int:
    """Return the first place for a cut beyond `after` whose view has at most `tokens`, or else the last place."""
    history = point.history

    def fits(index: int) -> bool:
        start = history[index].last_start
        return start > after and view_tokens(moved(before, start, "window", point), point) <= tokens

    last = history[-1].last_start
    first = min(max(latest_start(history, point.inputs.policy), after + 1, 1), last)
    return history[bisect_left(range(last), True, lo=first, key=fits)].last_start


def _with_shorter_results(cut: Cut, excess: int, history: History) -> Cut:
    """Return the cut with the highest cap on tool results that saves `excess` tokens. The largest give way first."""
    sizes = {}
    for index in range(cut.at, len(history)):
        if history[index].original.results:
            sizes[index] = history[index].processed.message.tokens
    for pointer in dangling_pointers(cut, history):
        sizes[pointer.message] += pointer.tokens

    def saved(cap: int) -> int:
        return sum([max(size - cap, 0) for size in sizes.values()])

    caps = range(max(sizes.values(), default=0))
    cap = bisect_left(caps, True, key=lambda cap: saved(cap) < excess) - 1
    cap = max(cap, MIN_RESULT_TOKENS + MESSAGE_OVERHEAD)
    return replace(cut, max_result_tokens=cap, shortened_tokens=saved(cap)) if saved(cap) else cut
