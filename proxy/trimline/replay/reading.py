"""Reads a file's requests and conversations.

A request waits for an answer. So a history that ends with the model's turn, and has no reply logged beside it, is a
whole conversation, and any other is one request. No record is judged by its neighbours, which a sample may lack.
"""

import io
import json
import textwrap
import unicodedata
from collections.abc import Iterator
from typing import Any

from trimline.replay.logs.agent_history import AgentHistory
from trimline.replay.logs.dates import with_times
from trimline.replay.logs.facts import route_of
from trimline.replay.logs.finding import LoggedCall, requests_in
from trimline.replay.logs.members import looks_like_json
from trimline.replay.logs.request_fields import LoggedFields
from trimline.replay.logs.scanning import LIST_END, Row, Unreadable, values_in
from trimline.replay.logs.spans import is_model_call, opened
from trimline.replay.logs.spellings.messages import messages_in_text, plain_messages
from trimline.replay.logs.spellings.tools import is_definition
from trimline.replay.logs.stated_usage import usage_in
from trimline.replay.transcript import BadLine, Transcript, Warn
from trimline.text import exact_json
from trimline.wire.body import POLICY_VERSION, REFUSED, SINGLE_REQUEST, UnknownShape
from trimline.wire.dialects import CHAT, DIALECTS, MESSAGES, RESPONSES, Dialect, dialect_of
from trimline.wire.dialects.messages import BETA_HEADER, betas_in
from trimline.wire.dialects.parts import Json, as_text, objects_among
from trimline.wire.message import SYSTEM_ROLES

__all__ = ["BadLine", "Transcript", "read_conversations"]

_REDACTED = "redacted-by-litellm"
_LONGEST_ID = 64  # characters shown
_LONGEST_COLUMNS = 120


def read_conversations(
    file: io.BufferedReader, name: str, billed: set[int] | None = None, warn: Warn = lambda value, cause: None
) -> Iterator[Transcript | BadLine]:
    """`billed` is shared between files, since a resumed session repeats an earlier one's answers."""
    return with_times(_items(file, name, set() if billed is None else billed, warn), warn)


def _items(file: io.BufferedReader, name: str, billed: set[int], warn: Warn) -> Iterator[Transcript | BadLine]:
    history = AgentHistory(name)
    loose: list[tuple[int, Any]] = []  # a bare list of messages is one conversation
    for line, value in values_in(file, name, warn):
        if isinstance(value, dict) and history.takes(line, value):
            continue
        if isinstance(value, dict) and ("role" in value or (loose and "type" in value)) and "messages" not in value:
            loose.append((line, value))
            continue
        if loose and not isinstance(value, Unreadable):
            yield from _record(f"{name}:{loose[0][0]}", {"messages": [message for _, message in loose]}, warn)
            loose = []
        if value is not LIST_END:
            yield from _record(f"{name}:{line}", value, warn)
    yield from history.conversations(billed)


def _record(source: str, value: Any, warn: Warn) -> list[Transcript | BadLine]:
    if isinstance(value, Unreadable):
        return [BadLine(source, value.cause)]
    if isinstance(value, dict) and REFUSED in value:
        return [BadLine(source, "no model answered it, so it was not billed")]
    try:
        items = [_item(source, each, value, warn) for each in requests_in(value)]
        return items or [BadLine(source, _why_none(value))]
    except RecursionError:
        return [BadLine(source, "it nests too deep")]


def _why_none(record: Any) -> str:
    if isinstance(record, dict) and is_model_call(opened(record)) is False:
        return "it is a step of a trace, and no model call"
    expected = 'expected a model call with a list of "messages", or an "input", at any depth'
    if isinstance(record, Row):
        for name, cell in record.items():
            try:
                if looks_like_json(cell):
                    exact_json.loads(cell)
            except ValueError as error:
                return f'the cell under "{name[:_LONGEST_ID]}" is not valid JSON: {error}'
        columns = textwrap.shorten(", ".join(f'"{name}"' for name in record), _LONGEST_COLUMNS)
        return f"{expected}. This row has only {columns}"
    return expected


class _Fault(Exception):
    """Why a logged call cannot be read."""


def _item(source: str, call: LoggedCall, record: Json, warn: Warn) -> Transcript | BadLine:
    try:
        return _conversation(source, call, record, warn)
    except UnknownShape:
        cause = "a message's parts or calls are not a list of objects"
    except _Fault as fault:
        cause = str(fault)
    if call.span and call.span.id:  # a line may hold a whole trace
        cause = f"model call {json.dumps(call.span.id[:_LONGEST_ID])}: {cause}"
    return BadLine(source, cause)


def _conversation(source: str, call: LoggedCall, record: Json, warn: Warn) -> Transcript:
    history = _as_list(call)
    messages = plain_messages([each for each in history if not is_definition(each)])
    if not messages:
        raise _Fault("no messages or prompt can be found in what was logged of its input")
    logged = LoggedFields(call)
    dialect = _dialect(call, logged, messages)
    for index, message in enumerate(messages):
        if fault := _fault_in(message, dialect):
            raise _Fault(f"{call.field or CHAT.history_field}[{index}] {fault}")

    fields = logged.for_api(dialect, [each["content"] for each in history if is_definition(each)])
    if "model" in call.about:
        fields["model"] = call.about["model"]
    if not dialect.system_field:
        messages = _with_system_prompt(messages, logged.system_prompt(dialect))
    single, doubtful = _is_single(call, record, dialect.is_from_model(messages[-1]))
    usage = None
    if single:
        usage = usage_in(call.records, lambda value, cause: warn(f"{source}: {value}", cause))
    time, team = call.about.get("time"), call.about.get("team")
    if team and POLICY_VERSION not in record:  # a recording has the name exactly as the config spells it
        team = unicodedata.normalize("NFC", team)
    betas = tuple(betas_in([(BETA_HEADER, as_text(record.get("betas")).encode(errors="replace"))]))
    transcript = Transcript(source, fields, messages, single, dialect, time, team, None, doubtful, usage, betas)
    if time is None and "written_times" in call.about:
        return transcript._replace(written_times=call.about["written_times"])
    return transcript


def _as_list(call: LoggedCall) -> list[Any]:
    if isinstance(call.history, list):
        return call.history
    if call.field:
        return [{"role": "user", "content": call.history}]
    return messages_in_text(call.history)


def _with_system_prompt(messages: list[Json], text: str) -> list[Json]:
    """Some tracers log it both in the history and beside it."""
    if not text or messages[0]["role"] in SYSTEM_ROLES:
        return messages
    return [{"role": "system", "content": text}, *messages]


def _is_single(call: LoggedCall, record: Json, is_answered: bool) -> tuple[bool, bool]:
    """Whether it is one request, and whether nothing but its ending says so."""
    stated = call.records[0].get(SINGLE_REQUEST)
    if isinstance(stated, bool):
        return stated, False
    if call.span or "reply" in call.about:
        return True, False
    is_logged = not call.about.keys().isdisjoint(("time", "written_times", "url"))
    is_bare = (call.field or CHAT.history_field) in record and not is_logged
    return not is_answered, is_bare and not is_answered


def _dialect(call: LoggedCall, logged: LoggedFields, messages: list[Any]) -> Dialect:
    if (api := call.about.get("api")) is not None:
        if str(api) not in DIALECTS:
            raise _Fault(f'"api" is none of {", ".join(DIALECTS)}')
        return DIALECTS[api]
    if route := route_of(call.about):
        return route.dialect
    if any(each.get("tool_calls") or each.get("role") == "tool" for each in objects_among(messages)):
        return CHAT
    body = call.records[0] if call.field else {}
    dialect = dialect_of(body | {call.field or CHAT.history_field: messages})
    if dialect is not CHAT:
        return dialect
    if any("input_schema" in tool for tool in objects_among(body.get("tools"))):
        return MESSAGES
    return RESPONSES if call.span and logged.has_instructions() else CHAT


def _fault_in(message: Any, dialect: Dialect) -> str:
    if isinstance(message, dict) and message.get("content") == _REDACTED:
        return "was redacted by the logger"
    if isinstance(message, dict) and "content" not in message and ("parts" in message or "contents" in message):
        return 'has "parts" other than text, tool calls and their results'
    return dialect.fault_in(message)
