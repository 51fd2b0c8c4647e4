"""The built-in upstream. It answers with the messages that it was sent, so that a rewrite can be watched."""

import json
import time
from typing import Any

import httpx

from trimline.policy.schema import Limits
from trimline.policy.teams import Refusal
from trimline.server.client import ZLIB_ENCODINGS, decompress
from trimline.server.errors import error_body
from trimline.text.tokens import ESTIMATE

_CHUNK = 400


class EchoTransport(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        path = request.url.path.rstrip("/")
        if request.method == "GET" and path.endswith("/models"):
            model = {"id": "echo", "object": "model", "created": 0, "owned_by": "trimline"}
            return _response(200, json.dumps({"object": "list", "data": [model]}).encode())
        if request.method != "POST" or not path.endswith("/chat/completions"):
            return _refuse(404, "The echo upstream answers only chat completions and models. Set --upstream.")
        data = request.content
        if request.headers.get("content-encoding", "").lower().encode() in ZLIB_ENCODINGS:
            data = decompress(data, Limits.max_body)
        try:
            body = json.loads(data)
            text = json.dumps(body["messages"], ensure_ascii=False, indent=2)
        except (ValueError, LookupError, TypeError):
            return _refuse(400, 'The request has no "messages".')
        return _completion(body, text.encode("utf-8", "backslashreplace").decode())


def _completion(body: dict[str, Any], text: str) -> httpx.Response:
    head = {"id": "chatcmpl-echo", "object": "chat.completion", "created": int(time.time()), "model": body.get("model")}
    tokens = ESTIMATE.count(text)
    usage = {"prompt_tokens": tokens, "completion_tokens": tokens, "total_tokens": 2 * tokens}
    if not body.get("stream"):
        choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return _response(200, json.dumps(head | {"choices": [choice], "usage": usage}, ensure_ascii=False).encode())
    head["object"] = "chat.completion.chunk"
    deltas = [{"role": "assistant"}, *({"content": text[i : i + _CHUNK]} for i in range(0, len(text), _CHUNK)), {}]
    events = [head | {"choices": [{"index": 0, "delta": d, "finish_reason": None if d else "stop"}]} for d in deltas]
    if isinstance(options := body.get("stream_options"), dict) and options.get("include_usage"):
        events.append(head | {"choices": [], "usage": usage})
    lines = [*(json.dumps(event, ensure_ascii=False) for event in events), "[DONE]"]
    return _response(200, "".join(f"data: {line}\n\n" for line in lines).encode(), "text/event-stream")


def _refuse(status: int, message: str) -> httpx.Response:
    return _response(status, error_body(Refusal(status, "not_echoed", message)))


def _response(status: int, body: bytes, kind: str = "application/json") -> httpx.Response:
    return httpx.Response(status, headers={"content-type": kind}, stream=httpx.ByteStream(body))
