"""Keep the last N: where a cut may fall, what a move makes of it, and the move that a fixed limit asks for.

The cut moves only at a point where a request was made, so between moves each request extends the one before.
"""

from bisect import bisect_right
from collections.abc import Sequence

from trimline.policy.kinds import Amount
from trimline.steps.client_text import lasting_tokens
from trimline.steps.state import OPENER, Admitted, Cut, History, Prefix, Standing, Terms, totals_before
from trimline.steps.summary.sections import sections_after
from trimline.steps.work import Sized, Work
from trimline.wire.message import MESSAGE_OVERHEAD, SYSTEM_ROLES, Message

_LONGEST_REQUEST = 4  # user messages in a row that count as one request
MARK_TOKENS = 12  # a cut that removes no more than its mark takes is not made


def may_start(admitted: Admitted, history: History) -> bool:
    """The kept part may start at a request, or between two steps of a loop that a request began."""
    if admitted.message.role != "assistant" or not history or (last := history[-1]).last_user < 0:
        return admitted.asks
    if last.original.role == "user" and not last.admitted.asks:
        return last.totals.steps > history[last.last_user].totals.steps
    return bool(admitted.message.calls) and last.last_call > last.last_user


def move_by_length(standing: Standing, history: History, terms: Terms) -> Standing:
    policy, cut = terms.policy, standing.cut
    if policy.priced or not policy.kept:
        return standing
    if policy.beyond and _length_from(history, cut.at, policy.beyond.unit) <= policy.beyond.size:
        return standing
    if not policy.beyond and any(_length_from(history, cut.at, keep.unit) <= keep.size for keep in policy.kept):
        return standing
    at = latest_start(history, policy.kept)
    if at <= cut.at or not totals_before(history, at).messages:
        return standing
    return standing._replace(cut=moved(cut, at, "length", history, terms))


def _length_from(history: History, start: int, unit: str) -> int:
    return int(getattr(history[-1].totals, unit) - getattr(totals_before(history, start), unit))


def latest_start(history: History, keep: Sequence[Amount]) -> int:
    """From where at least each of `keep` stays, or -1."""
    return min([_latest_start(history, each) for each in keep], default=-1)


def _latest_start(history: History, keep: Amount) -> int:
    most_before = getattr(history[-1].totals, keep.unit) - keep.size
    if most_before < 0:
        return -1
    index = bisect_right(history, most_before, history[-1].floor, key=lambda entry: getattr(entry.totals, keep.unit))
    return history[index].last_start


def moved(cut: Cut, at: int, cause: str, history: History, terms: Terms) -> Cut:
    """The cut after a move to `at`, made for the request that `history` is."""
    floor, held, before = history[-1].floor, history[at - 1].held, totals_before(history, at)
    request = tuple(index for index in request_before(history, at) if index >= floor and index not in held)
    removed = before.messages - len(request) - len(held)
    tokens = before.tokens - tokens_at(history, (*request, *held))
    if at <= floor or removed <= 0 or (terms.policy.summarizes and removed == 1 and tokens < MARK_TOKENS):
        return Cut(at, len(history), cause)
    sections = sections_after(cut, at, request, history, terms) if terms.policy.summarizes else ()
    first = min((*request, *held, at))
    opens = history[first].original.role != "user"
    added = sum([max(section.allowance, MARK_TOKENS) for section in sections]) or MARK_TOKENS
    added += lasting_tokens(history, floor, at, request) + (MESSAGE_OVERHEAD if opens else 0)
    return Cut(at, len(history), cause, request, held, floor, opens, removed, tokens, sections, added)


def request_before(history: History, at: int) -> tuple[int, ...]:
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


def tokens_at(history: History, indexes: Sequence[int]) -> int:
    return sum([history[index].admitted.message.tokens for index in indexes])


def pinned_tokens(history: History, end: int) -> int:
    totals = totals_before(history, end)
    return totals.admitted - totals.tokens


def view_tokens(cut: Cut, history: History, terms: Terms) -> int:
    """At most, and without recall."""
    return terms.fixed + history[-1].totals.admitted - cut.removed_tokens + cut.added_tokens - cut.shortened_tokens


def kept_messages(cut: Cut, history: History, terms: Terms, work: Work) -> dict[int, Message]:
    """By index, in the order forwarded."""
    if not cut.removed:
        return {index: entry.admitted.message for index, entry in enumerate(history)}
    pinned = work.cached(_pinned, Prefix(history, cut.at), cut.floor, terms.policy.pin_system)
    body = [*([OPENER] if cut.opens else []), *sorted((*cut.request, *cut.held)), *range(cut.at, len(history))]
    place = 0
    while (
        terms.system_follows_user
        and place < len(body)
        and (body[place] < 0 or history[body[place]].original.role == "user")
    ):
        place += 1
    indexes = (*range(cut.floor), *body[:place], *pinned, *body[place:])
    return {i: work.new_message("user", "") if i == OPENER else history[i].admitted.message for i in indexes}


def is_pinned(message: Message, pin_system: bool) -> bool:
    return message.role in SYSTEM_ROLES and (pin_system or message.lasts)


def _pinned(work: Work, behind: Prefix, floor: int, pin_system: bool) -> Sized[tuple[int, ...]]:
    pinned = tuple(index for index in range(floor, behind.end) if is_pinned(behind.history[index].original, pin_system))
    return pinned, 40 * len(pinned)
