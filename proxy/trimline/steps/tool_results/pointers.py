"""Some clients answer a repeated call with "see the earlier result". If that is out of view, it is quoted there.

Without it the model could not get the text back, however often it called again.
"""

import re

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History, Pointer
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.cut.sizes import dangling
from trimline.steps.tool_results.calls import arguments_of, results_in
from trimline.steps.view import View
from trimline.wire.message import Call, Message

_SHORT = 400  # characters
_FAILS = re.compile(r"\W{0,12}(?:\w{0,12}_){0,2}(?:error|오류)\b[^\n]*$", re.IGNORECASE)
_POINTS = re.compile(
    r"\b(?:unchanged|not (?:been )?(?:changed|modified)|no changes? since|identical to|same as|already (?:been )?"
    r"(?:read|shown|loaded|fetched|provided|returned)|(?:earlier|previous|prior) (?:\w+ ){0,2}(?:result|output|read)"
    r"|see above)\b|이전 (?:결과|출력)|변경되지 않",
    re.IGNORECASE,
)


def note_pointers(admitted: Admitted, history: History, work: Work) -> Admitted:
    pointers = []
    for place, (call, text, _) in enumerate(results_in(admitted) if admitted.message.results else ()):
        if _only_points(text) and (found := _earlier_result(call, len(text), history)):
            index, earlier_place, earlier = found
            tokens = work.count(earlier) + notices.EARLIER_RESULT_TOKENS
            pointers.append(Pointer(len(history), place, index, earlier_place, tokens))
    return replace(admitted, pointers=tuple(pointers)) if pointers else admitted


def restore_results(view: View, work: Work) -> None:
    for pointer in dangling(view.cut, view.history):
        message = view.kept[pointer.message]
        view.kept[pointer.message] = view.conversation.derive_from(
            pointer.earlier + 1, _restored, work, message, pointer
        )
        view.add(pointer.message, "earlier result")


def _only_points(text: str) -> bool:
    return len(text) <= _SHORT and _POINTS.search(text) is not None


def _earlier_result(call: Call, length: int, history: History) -> tuple[int, int, str] | None:
    """The latest of the same tool and arguments that says more than the pointer of that `length`, and is no failure."""
    arguments = arguments_of(call)
    for index in range(len(history) - 1, history[-1].floor - 1, -1):
        admitted = history[index].admitted
        for place, earlier in enumerate(admitted.calls):
            if earlier.name == call.name and arguments_of(earlier) == arguments:
                _, text, failed = results_in(admitted)[place]
                if len(text) > length and not (failed or _only_points(text) or _FAILS.match(text)):
                    return index, place, text
    return None


def _restored(history: History, work: Work, message: Message, pointer: Pointer) -> Message:
    earlier = results_in(history[-1].admitted)[pointer.earlier_result][1]
    texts = list(message.texts)
    texts[message.results[pointer.result].end - 1] += f"\n\n{notices.earlier_result(earlier)}"
    return work.with_texts(message, texts).packed()
