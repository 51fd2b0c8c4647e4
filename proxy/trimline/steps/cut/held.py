"""The messages behind a cut that stay, since they are pinned, cannot be had again, or are needed by what stays."""

from collections.abc import Iterator

from trimline.fold.entry import History
from trimline.fold.links import between
from trimline.fold.standing import Point, Shed

_MAX_LATER_RESULTS = 4  # a call that reports its progress at every step would otherwise hold the whole history


def held_behind(point: Point, at: int, request: tuple[int, ...], shed: Shed) -> tuple[int, ...]:
    """Return the messages before `at` that stay, besides the `request`. The time taken grows only with what stays."""
    history, links = point.history, point.links
    floor, end = history[-1].floor, len(history)
    if not links.linked:
        return ()
    roots = [
        *between(links.linked, at, end),
        *(index for index in request if history[index].is_linked),
        *between(links.loading_tools, floor, at),
        *between(links.documents, max(floor, shed.documents), at),
        *between(links.numbered_sources, max(floor, shed.sources), at),
        *(index for index in links.open_at(end) if index >= floor),
    ]
    staying = _with_what_they_need(roots, point, at, request, shed).difference(request)
    return tuple(sorted([index for index in staying if floor <= index < at and not history[index].pinned]))


def _with_what_they_need(waiting: list[int], point: Point, at: int, request: tuple[int, ...], shed: Shed) -> set[int]:
    history, index_of = point.history, point.links
    floor = history[-1].floor
    staying: set[int] = set()
    ids: set[str] = set()
    sources: set[str] = set()
    while waiting:
        if (index := waiting.pop()) in staying:
            continue
        staying.add(index)
        links = history[index].original.links
        for name in {*links.defines, *links.refers} - ids:
            ids.add(name)
            waiting += between(index_of.by_id.get(name, ()), floor, at)
        for name in set(links.cites) - sources:
            sources.add(name)
            waiting += sources_to_hold(name, point, at, shed)
        waiting += history[index].earlier_calls
        if index < at:
            waiting += _later_results_to_hold(index, point)
            waiting += _step_of(history, index)
            waiting += _answer_to(history, index, at, request)
    return staying


def _later_results_to_hold(call: int, point: Point) -> list[int]:
    """Return the latest further results of a held call, and any that failed. Without them its outcome would mislead."""
    history = point.history
    later = between(point.links.later_results.get(call, ()), 0, len(history))
    failed = [index for index in later if any(result.failed for result in history[index].original.results)]
    return [*later[-_MAX_LATER_RESULTS:], *failed[-_MAX_LATER_RESULTS:]]


def sources_to_hold(name: str, point: Point, at: int, shed: Shed) -> list[int]:
    """Return the messages before `at` that a citation of this source needs, but for those that had to be shed."""
    offering = between(point.links.offering.get(name, ()), max(point.history[-1].floor, min(shed)), at)
    return [index for index in offering if shed.spares(index, point.history[index])]


def _step_of(history: History, index: int) -> range:
    """Calls and their results stay together, with any message between them."""
    start = end = index
    if history[index].admitted.calls and not history[index].original.results:  # the call was written as text
        start -= 1
    while start and history[start - 1].order.waiting:
        start -= 1
    while history[end].order.waiting and end + 1 < len(history):
        end += 1
    return range(start, end + 1)


def _answer_to(history: History, index: int, at: int, request: tuple[int, ...]) -> Iterator[int]:
    """Yield the model's first answer in words to a held question or a pinned result, if that is behind the cut too.

    Without it the question would look open. Strict templates need it too, since they alternate.
    """
    entry = history[index]
    if entry.original.role != "user" and not entry.admitted.has_pinned_result:
        return
    turn = history[max(entry.last_user, 0)].totals.turns
    if request and history[request[0]].totals.turns == turn:  # that turn is still going on
        return
    for later in range(index + 1, at):
        admitted = history[later].admitted
        if admitted.asks and history[later].totals.turns != turn:
            return
        if admitted.message.role == "assistant" and not admitted.calling:
            yield later
            return
