"""OpenAI's Responses, whose history is a list of items.

The items of one model turn are one message here, so that they stay or go together.
"""

import contextlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from trimline.formats.answers import (
    AnswerFormat,
    ModelTurn,
    Reply,
    Said,
    Usage,
    deltas_of,
    named_events,
    openai_usage,
)
from trimline.formats.base import ApiFormat
from trimline.formats.body import Item, UnknownShape, parse, skim
from trimline.formats.breakpoints import breakpoints_in
from trimline.formats.message import SYSTEM_ROLES, Call, Contents, Links, Result, links_of
from trimline.formats.parts import (
    ROLES,
    Json,
    as_text,
    divided,
    documents_among,
    first_of,
    in_words,
    inner,
    objects_among,
    types_in,
)
from trimline.formats.server_tools import served_in_items, terminal_output
from trimline.text import exact_json

_BOOKKEEPING = ("type", "id", "call_id", "caller", "status", "execution")
_ARGUMENTS = ("arguments", "input", "action", "actions", "operation", "code")

_OWN_TYPES = ("input_text", "output_text", "input_image", "input_file")  # No other API has such parts.
_SETTINGS = ("additional_tools", "configuration_update", "compaction_trigger")  # They hold from their place on.
_COMPACTIONS = ("compaction", "compaction_summary", "context_compaction")
_TOOL_LOADERS = ("tool_search_output", "mcp_list_tools")


def _call_in(item: Json) -> Call | None:
    """Return the client's tool call in an item. A tool that the provider ran itself gives None."""
    kind = as_text(item.get("type"))
    key = item.get("id") if kind == "mcp_approval_request" else item.get("call_id")
    if not key or item.get("execution") == "server" or not kind.endswith(("_call", "_request")):
        return None
    arguments = first_of(item, _ARGUMENTS)
    name = as_text(item.get("name")) or kind.removesuffix("_call")
    return Call(as_text(key), name, as_text(arguments), may_wait=True, is_async=item.get("async") is True)


def _links_in(items: list[Json], by_the_provider: list[Json], attached: list[Json]) -> Links:
    """Return the links of a program and its calls, of an MCP call and its approval, and of a server's tool."""
    defines = [item.get("id") for item in items if item.get("type") == "mcp_approval_request"]
    refers = [item.get("approval_request_id") or inner(item, "caller").get("caller_id") for item in items]
    for item in by_the_provider:
        if as_text(item.get("type")).endswith("_output"):
            refers.append(item.get("call_id"))
        else:
            defines.append(item.get("call_id"))
    return links_of(defines, refers, documents=documents_among(attached))


def _result_in_words(item: Json) -> str:
    """Return the words that stand for a result which has no text."""
    if item.get("type") == "mcp_approval_response":
        verdict = "approval given; not the call's result" if item.get("approve") else "user declined"
        return ": ".join(filter(None, (verdict, as_text(item.get("reason")))))
    output = item.get("output")
    parts = [output] if isinstance(output, dict) else objects_among(output)
    if item.get("type") == "shell_call_output" and any("stdout" in part or "stderr" in part for part in parts):
        return _shell_output(parts)
    if parts or "output" in item:
        return in_words(parts)
    said = {key: value for key, value in item.items() if key not in _BOOKKEEPING}
    return exact_json.dumps(said) if said else ""


def _shell_output(commands: list[Json]) -> str:
    outcomes = [inner(command, "outcome") for command in commands]
    code = next(filter(None, [each.get("exit_code") for each in outcomes]), 0)
    timed_out = ["timed out" for each in outcomes if each.get("type") == "timeout"][:1]
    return terminal_output(code, *timed_out, *(each.get(name) for each in commands for name in ("stdout", "stderr")))


def _result_in(item: Json, texts: int) -> Result:
    answers = item.get("call_id") or item.get("approval_request_id") or item.get("id")
    status = item.get("status")
    is_running = status in ("in_progress", "running")
    return Result(as_text(answers), 0, texts, status == "failed", may_be_late=True, is_running=is_running)


class ResponsesAnswers(AnswerFormat):
    stream_ends = (b'"response.completed"', b'"response.incomplete"', b'"response.failed"', b"\nevent: error")

    def usage(self, reported: Sequence[Json]) -> Usage:
        return openai_usage(reported[-1], "input_tokens", "output_tokens")

    def fragments(self, event: Json) -> Iterator[tuple[object, Said]]:
        """Take a stream's text from its deltas, so that a broken stream keeps it, and each call once it is whole."""
        kind = event.get("type")
        if kind in ("response.output_text.delta", "response.refusal.delta"):
            yield as_text(event.get("output_index")), Said("", as_text(event.get("delta")))
        elif kind == "response.output_item.done" and (call := _call_in(inner(event, "item"))):
            yield call.id, Said(call.name, call.arguments)
        for index, item in enumerate(objects_among(event.get("output"))):
            if call := _call_in(item):
                yield call.id, Said(call.name, call.arguments)
            for part in objects_among(item.get("content")) if item.get("type") == "message" else ():
                yield index, Said("", as_text(part.get("text") or part.get("refusal")))

    def error_event(self, body: bytes) -> bytes:
        """Give the error's fields both at the top and under `error`, without which OpenAI's client does not raise."""
        error = json.loads(body)["error"]
        return b"event: error\ndata: %b\n\n" % json.dumps(error | {"type": "error", "error": error}).encode()

    def summary_call(self, model: str, prompt: str, max_tokens: int, params: Mapping[str, Any]) -> Json:
        """Also ask the provider not to store the transcript."""
        return {"store": False, **params, "model": model, "input": [{"role": "user", "content": prompt}]}

    def summary_reply(self, body: Any) -> Reply:
        content = [part for item in body["output"] if item["type"] == "message" for part in item["content"]]
        text = "".join(part["text"] for part in content if part["type"] == "output_text")
        called = any("call_id" in item for item in body["output"])
        refused = any(part["type"] == "refusal" for part in content)
        return Reply(text, body.get("status") in ("completed", None) and not (called or refused))

    def turn(self, body: Any) -> ModelTurn:
        items, cause = body["output"], inner(body, "incomplete_details").get("reason")
        if body.get("error"):
            raise LookupError("the response failed")
        return ModelTurn(items, cause == "max_output_tokens", cause == "content_filter" or "refusal" in types_in(items))

    def mock_answer(self, request: Json, text: str, tokens: int) -> Json | list[str]:
        part = {"type": "output_text", "text": text, "annotations": []}
        item = {"id": "msg_echo", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
        usage = {
            "input_tokens": tokens,
            "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
            "output_tokens": tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": 2 * tokens,
        }
        head = {"id": "resp_echo", "object": "response", "created_at": int(time.time()), "model": request.get("model")}
        head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
        whole = head | {"status": "completed", "output": [item], "usage": usage}
        if not request.get("stream"):
            return whole

        begun = {"status": "in_progress"}
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        deltas = deltas_of(text)
        events: list[Json] = [
            {"type": "response.created", "response": head | begun | {"output": []}},
            {"type": "response.output_item.added", "output_index": 0, "item": item | begun | {"content": []}},
            {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
            *({"type": "response.output_text.delta", **place, "delta": delta, "logprobs": []} for delta in deltas),
            {"type": "response.output_text.done", **place, "text": text, "logprobs": []},
            {"type": "response.content_part.done", **place, "part": part},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": whole},
        ]
        return named_events(event | {"sequence_number": number} for number, event in enumerate(events))

    def mock_count(self, tokens: int) -> Json:
        return {"object": "response.input_tokens", "input_tokens": tokens}


class Responses(ApiFormat):
    name = "responses"
    answers = ResponsesAnswers()
    route = "/responses"
    counting_route = "/input_tokens"
    compacting_route = "/compact"
    history_field = "input"
    system_field = "instructions"
    reply_fields = ("max_output_tokens",)
    state_fields = ("previous_response_id", "conversation")
    answer_fields = (*ApiFormat.answer_fields, "parallel_tool_calls", "text", "reasoning", "truncation")
    hosted_fields = ("prompt",)
    text_type = "input_text"
    needs_history = False

    def recognises(self, request: Mapping[str, Any]) -> bool:
        """Also recognise the format's items under `messages`, where logs and libraries often keep them."""
        if "messages" not in request:
            return "input" in request
        history = request["messages"]
        has_items = any("type" in each and "role" not in each for each in objects_among(history))
        return has_items or any(kind in _OWN_TYPES for kind in types_in(history))

    def is_update(self, raw: bytes) -> bool:
        return as_text(skim(b"[%b]" % raw, 1)[0].get("type")) == "configuration_update"

    def merged_updates(self, earlier: bytes, later: bytes) -> bytes | None:
        first = parse(earlier, 2)
        second = {name: value for name, value in parse(later, 2).items() if value is not None}
        for name in first.keys() & second.keys():
            old, new = inner(first, name), inner(second, name)
            is_replaced = "replace" in new if name == "tools" else new.keys() >= old.keys()
            if first[name] and not is_replaced:
                return None
        return exact_json.encode(first | second)

    def role_in(self, item: Item) -> str:
        with contextlib.suppress(msgspec.MsgspecError, RecursionError, UnicodeError):
            return _LABELS.decode(item).speaker()
        return _role_of(parse(bytes(item), 2))

    def group(self, items: Sequence[Item]) -> list[Sequence[Item]]:
        groups: list[list[Item]] = []
        previous = ""
        for item in items:
            role = self.role_in(item)
            if role != "assistant" or previous != role:
                groups.append([])
            groups[-1].append(item)
            previous = role
        return list(groups)

    def parse(self, raw: bytes) -> Contents:
        items = skim(b"[%b]" % raw, 1)
        role = _role_of(items[0])
        texts: list[str] = []
        calls, attached, others = [], [], []
        for item in items:
            if _holds_text(item, role):
                own, rest = divided(item.get(self.text_field(item)))
                texts += own
                attached += rest
            elif role == "assistant" and (call := _call_in(item)):
                calls.append(call)
            else:
                others.append(item)
        types = [item.get("type") for item in items]
        return Contents(
            role,
            texts,
            attachments=len(attached),
            calls=calls,
            results=[_result_in(items[0], len(texts))] if role == "tool" else [],
            others=[*attached, *others],
            in_words=[_result_in_words(items[0])] if role == "tool" else (),
            served=served_in_items(others) if role == "assistant" else (),
            links=_links_in(items, others if role == "assistant" else [], attached if role == "user" else []),
            breakpoints=breakpoints_in(items),
            signed="reasoning" in types,
            persists=any(kind in _TOOL_LOADERS or kind in _SETTINGS for kind in types),
            compacts=any(kind in _COMPACTIONS for kind in types),
        )

    def is_from_model(self, item: Json) -> bool:
        with contextlib.suppress(UnknownShape):
            return _role_of(item) == "assistant"
        return False

    def fault_in(self, item: object) -> str:
        return "" if isinstance(item, dict) else "is not an object"

    def text_field(self, message: Json) -> str:
        return "output" if "output" in message else "content"

    def new_message(self, role: str, text: str) -> bytes:
        content = [{"type": self.text_type, "text": text}] if text else []
        return json.dumps({"type": "message", "role": role, "content": content}).encode()

    def can_be_marked(self, message: Json) -> bool:
        is_output = message.get("type") in ("function_call_output", "custom_tool_call_output")
        return is_output or message.get("role") in ("user", *SYSTEM_ROLES)


class _Labels(msgspec.Struct):
    """The fields that tell whose an item is."""

    type: str | None = None
    role: str | None = None
    call_id: str | None = None
    execution: str | None = None

    def speaker(self) -> str:
        """Return the item's role. New types keep coming, so an unknown one counts as a part of the model's turn."""
        if self.type in _SETTINGS or self.type in _COMPACTIONS:
            return "developer"
        if self.role in ("user", *SYSTEM_ROLES):
            return ROLES[self.role]
        if self.type == "item_reference" or not (self.type or self.role):
            raise UnknownShape("provider_state")
        return "tool" if self._is_clients_result() else "assistant"

    def _is_clients_result(self) -> bool:
        kind = self.type or ""
        if kind == "mcp_approval_response":
            return True
        if self.execution == "server" or kind == "program_output":
            return False
        return kind.endswith("_output") and (bool(self.call_id) or kind == "local_shell_call_output")


_LABELS = msgspec.json.Decoder(_Labels)


def _role_of(item: object) -> str:
    if not isinstance(item, dict):
        raise UnknownShape
    return _Labels(*(as_text(item.get(field)) for field in _Labels.__struct_fields__)).speaker()


def _holds_text(item: Json, role: str) -> bool:
    if role == "tool" and isinstance(item.get("output"), str | list):
        return True
    return role == "user" or as_text(item.get("type")) in ("", "message")
