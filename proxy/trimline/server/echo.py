"""The built-in upstream. It answers with the history that it was sent, so that a rewrite can be watched."""

import json
import time
from collections.abc import Callable, Iterable
from typing import Any

import httpx

from trimline.policy.schema import Limits
from trimline.policy.teams import Refusal
from trimline.server.encodings import READABLE, decompress
from trimline.server.errors import error_body
from trimline.text.tokens import ESTIMATE
from trimline.wire.dialects import CHAT, MESSAGES, RESPONSES, Dialect, route_at

_CHUNK = 400

_Json = dict[str, Any]


class EchoTransport(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        path = request.url.path.rstrip("/")
        if request.method == "GET" and path.endswith("/models"):
            model = {"id": "echo", "object": "model", "created": 0, "owned_by": "trimline"}
            return _whole({"object": "list", "data": [model]})
        if request.method != "POST" or not (route := route_at(path)):
            return _refuse(404, "The echo upstream answers only conversations and models. Set --upstream.")
        data, dialect = request.content, route.dialect
        if (encoding := request.headers.get("content-encoding", "").lower().encode()) in READABLE:
            data = decompress(data, encoding, Limits.max_body)
        try:
            body = json.loads(data)
            text = json.dumps(body[dialect.history_field], ensure_ascii=False, indent=2)
        except (ValueError, LookupError, TypeError):
            return _refuse(400, f'The request has no "{dialect.history_field}".', dialect)
        text = text.encode("utf-8", "backslashreplace").decode()
        tokens = ESTIMATE.count(text)
        if route.counts:
            kind = {"object": "response.input_tokens"} if dialect is RESPONSES else {}
            return _whole(kind | {"input_tokens": tokens})
        return _ANSWERS[dialect](body, text, tokens)


def _chat(body: _Json, text: str, tokens: int) -> httpx.Response:
    head = {"id": "chatcmpl-echo", "object": "chat.completion", "created": int(time.time()), "model": body.get("model")}
    usage = {"prompt_tokens": tokens, "completion_tokens": tokens, "total_tokens": 2 * tokens}
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return _whole(head | {"choices": [choice], "usage": usage})
    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant"}, *({"content": piece} for piece in _pieces(text)), {}]
    events = [head | {"choices": [{"index": 0, "delta": d, "finish_reason": None if d else "stop"}]} for d in deltas]
    if isinstance(options := body.get("stream_options"), dict) and options.get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    return _stream(f"data: {line}" for line in (*map(_dumps, events), "[DONE]"))


def _messages(body: _Json, text: str, tokens: int) -> httpx.Response:
    head = {"id": "msg_echo", "type": "message", "role": "assistant", "model": body.get("model")}
    usage = {"input_tokens": tokens, "output_tokens": tokens}
    stop = {"stop_reason": "end_turn", "stop_sequence": None}
    if not body.get("stream"):
        return _whole(head | stop | {"content": [{"type": "text", "text": text}], "usage": usage})
    begun = head | dict.fromkeys(stop) | {"content": [], "usage": usage | {"output_tokens": 0}}
    deltas = [{"type": "text_delta", "text": piece} for piece in _pieces(text)]
    return _named_events(
        [
            {"type": "message_start", "message": begun},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": {"output_tokens": tokens}},
            {"type": "message_stop"},
        ]
    )


def _responses(body: _Json, text: str, tokens: int) -> httpx.Response:
    part = {"type": "output_text", "text": text, "annotations": []}
    item = {"id": "msg_echo", "type": "message", "role": "assistant", "status": "completed", "content": [part]}
    usage = {
        "input_tokens": tokens,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        "output_tokens": tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 2 * tokens,
    }
    head = {"id": "resp_echo", "object": "response", "created_at": int(time.time()), "model": body.get("model")}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    whole = head | {"status": "completed", "output": [item], "usage": usage}
    if not body.get("stream"):
        return _whole(whole)
    begun = {"status": "in_progress"}
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events: list[_Json] = [
        {"type": "response.created", "response": head | begun | {"output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item | begun | {"content": []}},
        {"type": "response.content_part.added", **place, "part": part | {"text": ""}},
        *({"type": "response.output_text.delta", **place, "delta": piece, "logprobs": []} for piece in _pieces(text)),
        {"type": "response.output_text.done", **place, "text": text, "logprobs": []},
        {"type": "response.content_part.done", **place, "part": part},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]
    return _named_events([event | {"sequence_number": number} for number, event in enumerate(events)])


_ANSWERS: dict[Dialect, Callable[[_Json, str, int], httpx.Response]] = {
    CHAT: _chat,
    MESSAGES: _messages,
    RESPONSES: _responses,
}


def _pieces(text: str) -> list[str]:
    return [text[start : start + _CHUNK] for start in range(0, len(text), _CHUNK)]


def _dumps(value: _Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _whole(body: _Json) -> httpx.Response:
    return _response(200, _dumps(body).encode())


def _named_events(events: list[_Json]) -> httpx.Response:
    return _stream(f"event: {event['type']}\ndata: {_dumps(event)}" for event in events)


def _stream(events: Iterable[str]) -> httpx.Response:
    return _response(200, "".join(f"{event}\n\n" for event in events).encode(), "text/event-stream")


def _refuse(status: int, message: str, dialect: Dialect | None = None) -> httpx.Response:
    return _response(status, error_body(Refusal(status, "not_echoed", message), dialect))


def _response(status: int, body: bytes, kind: str = "application/json") -> httpx.Response:
    return httpx.Response(status, headers={"content-type": kind}, stream=httpx.ByteStream(body))
