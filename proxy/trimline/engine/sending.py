"""The body that goes upstream, once a report says what the view is."""

from dataclasses import replace
from typing import NamedTuple

from trimline.engine.report import DROP_STALE_THINKING, Report
from trimline.engine.request import Request
from trimline.steps.marks.choose import ADDED, Marking, marking_of
from trimline.steps.marks.seen import Seen
from trimline.wire.body import Body, Outgoing
from trimline.wire.envelope import Stale
from trimline.wire.marking import with_marks


class Rewritten(NamedTuple):
    body: bytes  # the very object that came in, if nothing changed
    report: Report


def marked(request: Request, body: Body, report: Report) -> Rewritten:
    """Return the view with our cache marks, or in shadow mode the whole history with them. Raises InvalidRewrite."""
    seen = request.seen
    if _is_enforced(request, report):
        report.marking = _marking(request, report, seen)
        return _written(request, body, report)

    report.marking = _marking(request, report, seen and seen.as_if_enforced())
    if not (report.premises and report.premises.adds_marks):
        return Rewritten(request.data, report)
    # The copy shares the list of reasons, so the outer report shows that marks were added.
    untrimmed = replace(report, outcome="unchanged", after=(), view=None, tokens_after=report.tokens_before)
    untrimmed.marking = _marking(request, untrimmed, seen)
    report.untrimmed = untrimmed
    return Rewritten(_written(request, body, untrimmed).body, report)


def _marking(request: Request, report: Report, seen: Seen | None) -> Marking:
    if report.premises and report.premises.mark and report.model not in request.destination.refusing_marks:
        return marking_of(report.prompt, seen)
    return Marking()


def _written(request: Request, body: Body, report: Report) -> Rewritten:
    """Write out the report's messages with its marks."""
    if report.marking.is_foreseen:
        report.reasons.append(ADDED)
    if not (report.after or report.marking.marks):
        return Rewritten(request.data, report)

    dialect = request.dialect
    on_results = report.model in request.destination.marking_results
    messages, fields = with_marks(body, report.as_written, report.marking.marks, dialect, on_results=on_results)
    report.outcome, report.marked = "rewritten", messages
    if report.after and report.premises and report.premises.stale_thinking == "drop":
        return _sent(dialect.dropping_stale_thinking(body, messages, fields), report)
    return Rewritten(dialect.written(body, messages, fields), report)


def as_it_came(request: Request, report: Report, stale_thinking: Stale) -> Rewritten:
    """With what its signed thinking needs, since earlier requests of its conversation may have been cut."""
    if stale_thinking != "drop" or not _is_enforced(request, report):
        return Rewritten(request.data, report)
    return _sent(request.dialect.fallback(request.data), report)


def _is_enforced(request: Request, report: Report) -> bool:
    return request.mode == "enforce" and report.rollout != "out"


def _sent(outgoing: Outgoing, report: Report) -> Rewritten:
    if outgoing.headers:
        report.headers = outgoing.headers
        report.reasons.append(DROP_STALE_THINKING)
    return Rewritten(outgoing.body, report)
