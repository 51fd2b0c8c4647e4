"""The messages that a cut leaves, in the order in which they are forwarded."""

from trimline.fold.standing import OPENER
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.view import View
from trimline.wire.message import Block


def keep_messages(view: View, work: Work) -> None:
    history = view.history
    for index in _kept(view) if view.cut.removed else range(len(history)):
        view.kept[index] = work.new_message("user", "") if index == OPENER else history[index].admitted.message
    if view.cut.opens and view.cut.first != OPENER:
        view.add(OPENER, "mark of the cut", Block(notices.CUT))


def _kept(view: View) -> list[int]:
    """Pinned messages from before the cut come first, or as early as the API allows."""
    history, cut = view.history, view.cut
    pinned = [index for index in range(cut.floor, cut.at) if history[index].pinned]
    rest = [*cut.staying, *range(cut.at, len(history))]
    if cut.opens:
        rest.insert(0, OPENER)
    place = 0
    if view.premises.system_follows_user:
        while place < len(rest) and (rest[place] == OPENER or history[rest[place]].original.role == "user"):
            place += 1
    return [*range(cut.floor), *rest[:place], *pinned, *rest[place:]]
