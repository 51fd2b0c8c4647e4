"""Tool calls that a model writes into its text, for clients that do not use an API's own."""

import json
import re

from trimline.text import exact_json
from trimline.wire.message import Call

_ENDING = 200_000  # characters that are searched
_CLOSING_TAG = re.compile(r"</([A-Za-z][\w:-]{1,60})>\Z")
_ARGUMENT = re.compile(r"<(?:parameter(?: name=\"|=))?(\w{1,40})\"?>([^<]{0,2000})")
_NAMED = re.compile(r"(?:name\"?\s*[=:]\s*\"|<function=|<(?:tool_)?name>)([\w.-]{1,64})")
_ACTION = re.compile(r"^Action: *([\w.-]{1,64})\s*(?:\nAction Input:|[\[(:])", re.MULTILINE)
_WRAPPERS = frozenset("tool_call tool_calls tool_use tool function function_call function_calls invoke".split())
_NAME_KEYS, _ARGUMENT_KEYS = (
    ("name", "tool", "tool_name", "action"),
    ("arguments", "args", "parameters", "action_input", "input"),
)
_SHELLS = ("bash", "sh", "shell", "python", "py")


def call_in(text: str) -> tuple[Call, int] | None:
    """The call that the text ends in, and where it starts."""
    text = text.rstrip()
    if closing := _CLOSING_TAG.search(text[-70:]):
        tag, start = closing[1], text.rfind(f"<{closing[1]}")
        body = text[start + len(tag) + 1 :][:_ENDING]
        arguments = {key: value.strip() for key, value in _ARGUMENT.findall(body)}
        if start >= 0 and tag in _WRAPPERS:
            named = _NAMED.search(text[start : start + 400])
            inner = _json_call(body.partition(">")[2].removesuffix(closing[0]))
            return inner or Call(None, named[1] if named else tag, json.dumps(arguments, ensure_ascii=False)), start
        if start >= 0 and "_" in tag and arguments and body.partition(">")[2].lstrip().startswith("<"):
            return Call(None, tag, json.dumps(arguments, ensure_ascii=False)), start
    elif "Action:" in text and (action := _ACTION.search(text, max(len(text) - 4000, 0))):
        return Call(
            None, action[1], text[action.end() :].removesuffix("Observation:").strip().rstrip("])")
        ), action.start()
    elif text.endswith(("}", "```")):
        start, _, body = _fence(text) or (0, "", text)
        if call := _json_call(body):
            return call, start
    return None


def command_in(text: str) -> Call | None:
    """A last block of code, which is a call only if what follows is labelled as its result."""
    _, language, body = _fence(text[: text.rfind("```") + 3]) or (0, "", "")
    return Call(None, language, json.dumps({"command": body}, ensure_ascii=False)) if language in _SHELLS else None


def _fence(text: str) -> tuple[int, str, str] | None:
    if not text.endswith("```") or (start := text.rfind("```", 0, -3)) < 0:
        return None
    language, _, body = text[start + 3 : -3].partition("\n")
    return start, language.strip(), body.strip()


def _json_call(text: str) -> Call | None:
    value = exact_json.container_in(text) if len(text) < _ENDING else None
    if not isinstance(value, dict):
        return None
    name = next((value[key] for key in _NAME_KEYS if isinstance(value.get(key), str)), None)
    key = next((key for key in _ARGUMENT_KEYS if key in value), None)
    return Call(None, name, exact_json.dumps(value[key])) if name and key else None
