"""Tool calls that a model writes into its text, for clients that do not use an API's own."""

import json
import re
from typing import NamedTuple

from trimline.text import exact_json
from trimline.wire.message import Call

# Every reply is searched, so each search reads only so many characters.
_LONGEST_CALL = 200_000
_LONGEST_CLOSING_TAG = 70
_NAME_WITHIN = 400  # of a wrapper's start
_ACTION_WITHIN = 4000  # of the text's end

_CLOSING_TAG = re.compile(r"</([A-Za-z][\w:-]{1,60})>\Z")
_ARGUMENT = re.compile(r"<(?:parameter(?: name=\"|=))?(\w{1,40})\"?>([^<]{0,2000})")
_NAMED = re.compile(r"(?:name\"?\s*[=:]\s*\"|<function=|<(?:tool_)?name>)([\w.-]{1,64})")
_ACTION = re.compile(r"^Action: *([\w.-]{1,64})\s*(?:\nAction Input:|[\[(:])", re.MULTILINE)
_WRAPPERS = frozenset("tool_call tool_calls tool_use tool function function_call function_calls invoke".split())
_NAME_KEYS = ("name", "tool", "tool_name", "action")
_ARGUMENT_KEYS = ("arguments", "args", "parameters", "action_input", "input")
_SHELLS = ("bash", "sh", "shell", "python", "py")


class _Fence(NamedTuple):
    start: int
    language: str
    body: str


def call_in(text: str) -> tuple[Call, int] | None:
    """The call that the text ends in, and where it starts."""
    text = text.rstrip()
    if closing := _CLOSING_TAG.search(text[-_LONGEST_CLOSING_TAG:]):
        return _call_in_tags(text, closing[1])
    if "Action:" in text and (action := _ACTION.search(text, max(len(text) - _ACTION_WITHIN, 0))):
        return _call_as_action(text, action)
    if text.endswith(("}", "```")):
        return _call_as_json(text)
    return None


def command_in(text: str) -> Call | None:
    """A last block of code, which is a call only if what follows is labelled as its result."""
    fence = _closing_fence(text[: text.rfind("```") + len("```")])
    if fence is None or fence.language not in _SHELLS:
        return None
    return _call(fence.language, {"command": fence.body})


def _call_in_tags(text: str, tag: str) -> tuple[Call, int] | None:
    """A wrapper such as `<tool_call>` around the call, or a tool's own tag, as in `<read_file><path>…`."""
    opening = f"<{tag}"
    start = text.rfind(opening)
    if start < 0:
        return None
    after_name = text[start + len(opening) :][:_LONGEST_CALL]
    inside = after_name.partition(">")[2]
    arguments = {key: value.strip() for key, value in _ARGUMENT.findall(after_name)}

    if tag in _WRAPPERS:
        if call := _json_call(inside.removesuffix(f"</{tag}>")):
            return call, start
        named = _NAMED.search(text[start : start + _NAME_WITHIN])
        name = named[1] if named else tag
        return _call(name, arguments), start

    # The underscore tells a tool's name from HTML, and from tags such as <answer>.
    if "_" in tag and arguments and inside.lstrip().startswith("<"):
        return _call(tag, arguments), start
    return None


def _call_as_action(text: str, action: re.Match[str]) -> tuple[Call, int]:
    """ReAct's form: `Action: search[Seoul]`, or the arguments on a line that opens with `Action Input:`."""
    arguments = text[action.end() :].removesuffix("Observation:").strip().rstrip("])")
    return Call(None, action[1], arguments), action.start()


def _call_as_json(text: str) -> tuple[Call, int] | None:
    """An object that is the whole text, or that fills its last block of code."""
    fence = _closing_fence(text) or _Fence(start=0, language="", body=text)
    if call := _json_call(fence.body):
        return call, fence.start
    return None


def _closing_fence(text: str) -> _Fence | None:
    """The block of code that the text ends in."""
    if not text.endswith("```"):
        return None
    before, opening, block = text.removesuffix("```").rpartition("```")
    if not opening:
        return None
    language, _, body = block.partition("\n")
    return _Fence(len(before), language.strip(), body.strip())


def _json_call(text: str) -> Call | None:
    if len(text) >= _LONGEST_CALL:
        return None
    value = exact_json.container_in(text)
    if not isinstance(value, dict):
        return None
    name = next((value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    arguments_key = next((key for key in _ARGUMENT_KEYS if key in value), None)
    if not name or not arguments_key:
        return None
    return Call(None, name, exact_json.dumps(value[arguments_key]))


def _call(name: str, arguments: dict[str, str]) -> Call:
    return Call(None, name, json.dumps(arguments, ensure_ascii=False))
