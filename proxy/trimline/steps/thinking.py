"""Signed thinking is bound to the prefix that the provider got, so a move spoils the blocks written before it.

So does a document that comes back whole.
Blocks written since stay valid while the view only grows. The provider allows the oldest to be left out, but no gap.
"""

from trimline.fold.work import Work
from trimline.steps.view import View
from trimline.wire.message import Message


def strip_stale_thinking(view: View, work: Work) -> None:
    cut = view.cut
    moved_at = cut.point if cut.removed or cut.longest_result else 0
    restored_at = view.history[-1].last_wanting_all if view.restored else 0
    if view.premises.stale_thinking != "strip" or not (stale_before := max(moved_at, restored_at)):
        return
    for index, message in view.kept.items():
        if message.signed and cut.floor <= index < stale_before:
            view.kept[index] = view.conversation.derive(_without_thinking, work, message)
            view.add(index, "stale thinking")


def _without_thinking(work: Work, message: Message) -> Message:
    return work.without_thinking(message).packed()
