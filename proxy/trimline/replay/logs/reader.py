"""Reads one file's requests and conversations.

A request waits for a reply. So a history that ends with the model's turn, and has no reply logged beside it, is a
whole conversation. Any other history is one request. No record is judged by its neighbours, which a sample may lack.
"""

import io
import json
import textwrap
import unicodedata
from collections.abc import Iterator
from typing import Any

from trimline.formats import CHAT, FORMATS, MESSAGES, RESPONSES, ApiFormat, format_of
from trimline.formats.body import POLICY_VERSION, REFUSED, SINGLE_REQUEST, UnknownShape
from trimline.formats.message import SYSTEM_ROLES
from trimline.formats.messages import BETA_HEADER, betas_in
from trimline.formats.parts import Json, as_text, objects_among
from trimline.replay.logs.agent_sessions import AgentSession
from trimline.replay.logs.calls import LoggedCall, find_calls, is_model_call, with_attributes
from trimline.replay.logs.dates import with_times
from trimline.replay.logs.fields import LoggedFields, is_tool_definition
from trimline.replay.logs.files import LIST_END, TableRow, Unreadable, read_records
from trimline.replay.logs.messages import convert_messages, messages_in_text
from trimline.replay.logs.opencode import is_export, read_export
from trimline.replay.logs.records import looks_like_json, route_of
from trimline.replay.logs.usage import usage_in
from trimline.replay.transcript import BadLine, Transcript, Warn
from trimline.text import exact_json

_REDACTED = "redacted-by-litellm"
_MAX_QUOTED_NAME_CHARS = 64
_MAX_QUOTED_HEADER_CHARS = 120


class _BadCall(Exception):
    """A logged call cannot be read. The message gives the cause."""


def read_conversations(
    file: io.BufferedReader, name: str, billed: set[int] | None = None, warn: Warn = lambda value, cause: None
) -> Iterator[Transcript | BadLine]:
    """Yield the file's transcripts, and a `BadLine` for each record that cannot be read.

    Pass the same `billed` for all files, because an agent's resumed session repeats the replies of an earlier one.
    """
    return with_times(_read_file(file, name, set() if billed is None else billed, warn), warn)


def _read_file(file: io.BufferedReader, name: str, billed: set[int], warn: Warn) -> Iterator[Transcript | BadLine]:
    session = AgentSession(name)
    messages: list[Json] = []  # A bare list of messages is one conversation.
    first_line = 0
    for line, record in read_records(file, name, warn):
        if isinstance(record, dict) and "messages" not in record:
            if session.add(line, record):
                continue
            if "role" in record or (messages and "type" in record):
                if not messages:
                    first_line = line
                messages.append(record)
                continue
        if messages and not isinstance(record, Unreadable):
            yield from read_record(f"{name}:{first_line}", {"messages": messages}, warn)
            messages = []
        if is_export(record):
            yield from read_export(f"{name}:{line}", record, billed)
        elif record is not LIST_END:
            yield from read_record(f"{name}:{line}", record, warn)
    yield from session.conversations(billed)


def read_record(source: str, record: Any, warn: Warn) -> list[Transcript | BadLine]:
    """Return the transcripts in one record."""
    if isinstance(record, Unreadable):
        return [BadLine(source, record.cause)]
    if isinstance(record, dict) and REFUSED in record:
        return [BadLine(source, "no model answered this request, so it was not billed")]
    try:
        items = [_read_call(source, call, record, warn) for call in find_calls(record)]
        return items or [BadLine(source, _why_no_call(record))]
    except RecursionError:
        return [BadLine(source, "the record is nested too deeply")]


def _why_no_call(record: Any) -> str:
    if isinstance(record, dict) and is_model_call(with_attributes(record)) is False:
        return "the record is a step of a trace, not a model call"
    cause = 'the record has no list of "messages" and no "input", at any depth'
    if not isinstance(record, TableRow):
        return cause
    for name, cell in record.items():
        try:
            if looks_like_json(cell):
                exact_json.loads(cell)
        except ValueError as error:
            return f'the cell under "{name[:_MAX_QUOTED_NAME_CHARS]}" is not valid JSON: {error}'
    columns = textwrap.shorten(", ".join(f'"{name}"' for name in record), _MAX_QUOTED_HEADER_CHARS)
    return f"{cause}. This row has only {columns}"


def _read_call(source: str, call: LoggedCall, record: Json, warn: Warn) -> Transcript | BadLine:
    try:
        return _transcript(source, call, record, warn)
    except UnknownShape:
        cause = "a message's parts or calls are not a list of objects"
    except _BadCall as error:
        cause = str(error)
    if call.span and call.span.id:  # One line may hold a whole trace.
        cause = f"model call {json.dumps(call.span.id[:_MAX_QUOTED_NAME_CHARS])}: {cause}"
    return BadLine(source, cause)


def _transcript(source: str, call: LoggedCall, record: Json, warn: Warn) -> Transcript:
    history = call.history
    if isinstance(history, str):
        history = [{"role": "user", "content": history}] if call.field else messages_in_text(history)
    messages = convert_messages([each for each in history if not is_tool_definition(each)])
    if not messages:
        raise _BadCall("no messages and no prompt were logged")
    logged = LoggedFields(call)
    api_format = _api_format(call, logged, messages)
    for index, message in enumerate(messages):
        if fault := _fault_in(message, api_format):
            raise _BadCall(f"{call.field or CHAT.history_field}[{index}] {fault}")

    fields = logged.for_api(api_format, [each["content"] for each in history if is_tool_definition(each)])
    if "model" in call.facts:
        fields["model"] = call.facts["model"]
    # Some tracers log the system prompt both in the history and beside it.
    has_system_prompt = api_format.system_field or messages[0]["role"] in SYSTEM_ROLES
    if not has_system_prompt and (text := logged.system_prompt(api_format)):
        messages = [{"role": "system", "content": text}, *messages]

    single, is_guessed = _is_single(call, record, api_format.is_from_model(messages[-1]))
    usage = None
    if single:
        usage = usage_in(call.records, lambda value, cause: warn(f"{source}: {value}", cause))
    team = call.facts.get("team")
    if team and POLICY_VERSION not in record:  # Trimline's recordings spell the name exactly as the configuration does.
        team = unicodedata.normalize("NFC", team)
    betas = betas_in([(BETA_HEADER, as_text(record.get("betas")).encode(errors="replace"))])
    return Transcript(
        source,
        fields,
        messages,
        single=single,
        single_is_guessed=is_guessed,
        api_format=api_format,
        time=call.facts.get("time"),
        written_times=call.facts.get("written_times", ()),
        team=team,
        usage=usage,
        betas=tuple(betas),
    )


def _is_single(call: LoggedCall, record: Json, is_answered: bool) -> tuple[bool, bool]:
    """Return whether the call is one request, and whether that is only a guess from its last message."""
    declared = call.records[0].get(SINGLE_REQUEST)
    if isinstance(declared, bool):
        return declared, False
    if call.span or "reply" in call.facts:
        return True, False
    if is_answered:
        return False, False
    is_at_top_level = (call.field or CHAT.history_field) in record
    return True, is_at_top_level and call.facts.keys().isdisjoint(("time", "written_times", "url"))


def _api_format(call: LoggedCall, logged: LoggedFields, messages: list[Any]) -> ApiFormat:
    """Tell the API format from the record's "api" field, or else from its URL, or else from its shape."""
    if (api := call.facts.get("api")) is not None:
        if str(api) not in FORMATS:
            raise _BadCall(f'"api" must be one of {", ".join(FORMATS)}')
        return FORMATS[api]
    if route := route_of(call.facts):
        return route.api_format
    if any(each.get("tool_calls") or each.get("role") == "tool" for each in objects_among(messages)):
        return CHAT
    body = call.records[0] if call.field else {}
    api_format = format_of(body | {call.field or CHAT.history_field: messages})
    if api_format is not CHAT:
        return api_format
    if any("input_schema" in tool for tool in objects_among(body.get("tools"))):
        return MESSAGES
    if call.span and isinstance(logged.find("instructions"), str):  # Only Responses has this field.
        return RESPONSES
    return CHAT


def _fault_in(message: Any, api_format: ApiFormat) -> str:
    if isinstance(message, dict):
        if message.get("content") == _REDACTED:
            return "was redacted by the logger"
        if "content" not in message and ("parts" in message or "contents" in message):
            return 'has "parts" other than text, tool calls and their results'
    return api_format.fault_in(message)
