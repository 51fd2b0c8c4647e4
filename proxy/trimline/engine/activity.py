"""What a request shows of the model's previous turn. Over all requests, each turn and each call counts once."""

from collections.abc import Sequence
from typing import NamedTuple

from trimline.fold.standing import Cut
from trimline.steps.repeats import Repeat, repeat_of
from trimline.steps.view import View
from trimline.wire.message import SYSTEM_ROLES, Message, answered_requests

_MOST_CALLS = 64  # of one turn that are looked for, since each takes a pass over the history


class Activity(NamedTuple):
    steps: int = 0  # 1 for any request that could be read
    user_turns: int = 0  # 1 if a person has spoken since the model did
    calls: int = 0
    repeats_out_of_view: int = 0
    repeats_in_view: int = 0


def activity_of(messages: Sequence[Message], view: View | None, *, is_enforced: bool) -> Activity:
    """A request with no `view` took the short way, and so has no calls."""
    point = next(answered_requests(messages), 0)
    if view is None:
        roles = [message.role for message in messages if message.role not in SYSTEM_ROLES]
        return Activity(steps=1, user_turns=roles[-1:] == ["user"])

    history = view.history
    cut = view.standing_at(point).cut if is_enforced and point else Cut()
    intents = [intent for entry in history[point:] for intent in entry.admitted.intents] if point else []
    repeats = [repeat_of(intent, history, point, cut.keeps) for intent in intents[:_MOST_CALLS]]
    return Activity(
        steps=1,
        user_turns=bool(history) and history[-1].last_user >= point,
        calls=len(intents),
        repeats_out_of_view=repeats.count(Repeat.OUT_OF_VIEW),
        repeats_in_view=repeats.count(Repeat.IN_VIEW),
    )
