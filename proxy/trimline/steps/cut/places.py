"""Where a cut may fall: at a request, or between two steps of a loop, whose request then stays."""

from bisect import bisect_right

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History, growth, totals_before
from trimline.fold.work import Work
from trimline.policy.kinds import Amount
from trimline.policy.schema import Policy

_LONGEST_REQUEST = 4  # user messages in a row that count as one request


def note_start(admitted: Admitted, history: History, work: Work) -> Admitted:
    if history and history[-1].order.waiting:
        return admitted
    if admitted.asks or _continues_a_loop(admitted, history):
        return replace(admitted, may_start=True)
    return admitted


def _continues_a_loop(admitted: Admitted, history: History) -> bool:
    """Whether it is a step of the model's, and not the first since a request."""
    if admitted.message.role != "assistant" or not history or (last := history[-1]).last_user < 0:
        return False
    if last.original.role == "user" and not last.admitted.asks:  # a result that came as a user message
        return last.totals.steps > history[last.last_user].totals.steps
    return bool(admitted.message.calls) and last.last_call > last.last_user


def latest_start(history: History, policy: Policy) -> int:
    """From where at least each amount of `keep_last` stays, or -1.

    One with a cap counts only while it is within that, and leaves something to cut. So the first turn of a history,
    which may be all of it, is not spared.
    """
    starts = [_latest_start(history, keep) for keep in policy.always_kept]
    for keep in policy.kept:
        start = _latest_start(history, keep) if keep.most else -1
        leaves_something = start > 0 and totals_before(history, start).steps
        if leaves_something and growth(history, start, len(history), "tokens") <= keep.most:
            starts.append(start)
    return min(starts, default=-1)


def _latest_start(history: History, keep: Amount) -> int:
    most_before = getattr(history[-1].totals, keep.unit) - keep.size
    if most_before < 0:
        return -1
    index = bisect_right(history, most_before, history[-1].floor, key=lambda entry: getattr(entry.totals, keep.unit))
    return history[index].last_start


def request_before(history: History, at: int) -> tuple[int, ...]:
    """The messages that must stay ahead of a cut at `at`. There are none unless that is inside a loop."""
    if history[at].original.role == "user":
        return ()
    last = first = history[at - 1].last_user
    while first and _is_part_of_a_request(history[first - 1].admitted) and last - first + 1 < _LONGEST_REQUEST:
        first -= 1
    request = tuple(range(first, last + 1))
    if history[at - 1].order.speaker == "user":
        return request
    # The loop's last plain answer stays too: strict templates alternate, and the user may speak next.
    messages = ((index, history[index].original) for index in range(at - 1, last, -1))
    return (*request, next(index for index, message in messages if message.role == "assistant" and not message.calls))


def _is_part_of_a_request(admitted: Admitted) -> bool:
    return admitted.message.role == "user" and not admitted.calls
