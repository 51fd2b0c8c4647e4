"""Adds Trimline's cache breakpoints to the view, and writes the body that goes upstream."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from trimline.engine.parsing import ParsedRequest
from trimline.engine.report import DROP_STALE_THINKING, Report, Rewritten
from trimline.engine.request import RewriteRequest
from trimline.formats.body import Body, Outgoing
from trimline.formats.breakpoint_edits import with_breakpoints, with_lifetime
from trimline.formats.breakpoints import CACHE_OPTIONS, EXPLICIT_MODE
from trimline.formats.message import Message
from trimline.formats.params import StaleThinking
from trimline.formats.prefix_edits import with_text_at_end
from trimline.prompt_cache.breakpoints import ADDED, NO_PLAN, BreakpointPlan, plan_breakpoints
from trimline.prompt_cache.prompt import Prompt


def write_view(parsed: ParsedRequest, report: Report) -> Rewritten:
    """Return the view with our breakpoints, or in shadow mode the original with them. Raises InvalidRewrite."""
    request, api_format = parsed.request, parsed.request.api_format
    if not _is_enforced(request, report):
        return _write_in_shadow(request, parsed.received, report)

    plan = _plan_for(request, report, lambda: report.prompt)
    reasons = [*report.reasons, *parsed.repaired.reasons, *[ADDED] * plan.is_predicted]
    if not (report.after or report.original or plan.changes_request):
        return Rewritten(request.data, replace(report, plan=plan, reasons=reasons))

    if request.rebuilt and not request.rebuilt.needs_body:
        return Rewritten(b"", replace(report, outcome="rewritten", plan=plan, reasons=reasons))

    body = parsed.body
    messages, fields = _as_planned(request, body, report.forwarded, plan, report.model)
    if parsed.repaired.moved_lines:
        messages, fields = with_text_at_end(body, messages, fields, parsed.repaired.moved_lines, api_format)
    report = replace(report, outcome="rewritten", plan=plan, reasons=reasons, written=messages)
    if report.after and parsed.params.stale_thinking == "drop":
        return with_headers(api_format.dropping_stale_thinking(body, messages, fields), report)
    return Rewritten(api_format.written(body, messages, fields), report)


def _write_in_shadow(request: RewriteRequest, body: Body, report: Report) -> Rewritten:
    plan = _plan_for(request, report, lambda: report.received)
    report = replace(report, plan=plan, reasons=[*report.reasons, *[ADDED] * plan.is_predicted])
    if not plan.changes_request:
        return Rewritten(request.data, report)
    messages, fields = _as_planned(request, body, report.received.messages, plan, report.model)
    return Rewritten(request.api_format.written(body, messages, fields), report)


def write_original(request: RewriteRequest, report: Report, stale_thinking: StaleThinking) -> Rewritten:
    """Return the original. Earlier requests may have been cut, so the provider may have to drop stale thinking."""
    if report.original:
        report = replace(report, tokens_after=report.tokens_before)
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


def _plan_for(request: RewriteRequest, report: Report, prompt: Callable[[], Prompt]) -> BreakpointPlan:
    inputs = report.inputs
    may_change = inputs and (inputs.breakpoint_field or inputs.longer_breakpoint)
    if not may_change or report.model in request.destination.rejecting_breakpoints:
        return NO_PLAN
    return plan_breakpoints(prompt(), request.tracker, request.destination.end_will_be_read)


def _as_planned(
    request: RewriteRequest, body: Body, messages: Sequence[Message], plan: BreakpointPlan, model: str
) -> tuple[list[bytes], dict[str, bytes]]:
    """Return the messages with the plan's breakpoints, and the other fields that the plan changes."""
    api_format = request.api_format
    on_results = model in request.destination.breakpoints_on_results
    raws = [message.raw for message in messages]
    raws, fields = with_breakpoints(body, raws, plan.breakpoints, api_format, on_results=on_results)
    if plan.longer:
        raws, fields = with_lifetime(body, raws, fields, plan.longer, api_format)
    if plan.forecast.skips_end:
        fields[CACHE_OPTIONS] = EXPLICIT_MODE
    return raws, fields
