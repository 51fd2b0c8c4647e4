"""The three lists of steps that make a view, and the checks that a view must pass.

A step is a plain function from `trimline.transforms`. To add one, write it there and put it in one of the lists.
(The unit `steps` in a policy is another thing: it counts the model's replies.)
"""

from collections.abc import Callable

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.conversation import Conversation
from trimline.conversation.decisions import OPENER, CutInputs, CutState, DecideStep
from trimline.conversation.entry import History, ProcessedMessage, breakpoints_of
from trimline.conversation.preprocess import PreprocessStep
from trimline.engine.report import FOR_COMPACTION, IS_COMPACTION, OVER_WINDOW
from trimline.formats.message import Block, Message
from trimline.formats.params import RequestParams
from trimline.formats.validity import check_breakpoints, check_later_results, check_links, check_request, check_view
from trimline.transforms.client_text import keep_client_text
from trimline.transforms.cut.cost import update_estimate
from trimline.transforms.cut.move import keep_messages
from trimline.transforms.cut.positions import note_cut_position, view_tokens
from trimline.transforms.cut.rules import clear_by_length, clear_by_price, move_by_length, move_by_price, move_for_links
from trimline.transforms.cut.whole import leave_for_compaction, whole_cut
from trimline.transforms.cut.window import move_to_fit, uncuttable_tokens
from trimline.transforms.dates import date_message
from trimline.transforms.documents.restore import note_request_for_whole_document, restore_documents
from trimline.transforms.documents.select import select_documents, select_in_system
from trimline.transforms.preserved import find_preserved_text
from trimline.transforms.recall.insert import add_recall
from trimline.transforms.repairs import keep_last_breakpoint, merge_settings, note_evicted_sources, strip_stale_thinking
from trimline.transforms.repeats import note_call_hashes
from trimline.transforms.speaker.attribute import attribute_speakers
from trimline.transforms.summary.budget import note_summary_budget
from trimline.transforms.summary.insert import add_summary
from trimline.transforms.tool_results.clear import clear_results, note_clearing, shorten_to_fit
from trimline.transforms.tool_results.pointers import note_pointers, restore_results
from trimline.transforms.tool_results.rules import cap_results, note_pins, trim_results
from trimline.transforms.tool_results.search_hits import select_hits
from trimline.transforms.view import PlacedMessage, View

# These run once for each message, when it first arrives. Their results are cached with the conversation.
# The order matters, because each step gets the message as the steps before it left it.
PREPROCESS: tuple[PreprocessStep, ...] = (
    attribute_speakers,
    note_cut_position,
    note_pins,
    trim_results,
    select_hits,
    cap_results,
    select_documents,
    note_request_for_whole_document,
    date_message,
    note_pointers,
    note_call_hashes,
    find_preserved_text,
    note_clearing,
    note_summary_budget,
)
# These run at each request point of the history, and move the cut. They use token counts, and read no text.
DECIDE: tuple[DecideStep, ...] = (
    clear_by_length,
    move_by_length,
    move_by_price,
    clear_by_price,
    move_for_links,
    move_to_fit,
    leave_for_compaction,
    update_estimate,
)
# These run for the current request, and fill in the view.
RENDER: tuple[Callable[[View, StepContext], None], ...] = (
    keep_messages,
    clear_results,
    restore_documents,
    select_in_system,
    restore_results,
    shorten_to_fit,
    keep_client_text,
    note_evicted_sources,
    add_summary,
    add_recall,
    strip_stale_thinking,
    keep_last_breakpoint,
)


def decide(conversation: Conversation, params: RequestParams, inputs: CutInputs, *, is_compaction: bool) -> View:
    """Decide where the cut stands for the current request, and return an empty view with that decision.

    `is_compaction` says that the request is the client's own compaction, and fits the window whole.
    """
    conversation.decide_past(inputs, DECIDE)
    history = _with_system_prefix(conversation.history, params)
    view = View(conversation, history, inputs, CutState())
    if params.uses_provider_state:
        view.skipped = "provider_state"
    elif not history:
        pass
    elif not history[-1].order.paired:
        view.skipped = "invalid_history"
    elif inputs.max_prompt_tokens is not None and uncuttable_tokens(view.point) > inputs.max_prompt_tokens:
        view.skipped = "request_over_window"
    else:
        _place_cut(view, params, is_compaction=is_compaction)
    return view


def render(view: View, params: RequestParams, context: StepContext) -> list[PlacedMessage]:
    """Return the messages to forward, or an empty list if none changes. Raises InvalidRewrite."""
    if not view.history or view.skipped:
        return []
    if view.cut.is_whole:
        return _render_whole(view, context)
    _add_reasons(view)
    is_changed = view.cut.changed_at or view.history[-1].totals.changed
    if not (is_changed or context.policy.select.applies_to("system")):
        return []

    for step in RENDER:
        step(view, context)
    for index, blocks in view.blocks.items():
        if blocks:
            view.kept[index] = view.conversation.derive(_with_blocks, context, view.kept[index], tuple(blocks))
    _check(view, params, context)
    merge_settings(view, context)  # Merging removes pinned messages, so it must follow the check.
    if not (is_changed or view.rules):
        return []

    placed: list[PlacedMessage] = [(None if index == OPENER else index, each) for index, each in view.kept.items()]
    if view.added_system:
        ahead_of = OPENER if view.cut.opens else view.cut.first
        placed.insert(list(view.kept).index(ahead_of), (None, view.added_system))
    return placed


def _render_whole(view: View, context: StepContext) -> list[PlacedMessage]:
    """Return the history as it came. Only signed thinking that is bound to an earlier view must go."""
    view.kept = {index: entry.original for index, entry in enumerate(view.history)}
    strip_stale_thinking(view, context)
    provider_drops_it = view.cut.changed_at and view.inputs.stale_thinking == "drop"
    return list(view.kept.items()) if view.rules or provider_drops_it else []


def _with_system_prefix(history: History, params: RequestParams) -> History:
    """Return the history with this request's own system messages in place of their placeholders."""
    prefix = [
        replace(placeholder, original=message, processed=ProcessedMessage(message))
        for placeholder, message in zip(history, params.system_prefix, strict=False)
    ]
    return [*prefix, *history[len(prefix) :]]


def _place_cut(view: View, params: RequestParams, *, is_compaction: bool) -> None:
    last = view.history[-1]
    resumes_a_reply = params.resumes and last.original.role == "assistant"
    if is_compaction:
        state = CutState(whole_cut(view.point))
    elif resumes_a_reply or len(view.history) == 1:
        state = view.conversation.state
    else:
        state = view.conversation.decide_now(view.inputs, DECIDE)

    if view.inputs.stale_thinking == "refuse" and (state.cut.point or state.cut.clearing.point or last.totals.selected):
        view.explain("signed_thinking")
    else:
        view.state = state
        if state.cut.is_whole:
            view.explain(IS_COMPACTION if is_compaction else FOR_COMPACTION)


def _add_reasons(view: View) -> None:
    """Add the reason codes that are known before the steps of RENDER run."""
    history, cut = view.history, view.cut
    max_tokens = view.inputs.max_prompt_tokens
    if max_tokens is not None and view_tokens(cut, view.point) > max_tokens:
        view.explain(OVER_WINDOW)
    if history[-1].totals.reasons:
        for index in (*cut.request, *range(cut.at, len(history))):
            if reason := history[index].processed.reason:
                view.explain(reason)


def _with_blocks(context: StepContext, message: Message, blocks: tuple[Block, ...]) -> Message:
    return context.with_blocks(message, blocks).packed()


def _check(view: View, params: RequestParams, context: StepContext) -> None:
    """Raise InvalidRewrite if a provider might reject the view, or if the user's latest words are not in it."""
    history, kept = view.history, view.kept
    if view.cut.removed:
        _check_cut(view)

    asked = history[-1].last_user
    if asked >= 0 and kept.get(asked) is not history[asked].original:
        view.conversation.derive_from(asked + 1, _check_request, context, kept.get(asked))

    if forwarded := [each for message in kept.values() for each in message.breakpoints]:
        in_prefix = [each for message in params.system_prefix for each in message.breakpoints]
        received = params.all_breakpoints([*in_prefix, *breakpoints_of(history)])
        check_breakpoints(received, params.all_breakpoints(forwarded))


def _check_cut(view: View) -> None:
    history, cut, kept, inputs = view.history, view.cut, view.kept, view.inputs
    old = [message for index, message in kept.items() if index < cut.at]
    recent = ((kept[index], history[index].order) for index in range(cut.at, len(history)))
    check_view(old, recent, history[-1].order, pinned=inputs.policy.pin_system, alternates=inputs.alternates)
    if removed := [entry.original.links for entry in view.removed_linked()]:
        check_links([message.links for index, message in kept.items() if index >= cut.floor], removed)
    check_later_results(kept, view.conversation.links.later_results)


def _check_request(history: History, context: StepContext, forwarded: Message | None) -> None:
    check_request(forwarded, history[-1].processed.own_words)
