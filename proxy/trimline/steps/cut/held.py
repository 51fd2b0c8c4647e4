"""The messages behind a cut that stay, since they are pinned, cannot be had again, or are needed by what stays."""

from collections import defaultdict
from collections.abc import Iterator

from trimline.fold.entry import History
from trimline.fold.standing import Shed


def held_behind(history: History, at: int, request: tuple[int, ...], shed: Shed) -> tuple[int, ...]:
    """Besides the `request`."""
    linked = history[-1].linked
    if not linked or linked[0] >= at:
        return ()
    roots = [index for index in linked if index >= at or index in request or _lasts(index, history, shed)]
    staying = _with_what_they_need([*roots, *_unanswered(history)], history, at, request, shed)
    behind = sorted(staying.difference(request).intersection(range(history[-1].floor, at)))
    return tuple([index for index in behind if not history[index].pinned])


def _with_what_they_need(
    waiting: list[int], history: History, at: int, request: tuple[int, ...], shed: Shed
) -> set[int]:
    by_id: dict[str, list[int]] = defaultdict(list)
    by_source: dict[str, list[int]] = defaultdict(list)
    for index in history[-1].linked:
        links = history[index].original.links
        for name in (*links.defines, *links.refers):
            by_id[name].append(index)
        for name in links.offers if shed.spares(index, history[index]) else ():
            by_source[name].append(index)

    staying: set[int] = set()
    while waiting:
        if (index := waiting.pop()) in staying:
            continue
        staying.add(index)
        links = history[index].original.links
        for name in (*links.defines, *links.refers):
            waiting += by_id.pop(name, ())
        for name in links.cites:
            waiting += by_source.pop(name, ())
        if index < at:
            waiting += _step_of(history, index)
            waiting += _answer_to(history, index, at, request)
    return staying


def _unanswered(history: History) -> list[int]:
    """Those that define what no message has referred to yet. A later one will."""
    links = {index: history[index].original.links for index in history[-1].linked}
    referred = {name for each in links.values() for name in each.refers}
    return [index for index, each in links.items() if not referred.issuperset(each.defines)]


def _lasts(index: int, history: History, shed: Shed) -> bool:
    """A step that loaded tools always does."""
    entry, links = history[index], history[index].original.links
    is_wanted = links.is_numbered or links.documents > 0 or entry.admitted.has_pinned_result
    return entry.original.persists or (is_wanted and shed.spares(index, entry))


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
