"""Says where a cut may fall, and counts the tokens of a prompt and its parts from running totals.

A cut may fall at a user's request. It may also fall between two steps of a tool loop, whose request then stays.
"""

from bisect import bisect_right
from collections.abc import Sequence
from operator import attrgetter

from msgspec.structs import replace

from trimline.config.kinds import Amount
from trimline.config.schema import Policy
from trimline.conversation.context import StepContext
from trimline.conversation.decisions import Clearing, Cut, RequestPoint
from trimline.conversation.entry import History, Pointer, ProcessedMessage, growth, totals_before
from trimline.conversation.links import between

_MAX_REQUEST_MESSAGES = 4  # This many user messages in a row count as one request.


def note_cut_position(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    """Note whether the part that a cut keeps may begin with this message."""
    if history and history[-1].order.waiting:
        return processed
    if processed.has_user_text or _continues_a_loop(processed, history):
        return replace(processed, may_cut_before=True)
    return processed


def _continues_a_loop(processed: ProcessedMessage, history: History) -> bool:
    """Return whether the message is a step of the model's, and not its first since a request."""
    if processed.message.role != "assistant" or not history or history[-1].last_user < 0:
        return False
    last = history[-1]
    if last.original.role == "user" and not last.processed.has_user_text:  # It is a result that came as a user message.
        return last.totals.steps > history[last.last_user].totals.steps
    return bool(processed.message.calls) and last.last_call > last.last_user


def latest_start(history: History, policy: Policy) -> int:
    """Return the latest place for a cut that keeps every amount in `keep_last`, or -1 if there is none.

    An amount with a cap counts only while it is within the cap, and leaves something to cut. So the first turn of a
    history, which may be all of it, is not spared.
    """
    starts = [_start_keeping(history, amount) for amount in policy.always_kept]
    for amount in policy.keep_lengths:
        if not amount.max_tokens:
            continue
        start = _start_keeping(history, amount)
        leaves_something = start > 0 and totals_before(history, start).steps
        if leaves_something and growth(history, start, len(history), "tokens") <= amount.max_tokens:
            starts.append(start)
    return min(starts, default=-1)


def _start_keeping(history: History, keep: Amount) -> int:
    total_at = attrgetter(f"totals.{keep.unit}")
    max_before = total_at(history[-1]) - keep.size
    if max_before < 0:
        return -1
    index = bisect_right(history, max_before, history[-1].floor, key=total_at)
    return history[index].last_start


def request_before(history: History, at: int) -> tuple[int, ...]:
    """Return the messages that must stay ahead of a cut at `at`. There are none unless it falls inside a tool loop."""
    if history[at].original.role == "user":
        return ()
    last = first = history[at - 1].last_user
    while first and last - first + 1 < _MAX_REQUEST_MESSAGES:
        previous = history[first - 1].processed
        if previous.message.role != "user" or previous.calls:
            break
        first -= 1
    request = tuple(range(first, last + 1))
    if history[at - 1].order.speaker == "user":
        return request
    # The loop's last plain answer stays too: strict templates alternate, and the user may speak next.
    answer = at - 1
    while history[answer].original.role != "assistant" or history[answer].original.calls:
        answer -= 1
    return (*request, answer)


def tokens_at(history: History, indexes: Sequence[int]) -> int:
    tokens = 0
    for index in indexes:
        tokens += history[index].processed.message.tokens
    return tokens


def pinned_tokens(point: RequestPoint, end: int) -> int:
    """Return the tokens of the messages before `end` that no cut removes."""
    totals = totals_before(point.history, end)
    return point.inputs.system_prefix_tokens + totals.processed - totals.tokens


def received_tokens(point: RequestPoint) -> int:
    """Return the tokens of the request as it came."""
    return point.inputs.fixed_tokens + point.inputs.system_prefix_tokens + point.history[-1].totals.received


def view_tokens(cut: Cut, point: RequestPoint) -> int:
    """Return the most tokens that the request takes with this cut, before any recall."""
    if cut.is_whole:
        return received_tokens(point)
    last = point.history[-1]
    tokens = point.inputs.fixed_tokens + point.inputs.system_prefix_tokens + last.totals.processed
    if last.pointers:
        tokens += sum([pointer.tokens for pointer in dangling_pointers(cut, point.history)])
    return tokens - cut.removed_tokens + cut.added_tokens - cut.shortened_tokens - cut.cleared_tokens


def length_in_view(cut: Cut, history: History, unit: str) -> int:
    """Return the length of the history after the cut, as it stands after clearing."""
    length = growth(history, cut.at, len(history), unit)
    if unit == "tokens" and cut.clearing.at > cut.at:
        length -= growth(history, max(cut.at, cut.clearing.start), cut.clearing.at, "clearable")
    return length


def unchanged_by_clearing(history: History, boundary: int) -> int:
    """Return the length of the last request before the next result to be cleared, or 0 if there is no such result."""
    index = bisect_right(history, totals_before(history, boundary).clearable, key=attrgetter("totals.clearable"))
    if index == len(history):
        return 0
    while index and history[index].original.role != "assistant":
        index -= 1
    while index and not history[index - 1].processed.by_person:
        index -= 1
    return index


def with_clearing(cut: Cut, clearing: Clearing, history: History) -> Cut:
    """Return the cut with this clearing boundary, and with what that saves in the messages that the cut keeps."""
    if not clearing.at:
        return cut
    start = max(cut.at if cut.removed else 0, clearing.start)
    saved = growth(history, min(start, clearing.at), clearing.at, "clearable")
    saved += sum(
        [history[index].processed.clearable_tokens for index in between(cut.staying, clearing.start, clearing.at)]
    )
    return replace(cut, clearing=clearing, cleared_tokens=saved, cause="" if cut.is_whole else cut.cause)


def dangling_pointers(cut: Cut, history: History) -> list[Pointer]:
    """Return, for each result that is removed or cleared, the first recent result that points to it."""
    found: dict[tuple[int, int], Pointer] = {}
    removed = range(cut.floor, cut.at if cut.removed else 0)
    for pointer in history[-1].pointers:
        earlier = history[pointer.earlier]
        is_cleared = cut.clears(pointer.earlier, earlier) and pointer.earlier_result in earlier.processed.clearable
        if (is_cleared or pointer.earlier in removed) and pointer.message >= max(removed.stop, cut.clearing.at):
            found.setdefault((pointer.earlier, pointer.earlier_result), pointer)
    return list(found.values())
