"""Signed thinking is bound to the prefix that the provider got, so a move spoils the blocks written before it.

Blocks written since stay valid while the view only grows. The provider allows the oldest to be left out, but no gap.
"""

from trimline.steps.state import View
from trimline.steps.work import Work


def strip_stale_thinking(view: View, work: Work) -> None:
    cut = view.cut
    if view.terms.stale_thinking != "strip" or not view.history[-1].totals.signed:
        return
    for index, message in view.kept.items() if cut.removed or cut.longest_result else ():
        if message.signed and cut.floor <= index < cut.point:
            view.kept[index] = work.without_thinking(message)
            view.add(index, "stale thinking")
