"""The steps in order, and the render that runs the last of the three lists."""

from collections.abc import Callable

from msgspec.structs import replace

from trimline.engine.report import OVER_WINDOW
from trimline.fold.admission import AdmitStep
from trimline.fold.conversation import Conversation
from trimline.fold.entry import Admitted, History, marks_of
from trimline.fold.premises import Premises
from trimline.fold.standing import OPENER, DecideStep, Standing
from trimline.fold.work import Work
from trimline.steps.client_text import keep_client_text
from trimline.steps.cut.account import settle
from trimline.steps.cut.by_length import move_by_length
from trimline.steps.cut.by_price import move_by_price
from trimline.steps.cut.for_links import move_for_links
from trimline.steps.cut.kept import keep_messages
from trimline.steps.cut.places import note_start
from trimline.steps.cut.sizes import view_tokens
from trimline.steps.cut.to_fit import move_to_fit, never_cut
from trimline.steps.dates import date_message
from trimline.steps.documents.restore import note_request_for_all, restore_documents
from trimline.steps.documents.select import select_documents, select_in_system
from trimline.steps.marks.keep import keep_last_mark
from trimline.steps.recall.bring_back import add_recall
from trimline.steps.repeats import note_intents
from trimline.steps.settings import merge_settings
from trimline.steps.sources import note_shed_sources
from trimline.steps.speaker.attribute import attribute
from trimline.steps.summary.briefs import find_briefs
from trimline.steps.summary.place import add_summary
from trimline.steps.summary.worth import weigh_message
from trimline.steps.thinking import strip_stale_thinking
from trimline.steps.tool_results.hits import select_hits
from trimline.steps.tool_results.pointers import note_pointers, restore_results
from trimline.steps.tool_results.rules import cap_results, note_pins, trim_results
from trimline.steps.tool_results.shorten import shorten_results
from trimline.steps.view import Placed, View
from trimline.wire.envelope import Envelope
from trimline.wire.message import Block, Message
from trimline.wire.validity import check_later_results, check_links, check_marks, check_request, check_view

# Once for each message, as it arrives.
ADMIT: tuple[AdmitStep, ...] = (
    attribute,
    note_start,
    note_pins,
    trim_results,
    select_hits,
    cap_results,
    select_documents,
    note_request_for_all,
    date_message,
    note_pointers,
    note_intents,
    find_briefs,
    weigh_message,
)
# At each point where a request was made. Arithmetic only.
DECIDE: tuple[DecideStep, ...] = (
    move_by_length,
    move_by_price,
    move_for_links,
    move_to_fit,
    settle,
)
# For the request in hand.
RENDER: tuple[Callable[[View, Work], None], ...] = (
    keep_messages,
    restore_documents,
    select_in_system,
    restore_results,
    shorten_results,
    keep_client_text,
    note_shed_sources,
    add_summary,
    add_recall,
    strip_stale_thinking,
    keep_last_mark,
)


def open_view(conversation: Conversation, envelope: Envelope, premises: Premises) -> View:
    """Decides for the request in hand."""
    conversation.decide_past(premises, DECIDE)
    history = _with_opening(conversation.history, envelope)
    view = View(conversation, history, premises, Standing())
    if envelope.rests_on_provider:
        view.skipped = "provider_state"
    elif not history:
        pass
    elif not history[-1].order.paired:
        view.skipped = "invalid_history"
    elif premises.most_tokens is not None and never_cut(view.point) > premises.most_tokens:
        view.skipped = "request_over_window"
    else:
        _decide(view, resumes=envelope.resumes)
    return view


def _with_opening(history: History, envelope: Envelope) -> History:
    pairs = zip(history, envelope.opening, strict=False)
    opening = [replace(stand_in, original=message, admitted=Admitted(message)) for stand_in, message in pairs]
    return [*opening, *history[len(opening) :]]


def _decide(view: View, *, resumes: bool) -> None:
    conversation, last = view.conversation, view.history[-1]
    is_settled = (resumes and last.original.role == "assistant") or len(view.history) == 1  # one message cannot be cut
    standing = conversation.standing if is_settled else conversation.decide_now(view.premises, DECIDE)
    if view.premises.stale_thinking == "refuse" and (standing.cut.point or last.totals.selected):
        view.explain("signed_thinking")
    else:
        view.standing = standing


def render(view: View, envelope: Envelope, work: Work) -> list[Placed]:
    """The messages to forward, or none if nothing changes. Raises InvalidRewrite."""
    if not view.history or view.skipped:
        return []
    _explain(view)
    is_changed = view.cut.removed or view.cut.longest_result or view.history[-1].totals.changed
    if not (is_changed or work.policy.select.applies_to("system")):
        return []

    for step in RENDER:
        step(view, work)
    for index, blocks in view.blocks.items():
        if blocks:
            view.kept[index] = view.conversation.derive(_with_blocks, work, view.kept[index], tuple(blocks))
    _check(view, envelope, work)
    merge_settings(view, work)  # after the check, which lets no pinned message go
    placed: list[Placed] = [(None if index == OPENER else index, message) for index, message in view.kept.items()]
    if view.added_system:
        ahead_of = OPENER if view.cut.opens else view.cut.first
        placed.insert(list(view.kept).index(ahead_of), (None, view.added_system))
    return placed if is_changed or view.rules else []


def _explain(view: View) -> None:
    """Gives the reasons that need no render."""
    history, cut, most = view.history, view.cut, view.premises.most_tokens
    if most is not None and view_tokens(cut, view.point) > most:
        view.explain(OVER_WINDOW)
    if history[-1].totals.reasons:
        for index in (*cut.request, *range(cut.at, len(history))):
            if reason := history[index].admitted.reason:
                view.explain(reason)


def _with_blocks(work: Work, message: Message, blocks: tuple[Block, ...]) -> Message:
    return work.with_blocks(message, blocks).packed()


def _check(view: View, envelope: Envelope, work: Work) -> None:
    history, cut, kept, premises = view.history, view.cut, view.kept, view.premises
    last = history[-1]
    if cut.removed:
        head = [message for index, message in kept.items() if index < cut.at]
        tail = ((kept[index], history[index].order) for index in range(cut.at, len(history)))
        check_view(head, tail, last.order, pinned=premises.policy.pin_system, alternates=premises.alternates)
        if removed := [entry.original.links for entry in view.removed_linked()]:
            check_links([message.links for index, message in kept.items() if index >= cut.floor], removed)
        check_later_results(kept, view.conversation.links.later_results)
    if (asked := last.last_user) >= 0 and kept.get(asked) is not history[asked].original:
        view.conversation.derive_from(asked + 1, _check_request, work, kept.get(asked))
    if forwarded := [mark for message in kept.values() for mark in message.marks]:
        received = [*(mark for message in envelope.opening for mark in message.marks), *marks_of(history)]
        check_marks(envelope.marks_around(received), envelope.marks_around(forwarded))


def _check_request(history: History, work: Work, forwarded: Message | None) -> None:
    check_request(forwarded, history[-1].admitted.own_words)
