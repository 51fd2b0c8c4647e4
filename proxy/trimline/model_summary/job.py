"""Describes what a model is to summarize for one cut."""

from typing import Any, NamedTuple

from trimline.config.schema import SummarySettings
from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, ProcessedMessage
from trimline.formats.message import SYSTEM_ROLES
from trimline.model_summary.key import covered_digest
from trimline.transforms.view import View

_MAX_EARLIER_CUTS = 8  # how far back to look for a summary to build on


class Job(NamedTuple):
    history: History
    cuts: list[int]  # the position of this cut, followed by those of earlier cuts
    digest: bytes  # a hash of the messages that this cut removes
    caller: dict[str, Any]  # the request's fields that hold for the call too
    context: StepContext  # It has no work budget, since the writer uses it on threads.

    @property
    def settings(self) -> SummarySettings:
        return self.context.policy.summary


def needs_model_summary(view: View) -> bool:
    return bool(view.cut.sections and view.inputs.policy.summary.model)


def job_for(view: View, caller: dict[str, Any], context: StepContext) -> Job:
    history, states = view.conversation.history, view.conversation.states
    cuts = [view.cut]
    for _ in range(_MAX_EARLIER_CUTS):
        earlier = states[cuts[-1].point - 1].cut
        if not earlier.at:
            break
        cuts.append(earlier)
    digest = view.conversation.derive_from(view.cut.at, digest_of_all, context)
    return Job(history, [cut.at for cut in cuts], digest, caller, context.unlimited())


def covered(history: History) -> list[ProcessedMessage]:
    """Return the messages to summarize. System messages are left out, as they may change from turn to turn."""
    return [entry.processed for entry in history if entry.original.role not in SYSTEM_ROLES]


def digest_of_all(history: History, context: StepContext) -> bytes:
    return covered_digest(covered(history), context)
