"""Works out what a move makes of the cut: which messages go, which stay, and how much text stands in for the rest.

A message behind the cut is held if it cannot be had again, as with an attached document or a pinned result, or if a
message that stays needs it. Everything that a held message needs is held in turn.
"""

from collections.abc import Iterator

from trimline.conversation.context import StepContext
from trimline.conversation.decisions import OPENER, Clearing, Cut, Evicted, RequestPoint
from trimline.conversation.entry import History, totals_before
from trimline.conversation.links import between
from trimline.formats.message import MESSAGE_OVERHEAD, Block, Message
from trimline.transforms import notices
from trimline.transforms.client_text import lasting_tokens
from trimline.transforms.cut.positions import latest_start, request_before, tokens_at, with_clearing
from trimline.transforms.notices import CUT_TOKENS, DOCUMENTS_GONE_TOKENS
from trimline.transforms.summary.budget import sections_after
from trimline.transforms.view import View

_MAX_LATER_RESULTS = 4  # A call that reports its progress at every step would otherwise hold the whole history.


def moved(cut: Cut, at: int, cause: str, point: RequestPoint) -> Cut:
    """Return the cut after a move to `at`."""
    history, summarizes = point.history, point.inputs.policy.summarizes
    floor = history[-1].floor
    evicted = cut.evicted if point.inputs.holds_documents else Evicted(at, at)
    request = tuple([index for index in request_before(history, at) if index >= floor])
    held = held_behind(point, at, request, evicted)
    staying = (*request, *held)

    before = totals_before(history, at)
    removed = before.messages - len(staying)
    removed_tokens = before.tokens - tokens_at(history, staying)
    saves_nothing = summarizes and removed == 1 and removed_tokens < CUT_TOKENS
    if at <= floor or removed <= 0 or saves_nothing:
        return with_clearing(Cut(at, len(history), cause), cut.clearing, history)

    sections = sections_after(cut, at, request, held, point) if summarizes else ()
    # The summary follows the held messages, or the user's words in it would read as a reply to the last of them.
    first = min((*request, at))
    if history[first].original.role != "user":
        first = OPENER
    opens = first == OPENER or history[min((*staying, at))].original.role != "user"

    added = sum([max(section.budget, CUT_TOKENS) for section in sections]) or CUT_TOKENS
    added += lasting_tokens(history, floor, at, staying)
    if evicted.documents:
        added += DOCUMENTS_GONE_TOKENS
    if opens:
        added += MESSAGE_OVERHEAD
    if held:  # There is a notice on each side of them.
        added += 2 * CUT_TOKENS
    after = Cut(
        at,
        len(history),
        cause,
        request=request,
        held=held,
        floor=floor,
        opens=opens,
        removed=removed,
        removed_tokens=removed_tokens,
        sections=sections,
        added_tokens=added,
        evicted=evicted,
        first=first,
    )
    return with_clearing(after, cut.clearing, history)


def cleared(cut: Cut, cause: str, point: RequestPoint, start: int = 0) -> Cut:
    """Return the cut with the results between `start` and `keep_last` cleared. If that saves nothing, return `cut`."""
    history = point.history
    if not (point.inputs.policy.clear_beyond and history[-1].totals.clearable):
        return cut
    at = max(latest_start(history, point.inputs.policy), cut.clearing.at)
    clearing = Clearing(at, len(history), cause, cut.clearing.at, max(start, history[-1].floor))
    after = with_clearing(cut, clearing, history)
    return after if after.cleared_tokens > cut.cleared_tokens else cut


def held_behind(point: RequestPoint, at: int, request: tuple[int, ...], evicted: Evicted) -> tuple[int, ...]:
    """Return the messages before `at` that stay, besides the `request`. The time taken grows only with what stays."""
    history, links = point.history, point.links
    floor, end = history[-1].floor, len(history)
    if not links.linked:
        return ()
    roots = [
        *between(links.linked, at, end),
        *(index for index in request if history[index].is_linked),
        *between(links.loading_tools, floor, at),
        *between(links.documents, max(floor, evicted.documents), at),
        *between(links.numbered_sources, max(floor, evicted.sources), at),
        *(index for index in links.open_at(end) if index >= floor),
    ]
    held: set[int] = set()
    while roots:
        needed = _with_what_they_need(roots, point, at, request, evicted).difference(request)
        held.update([index for index in needed if floor <= index < at and not history[index].is_pinned_system])
        roots = _needed_to_alternate(history, sorted([*held, *request, at])) if point.inputs.alternates else []
    return tuple(sorted(held))


def _needed_to_alternate(history: History, indexes: list[int]) -> list[int]:
    """Return the removed messages without which the user or the model would speak twice in a row among `indexes`.

    Strict chat templates reject that. It happens when two turns each have a held answer, as after a pinned result.
    """
    missing = []
    previous, previous_speaker = indexes[0], "user"  # A user message is added if the view does not open with one.
    for index in indexes:
        speaker = _speaker_of(history[index].original)
        if speaker == previous_speaker:
            for removed in range(index - 1, previous, -1):
                if _speaker_of(history[removed].original) not in ("", speaker):
                    missing.append(removed)
                    break
        if speaker:
            previous, previous_speaker = index, speaker
    return missing


def _speaker_of(message: Message) -> str:
    """Return the role that a message has for alternation, or an empty string for a call, a result or instructions."""
    return message.role if message.role in ("user", "assistant") and not message.calls else ""


def _with_what_they_need(
    waiting: list[int], point: RequestPoint, at: int, request: tuple[int, ...], evicted: Evicted
) -> set[int]:
    """Return the `waiting` messages and all that they need, directly or through others."""
    history = point.history
    floor = history[-1].floor
    staying: set[int] = set()
    ids: set[str] = set()
    sources: set[str] = set()
    while waiting:
        index = waiting.pop()
        if index in staying:
            continue
        staying.add(index)
        links = history[index].original.links
        for name in {*links.defines, *links.refers} - ids:
            ids.add(name)
            waiting += between(point.links.by_id.get(name, ()), floor, at)
        for name in set(links.cites) - sources:
            sources.add(name)
            waiting += sources_to_hold(name, point, at, evicted)
        waiting += history[index].earlier_calls
        if index < at:
            waiting += _later_results_to_hold(index, point)
            waiting += _step_of(history, index)
            waiting += _answer_to(history, index, at, request)
    return staying


def _later_results_to_hold(call: int, point: RequestPoint) -> list[int]:
    """Return the latest further results of a held call, and any that failed. Without them its outcome would mislead."""
    history = point.history
    later = between(point.links.later_results.get(call, ()), 0, len(history))
    failed = [index for index in later if any(result.failed for result in history[index].original.results)]
    return [*later[-_MAX_LATER_RESULTS:], *failed[-_MAX_LATER_RESULTS:]]


def sources_to_hold(name: str, point: RequestPoint, at: int, evicted: Evicted) -> list[int]:
    """Return the messages before `at` that a citation of this source needs, except those that were evicted."""
    offering = between(point.links.offering.get(name, ()), max(point.history[-1].floor, min(evicted)), at)
    return [index for index in offering if evicted.spares(index, point.history[index])]


def _step_of(history: History, index: int) -> range:
    """Return the calls and results that must stay together with a message, and any message between them."""
    start = end = index
    if history[index].processed.calls and not history[index].original.results:  # The call was written as text.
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
    if entry.original.role != "user" and not entry.processed.has_pinned_result:
        return
    turn = history[max(entry.last_user, 0)].totals.turns
    if request and history[request[0]].totals.turns == turn:  # That turn is still going on.
        return
    for later in range(index + 1, at):
        processed = history[later].processed
        if processed.has_user_text and history[later].totals.turns != turn:
            return
        if processed.message.role == "assistant" and not processed.calling:
            yield later
            return


def keep_messages(view: View, context: StepContext) -> None:
    """Fill the view with the messages that the cut keeps."""
    history = view.history
    indexes = _kept_indexes(view) if view.cut.removed else range(len(history))
    for index in indexes:
        view.kept[index] = context.new_message("user", "") if index == OPENER else history[index].processed.message
    if view.cut.opens and view.cut.first != OPENER:
        view.add(OPENER, "mark of the cut", Block(notices.CUT))


def _kept_indexes(view: View) -> list[int]:
    """Return the indexes in the order forwarded. Pinned messages come first, or as early as the API format allows."""
    history, cut = view.history, view.cut
    pinned = [index for index in range(cut.floor, cut.at) if history[index].is_pinned_system]
    rest = [*cut.staying, *range(cut.at, len(history))]
    if cut.opens:
        rest.insert(0, OPENER)
    place = 0
    if view.inputs.system_follows_user:
        while place < len(rest) and (rest[place] == OPENER or history[rest[place]].original.role == "user"):
            place += 1
    return [*range(cut.floor), *rest[:place], *pinned, *rest[place:]]
