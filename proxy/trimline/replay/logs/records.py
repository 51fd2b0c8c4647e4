"""Looks up the fields of a logged object, whose names and types each logger spells in its own way."""

import contextlib
import re
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from trimline.formats import Route, route_at
from trimline.formats.body import SINGLE_REQUEST
from trimline.formats.parts import Json
from trimline.text import exact_json

_JSON = re.compile(r'\s*(?:[\[{]|"[\[{])')
_REPLY = re.compile(r"(?:^|[._])(?:response|outputs?|completion|choices)(?:$|\.|_?body|_?messages)", re.IGNORECASE)
_UNIX_TIME = re.compile(r"(?!20[0-9]{12}$)[0-9]{9,20}(\.[0-9]+)?")  # 20260131090000 is a date.
_MAX_UNIX_SECONDS = 1e11  # This is the year 5000, so a larger number must count a smaller unit.

# The plain names of the nested objects in which loggers keep a call's parameters and metadata.
_PARAMETER_OBJECTS = (
    "config",  # Gemini
    "generationconfig",
    "modelparameters",  # Langfuse, LiteLLM
    "extra",  # LangSmith
    "invocationparams",
    "options",
    "llminvocationparameters",  # OpenInference
    "modelrequestparameters",  # Pydantic AI
    "metadata",
)
# The plain names under which each fact may be logged, the most reliable first.
_FACT_NAMES = {
    "model": (
        "model providedmodelname requestmodel genairequestmodel lsmodelname llmmodelname aimodelid genairesponsemodel"
    ).split(),
    "time": "time timestamp starttime starteddatetime starttimeunixnano requestcreatedat createdat".split(),
    "team": "team teamalias userapikeyteamalias teamid".split(),
    "url": ["url"],
}
_NEVER_IN_A_REQUEST = {*_FACT_NAMES["time"], "usage", "calltype", "modelparameters", SINGLE_REQUEST.replace("_", "")}


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    return re.sub("[^a-z]", "", name.lower())


def by_plain_name(record: Json) -> Json:
    """Return the fields that have a value, under their plain names."""
    return {plain_name(name): value for name, value in record.items() if has_value(value)}


def has_value(value: Any) -> bool:
    """Return false for null and for empty values, which loggers write to mean "none". Zero and false are values."""
    return value not in (None, "", [], {})


def first_value(record: Json, *names: str) -> Any:
    """Return the value of the first of these fields that has one, or None."""
    for name in names:
        if has_value(record.get(name)):
            return record[name]
    return None


def is_reply(name: str) -> bool:
    """Return whether a field of this name holds the model's reply."""
    return bool(_REPLY.search(name))


def looks_like_json(text: str) -> bool:
    return bool(_JSON.match(text))


def decoded(value: Any) -> Any:
    """Return the object or list that a string holds, however often it was encoded. Any other value stays as it is."""
    with contextlib.suppress(ValueError):
        while isinstance(value, str) and looks_like_json(value):
            value = exact_json.loads(value)
    return value


def decoded_object(value: Any) -> Json:
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def with_parameters(record: Json) -> list[Json]:
    """Return the object, and then the nested objects that hold its parameters and metadata, all by plain names."""
    fields = by_plain_name(record)
    objects = [fields]
    for name in _PARAMETER_OBJECTS:
        if name in fields:
            objects += with_parameters(decoded_object(fields[name]))
    return objects


def facts_in(record: Json) -> Json:
    """Return whichever of "model", "time", "team" and "url" the object has, and "reply" if it has a reply.

    Times in no standard form are under "written_times", because only the whole file can show how to read them.
    """
    facts: Json = {}
    if _has_reply(record):
        facts["reply"] = True
    fields: Json = {}
    for each in reversed(with_parameters(record)):
        fields |= each
    for fact, names in _FACT_NAMES.items():
        for name in names:
            value = fields.get(name)
            if fact == "time":
                value = unix_time(value)
            if value and isinstance(value, str | float):
                facts[fact] = value
                break
    if "time" not in facts:
        times = map(fields.get, _FACT_NAMES["time"])
        if written := tuple(str(time) for time in times if isinstance(time, str | exact_json.Number)):
            facts["written_times"] = written
    return facts


def is_log_entry(record: Json) -> bool:
    """Return whether the object has a field that no request has, and so is more than a request's body."""
    return _has_reply(record) or not _NEVER_IN_A_REQUEST.isdisjoint(by_plain_name(record))


def _has_reply(record: Json) -> bool:
    return any(value and is_reply(name) for name, value in record.items())


def route_of(facts: Json) -> Route | None:
    return route_at(facts.get("url", "").partition("?")[0])


def unix_time(logged: Any) -> float | None:
    """Read ISO 8601, or a Unix time in seconds, milliseconds, microseconds or nanoseconds. Return seconds."""
    if not isinstance(logged, str | exact_json.Number):
        return None
    text = str(logged).strip('"')
    if _UNIX_TIME.fullmatch(text):
        seconds = float(text)
        while seconds > _MAX_UNIX_SECONDS:
            seconds /= 1000
        return seconds
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
