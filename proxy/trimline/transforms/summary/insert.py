"""Puts the summary's sections, or the notice that stands in for them, where the cut fell."""

import functools

from trimline.conversation.context import StepContext
from trimline.conversation.conversation import Conversation
from trimline.conversation.decisions import Cut, Section
from trimline.conversation.entry import History
from trimline.formats.message import Block, Message
from trimline.transforms import notices
from trimline.transforms.cut.positions import pinned_tokens, tokens_at
from trimline.transforms.replies import dependency_of
from trimline.transforms.sentences import as_one_sentence
from trimline.transforms.summary.bulk import steps_of
from trimline.transforms.summary.compose import compose
from trimline.transforms.summary.facts import Fact, Facts, Summary
from trimline.transforms.summary.speech import aside_of
from trimline.transforms.view import View

_EFFORT_PER_MESSAGE = 60


def read_ahead(entries: History, context: StepContext) -> None:
    """Read new messages while the upstream works on their request, so that a later move finds that work done."""
    for processed in (entry.processed for entry in entries if not entry.is_pinned_system):
        steps_of(processed, context)
        if processed.calling:
            context.memoize(aside_of, processed)
        elif processed.words != ():
            as_one_sentence(processed, context)
            dependency_of(processed, context)


def add_summary(view: View, context: StepContext) -> None:
    cut = view.cut
    if not cut.removed:
        return
    if not cut.sections:
        view.add(cut.first, "mark of the cut", Block(notices.cut(cut.removed)))
        return
    summaries = view.summaries = summaries_of(view.conversation, cut, view.model_summary, context)
    view.facts = functools.partial(_facts_of, view.conversation.history, cut, view.model_summary, summaries, context)
    if any(summary.conditions_left_out for summary in summaries):
        view.explain("conditions_left_out")

    if context.policy.summary.placement == "system":
        (summary,) = summaries
        view.added_system = view.conversation.derive(_system_message, context, summary.text)
        if cut.held:
            view.add(cut.first, "mark of the cut", Block(notices.CUT))
        if summary.tool_data:
            view.add(cut.first, "summary", Block(summary.tool_data))
    elif not all(summary.is_notice for summary in summaries):
        _add_around_the_request(view)
    else:
        view.add(cut.first, "summary", Block(notices.cut(cut.removed)))


def summaries_of(conversation: Conversation, cut: Cut, model_summary: str, context: StepContext) -> tuple[Summary, ...]:
    """Return the text of each section of a cut. A section is written once, and then remembered."""
    summaries: list[Summary] = []
    for section in cut.sections:
        request = _request_of(section, cut, conversation.history, context)
        earlier = tuple([summary.text for summary in summaries])
        summary = conversation.derive_from(section.end + 1, _written, context, section, request, model_summary, earlier)
        summaries.append(summary)
    return tuple(summaries)


def _facts_of(
    history: History, cut: Cut, model_summary: str, summaries: tuple[Summary, ...], context: StepContext
) -> Facts:
    """Return the facts of all sections. They take more memory than their messages, so they are worked out on demand."""
    carried: list[Fact] = []
    left_out: list[Fact] = []
    for place, section in enumerate(cut.sections):
        request = _request_of(section, cut, history, context)
        earlier = [summary.text for summary in summaries[:place]]
        _, facts = compose(history, section, request, model_summary, context.unlimited(), earlier)
        carried += facts.carried
        left_out += facts.left_out
    return Facts(carried, sorted(left_out, key=lambda fact: fact.rank))


def _request_of(section: Section, cut: Cut, history: History, context: StepContext) -> tuple[int, ...]:
    """Return the request that a section is written beside.

    A section of a tool loop keeps that loop's request, so that it reads the same after the user's next request.
    """
    if not context.policy.summary_appends:
        return cut.request
    if not section.start or history[section.start].original.role == "user":
        return ()
    request = history[section.start - 1].last_user
    return (request,) if request >= 0 else ()


def _written(
    history: History,
    context: StepContext,
    section: Section,
    request: tuple[int, ...],
    model_summary: str,
    earlier: tuple[str, ...],
) -> Summary:
    context.spend(_EFFORT_PER_MESSAGE * (section.end - section.start))
    return compose(history, section, request, model_summary, context, earlier)[0]


def _system_message(context: StepContext, text: str) -> Message:
    return context.new_message("system", text).packed()


def _add_around_the_request(view: View) -> None:
    """Add the sections to the view. Inside a tool loop, what was done on the request follows the request."""
    cut = view.cut
    request = view.history[cut.at - 1].last_user if cut.request else cut.at
    ahead = sum([section.start <= request for section in cut.sections])
    has_breakpoint = _deserves_breakpoint(view)
    blocks = [Block(summary.text, place >= ahead, has_breakpoint) for place, summary in enumerate(view.summaries)]
    for index, side in ((cut.first, slice(ahead)), (request, slice(ahead, None))):
        if blocks[side]:
            view.add(index, "summary", *blocks[side])
        if not all(summary.is_notice for summary in view.summaries[side]):
            view.add(index, "summary", Block(notices.SUMMARY_CLOSE, blocks[side][0].follows))


def _deserves_breakpoint(view: View) -> bool:
    """Return whether a section may end in a cache breakpoint. A fixed limit sets none on too short a prefix."""
    inputs, cut = view.inputs, view.cut
    if inputs.policy.cuts_by_price or not inputs.breakpoint_field:
        return bool(inputs.breakpoint_field)
    tokens = inputs.fixed_tokens + pinned_tokens(view.point, cut.at) + tokens_at(view.history, cut.request)
    tokens += sum([summary.tokens for summary in view.summaries])
    return tokens >= inputs.pricing.minimum
