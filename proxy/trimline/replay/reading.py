"""Reads a file's requests and conversations.

A request waits for an answer. So a history that ends with the model's turn, and has no reply logged beside it, is a
whole conversation, and any other is one request. No record is judged by its neighbours, which a sample may lack.
"""

import io
from collections.abc import Iterator
from typing import Any

from trimline.replay.agent_history import AgentHistory
from trimline.replay.finding import LoggedCall, requests_in
from trimline.replay.scanning import LIST_END, Unreadable, values_in
from trimline.replay.spellings import plain_messages
from trimline.replay.transcript import BadLine, Transcript
from trimline.wire.body import SINGLE_REQUEST, UnknownShape
from trimline.wire.dialects import DIALECTS, Dialect, dialect_of, history_fields, route_at

__all__ = ["BadLine", "Transcript", "read_conversations"]

_NOT_SENT = ("api", "forwarded", SINGLE_REQUEST)
_REDACTED = "redacted-by-litellm"


def read_conversations(
    file: io.BufferedReader, name: str, billed: set[int] | None = None
) -> Iterator[Transcript | BadLine]:
    """`billed` is shared between files, since a resumed session repeats an earlier one's answers."""
    history = AgentHistory(name)
    loose: list[tuple[int, Any]] = []  # a bare list of messages is one conversation
    for line, value in values_in(file, name):
        if isinstance(value, dict) and history.takes(line, value):
            continue
        if isinstance(value, dict) and ("role" in value or (loose and "type" in value)) and "messages" not in value:
            loose.append((line, value))
            continue
        if loose and not isinstance(value, Unreadable):
            yield from _record(f"{name}:{loose[0][0]}", {"messages": [message for _, message in loose]})
            loose = []
        if value is not LIST_END:
            yield from _record(f"{name}:{line}", value)
    yield from history.conversations(set() if billed is None else billed)


def _record(source: str, value: Any) -> list[Transcript | BadLine]:
    if isinstance(value, Unreadable):
        return [BadLine(source, value.cause)]
    try:
        found = [_conversation(source, each, value) for each in requests_in(value)]
    except RecursionError:
        return [BadLine(source, "it nests too deep")]
    except UnknownShape:
        return [BadLine(source, "a message's parts or calls are not a list of objects")]
    return found or [BadLine(source, 'expected a model call with a list of "messages", or an "input", at any depth')]


def _conversation(source: str, call: LoggedCall, record: Any) -> Transcript | BadLine:
    request, about = call
    if (api := about.get("api")) is not None and str(api) not in DIALECTS:
        return BadLine(source, f'"api" is none of {", ".join(DIALECTS)}')
    field = history_fields(request)[0]
    messages = request[field]
    messages = plain_messages([{"role": "user", "content": messages}] if isinstance(messages, str) else messages)
    dialect = _dialect(about, request | {field: messages})
    for index, message in enumerate(messages):
        if fault := _fault_in(message, dialect):
            return BadLine(source, f"{field}[{index}] {fault}")

    fields = {name: each for name, each in request.items() if each and name not in (field, *_NOT_SENT)}
    if "model" in about:
        fields["model"] = about["model"]
    single, doubtful = request.get(SINGLE_REQUEST), False
    if not isinstance(single, bool):
        awaits_answer = not dialect.is_from_model(messages[-1])
        is_bare = isinstance(record, dict) and field in record and about.keys().isdisjoint(("reply", "time", "url"))
        single, doubtful = awaits_answer or "reply" in about, awaits_answer and is_bare
    return Transcript(source, fields, messages, single, dialect, about.get("time"), about.get("team"), None, doubtful)


def _dialect(about: dict[str, Any], request: dict[str, Any]) -> Dialect:
    if api := about.get("api"):
        return DIALECTS[api]
    route = route_at(str(about.get("url")).partition("?")[0])
    return route.dialect if route else dialect_of(request)


def _fault_in(message: Any, dialect: Dialect) -> str:
    if isinstance(message, dict) and message.get("content") == _REDACTED:
        return "was redacted by the logger"
    if isinstance(message, dict) and "parts" in message and "content" not in message:
        return 'has "parts" other than text, tool calls and their results'
    return dialect.fault_in(message)
