"""Brings back a removed or cleared result that a later one only points to.

Some clients answer a repeated call with "see the earlier result". If that result is out of view, it is quoted in the
pointer's place. Otherwise the model could not get the text back, however often it called again.
"""

import re

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import History, Pointer, ProcessedMessage
from trimline.formats.message import Call, Message
from trimline.text.failures import opens_with_error
from trimline.transforms import notices
from trimline.transforms.cut.positions import dangling_pointers
from trimline.transforms.tool_results.calls import arguments_of, results_in
from trimline.transforms.view import View

_MAX_POINTER_CHARS = 400
_POINTS = re.compile(
    r"\b(?:unchanged|not (?:been )?(?:changed|modified)|no changes? since|identical to|same as|already (?:been )?"
    r"(?:read|shown|loaded|fetched|provided|returned)|(?:earlier|previous|prior) (?:\w+ ){0,2}(?:result|output|read)"
    r"|see above)\b|이전 (?:결과|출력)|변경되지 않",
    re.IGNORECASE,
)


def note_pointers(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    """Note which results of a message only point to earlier ones."""
    if not processed.message.results:
        return processed
    pointers = []
    for place, (call, text, _) in enumerate(results_in(processed)):
        found = _only_points(text) and _earlier_result(call, len(text), history)
        if found:
            index, earlier_place, earlier = found
            tokens = context.count(earlier) + notices.EARLIER_RESULT_TOKENS
            pointers.append(Pointer(len(history), place, index, earlier_place, tokens))
    return replace(processed, pointers=tuple(pointers)) if pointers else processed


def restore_results(view: View, context: StepContext) -> None:
    """Quote each removed result after the first pointer to it that is in view."""
    for pointer in dangling_pointers(view.cut, view.history):
        message = view.kept[pointer.message]
        view.kept[pointer.message] = view.conversation.derive_from(
            pointer.earlier + 1, _restored, context, message, pointer
        )
        view.add(pointer.message, "earlier result")


def _only_points(text: str) -> bool:
    return len(text) <= _MAX_POINTER_CHARS and _POINTS.search(text) is not None


def _is_an_error(text: str) -> bool:
    return opens_with_error(text) and "\n" not in text.strip()


def _earlier_result(call: Call, length: int, history: History) -> tuple[int, int, str] | None:
    """Return the message, place and text of the same call's latest result that is over `length` and no failure."""
    arguments = arguments_of(call)
    for index in range(len(history) - 1, history[-1].floor - 1, -1):
        processed = history[index].processed
        for place, earlier in enumerate(processed.calls):
            if earlier.name == call.name and arguments_of(earlier) == arguments:
                _, text, failed = results_in(processed)[place]
                if len(text) > length and not (failed or _only_points(text) or _is_an_error(text)):
                    return index, place, text
    return None


def _restored(history: History, context: StepContext, message: Message, pointer: Pointer) -> Message:
    earlier = results_in(history[-1].processed)[pointer.earlier_result][1]
    texts = list(message.texts)
    texts[message.results[pointer.result].end - 1] += f"\n\n{notices.earlier_result(earlier)}"
    return context.with_texts(message, texts).packed()
