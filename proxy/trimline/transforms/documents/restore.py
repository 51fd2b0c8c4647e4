"""Gives back the documents that search has shortened, once the user asks for a whole one, as in "translate it".

They stay whole from then on, so that later requests extend this one. They are shortened again if they no longer fit
the context window.
"""

import math

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, ProcessedMessage
from trimline.formats.message import Block, Message
from trimline.text.asking import WANTS_ALL
from trimline.transforms import notices
from trimline.transforms.cut.positions import view_tokens
from trimline.transforms.documents.select import MAX_REQUEST_CHARS, SELECT_RULE
from trimline.transforms.tool_results.rules import cap_results, trim_results
from trimline.transforms.view import View


def note_request_for_whole_document(
    processed: ProcessedMessage, history: History, context: StepContext
) -> ProcessedMessage:
    """Note whether the user asks for a whole document. A message that brings its own is about that one."""
    if not (context.policy.select.keep_documents and processed.has_user_text) or processed.left_out:
        return processed
    words = "\n".join(processed.own_words)
    if len(words) <= MAX_REQUEST_CHARS and WANTS_ALL.search(words):
        return replace(processed, wants_whole_document=True)
    return processed


def restore_documents(view: View, context: StepContext) -> None:
    """Put back each shortened message from before the latest such request, the newest first, as long as they fit."""
    history, asked = view.history, view.history[-1].last_wanting_whole_document
    if asked < 0 or (view.inputs.stale_thinking == "refuse" and history[-1].totals.signed):
        return
    shortened = [index for index in range(view.cut.floor, asked) if SELECT_RULE in history[index].processed.rule]
    room = math.inf
    if view.inputs.max_prompt_tokens is not None:
        room = view.inputs.max_prompt_tokens - view_tokens(view.cut, view.point) - view.state.estimate.recall

    for index in reversed(shortened):
        if index in view.kept:
            whole = view.conversation.derive_from(index + 1, _with_tool_rules_only, context)
            extra = whole.tokens - view.kept[index].tokens
        elif index == shortened[-1] and asked in view.kept and not history[index].processed.calls:
            # The cut has passed it, so it is quoted. A tool's result is not, since the model can call again.
            quotation = notices.earlier_message(history[index].original.text)
            extra = context.count(quotation)
        else:
            continue
        if extra > room:
            view.explain("whole_document_over_window")
            continue
        room -= extra
        view.restored.add(index)
        if index in view.kept:
            view.kept[index] = whole
            view.add(index, "whole document")
        else:
            view.add(asked, "earlier document", Block(quotation))


def _with_tool_rules_only(history: History, context: StepContext) -> Message:
    """Return the last message as the policy's rules for tool results leave it, with no selection by search."""
    processed = ProcessedMessage(history[-1].original, history[-1].processed.calls)
    for step in (trim_results, cap_results):
        processed = step(processed, history[:-1], context)
    return processed.message.packed()
