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
from trimline.wire.dialects import CHAT, history_fields, route_at

_REPLY = re.compile(r"(?:^|[._])(?:response|outputs?|completion|choices)(?:$|\.|_?body|_?messages)", re.IGNORECASE)
_JSON = re.compile(r'\s*(?:[\[{]|"[\[{])')
_NAMES = {  # in lower case, with letters only
    "model": ("model", "providedmodelname", "requestmodel", "genairequestmodel", "lsmodelname"),
    "time": ("time", "timestamp", "starttime", "starteddatetime", "starttimeunixnano", "requestcreatedat", "createdat"),
    "team": ("team", "teamalias", "userapikeyteamalias", "teamid"),
    "url": ("url",),
}
# What a trace keeps beside the messages, and the field of a request that each stands for.
_BESIDE = {"gen_ai.system_instructions": "system", "gen_ai.tool.definitions": "tools", "tools": "tools"}
# A trace repeats a call's messages in the steps around it, so only records of these kinds count, and no _STEPS.
_CALLS = {"run_type": ("llm",), "gen_ai.operation.name": ("chat", "generate_content", "text_completion")}
_STEPS = ("SPAN", "EVENT", "AGENT", "CHAIN", "TOOL", "RETRIEVER", "EVALUATOR", "EMBEDDING", "GUARDRAIL")
_COUNT = re.compile(r"[0-9]{9,20}(\.[0-9]+)?")
_YEAR_5000 = 1e11  # in seconds. A greater count must be of a smaller unit


class LoggedCall(NamedTuple):
    request: dict[str, Any]  # with its history in one of the `history_fields`
    about: dict[str, Any]  # those known of "api", "model", "time", "team", "url", and "reply" if one was logged


def requests_in(record: Any) -> list[LoggedCall]:
    if not isinstance(record, dict):
        return []
    return _search(record, {"api": record.get("api")}) or _stated(record)


def _stated(record: dict[str, Any]) -> list[LoggedCall]:
    """A body whose history does not look like one: a plain `input`, or messages whose fault is to be named."""
    request = _body(record)
    if not isinstance(request, dict) or not _is_call(record) or not _states_history(request):
        return []
    about = {"api": record.get("api")} | _about(record) | _about(request)
    return [LoggedCall(request, about)]


def _body(record: dict[str, Any]) -> Any:
    """A line of a batch file has it under "body" or "params"."""
    if CHAT.history_field in record:
        return record
    return record.get("body", record.get("params", record))


def _states_history(request: dict[str, Any]) -> bool:
    fields = history_fields(request)
    if not fields or not (history := request[fields[0]]):
        return False
    if isinstance(history, str):
        return CHAT.history_field not in request and not _JSON.match(history)
    return isinstance(history, list)


def _search(value: Any, about: dict[str, Any]) -> list[LoggedCall]:
    """`about` is what the objects around `value` said."""
    if isinstance(value, list):
        return [found for each in value for found in _search(each, about)]
    if not isinstance(value, dict):
        return []
    record = _with_attributes(value)
    if not _is_call(record):
        return []
    about = about | _about(record)
    if _only_counts_tokens(about):
        return []
    if request := _as_request(record):
        return [LoggedCall(request, about)]
    return _search_members(record, about)


def _only_counts_tokens(about: dict[str, Any]) -> bool:
    route = route_at(str(about.get("url")).partition("?")[0])
    return bool(route and route.counts)


def _as_request(record: dict[str, Any]) -> dict[str, Any] | None:
    """The record itself, if it has a history where an API's body does."""
    for name in history_fields(record):
        if history := _history(record.get(name)):
            return record | {name: history}
    return None


def _search_members(record: dict[str, Any], about: dict[str, Any]) -> list[LoggedCall]:
    """A history under any other name, or else the first member that holds requests. Replies are passed over."""
    members = {name: _decoded(each) for name, each in record.items() if not _REPLY.search(name) and name != "forwarded"}
    for member in members.values():
        if history := _history(member):
            return [LoggedCall(_request_around(history, members), about)]
    for member in members.values():
        if found := _search(member, about):
            return found
    return []


def _request_around(history: list[Any], members: dict[str, Any]) -> dict[str, Any]:
    request = {field: members[name] for name, field in _BESIDE.items() if members.get(name)}
    system = request.pop("system", None)
    if isinstance(system, list):
        history = [{"role": "system", "parts": system}, *history]
    return request | {"messages": history}


def _is_call(record: dict[str, Any]) -> bool:
    kinds_fit = all(record.get(name, kinds[0]) in kinds for name, kinds in _CALLS.items())
    return kinds_fit and record.get("type") not in _STEPS


def _history(value: Any) -> list[Any]:
    """The list of messages that the value is, or an empty one."""
    if not isinstance(value, list):
        return []
    if len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # a batch of one
    return value if any(map(is_message, value)) else []


def _decoded(value: Any) -> Any:
    with contextlib.suppress(ValueError):
        while isinstance(value, str) and _JSON.match(value):
            value = exact_json.loads(value)
    return value


def _with_attributes(record: dict[str, Any]) -> dict[str, Any]:
    """OpenTelemetry writes an object as a list of keys and typed values."""
    attributes = {}
    for pair in _objects_in(record.get("attributes")):
        if isinstance(pair.get("value"), dict):
            attributes[str(pair.get("key"))] = pair["value"].get("stringValue")
    return record | attributes


def _objects_in(value: Any) -> list[dict[str, Any]]:
    if not isinstance(value, list):
        return []
    return [each for each in value if isinstance(each, dict)]


def _about(record: dict[str, Any]) -> dict[str, Any]:
    about: dict[str, Any] = {}
    if any(value and _REPLY.search(name) for name, value in record.items()):
        about["reply"] = True
    stated = _by_plain_name(record)
    for fact, names in _NAMES.items():
        for name in names:
            value = stated.get(name)
            if fact == "time":
                value = seconds(value)
            if value and isinstance(value, str | float):
                about[fact] = value
                break
    return about


def _by_plain_name(record: dict[str, Any]) -> dict[str, Any]:
    """Its members and those of its metadata, named as in `_NAMES`. Its own win."""
    inner = _objects_in([record.get("extra"), record.get("metadata")])
    innermost = _objects_in([each.get("metadata") for each in inner])
    stated = {}
    for part in (*inner, *innermost, record):
        for name, value in part.items():
            stated[re.sub("[^a-z]", "", name.lower())] = value
    return stated


def seconds(stated: Any) -> float | None:
    """From ISO 8601, or a count of seconds or of any thousandth part of them."""
    if not isinstance(stated, str | exact_json.Number):
        return None
    text = str(stated).strip('"')
    if _COUNT.fullmatch(text):
        count = float(text)
        while count > _YEAR_5000:
            count /= 1000
        return count
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
