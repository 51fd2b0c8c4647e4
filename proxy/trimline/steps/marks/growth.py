"""Whether the next request's view will extend this one, if the conversation's next step is like its last."""

from trimline.fold.entry import growth
from trimline.fold.premises import recall_stays
from trimline.steps.documents.select import RULE as SELECTED
from trimline.steps.recall.bring_back import RULE as RECALLED
from trimline.steps.view import View
from trimline.wire.message import SYSTEM_ROLES


def will_grow(view: View, previous: int) -> bool:
    """`previous` is the length of the request before this one."""
    asks_anew = view.history[-1].last_user >= previous
    return not (asks_anew and _depends_on_the_question(view)) and not _will_pass_its_limit(view, previous)


def _depends_on_the_question(view: View) -> bool:
    for index, rules in view.rules.items():
        if SELECTED in rules and view.history[index].original.role in SYSTEM_ROLES:
            return True
        if RECALLED in rules and not recall_stays(view.history, view.premises):
            return True
    return False


def _will_pass_its_limit(view: View, previous: int) -> bool:
    history, policy, cut = view.history, view.premises.policy, view.cut
    if not policy.has_fixed_limit:
        return False
    rooms = [limit.size - growth(history, cut.at, len(history), limit.unit) for limit in policy.limits]
    if max(rooms) < 0 and not view.point.has_moved(cut):  # `keep_last` holds the cut, as through a long turn
        return False
    steps = [growth(history, previous, len(history), limit.unit) for limit in policy.limits]
    return all(step > room for step, room in zip(steps, rooms, strict=True))
