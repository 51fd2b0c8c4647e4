"""Gives back the documents that search has shortened, once the user asks for a whole one, as in "translate it".

They stay whole from then on, so that later requests extend this one. They give way again before the window
forces a cut.
"""

import math

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.cut.sizes import view_tokens
from trimline.steps.documents.select import MAX_REQUEST_CHARS
from trimline.steps.documents.select import RULE as SELECTED
from trimline.steps.tool_results.rules import cap_results, trim_results
from trimline.steps.view import View
from trimline.text.asking import WANTS_ALL
from trimline.wire.message import Block, Message

RULE = "whole document"
_DOES_NOT_FIT = "whole_document_over_window"


def note_request_for_all(admitted: Admitted, history: History, work: Work) -> Admitted:
    """Note whether the user asks for a whole document. A message that brings its own is about that one."""
    if not (work.policy.select.keep_documents and admitted.asks) or admitted.left_out:
        return admitted
    words = "\n".join(admitted.own_words)
    if len(words) <= MAX_REQUEST_CHARS and WANTS_ALL.search(words):
        return replace(admitted, wants_all=True)
    return admitted


def restore_documents(view: View, work: Work) -> None:
    """Put back each shortened message from before the latest such request, the newest first, as long as they fit."""
    history, asked = view.history, view.history[-1].last_wanting_all
    if asked < 0 or (view.premises.stale_thinking == "refuse" and history[-1].totals.signed):
        return
    shortened = [index for index in range(view.cut.floor, asked) if SELECTED in history[index].admitted.rule]
    room = _room_left(view)
    for index in reversed(shortened):
        if index in view.kept:
            whole = view.conversation.derive_from(index + 1, _unselected, work)
            if (extra := whole.tokens - view.kept[index].tokens) > room:
                view.explain(_DOES_NOT_FIT)
                continue
            view.kept[index] = whole
            view.add(index, RULE)
            room -= extra
        elif index == shortened[-1] and asked in view.kept and not history[index].admitted.calls:
            # The cut has passed it, so it is quoted. A tool's result is not, since the model can call again.
            text = notices.earlier_message(history[index].original.text)
            if (extra := work.count(text)) > room:
                view.explain(_DOES_NOT_FIT)
                continue
            view.add(asked, "earlier document", Block(text))
            room -= extra
        else:
            continue
        view.restored.add(index)


def _room_left(view: View) -> float:
    if view.premises.most_tokens is None:
        return math.inf
    return view.premises.most_tokens - view_tokens(view.cut, view.point) - view.standing.account.recall


def _unselected(history: History, work: Work) -> Message:
    """Return the last message as the policy's rules for tool results leave it, with no selection by search."""
    admitted = Admitted(history[-1].original, history[-1].admitted.calls)
    for step in (trim_results, cap_results):
        admitted = step(admitted, history[:-1], work)
    return admitted.message.packed()
