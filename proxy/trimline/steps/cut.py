"""Keep the last N: where history is cut.

At each point where a request was made, the cut moves only if the kept part has outgrown its limit. So between moves
each request extends the one before.
"""

from bisect import bisect_right

from trimline.policy.kinds import Amount
from trimline.steps.state import Cut, History, Prefix, Split, Terms, totals_before
from trimline.steps.work import Sized, Work
from trimline.wire.message import SYSTEM_ROLES, Message

_LONGEST_REQUEST = 4  # user messages in a row that count as one request
SMALLEST_CUT = 9  # tokens, below which the mark would be no shorter than what it stands for


def may_start(message: Message, last_user: int, last_call: int) -> bool:
    """The kept part may start at a user message, or between two calls of a loop that a user message began."""
    return message.role == "user" or (bool(message.calls) and last_call > last_user >= 0)


def move_by_length(cut: Cut, history: History, terms: Terms) -> Cut:
    beyond = terms.policy.beyond
    keep = terms.policy.keep_last or (beyond and beyond._replace(size=max(beyond.size // 2, 1)))
    if not keep:
        return cut
    beyond = beyond or keep
    if _length_from(history, cut.at, beyond.unit) <= beyond.size:
        return cut
    at = _latest_start(history, keep)
    return Cut(at, len(history)) if at > cut.at and totals_before(history, at).messages else cut


def _length_from(history: History, start: int, unit: str) -> int:
    return int(getattr(history[-1].totals, unit) - getattr(totals_before(history, start), unit))


def _latest_start(history: History, keep: Amount) -> int:
    """From where at least `keep` stays, or -1."""
    most_before = getattr(history[-1].totals, keep.unit) - keep.size
    if most_before < 0:
        return -1
    return history[bisect_right(history, most_before, key=lambda entry: getattr(entry.totals, keep.unit))].last_start


def split_by(cut: Cut, history: History, point: int, terms: Terms, work: Work) -> Split:
    """For the request of the first `point` messages."""
    if not cut.at:
        return Split()
    in_loop = history[cut.at].original.role != "user"
    answered = in_loop and history[cut.at - 1].order.speaker == "assistant"
    originals = (history[index].original for index in range(cut.at, point))
    following = next((message.role for message in originals if _speaks(message)), "") if answered else ""
    policy = terms.policy
    return work.cached(
        _split, Prefix(history, cut.at), in_loop, following == "user", policy.pin_system, bool(policy.summarize_beyond)
    )


def _speaks(message: Message) -> bool:
    return message.role == "user" or (message.role == "assistant" and not message.calls)


def _split(work: Work, behind: Prefix, in_loop: bool, user_follows: bool, pin: bool, summarized: bool) -> Sized[Split]:
    history, at = behind
    pinned = [index for index in range(at) if history[index].original.role in SYSTEM_ROLES] if pin else []
    request = _request_before(history, at, user_follows) if in_loop else []
    stays = {*pinned, *request}
    removed = tuple(index for index in range(at) if index not in stays)
    if not removed or (summarized and len(removed) == 1 and history[removed[0]].admitted.message.tokens < SMALLEST_CUT):
        return Split(), 0
    return Split(at, tuple(pinned), tuple(request), removed), 40 * at


def _request_before(history: History, at: int, user_follows: bool) -> list[int]:
    last = first = history[at - 1].last_user
    while first and history[first - 1].original.role == "user" and last - first + 1 < _LONGEST_REQUEST:
        first -= 1
    request = list(range(first, last + 1))
    # If the only plain answer between two user messages is behind the cut, it stays: strict templates alternate.
    if user_follows:
        request += [index for index in range(last + 1, at) if _speaks(history[index].original)][-1:]
    return request
