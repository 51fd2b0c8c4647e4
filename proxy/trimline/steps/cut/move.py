"""What a move makes of the cut: which messages go and stay, and the most that stands in for those that go."""

from trimline.fold.entry import History, totals_before
from trimline.fold.standing import OPENER, Cut, Point, Shed
from trimline.steps.client_text import lasting_tokens
from trimline.steps.cut.held import held_behind
from trimline.steps.cut.places import request_before
from trimline.steps.cut.sizes import tokens_at
from trimline.steps.notices import CUT_TOKENS, DOCUMENTS_GONE_TOKENS
from trimline.steps.summary.sections import sections_after
from trimline.wire.message import MESSAGE_OVERHEAD

_HELD_FOR_ONE_STEP = 64  # messages


def moved(cut: Cut, at: int, cause: str, point: Point) -> Cut:
    """The cut after a move to `at`."""
    history, summarizes = point.history, point.premises.policy.summarizes
    floor, shed = history[-1].floor, cut.shed if point.premises.holds_documents else Shed(at, at)
    request = tuple(index for index in request_before(history, at) if index >= floor)
    held = held_behind(point, at, request, shed)
    staying = (*request, *held)

    before = totals_before(history, at)
    removed = before.messages - len(staying)
    removed_tokens = before.tokens - tokens_at(history, staying)
    saves_nothing = summarizes and removed == 1 and removed_tokens < CUT_TOKENS
    if at <= floor or removed <= 0 or saves_nothing:
        return Cut(at, len(history), cause)

    sections = sections_after(cut, at, request, held, point) if summarizes else ()
    # The summary follows the held messages, or the user's words in it would read as a reply to the last of them.
    first = _user_message_or_opener(history, min((*request, at)))
    opens = first == OPENER or _user_message_or_opener(history, min((*staying, at))) == OPENER
    added = sum([max(section.allowance, CUT_TOKENS) for section in sections]) or CUT_TOKENS
    added += lasting_tokens(history, floor, at, staying)
    if shed.documents:
        added += DOCUMENTS_GONE_TOKENS
    if opens:
        added += MESSAGE_OVERHEAD
    if held:  # a notice on each side of them
        added += 2 * CUT_TOKENS
    return Cut(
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
        shed=shed,
        first=first,
    )


def _user_message_or_opener(history: History, index: int) -> int:
    """Return `index` if that message is the user's, or else `OPENER`, which stands for an added user message."""
    return index if history[index].original.role == "user" else OPENER


def steps_to_rest(after: Cut, history: History) -> int:
    """Return how many of the model's steps to skip before the next move is considered.

    Working out a move takes time for each message that it holds. Resting in proportion keeps the total linear, and
    delays the cut by only a small part of what is in view anyway.
    """
    return (totals_before(history, after.at).messages - after.removed) // _HELD_FOR_ONE_STEP
