"""The tokens of a prompt and its parts, as decisions reckon them: by totals and allowances, with no text read."""

from collections.abc import Sequence

from trimline.fold.entry import History, Pointer, totals_before
from trimline.fold.standing import Cut, Point


def tokens_at(history: History, indexes: Sequence[int]) -> int:
    return sum([history[index].admitted.message.tokens for index in indexes])


def pinned_tokens(point: Point, end: int) -> int:
    """Of the messages before `end` that no cut removes."""
    totals = totals_before(point.history, end)
    return point.premises.opening + totals.admitted - totals.tokens


def received_tokens(point: Point) -> int:
    """Of the request as it came."""
    return point.premises.fixed + point.premises.opening + point.history[-1].totals.received


def view_tokens(cut: Cut, point: Point) -> int:
    """The most that the request takes with this cut, before any recall."""
    uncut = point.premises.fixed + point.premises.opening + point.history[-1].totals.admitted
    restored = sum([pointer.tokens for pointer in dangling(cut, point.history)])
    return uncut - cut.removed_tokens + cut.added_tokens + restored - cut.shortened_tokens


def dangling(cut: Cut, history: History) -> list[Pointer]:
    """For each result that the cut removes, the first in view that points to it."""
    found: dict[tuple[int, int], Pointer] = {}
    for pointer in history[-1].pointers if cut.removed else ():
        if cut.floor <= pointer.earlier < cut.at <= pointer.message:
            found.setdefault((pointer.earlier, pointer.earlier_result), pointer)
    return list(found.values())
