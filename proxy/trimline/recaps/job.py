"""What a model is to summarize for one cut."""

import json
from typing import Any, NamedTuple

from trimline.engine.request import Request
from trimline.policy.schema import SummarySettings
from trimline.recaps.key import covered_digest
from trimline.steps.state import Admitted, History, Prefix, View
from trimline.steps.work import Sized, Work
from trimline.wire.message import SYSTEM_ROLES

_EARLIER_CUTS = 8  # how far back to look for a recap to build on


class Job(NamedTuple):
    settings: SummarySettings
    history: History
    cuts: list[int]  # this one, and then earlier ones
    digest: bytes  # of what this one covers
    caller: dict[str, Any]  # the request's fields that hold for the call too


def wants_recap(view: View) -> bool:
    policy = view.terms.policy
    return bool(view.cut.sections and policy.summary.model)


def job_for(request: Request, work: Work) -> Job:
    view, fields = request.view, request.body.fields
    caller = {name: json.loads(fields[name]) for name in request.dialect.caller_fields if name in fields}
    cuts = [view.cut]
    while len(cuts) <= _EARLIER_CUTS and (earlier := view.history[cuts[-1].point - 1].standing.cut).at:
        cuts.append(earlier)
    digest = digest_up_to(view.history, view.cut.at, work)
    return Job(view.terms.policy.summary, view.history, [cut.at for cut in cuts], digest, caller)


def covered(history: History, start: int, end: int) -> list[Admitted]:
    """System messages are left out: they may change from turn to turn, and are never summarized."""
    return [entry.admitted for entry in history[start:end] if entry.original.role not in SYSTEM_ROLES]


def digest_up_to(history: History, at: int, work: Work) -> bytes:
    return work.cached(_digest, Prefix(history, at))


def _digest(work: Work, behind: Prefix) -> Sized[bytes]:
    work.spend(10 * behind.end)
    return covered_digest([each.message for each in covered(behind.history, 0, behind.end)], work), 0
