"""Puts the summary's sections, or the mark that stands in for them, where the cut fell."""

from trimline.policy.schema import SummarySettings
from trimline.steps import notices
from trimline.steps.cut.move import pinned_tokens, tokens_at
from trimline.steps.state import Cut, History, Prefix, Section, View
from trimline.steps.summary.compose import MOST_LISTED, compose
from trimline.steps.summary.fact import Summary
from trimline.steps.work import Sized, Work
from trimline.wire.message import Block


def add_summary(view: View, work: Work) -> None:
    """Inside a tool loop, what was done on the request follows it."""
    history, cut, settings = view.history, view.cut, view.terms.policy.summary
    if not cut.removed:
        return
    first = cut.first
    if not cut.sections:
        view.add(first, "mark of the cut", Block(notices.cut(cut.removed)))
        return
    view.summary, parts = summary_of(history, cut, settings, view.recap, work)
    if view.summary.conditions_left_out:
        view.reasons.append("conditions_left_out")
    if settings.placement == "system":
        view.added_system = work.new_message("system", view.summary.text)
        if view.summary.tool_data:
            view.add(first, "summary", Block(view.summary.tool_data))
        return
    if not view.summary.carried:
        view.add(first, "summary", Block(notices.cut(cut.removed)))
        return
    last = history[cut.at - 1].last_user if cut.request else cut.at
    ahead = view.terms.fixed + pinned_tokens(history, cut.at) + tokens_at(history, cut.request) + view.summary.tokens
    marker = view.terms.marker if view.terms.policy.priced or ahead >= view.terms.pricing.minimum else ""
    for follows in (False, True):
        side = [part for section, part in zip(cut.sections, parts, strict=True) if (section.start > last) == follows]
        blocks = [Block(part.text, follows, marker if part is parts[-1] else "") for part in side]
        blocks += [Block(notices.SUMMARY_CLOSE, follows)] if any(part.carried for part in side) else []
        if blocks:
            view.add(last if follows else first, "summary", *blocks)


def summary_of(
    history: History, cut: Cut, settings: SummarySettings, recap: str, work: Work
) -> tuple[Summary, tuple[Summary, ...]]:
    """The whole, and its sections."""
    return work.cached(_summary, Prefix(history, cut.at + 1), cut.sections, cut.request, settings, recap)


def _summary(
    work: Work,
    seen: Prefix,
    sections: tuple[Section, ...],
    request: tuple[int, ...],
    settings: SummarySettings,
    recap: str,
) -> Sized[tuple[Summary, tuple[Summary, ...]]]:
    history = seen.history
    parts: list[Summary] = []
    for section in sections:
        # A section of a loop is written beside that loop's request, so it reads the same once the request has changed.
        last = history[section.start - 1].last_user if section.start else -1
        beside: tuple[int, ...] = (last,) if last >= 0 and history[section.start].original.role != "user" else ()
        beside = request if settings.model or settings.placement == "system" else beside
        earlier = tuple(part.text for part in parts)
        parts.append(work.cached(_section, Prefix(history, section.end + 1), section, beside, settings, recap, earlier))
    left_out = sorted((fact for part in parts for fact in part.left_out), key=lambda fact: -fact.rank)
    whole = Summary(
        "\n\n".join(part.text for part in parts),
        parts[0].tool_data,
        sum(part.tokens for part in parts),
        tuple(fact for part in parts for fact in part.carried),
        tuple(left_out[:MOST_LISTED]),
        sum(part.left_out_count for part in parts),
        sum(part.conditions_left_out for part in parts),
    )
    return (whole, tuple(parts)), 2 * len(whole.text) + 8 * len(whole.carried)


def _section(
    work: Work,
    seen: Prefix,
    section: Section,
    request: tuple[int, ...],
    settings: SummarySettings,
    recap: str,
    earlier: tuple[str, ...],
) -> Sized[Summary]:
    work.spend(60 * (section.end - section.start) + 20 * section.end)
    summary = compose(seen.history, section, request, settings, recap, work, earlier)
    facts = sum([200 + len(fact.text) for fact in summary.carried + summary.left_out])
    return summary, 2 * len(recap + summary.text + summary.tool_data) + facts
