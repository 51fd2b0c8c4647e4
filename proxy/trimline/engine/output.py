"""Adds Trimline's cache breakpoints to the view, and writes the body that goes upstream."""

from msgspec.structs import replace

from trimline.engine.report import DROP_STALE_THINKING, Report, Rewritten
from trimline.engine.request import RewriteRequest
from trimline.formats.body import Body, Outgoing
from trimline.formats.breakpoint_edits import with_breakpoints
from trimline.formats.params import StaleThinking
from trimline.prompt_cache.breakpoints import ADDED, plan_breakpoints
from trimline.prompt_cache.tracker import PrefixTracker


def write_view(request: RewriteRequest, body: Body, report: Report) -> Rewritten:
    """Return the view with our breakpoints, or in shadow mode the whole history with them. Raises InvalidRewrite."""
    tracker = request.tracker
    if _is_enforced(request, report):
        return _write(request, body, _with_plan(request, report, tracker))

    # Shadow mode has two reports, each with its own memory of prefixes, so that caching and trimming are priced apart.
    as_if_enforced = _with_plan(request, report, tracker and tracker.as_if_enforced())
    if not (report.inputs and report.inputs.adds_breakpoints):
        return Rewritten(request.data, as_if_enforced)
    untrimmed = replace(report, outcome="unchanged", after=(), view=None, tokens_after=report.tokens_before)
    data, untrimmed = _write(request, body, _with_plan(request, untrimmed, tracker))
    return Rewritten(data, replace(as_if_enforced, untrimmed=untrimmed, reasons=untrimmed.reasons))


def write_original(request: RewriteRequest, report: Report, stale_thinking: StaleThinking) -> Rewritten:
    """Return the original. Earlier requests may have been cut, so the provider may have to drop stale thinking."""
    if stale_thinking == "drop" and _is_enforced(request, report):
        return with_headers(request.api_format.fallback(request.data), report)
    return Rewritten(request.data, report)


def with_headers(outgoing: Outgoing, report: Report) -> Rewritten:
    """Return a body that asks the provider to drop stale thinking, with the headers that this needs in its report."""
    if outgoing.headers:
        report = replace(report, headers=outgoing.headers, reasons=[*report.reasons, DROP_STALE_THINKING])
    return Rewritten(outgoing.body, report)


def _is_enforced(request: RewriteRequest, report: Report) -> bool:
    return request.mode == "enforce" and report.rollout != "out"


def _with_plan(request: RewriteRequest, report: Report, tracker: PrefixTracker | None) -> Report:
    if (
        report.inputs
        and report.inputs.breakpoint_field
        and report.model not in request.destination.rejecting_breakpoints
    ):
        return replace(report, plan=plan_breakpoints(report.prompt, tracker))
    return report


def _write(request: RewriteRequest, body: Body, report: Report) -> Rewritten:
    if not (report.after or report.plan.breakpoints):
        return Rewritten(request.data, report)

    api_format = request.api_format
    on_results = report.model in request.destination.breakpoints_on_results
    messages, fields = with_breakpoints(
        body, report.as_written, report.plan.breakpoints, api_format, on_results=on_results
    )
    reasons = [*report.reasons, ADDED] if report.plan.is_predicted else report.reasons
    report = replace(report, outcome="rewritten", written=messages, reasons=reasons)
    if report.after and report.inputs and report.inputs.stale_thinking == "drop":
        return with_headers(api_format.dropping_stale_thinking(body, messages, fields), report)
    return Rewritten(api_format.written(body, messages, fields), report)
