"""Text that a client puts into a user message with no tag: its own summary, a skill, or another agent's turn.

Each is known by where it stands and how it opens. A mistake costs little, since such text is kept whole too.
"""

import re
from collections.abc import Sequence

from trimline.fold.entry import Added
from trimline.steps.speaker.tags import Voices
from trimline.steps.tool_results.calls import arguments_of
from trimline.wire.message import Call

LOADED = SUMMARY, SKILL, RELAYED = "summary", "skill", "relayed"  # in place of a tag

_LONG = 400  # characters, below which a text is neither a summary nor a skill
_OPENING = 300  # characters
_LABEL = 40  # characters of a line such as "For context:"
_SUMMARIZES = re.compile(
    r"(?=.*\bsummar(?:y|i[sz]ed)\b)(?=.*\b(?:conversation|session|context|model)\b)"
    r"(?=.*\b(?:continu\w+|compact\w+|ran out|so far|to date|another|produced)\b)(?!.*\b(?:I|my|please|write|give)\b)",
    re.IGNORECASE,
)
_RELAYS = re.compile(r"\[[\w .-]{1,40}\] (?:said|thought|called tool|`[\w.-]+` tool returned)\b")
_NAMES_A_COMMAND = re.compile(r"<command[-_]name>")


def set_apart(voices: Voices, answered: Sequence[Call], *, is_first: bool) -> bool:
    """Moves such parts from `voices.typed` to `voices.added`. Returns whether one of them is what there is to work on.

    `answered` are the calls whose results stand just before. The message `is_first` if no request has come yet.
    """
    parts, voices.typed = voices.typed, []
    has_relayed = any(map(_RELAYS.match, parts))
    for place, text in enumerate(parts):
        if _RELAYS.match(text) or (has_relayed and len(text) <= _LABEL and text.endswith(":")):
            voices.added.append(Added(RELAYED, text))
        elif len(text) < _LONG:
            voices.typed.append(text)
        elif _SUMMARIZES.match(text[:_OPENING].lstrip().partition("\n")[0]):
            voices.added.append(Added(SUMMARY, text))
        elif _follows_a_command(parts[:place], voices) or _names_an_argument(text, answered):
            voices.added.append(Added(SKILL, text))
        else:
            voices.typed.append(text)
    return is_first and len(voices.typed) < len(parts)


def _follows_a_command(before: list[str], voices: Voices) -> bool:
    """One that printed something has run in the client, and loads nothing: what follows it was typed."""
    return bool(before) and not voices.output and _NAMES_A_COMMAND.search(before[-1]) is not None


def _names_an_argument(text: str, calls: Sequence[Call]) -> bool:
    """As a skill's first line names the folder that the call has just loaded it from."""
    line = text[:_OPENING].lstrip().partition("\n")[0]
    names = [value for call in calls for value in arguments_of(call).values() if re.fullmatch(r"[\w:-]{2,60}", value)]
    return any(line.rstrip("/ ").endswith(f"/{name.rpartition(':')[2]}") for name in names)
