"""Says whether one view of a conversation begins with the one before it, as far as the policy decides that."""

from trimline.conversation.decisions import recall_stays
from trimline.conversation.entry import growth
from trimline.formats.message import SYSTEM_ROLES
from trimline.prompt_cache.prompt import Prompt
from trimline.transforms.cut.positions import length_in_view
from trimline.transforms.documents.select import SELECT_RULE
from trimline.transforms.recall.insert import RECALL_RULE
from trimline.transforms.view import View


def extends_previous(prompt: Prompt) -> bool:
    view = prompt.view
    return bool(prompt.earlier_ends) and not (prompt.has_moved or (view and _depends_on_the_question(view)))


def will_grow(prompt: Prompt) -> bool:
    """Return whether the next view will extend this one, if the next step is like the last."""
    view = prompt.view
    return not (view and (_depends_on_the_question(view) or _will_pass_its_limit(view)))


def _depends_on_the_question(view: View) -> bool:
    """Return whether the user has just spoken, and the view has text that was chosen for that question alone."""
    if view.history[-1].last_user < _previous_length(view):
        return False
    for index, rules in view.rules.items():
        if SELECT_RULE in rules and view.history[index].original.role in SYSTEM_ROLES:
            return True
        if RECALL_RULE in rules and not recall_stays(view.history, view.inputs):
            return True
    return False


def _will_pass_its_limit(view: View) -> bool:
    history, policy, cut = view.history, view.inputs.policy, view.cut
    if not policy.has_fixed_limit:
        return False
    rooms = [limit.size - length_in_view(cut, history, limit.unit) for limit in policy.cut_thresholds]
    if max(rooms) < 0 and not view.point.has_moved(cut):  # `keep_last` holds the cut, as it does in a long turn.
        return False
    previous = _previous_length(view)
    steps = [growth(history, previous, len(history), limit.unit) for limit in policy.cut_thresholds]
    return all(step > room for step, room in zip(steps, rooms, strict=True))


def _previous_length(view: View) -> int:
    """Return the number of messages that the conversation's previous request had."""
    history = view.history
    for index in range(len(history) - 1, 0, -1):
        if history[index].original.role == "assistant" and history[index - 1].original.role != "assistant":
            return index
    return 0
