"""Finds the requests in a log's record, whoever wrote it.

A request is an object that holds a list of messages, at any depth, even as JSON inside a string. Its model, time and
team are the nearest on the way down. A list may hold many requests; an object holds one, however often it repeats it.
"""

import contextlib
import re
from datetime import UTC, datetime
from typing import Any, NamedTuple

from trimline.replay.spellings import is_message
from trimline.text import exact_json
from trimline.wire.dialects import route_at

_REPLY = re.compile(r"(?:^|[._])(?:response|outputs?|completion|choices)(?:$|\.|_?body|_?messages)", re.IGNORECASE)
_JSON = re.compile(r'\s*(?:[\[{]|"[\[{])')
_NAMES = {  # in lower case, with letters only
    "model": ("model", "providedmodelname", "requestmodel", "genairequestmodel", "lsmodelname"),
    "time": ("time", "timestamp", "starttime", "starteddatetime", "starttimeunixnano", "requestcreatedat", "createdat"),
    "team": ("team", "teamalias", "userapikeyteamalias", "teamid"),
    "url": ("url",),
}
_BESIDE = {"gen_ai.system_instructions": "system", "gen_ai.tool.definitions": "tools", "tools": "tools"}
# A trace repeats a call's messages in the steps around it.
_CALLS = {"run_type": ("llm",), "gen_ai.operation.name": ("chat", "generate_content", "text_completion")}
_STEPS = ("SPAN", "EVENT", "AGENT", "CHAIN", "TOOL", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
_YEAR_5000 = 1e11


class LoggedCall(NamedTuple):
    request: dict[str, Any]  # with its history under "messages" or "input"
    about: dict[str, Any]


def requests_in(record: Any) -> list[LoggedCall]:
    if not isinstance(record, dict):
        return []
    return _search(record, {"api": record.get("api")}) or _stated(record)


def _stated(record: dict[str, Any]) -> list[LoggedCall]:
    """A body whose history does not look like one: a plain `input`, or messages whose fault is to be named."""
    request = record if "messages" in record else record.get("body", record.get("params", record))
    if not isinstance(request, dict) or not _is_call(record):
        return []
    history = request.get("messages", request.get("input"))
    is_text = isinstance(history, str) and "messages" not in request and not _JSON.match(history)
    about = {"api": record.get("api")} | _about(record) | _about(request)
    return [LoggedCall(request, about)] if history and (is_text or isinstance(history, list)) else []


def _search(value: Any, about: dict[str, Any]) -> list[LoggedCall]:
    if isinstance(value, list):
        return [found for each in value for found in _search(each, about)]
    if not isinstance(value, dict) or not _is_call(value := _with_attributes(value)):
        return []
    about = about | _about(value)
    if (route := route_at(str(about.get("url")).partition("?")[0])) and route.counts:
        return []
    for name in ("messages", "input"):
        if _history(value.get(name)) and not isinstance(value[name], str):
            return [LoggedCall(value | {name: _history(value[name])}, about)]
    members = {name: _decoded(each) for name, each in value.items() if not _REPLY.search(name) and name != "forwarded"}
    for each in members.values():
        if history := _history(each):
            beside = {field: members[name] for name, field in _BESIDE.items() if members.get(name)}
            if isinstance(system := beside.pop("system", None), list):
                history = [{"role": "system", "parts": system}, *history]
            return [LoggedCall(beside | {"messages": history}, about)]
    return next(filter(None, (_search(each, about) for each in members.values())), [])


def _is_call(record: dict[str, Any]) -> bool:
    kinds_fit = all(record.get(name, kinds[0]) in kinds for name, kinds in _CALLS.items())
    return kinds_fit and record.get("type") not in _STEPS


def _history(value: Any) -> list[Any]:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # a batch of one
    return value if isinstance(value, list) and any(map(is_message, value)) else []


def _decoded(value: Any) -> Any:
    with contextlib.suppress(ValueError):
        while isinstance(value, str) and _JSON.match(value):
            value = exact_json.loads(value)
    return value


def _with_attributes(record: dict[str, Any]) -> dict[str, Any]:
    """OpenTelemetry writes an object as a list of keys and typed values."""
    pairs = record.get("attributes")
    pairs = [each for each in pairs if isinstance(each, dict)] if isinstance(pairs, list) else []
    typed = {str(each.get("key")): each["value"] for each in pairs if isinstance(each.get("value"), dict)}
    return record | {key: value.get("stringValue") for key, value in typed.items()}


def _about(record: dict[str, Any]) -> dict[str, Any]:
    inner = [each for name in ("extra", "metadata") if isinstance(each := record.get(name), dict)]
    inner += [each["metadata"] for each in inner if isinstance(each.get("metadata"), dict)]
    stated = {re.sub("[^a-z]", "", name.lower()): each for part in (*inner, record) for name, each in part.items()}
    about: dict[str, Any] = {"reply": True} if any(each and _REPLY.search(n) for n, each in record.items()) else {}
    for fact, names in _NAMES.items():
        values = [seconds(stated.get(name)) if fact == "time" else stated.get(name) for name in names]
        if found := next((each for each in values if each and isinstance(each, str | float)), None):
            about[fact] = found
    return about


def seconds(stated: Any) -> float | None:
    """From ISO 8601, or a count of seconds or of any thousandth part of them."""
    if not isinstance(stated, str | exact_json.Number):
        return None
    if re.fullmatch(r"[0-9]{9,20}(\.[0-9]+)?", text := str(stated).strip('"')):
        count = float(text)
        while count > _YEAR_5000:
            count /= 1000
        return count
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
