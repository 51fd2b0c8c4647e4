"""Tells whether a call repeats an earlier one. A policy that makes an agent go round in circles shows here first."""

from collections.abc import Callable
from enum import StrEnum, auto
from typing import Any

from msgspec.structs import replace

from trimline.fold.entry import Admitted, History
from trimline.fold.work import Work
from trimline.steps.tool_results.calls import arguments_of
from trimline.wire.message import Call

# Arguments in which a model tells the user what it is doing. It words them anew each time.
_REMARKS = frozenset("description explanation justification rationale reason reasoning thought thoughts".split())
_LONGEST_READ = 2000  # characters. Longer arguments are content, which is repeated exactly or not at all


class Repeat(StrEnum):
    """Where the result of the same call stood, when the model made it again."""

    OUT_OF_VIEW = auto()
    IN_VIEW = auto()


def note_intents(admitted: Admitted, history: History, work: Work) -> Admitted:
    if not (calls := admitted.message.calls):
        return admitted
    return replace(admitted, intents=tuple(map(intent_of, calls)))


def intent_of(call: Call) -> int:
    """Stands for its tool and arguments, in whatever order and with whatever remarks."""
    if len(call.arguments) > _LONGEST_READ:
        return hash((call.name, call.arguments))
    return hash((call.name, frozenset(without_remarks(arguments_of(call)).items())))


def without_remarks(arguments: dict[str, Any]) -> dict[str, Any]:
    """Unless there is nothing else."""
    return {name: value for name, value in arguments.items() if name not in _REMARKS} or arguments


def repeat_of(intent: int, history: History, end: int, is_in_view: Callable[[int], bool]) -> Repeat | None:
    """For a call that answers the first `end` messages. A call and its result stay or go together."""
    earlier = [index for index in range(end) if intent in history[index].admitted.intents]
    if not earlier:
        return None
    return Repeat.IN_VIEW if any(map(is_in_view, earlier)) else Repeat.OUT_OF_VIEW
