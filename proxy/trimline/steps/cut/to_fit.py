"""`window`: moves the cut when the view would not fit, whatever `keep_last` and the bill say.

If the last step alone is too large, its results are shortened, the same way until the cut next moves.
"""

from bisect import bisect_left

from msgspec.structs import replace

from trimline.steps.cut.move import latest_start, moved, pinned_tokens, request_before, tokens_at, view_tokens
from trimline.steps.state import Cut, History, Standing, Terms, View
from trimline.steps.tool_results.truncate import within_tokens
from trimline.steps.work import Sized, Work
from trimline.text import exact_json
from trimline.wire.message import MESSAGE_OVERHEAD, Message

# Shares of what the system prompt, the tools and the request leave. The rest is room to grow until the next move.
_AFTER_A_MOVE, _AFTER_SHORTENING = 0.6, 0.85
_SHORTEST_RESULT = 24  # tokens, which the mark needs


def move_to_fit(standing: Standing, history: History, terms: Terms) -> Standing:
    (cut, account), most = standing, terms.most_tokens
    if most is None:
        return standing
    has_moved = cut.point == len(history)
    if view_tokens(cut, history, terms) + (0 if has_moved else account.recall) <= most:
        return standing
    last = history[-1].last_start
    if (needed := never_cut(history, terms)) > most or last < 0:
        return standing
    before = history[-1].standing.cut

    def fits(index: int) -> bool:
        after = moved(before, history[index].last_start, "window", history, terms)
        return view_tokens(after, history, terms) <= needed + _AFTER_A_MOVE * (most - needed)

    first = min(max(latest_start(history, terms.policy.kept), cut.at + 1, 1), last)
    first = bisect_left(
        range(last), True, lo=first, key=lambda index: history[index].last_start > cut.at and fits(index)
    )
    at = history[first].last_start
    cut = moved(before, at, "window", history, terms) if at > before.at else replace(before, point=len(history))
    cut = replace(cut, cause="window", longest_result=0, shortened_tokens=0)
    if (tokens := view_tokens(cut, history, terms)) > most:
        cut = _shortened(cut, tokens - int(needed + _AFTER_SHORTENING * (most - needed)), history)
    return Standing(cut, account)


def never_cut(history: History, terms: Terms) -> int:
    """The tokens of the tools, the system prompt and the user's request."""
    start = history[-1].last_start
    asked = (request_before(history, start) or (start,)) if start >= 0 else ()
    return terms.fixed + pinned_tokens(history, len(history)) + tokens_at(history, asked)


def _shortened(cut: Cut, excess: int, history: History) -> Cut:
    """The largest results give way first."""
    sizes = [entry.admitted.message.tokens for entry in history[cut.at :] if entry.original.results]

    def saved(longest: int) -> int:
        return sum([max(size - longest, 0) for size in sizes])

    longest = bisect_left(range(max(sizes, default=0)), True, key=lambda size: saved(size) < excess) - 1
    longest = max(longest, _SHORTEST_RESULT + MESSAGE_OVERHEAD)
    return replace(cut, longest_result=longest, shortened_tokens=saved(longest)) if saved(longest) else cut


def shorten_results(view: View, work: Work) -> None:
    cut = view.cut
    for index in range(cut.at, cut.point) if cut.longest_result else ():
        message = view.kept[index]
        if message.results and message.tokens > cut.longest_result:
            view.kept[index] = work.cached(_shorten, message, message.raw, cut.longest_result)
            view.add(index, "window")
            view.reasons += [] if "results_shortened" in view.reasons else ["results_shortened"]


def _shorten(work: Work, message: Message, raw: bytes, longest: int) -> Sized[Message]:
    work.spend(len(raw))
    places = [place for result in message.results for place in range(result.start, result.end)]
    sizes = {place: work.count(message.texts[place]) for place in places}
    left = longest - (message.tokens - sum(sizes.values()))
    texts = list(message.texts)
    for done, place in enumerate(sorted(places, key=sizes.__getitem__)):  # what a short one leaves goes to the others
        share = max(left // (len(places) - done), _SHORTEST_RESULT)
        if sizes[place] > share:
            texts[place] = within_tokens(texts[place], exact_json.container_in(texts[place]), share, work.counter)
        left -= min(sizes[place], share)
    edited = work.with_texts(message, texts)
    return edited, edited.size + len(raw)
