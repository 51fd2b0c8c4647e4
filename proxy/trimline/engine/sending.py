"""The body that goes upstream, once a report says what the view is."""

from typing import NamedTuple

from trimline.engine.report import Report
from trimline.engine.request import Request
from trimline.steps.marks.choose import ADDED, marking_of
from trimline.wire.body import Body, Outgoing
from trimline.wire.marking import with_marks


class Rewritten(NamedTuple):
    body: bytes  # the very object that came in, if nothing changed
    report: Report


def marked(request: Request, body: Body, report: Report) -> Rewritten:
    """The view, or the history as it came, with our cache marks. Raises InvalidRewrite."""
    dialect, destination = request.dialect, request.destination
    if report.premises and report.premises.mark and report.model not in destination.refusing_marks:
        report.marking = marking_of(report.prompt, request.seen)
    if report.marking.is_foreseen:
        report.reasons.append(ADDED)
    if not (_is_enforced(request, report) and (report.after or report.marking.marks)):
        return Rewritten(request.data, report)

    on_results = report.model in destination.marking_results
    messages, fields = with_marks(body, report.as_written, report.marking.marks, dialect, on_results=on_results)
    report.outcome, report.marked = "rewritten", messages
    if report.after:
        return _sent(dialect.outgoing(body, messages, fields), report)
    return Rewritten(dialect.written(body, messages, fields), report)


def as_it_came(request: Request, report: Report) -> Rewritten:
    """With what its signed thinking needs, since earlier requests of its conversation may have been cut."""
    if not _is_enforced(request, report):
        return Rewritten(request.data, report)
    return _sent(request.dialect.fallback(request.data), report)


def _is_enforced(request: Request, report: Report) -> bool:
    return request.mode == "enforce" and report.rollout != "out"


def _sent(outgoing: Outgoing, report: Report) -> Rewritten:
    if outgoing.headers:
        report.headers = outgoing.headers
        report.reasons.append("drop_stale_thinking")
    return Rewritten(outgoing.body, report)
