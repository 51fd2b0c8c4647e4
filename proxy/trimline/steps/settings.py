"""A cut gathers the items that change settings, and OpenAI refuses two `configuration_update` items side by side."""

from itertools import pairwise

from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.view import View

RULE = "merged settings"


def merge_settings(view: View, work: Work) -> None:
    """Merge two neighbouring configuration updates into one, or put a notice between them if that is impossible."""
    if not view.cut.removed:
        return
    for first, second in pairwise(list(view.kept)):
        earlier, later = view.kept[first], view.kept[second]
        if not (earlier.persists and later.persists and work.are_updates(earlier, later)):
            continue
        if merged := work.merged_updates(earlier, later):
            del view.kept[first]
            view.kept[second] = merged
            view.add(second, RULE)
        else:
            view.kept[first] = work.followed_by(earlier, work.new_message("developer", notices.CUT))
            view.add(first, RULE)
