"""The mock upstream `echo`. It answers with the history that it was sent, so that a user can watch a rewrite.

The answer has the API's own form, except that a request with `Accept: text/plain` gets a transcript to read.
"""

import json

import httpx

from trimline.config.schema import Limits
from trimline.engine.report import shown
from trimline.formats import ApiFormat, route_at
from trimline.formats.addresses import MODELS_ROUTE, model_list
from trimline.formats.base import field_value
from trimline.formats.body import BadRequest, UnknownShape, joined
from trimline.formats.parts import as_text
from trimline.server.encodings import READABLE, content_encoding, decompress
from trimline.server.errors import ProxyError
from trimline.text.tokens import ESTIMATE

_PLAIN_TEXT = "text/plain"


class EchoTransport(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        path = request.url.path.rstrip("/")
        if request.method == "GET" and path.endswith(MODELS_ROUTE):
            return _json(model_list("echo"))
        route = route_at(path)
        if request.method != "POST" or not route:
            return _error(404, "The echo upstream answers only conversations and models. Set --upstream.")

        data, api_format = request.content, route.api_format
        encoding = content_encoding(request.headers.get("content-encoding", "").encode())
        if encoding in READABLE:
            data = decompress(data, encoding, Limits.max_body)
        try:
            body = json.loads(data)
            text = json.dumps(body[api_format.history_field], ensure_ascii=False, indent=2)
        except (ValueError, LookupError, TypeError):
            return _error(400, f'The request has no "{api_format.history_field}".', api_format)
        text = text.encode("utf-8", "backslashreplace").decode()

        if request.headers.get("accept") == _PLAIN_TEXT:
            return _transcript(data, api_format)
        tokens = ESTIMATE.count(text)
        if route.is_token_count:
            return _json(api_format.answers.mock_count(tokens))
        answer = api_format.answers.mock_answer(body, text, tokens)
        return _stream(answer) if isinstance(answer, list) else _json(answer)


def _transcript(data: bytes, api_format: ApiFormat) -> httpx.Response:
    try:
        body = api_format.split(data)
        messages = [api_format.read(joined(items), len) for items in api_format.group(body.items)]
    except (BadRequest, UnknownShape):
        return _error(400, "The request's history is not a list of messages.", api_format)
    turns = [(message.role, shown(message)) for message in messages]
    if api_format.system_field in body.fields:
        turns.insert(0, ("system", as_text(field_value(body.fields, api_format.system_field))))
    text = "".join([f"--- {role}\n{words}\n" for role, words in turns])
    return _response(200, text.encode("utf-8", "backslashreplace"), f"{_PLAIN_TEXT}; charset=utf-8")


def _json(body: object) -> httpx.Response:
    return _response(200, json.dumps(body, ensure_ascii=False).encode())


def _stream(events: list[str]) -> httpx.Response:
    return _response(200, "".join(f"{event}\n\n" for event in events).encode(), "text/event-stream")


def _error(status: int, message: str, api_format: ApiFormat | None = None) -> httpx.Response:
    return _response(status, ProxyError(status, "not_echoed", message).body(api_format))


def _response(status: int, body: bytes, kind: str = "application/json") -> httpx.Response:
    return httpx.Response(status, headers={"content-type": kind}, stream=httpx.ByteStream(body))
