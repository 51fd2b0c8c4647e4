"""Finds the tool calls that a model writes into its text, for clients that do not use an API's own tool calls."""

import json
import re
from typing import NamedTuple

from trimline.formats.message import Call
from trimline.text import exact_json

# Every reply is searched, so each search reads a bounded number of characters.
_MAX_CALL_CHARS = 200_000
_MAX_CLOSING_TAG_CHARS = 70
_NAME_SEARCH_CHARS = 400  # This is counted from the start of a wrapper such as `<tool_call>`.
_ACTION_SEARCH_CHARS = 4000  # This is counted from the end of the text.

_CLOSING_TAG = re.compile(r"</([A-Za-z][\w:-]{1,60})>\Z")
_ARGUMENT = re.compile(r"<(?:parameter(?: name=\"|=))?(\w{1,40})\"?>([^<]{0,2000})")
_NAMED = re.compile(r"(?:name\"?\s*[=:]\s*\"|<function=|<(?:tool_)?name>)([\w.-]{1,64})")
_ACTION = re.compile(r"^Action: *([\w.-]{1,64})\s*(?:\nAction Input:|[\[(:])", re.MULTILINE)
_WRAPPERS = frozenset("tool_call tool_calls tool_use tool function function_call function_calls invoke".split())
_NAME_KEYS = ("name", "tool", "tool_name", "action")
_ARGUMENT_KEYS = ("arguments", "args", "parameters", "action_input", "input")
_SHELLS = ("bash", "sh", "shell", "python", "py")


class _CodeBlock(NamedTuple):
    start: int
    language: str
    body: str


def call_in(text: str) -> tuple[Call, int] | None:
    """Return the call that the text ends in and where it starts, or None."""
    text = text.rstrip()
    if closing := _CLOSING_TAG.search(text[-_MAX_CLOSING_TAG_CHARS:]):
        return _call_in_tags(text, closing[1])

    # ReAct writes `Action: search[Seoul]`, or puts the arguments on a line that opens with `Action Input:`.
    action = "Action:" in text and _ACTION.search(text, max(len(text) - _ACTION_SEARCH_CHARS, 0))
    if action:
        arguments = text[action.end() :].removesuffix("Observation:").strip().rstrip("])")
        return Call(None, action[1], arguments), action.start()

    # A call in JSON is the whole text, or fills its last block of code.
    if text.endswith(("}", "```")):
        block = _closing_block(text) or _CodeBlock(start=0, language="", body=text)
        if call := _json_call(block.body):
            return call, block.start
    return None


def command_in(text: str) -> Call | None:
    """Return the last block of shell or Python code as a call. It is one only if a labelled result follows."""
    block = _closing_block(text[: text.rfind("```") + len("```")])
    if block is None or block.language not in _SHELLS:
        return None
    return _call(block.language, {"command": block.body})


def _call_in_tags(text: str, tag: str) -> tuple[Call, int] | None:
    """Return a call inside a wrapper such as `<tool_call>`, or inside a tool's own tag, as in `<read_file><path>`."""
    opening = f"<{tag}"
    start = text.rfind(opening)
    if start < 0:
        return None
    after_name = text[start + len(opening) :][:_MAX_CALL_CHARS]
    inside = after_name.partition(">")[2]
    arguments = {key: value.strip() for key, value in _ARGUMENT.findall(after_name)}

    if tag in _WRAPPERS:
        if call := _json_call(inside.removesuffix(f"</{tag}>")):
            return call, start
        named = _NAMED.search(text[start : start + _NAME_SEARCH_CHARS])
        name = named[1] if named else tag
        return _call(name, arguments), start

    # The underscore tells a tool's name from HTML, and from tags such as <answer>.
    if "_" in tag and arguments and inside.lstrip().startswith("<"):
        return _call(tag, arguments), start
    return None


def _closing_block(text: str) -> _CodeBlock | None:
    """Return the fenced block of code that the text ends in, if it ends in one."""
    if not text.endswith("```"):
        return None
    before, opening, inside = text.removesuffix("```").rpartition("```")
    if not opening:
        return None
    language, _, body = inside.partition("\n")
    return _CodeBlock(len(before), language.strip(), body.strip())


def _json_call(text: str) -> Call | None:
    value = len(text) < _MAX_CALL_CHARS and exact_json.container_in(text)
    if not isinstance(value, dict):
        return None
    names = [value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)]
    arguments = [value[key] for key in _ARGUMENT_KEYS if key in value]
    if names and names[0] and arguments:
        return Call(None, names[0], exact_json.dumps(arguments[0]))
    return None


def _call(name: str, arguments: dict[str, str]) -> Call:
    return Call(None, name, json.dumps(arguments, ensure_ascii=False))
