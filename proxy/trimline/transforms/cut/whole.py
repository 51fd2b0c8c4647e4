"""Gives a history back whole to a client that is about to compact it.

A coding agent compacts when the provider reports a nearly full context window. It would never see one behind a cut, so
its own history would outgrow the window, and the session could not go on without Trimline. And if it compacted a view,
what the view leaves out would be lost for good.
"""

from trimline.conversation.decisions import WHOLE, Cut, CutState, RequestPoint
from trimline.transforms.cut.positions import received_tokens


def leave_for_compaction(state: CutState, point: RequestPoint) -> CutState:
    """Forward the history whole while it nearly fills the window of a client that compacts by itself."""
    if received_tokens(point) not in point.inputs.whole_lengths:
        return state
    return state._replace(cut=whole_cut(point))


def whole_cut(point: RequestPoint) -> Cut:
    """Return the cut that forwards every message as it came. It is a move unless nothing has been changed so far."""
    before = point.before.cut
    if before.is_whole:
        return before
    is_a_move = before.changed_at or point.history[-1].totals.changed
    return Cut(point=len(point.history) if is_a_move else 0, cause=WHOLE)
