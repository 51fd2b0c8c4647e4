"""Tells whether a call repeats an earlier one. A policy that makes an agent go round in circles shows here first."""

from enum import StrEnum, auto
from typing import Any

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.decisions import Cut
from trimline.conversation.entry import History, ProcessedMessage
from trimline.formats.message import Call
from trimline.transforms.tool_results.calls import arguments_of

# In these arguments a model tells the user what it is doing. It words them anew each time.
_COMMENTARY_ARGUMENTS = frozenset(
    "description explanation justification rationale reason reasoning thought thoughts".split()
)
_MAX_PARSED_CHARS = 2000  # Longer arguments are content, which is repeated exactly or not at all.


class Repeat(StrEnum):
    """The place of the earlier result when the model made the same call again."""

    OUT_OF_VIEW = auto()
    IN_VIEW = auto()


def note_call_hashes(processed: ProcessedMessage, history: History, context: StepContext) -> ProcessedMessage:
    calls = processed.message.calls
    return replace(processed, call_hashes=tuple(map(call_hash_of, calls))) if calls else processed


def call_hash_of(call: Call) -> int:
    """Return a hash of a call's tool and arguments, which ignores their order and any commentary among them."""
    if len(call.arguments) > _MAX_PARSED_CHARS:
        return hash((call.name, call.arguments))
    return hash((call.name, frozenset(without_commentary(arguments_of(call)).items())))


def without_commentary(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments without the model's commentary, unless there is nothing else."""
    return {name: value for name, value in arguments.items() if name not in _COMMENTARY_ARGUMENTS} or arguments


def repeat_of(call_hash: int, history: History, end: int, cut: Cut) -> Repeat | None:
    """Return how a call made after the first `end` messages repeats an earlier one, or None if it does not."""
    earlier = [index for index in range(end) if call_hash in history[index].processed.call_hashes]
    if not earlier:
        return None
    is_in_view = any(cut.keeps(index) and not _was_cleared(call_hash, index, history, cut) for index in earlier)
    return Repeat.IN_VIEW if is_in_view else Repeat.OUT_OF_VIEW


def _was_cleared(call_hash: int, call: int, history: History, cut: Cut) -> bool:
    """Return whether the call with this hash has had its result cleared. `call` is the index of its message."""
    for index in range(call + 1, cut.clearing.at):
        processed = history[index].processed
        if not processed.message.results:
            break
        cleared = processed.clearable if cut.clears(index, history[index]) else ()
        if call_hash in [call_hash_of(processed.calls[place]) for place in cleared]:
            return True
    return False
