"""What a logged object says about a request beside its content: its model, time, team and address."""

import re
from datetime import UTC, datetime
from typing import Any

from trimline.replay.logs.members import by_plain_name, is_reply, plain_name, with_annexes
from trimline.text import exact_json
from trimline.wire.body import SINGLE_REQUEST
from trimline.wire.dialects import Route, route_at
from trimline.wire.dialects.parts import Json

_NAMES = {  # plain ones, the surest first
    "model": (
        "model",
        "providedmodelname",
        "requestmodel",
        "genairequestmodel",
        "lsmodelname",
        "llmmodelname",
        "aimodelid",
        "genairesponsemodel",
    ),
    "time": ("time", "timestamp", "starttime", "starteddatetime", "starttimeunixnano", "requestcreatedat", "createdat"),
    "team": ("team", "teamalias", "userapikeyteamalias", "teamid"),
    "url": ("url",),
}
_LOG_ONLY = frozenset((*_NAMES["time"], "usage", "calltype", "modelparameters", plain_name(SINGLE_REQUEST)))
_COUNT = re.compile(r"(?!20[0-9]{12}$)[0-9]{9,20}(\.[0-9]+)?")  # 20260131090000 is a date
_YEAR_5000 = 1e11  # in seconds. A greater count must be of a smaller unit


def facts_in(record: Json) -> Json:
    """Return those known of "model", "time", "team" and "url", and "reply" if one was logged.

    Times in no standard form are under "written_times", since only the whole file can tell how to read them.
    """
    facts: Json = {}
    if _has_reply(record):
        facts["reply"] = True
    stated: Json = {}
    for place in reversed(with_annexes(record)):
        stated |= place
    for fact, names in _NAMES.items():
        for name in names:
            value = stated.get(name)
            if fact == "time":
                value = seconds(value)
            if value and isinstance(value, str | float):
                facts[fact] = value
                break
    if "time" not in facts:
        times = [stated.get(name) for name in _NAMES["time"]]
        if written := [str(time) for time in times if isinstance(time, str | exact_json.Number)]:
            facts["written_times"] = tuple(written)
    return facts


def is_log_entry(record: Json) -> bool:
    """Whether it has a member that no request has, and so is more than a request's body."""
    return _has_reply(record) or not _LOG_ONLY.isdisjoint(by_plain_name(record))


def _has_reply(record: Json) -> bool:
    return any(value and is_reply(name) for name, value in record.items())


def route_of(facts: Json) -> Route | None:
    return route_at(facts.get("url", "").partition("?")[0])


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
