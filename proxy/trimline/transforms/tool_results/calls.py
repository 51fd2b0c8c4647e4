"""Reads tool calls: their arguments, what they looked for, and whether their results must stay exact."""

import fnmatch
import functools
import re
from typing import Any

from trimline.conversation.entry import ProcessedMessage
from trimline.formats.message import Call
from trimline.text import exact_json
from trimline.text.structured import joined, parsed

# These are the file, shell and code tools, as in the `agent` preset. A later edit must match their text exactly.
EXACT_TOOLS = tuple(
    """file* *_file* *-file* *readfile* *getfile* *filesystem* fs_* read* *_read *_read_* view* *_view open* cat head
    tail *grep* *edit edit* *editor* *patch *diff *str_replace* *notebook* *bash* sh zsh *shell* *terminal* *command*
    *cmd* *exec* run run_code *python* *interpreter*""".split()
)
_MAX_QUERY_CHARS = 4000  # Longer arguments are content, and not a query.


def matches_tool(tool: str, patterns: tuple[str, ...]) -> bool:
    """Return whether a tool's name matches any of the glob patterns, in any case."""
    return bool(patterns) and _any_of(patterns).match(tool.lower()) is not None


@functools.lru_cache(maxsize=256)
def _any_of(patterns: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(fnmatch.translate(pattern.lower()) for pattern in patterns))


def query_of(call: Call) -> str:
    """Return the strings in a call's arguments, as a query for search."""
    if len(call.arguments) > _MAX_QUERY_CHARS:
        return ""
    arguments = parsed(call.arguments)
    return call.arguments if arguments is None else _words(arguments)


def _words(value: Any) -> str:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return " ".join(filter(None, map(_words, value)))
    return value if isinstance(value, str) else ""


def arguments_of(call: Call) -> dict[str, str]:
    """Return each argument as text. Arguments that are not a JSON object count as one argument with no name."""
    arguments = exact_json.container_in(call.arguments)
    if not isinstance(arguments, dict):
        return {"": call.arguments}
    return {key: value if isinstance(value, str) else exact_json.dumps(value) for key, value in arguments.items()}


def results_in(processed: ProcessedMessage) -> list[tuple[Call, str, bool]]:
    """Return each result in a message as its call, its text, and whether the API flags it as a failure."""
    if not processed.calls:
        return []
    message = processed.message
    if not message.results:
        return [(processed.calls[0], "\n".join(processed.output), False)]
    texts, pairs = message.texts, zip(processed.calls, message.results, strict=False)
    return [(call, joined(texts[result.start : result.end]), result.failed) for call, result in pairs]
