"""Puts the summary's sections, or the notice that stands in for them, where the cut fell."""

import functools

from trimline.fold.conversation import Conversation
from trimline.fold.entry import History
from trimline.fold.standing import Cut, Section
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.cut.sizes import pinned_tokens, tokens_at
from trimline.steps.summary.compose import compose
from trimline.steps.summary.fact import Fact, Facts, Summary
from trimline.steps.view import View
from trimline.wire.message import Block, Message

_EFFORT = 60  # of writing a section, for each message in it


def add_summary(view: View, work: Work) -> None:
    cut = view.cut
    if not cut.removed:
        return
    if not cut.sections:
        view.add(cut.first, "mark of the cut", Block(notices.cut(cut.removed)))
        return
    summaries = view.summaries = summaries_of(view.conversation, cut, view.recap, work)
    view.facts = functools.partial(_facts_of, view.conversation.history, cut, view.recap, summaries, work)
    if any(summary.conditions_left_out for summary in summaries):
        view.explain("conditions_left_out")

    if work.policy.summary.placement == "system":
        (summary,) = summaries
        view.added_system = view.conversation.derive(_system_message, work, summary.text)
        if cut.held:
            view.add(cut.first, "mark of the cut", Block(notices.CUT))
        if summary.tool_data:
            view.add(cut.first, "summary", Block(summary.tool_data))
    elif not all(summary.is_notice for summary in summaries):
        _add_around_the_request(view)
    else:
        view.add(cut.first, "summary", Block(notices.cut(cut.removed)))


def summaries_of(conversation: Conversation, cut: Cut, recap: str, work: Work) -> tuple[Summary, ...]:
    """One for each section."""
    summaries: list[Summary] = []
    for section in cut.sections:
        request = _request_of(section, cut, conversation.history, work)
        earlier = tuple([summary.text for summary in summaries])
        summaries.append(conversation.derive_from(section.end + 1, _written, work, section, request, recap, earlier))
    return tuple(summaries)


def _facts_of(history: History, cut: Cut, recap: str, summaries: tuple[Summary, ...], work: Work) -> Facts:
    """They would take more memory than their messages, so the sections are written again for whoever asks."""
    carried: list[Fact] = []
    left_out: list[Fact] = []
    for place, section in enumerate(cut.sections):
        request, earlier = _request_of(section, cut, history, work), [summary.text for summary in summaries[:place]]
        _, facts = compose(history, section, request, recap, work.unlimited(), earlier)
        carried += facts.carried
        left_out += facts.left_out
    return Facts(carried, sorted(left_out, key=lambda fact: fact.rank))


def _request_of(section: Section, cut: Cut, history: History, work: Work) -> tuple[int, ...]:
    """A section of a loop is written beside that loop's request, so it reads the same once the request has changed."""
    if not work.policy.summary_is_a_log:
        return cut.request
    if not section.start or history[section.start].original.role == "user":
        return ()
    request = history[section.start - 1].last_user
    return (request,) if request >= 0 else ()


def _written(
    history: History, work: Work, section: Section, request: tuple[int, ...], recap: str, earlier: tuple[str, ...]
) -> Summary:
    work.spend(_EFFORT * (section.end - section.start))
    return compose(history, section, request, recap, work, earlier)[0]


def _system_message(work: Work, text: str) -> Message:
    return work.new_message("system", text).packed()


def _add_around_the_request(view: View) -> None:
    """Inside a tool loop, what was done on the request follows it."""
    cut = view.cut
    request = view.history[cut.at - 1].last_user if cut.request else cut.at
    ahead = sum([section.start <= request for section in cut.sections])
    may_be_marked = _may_be_marked(view)
    blocks = [Block(summary.text, place >= ahead, may_be_marked) for place, summary in enumerate(view.summaries)]
    for index, side in ((cut.first, slice(ahead)), (request, slice(ahead, None))):
        if blocks[side]:
            view.add(index, "summary", *blocks[side])
        if not all(summary.is_notice for summary in view.summaries[side]):
            view.add(index, "summary", Block(notices.SUMMARY_CLOSE, blocks[side][0].follows))


def _may_be_marked(view: View) -> bool:
    """Under a fixed limit, no mark is spent on a prefix that is too short to be cached."""
    premises, cut = view.premises, view.cut
    if premises.policy.priced or not premises.mark:
        return bool(premises.mark)
    tokens = premises.fixed + pinned_tokens(view.point, cut.at) + tokens_at(view.history, cut.request)
    tokens += sum([summary.tokens for summary in view.summaries])
    return tokens >= premises.pricing.minimum
