"""Finds the requests in a log's record, whoever wrote it.

A request is an object that holds a list of messages, at any depth, even as JSON inside a string. Its model, time and
team are the nearest on the way down. A list may hold many requests; an object holds one, however often it repeats it.
In a trace only the model calls count, and each is found even if it holds no messages, so that this can be said.
"""

from collections import defaultdict
from typing import Any, NamedTuple

from trimline.replay.logs.facts import facts_in, route_of
from trimline.replay.logs.members import decoded, decoded_object, is_reply, looks_like_json
from trimline.replay.logs.spans import Span, is_list_of_spans, is_model_call, opened, span_of
from trimline.replay.logs.spellings.messages import is_message
from trimline.wire.dialects import CHAT, history_fields
from trimline.wire.dialects.parts import Json, objects_among

_INPUTS = ("input", "inputs", "input.value")  # what a span was given. Its other copies may be cut short
_PROMPTS = ("input", "input.value", "contents", "prompt", "prompts", "gen_ai.prompt", "llm.prompts")


class LoggedCall(NamedTuple):
    history: list[Any] | str  # empty if a model call was logged without it
    records: tuple[Json, ...]  # the object that holds the history, then those around it that hold no other
    about: Json  # those known of "api", "model", "time", "team", "url", and "reply" if one was logged
    field: str | None = None  # that has the history, if the first of `records` is an API's body
    span: Span | None = None  # if a trace says that it is a model call


def requests_in(record: Any) -> list[LoggedCall]:
    if not isinstance(record, dict):
        return []
    return _each_once(_search(record, {"api": record.get("api")})) or _stated(record)


def _stated(record: Json) -> list[LoggedCall]:
    """A body whose history does not look like one: a plain `input`, or messages whose fault is to be named."""
    request = _body(record)
    if not isinstance(request, dict) or is_model_call(opened(record)) is False or not _states_history(request):
        return []
    about = {"api": record.get("api")} | facts_in(record) | facts_in(request)
    field = history_fields(request)[0]
    return [LoggedCall(request[field], (request, record), about, field)]


def _body(record: Json) -> Any:
    """A line of a batch file has it under "body" or "params"."""
    if CHAT.history_field in record:
        return record
    return record.get("body", record.get("params", record))


def _states_history(request: Json) -> bool:
    fields = history_fields(request)
    if not fields or not (history := request[fields[0]]):
        return False
    if isinstance(history, str):
        return CHAT.history_field not in request and not looks_like_json(history)
    return isinstance(history, list)


def _search(value: Any, about: Json) -> list[LoggedCall]:
    """`about` is what the objects around `value` said."""
    if isinstance(value, list):
        return [found for each in value for found in _search(each, about)]
    if not isinstance(value, dict):
        return []
    record = opened(value)
    about = about | facts_in(record)
    if (route := route_of(about)) and route.counts:
        return []
    for spans in filter(is_list_of_spans, record.values()):
        if found := _search(spans, about):
            return found
    is_call = is_model_call(record)
    if is_call is None:
        return _as_body(record, about) or _search_members(record, about)
    return _search_call(record, about) if is_call else []


def _as_body(record: Json, about: Json) -> list[LoggedCall]:
    """The record itself, if it has a history where an API's body does."""
    for name in history_fields(record):
        if history := _history(record[name]):
            return [LoggedCall(history, (record,), about, name)]
    return []


def _search_call(record: Json, about: Json) -> list[LoggedCall]:
    found = [call for call in _search_members(record, about) if call.history] or [_lone_prompt(record, about)]
    return [call._replace(span=call.span or span_of(record)) for call in found]


def _search_members(record: Json, about: Json) -> list[LoggedCall]:
    """Its input, a history under any other name, or the first member that holds requests. Replies are passed over."""
    members = {name: decoded(each) for name, each in record.items() if not is_reply(name) and name != "forwarded"}
    inputs = [members.pop(name) for name in _INPUTS if name in members]
    for group in (inputs, members.values()):
        for member in group:
            if history := _history(member):
                return [LoggedCall(history, (record,), about)]
        for member in group:
            if found := _search(member, about):
                return _within(record, found)
    return []


def _within(record: Json, found: list[LoggedCall]) -> list[LoggedCall]:
    """What an object says of tools or usage is about a request inside it only if that is its only one."""
    call, *others = found
    if others or call.span:
        return found
    return [call._replace(records=(*call.records, record))]


def _history(value: Any) -> list[Any]:
    """The list of messages that the value is, or an empty one."""
    if not isinstance(value, list):
        return []
    if len(value) == 1 and isinstance(value[0], list):
        value = value[0]  # a batch of one
    return value if any(map(is_message, value)) else []


def _lone_prompt(record: Json, about: Json) -> LoggedCall:
    """A model call with no list of messages may have one message, or a text."""
    inputs = [decoded_object(record.get(name)) for name in _INPUTS]
    for holder in (*inputs, record):
        for name in _PROMPTS:
            if history := _prompt(decoded(holder.get(name))):
                return LoggedCall(history, (holder, record), about)
    return LoggedCall([], (record,), about)


def _prompt(value: Any) -> list[Any] | str:
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], str):
        value = value[0]
    if isinstance(value, str):
        return "" if looks_like_json(value) else value  # JSON that could not be decoded was cut short
    if is_message(value):
        return [value]
    return objects_among(value)


def _each_once(calls: list[LoggedCall]) -> list[LoggedCall]:
    """A model call directly inside another is the same one, logged twice. The inner is kept unless it says less."""
    children = defaultdict(list)
    for call in calls:
        if call.span and call.span.parent not in ("", call.span.id):
            children[call.span.parent].append(call)
    repeats = set()
    for call in calls:
        if call.span and (inner := children.get(call.span.id)):
            says_more = len(inner) == 1 and _detail(call) > _detail(inner[0])
            repeats.add(id(inner[0] if says_more else call))
    return [call for call in calls if id(call) not in repeats]


def _detail(call: LoggedCall) -> tuple[bool, bool]:
    """Messages say more than a text, and a text more than nothing."""
    return bool(call.history), isinstance(call.history, list)
