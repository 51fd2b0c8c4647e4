"""What a model is to summarize for one cut."""

from typing import Any, NamedTuple

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.policy.schema import SummarySettings
from trimline.recaps.key import covered_digest
from trimline.steps.view import View
from trimline.wire.message import SYSTEM_ROLES

_EARLIER_CUTS = 8  # how far back to look for a recap to build on


class Job(NamedTuple):
    history: History
    cuts: list[int]  # where this one falls, and then earlier ones
    digest: bytes  # of what this one covers
    caller: dict[str, Any]  # the request's fields that hold for the call too
    work: Work  # with no limit: the writer uses it on threads

    @property
    def settings(self) -> SummarySettings:
        return self.work.policy.summary


def wants_recap(view: View) -> bool:
    return bool(view.cut.sections and view.premises.policy.summary.model)


def job_for(view: View, caller: dict[str, Any], work: Work) -> Job:
    history, standings = view.conversation.history, view.conversation.standings
    cuts = [view.cut]
    while len(cuts) <= _EARLIER_CUTS and (earlier := standings[cuts[-1].point - 1].cut).at:
        cuts.append(earlier)
    digest = view.conversation.derive_from(view.cut.at, digest_of_all, work)
    return Job(history, [cut.at for cut in cuts], digest, caller, work.unlimited())


def covered(history: History) -> list[Admitted]:
    """System messages are left out: they may change from turn to turn, and are never summarized."""
    return [entry.admitted for entry in history if entry.original.role not in SYSTEM_ROLES]


def digest_of_all(history: History, work: Work) -> bytes:
    return covered_digest(covered(history), work)
