"""Counts what the model did in its previous turn. Over all requests, each turn and each tool call counts once."""

from typing import NamedTuple

from trimline.conversation.decisions import Cut
from trimline.engine.report import Report
from trimline.formats.message import SYSTEM_ROLES, answered_requests
from trimline.transforms.repeats import Repeat, repeat_of

_MAX_CHECKED_CALLS = 64  # of one turn, because each check takes a pass over the history


class Activity(NamedTuple):
    steps: int = 0  # 1 for any request that could be read
    user_turns: int = 0  # 1 if a person has spoken since the model did
    calls: int = 0
    repeats_out_of_view: int = 0  # calls that repeat an earlier one whose result had been cut or cleared
    repeats_in_view: int = 0


def activity_of(report: Report) -> Activity:
    if not report.before:
        return Activity()
    if report.view is None:  # The request was too small to change, and so has no tool calls.
        roles = [message.role for message in report.before if message.role not in SYSTEM_ROLES]
        return Activity(1, roles[-1:] == ["user"])

    history = report.view.history
    previous = next(answered_requests(report.before), 0)  # the length of the previous request
    has_user_spoken = history[-1].last_user >= previous
    if not previous:
        return Activity(1, has_user_spoken)

    is_enforced = report.outcome in ("rewritten", "unchanged")
    cut = report.view.state_at(previous).cut if is_enforced else Cut()
    call_hashes = [call_hash for entry in history[previous:] for call_hash in entry.processed.call_hashes]
    repeats = [repeat_of(call_hash, history, previous, cut) for call_hash in call_hashes[:_MAX_CHECKED_CALLS]]
    return Activity(
        1, has_user_spoken, len(call_hashes), repeats.count(Repeat.OUT_OF_VIEW), repeats.count(Repeat.IN_VIEW)
    )
