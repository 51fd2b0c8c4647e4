"""What a result's call tells about it: what was looked for, and whether the text must stay exact."""

import fnmatch
import functools
import re
from typing import Any

from trimline.fold.entry import Admitted
from trimline.text import exact_json
from trimline.text.structured import parsed
from trimline.wire.message import Call

# File, shell and code tools, as in the `agent` preset: a later edit must match their text exactly.
EXACT_TOOLS = tuple(
    """file* *_file* *-file* *readfile* *getfile* *filesystem* fs_* read* *_read *_read_* view* *_view open* cat head
    tail *grep* *edit edit* *editor* *patch *diff *str_replace* *notebook* *bash* sh zsh *shell* *terminal* *command*
    *cmd* *exec* run run_code *python* *interpreter*""".split()
)
_LONGEST_ARGUMENTS = 4000  # characters, beyond which they are content and no query


def is_among(tool: str, patterns: tuple[str, ...]) -> bool:
    return bool(patterns) and _any_of(patterns).match(tool.lower()) is not None


@functools.lru_cache(maxsize=256)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(pattern.lower()) for pattern in patterns))


def query_of(call: Call) -> str:
    if len(call.arguments) > _LONGEST_ARGUMENTS:
        return ""
    arguments = parsed(call.arguments)
    return call.arguments if arguments is None else _words(arguments)


def _words(value: Any) -> str:
    if isinstance(value, dict | list):
        return " ".join(filter(None, map(_words, value.values() if isinstance(value, dict) else value)))
    return value if isinstance(value, str) else ""


def arguments_of(call: Call) -> dict[str, str]:
    """Each as text. Arguments that are no JSON object are one, with no name."""
    parsed = exact_json.container_in(call.arguments)
    if not isinstance(parsed, dict):
        return {"": call.arguments}
    return {key: value if isinstance(value, str) else exact_json.dumps(value) for key, value in parsed.items()}


def results_in(admitted: Admitted) -> list[tuple[Call, str, bool]]:
    """Each with its call, its text, and whether the API flags it as a failure."""
    if not admitted.calls:
        return []
    message = admitted.message
    if not message.results:
        return [(admitted.calls[0], "\n".join(admitted.output), False)]
    texts, pairs = message.texts, zip(admitted.calls, message.results, strict=False)
    return [(call, "\n".join(texts[result.start : result.end]), result.failed) for call, result in pairs]
