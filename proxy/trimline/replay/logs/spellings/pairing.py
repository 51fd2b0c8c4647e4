"""Pairs tool calls with their results where a log has no ids for them.

A call is numbered by its place in the history, so that it has the same id in every later request. A result answers
the first waiting call of its tool or, if it names none that waits, the first waiting call.
"""

from typing import Any

from trimline.wire.dialects.parts import ROLES, Json, as_text, inner, objects_among


def paired(messages: list[Any]) -> list[Any]:
    pairing = _Pairing()
    return [pairing.take(each) if isinstance(each, dict) else each for each in messages]


class _Pairing:
    def __init__(self) -> None:
        self._calls = 0
        self._waiting: dict[str, str] = {}  # the tool of each of the latest calls that has no result yet, by its id

    def take(self, message: Json) -> Json:
        if calls := objects_among(message.get("tool_calls")):
            self._waiting = {}
            return message | {"tool_calls": [self._call(call) for call in calls]}
        role = as_text(message.get("role"))
        if role not in ROLES and role in self._waiting.values():  # LangChain.js logs a result under its tool's name
            return self._result(message | {"role": "tool", "name": role})
        return self._result(message) if role == "tool" else message

    def _call(self, call: Json) -> Json:
        self._calls += 1
        call = call | {"id": call.get("id") or f"call_{self._calls}"}
        self._waiting[as_text(call["id"])] = as_text(inner(call, "function").get("name"))
        return call

    def _result(self, message: Json) -> Json:
        answered = as_text(message.get("tool_call_id"))
        if not answered and as_text(message.get("id")) in self._waiting:  # as in OpenTelemetry's events
            message = {"tool_call_id" if name == "id" else name: value for name, value in message.items()}
            answered = as_text(message["tool_call_id"])
        if not answered and self._waiting:
            of_its_tool = (id for id, tool in self._waiting.items() if tool == message.get("name"))
            answered = next(of_its_tool, next(iter(self._waiting)))
            message = message | {"tool_call_id": answered}
        self._waiting.pop(answered, None)
        return message
