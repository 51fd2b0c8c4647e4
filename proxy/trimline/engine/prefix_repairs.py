"""Applies `sort_tools`, `drop_tools` and `move_to_end`. The rest of a rewrite works on the repaired request."""

import re
from typing import NamedTuple

from trimline.config.schema import Policy, model_matches
from trimline.engine.request import Destination
from trimline.formats import ApiFormat
from trimline.formats.body import Body
from trimline.formats.params import RequestParams, is_claude, is_newer_claude
from trimline.formats.prefix_edits import sorted_tools, without_lines, without_tools
from trimline.pricing.models import Model

# Reason codes
TOOLS_SORTED = "tools_sorted"
TOOLS_DROPPED = "tools_dropped"
LINES_MOVED = "lines_moved"
LINES_NOT_MOVED = "lines_not_moved"


class Repaired(NamedTuple):
    body: Body  # It lacks the moved lines, which are added once the cache breakpoints have been placed.
    moved_lines: str = ""
    reasons: tuple[str, ...] = ()


def repair(body: Body, policy: Policy, api_format: ApiFormat, *, may_move: bool) -> Repaired:
    """Return the request with the policy's repairs. Its body is the same object if none changes anything."""
    changed: dict[str, bytes] = {}
    moved_lines, reasons = "", []

    def is_unwanted(tool: str) -> bool:
        return any(model_matches(tool, pattern) for pattern in policy.drop_tools)

    def is_to_move(line: str) -> bool:
        return bool(line.strip()) and any(re.search(pattern, line) for pattern in policy.move_to_end)

    if policy.drop_tools and (fields := without_tools(body, api_format, is_unwanted)):
        changed |= fields
        reasons.append(TOOLS_DROPPED)
    remaining = {name: raw for name, raw in (body.fields | changed).items() if raw}
    if policy.sort_tools and (fields := sorted_tools(body._replace(fields=remaining), api_format)):
        changed |= fields
        reasons.append(TOOLS_SORTED)
    if policy.move_to_end and (taken := without_lines(body, api_format, is_to_move)).text:
        reasons.append(LINES_MOVED if may_move else LINES_NOT_MOVED)
        if may_move:
            changed |= taken.fields
            moved_lines = taken.text

    if changed:
        body = api_format.split(body.with_fields({api_format.history_field: body.history} | changed))
    return Repaired(body, moved_lines, tuple(reasons))


def may_move_lines(body: Body, params: RequestParams, model: Model, destination: Destination) -> bool:
    """Return False if the provider would keep the moved lines, although the next request lacks them."""
    caches_them = model.takes_breakpoint and params.model in destination.rejecting_breakpoints
    binds_thinking = params.model in destination.rejecting_stale_thinking or is_claude(model.name)
    thinks = params.binding == "always" or (is_newer_claude(model.name) and b'"signature"' in body.history)
    is_bound = binds_thinking and thinks and params.stale_thinking != "keep"
    return not (params.uses_provider_state or caches_them or is_bound)
