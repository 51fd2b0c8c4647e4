"""Keeps the client's last cache mark. Without it nothing would be cached, which costs several times the bill."""

from trimline.fold.work import Work
from trimline.steps.view import View


def keep_last_mark(view: View, work: Work) -> None:
    """If the cut took it, it moves to the view's end. An earlier one just goes, so their number and order hold."""
    history = view.history
    if (marked := history[-1].last_marked) >= 0 and marked not in view.kept:
        last = len(history) - 1
        view.kept[last] = work.with_mark(view.kept[last], history[marked].original)
        view.add(last, "cache mark")
