"""The built-in upstream. It answers with the history that it was sent, so that a rewrite can be watched.

The answer has the API's own form, except that a request with `Accept: text/plain` gets a transcript to read.
"""

import json

import httpx

from trimline.engine.report import shown
from trimline.policy.schema import Limits
from trimline.policy.teams import Refusal
from trimline.server.encodings import READABLE, content_encoding, decompress
from trimline.server.errors import error_body
from trimline.text.tokens import ESTIMATE
from trimline.wire.addresses import MODELS_ROUTE, model_list
from trimline.wire.body import BadRequest, UnknownShape, joined
from trimline.wire.dialects import Dialect, route_at
from trimline.wire.dialects.base import field_value
from trimline.wire.dialects.parts import as_text

_PLAIN_TEXT = "text/plain"


class EchoTransport(httpx.AsyncBaseTransport):
    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        path = request.url.path.rstrip("/")
        if request.method == "GET" and path.endswith(MODELS_ROUTE):
            return _whole(model_list("echo"))
        if request.method != "POST" or not (route := route_at(path)):
            return _refuse(404, "The echo upstream answers only conversations and models. Set --upstream.")

        data, dialect = request.content, route.dialect
        if (encoding := content_encoding(request.headers.raw)) in READABLE:
            data = decompress(data, encoding, Limits.max_body)
        try:
            body = json.loads(data)
            text = json.dumps(body[dialect.history_field], ensure_ascii=False, indent=2)
        except (ValueError, LookupError, TypeError):
            return _refuse(400, f'The request has no "{dialect.history_field}".', dialect)
        text = text.encode("utf-8", "backslashreplace").decode()

        if request.headers.get("accept") == _PLAIN_TEXT:
            return _transcript(data, dialect)
        tokens = ESTIMATE.count(text)
        if route.counts:
            return _whole(dialect.answers.made_up_count(tokens))
        answer = dialect.answers.made_up(body, text, tokens)
        return _stream(answer) if isinstance(answer, list) else _whole(answer)


def _transcript(data: bytes, dialect: Dialect) -> httpx.Response:
    try:
        body = dialect.split(data)
        messages = [dialect.read(joined(items), len) for items in dialect.group(body.items)]
    except (BadRequest, UnknownShape):
        return _refuse(400, "The request's history is not a list of messages.", dialect)
    turns = [(message.role, shown(message)) for message in messages]
    if dialect.system_field in body.fields:
        turns.insert(0, ("system", as_text(field_value(body.fields, dialect.system_field))))
    text = "".join([f"--- {role}\n{words}\n" for role, words in turns])
    return _response(200, text.encode("utf-8", "backslashreplace"), f"{_PLAIN_TEXT}; charset=utf-8")


def _whole(body: object) -> httpx.Response:
    return _response(200, json.dumps(body, ensure_ascii=False).encode())


def _stream(events: list[str]) -> httpx.Response:
    return _response(200, "".join(f"{event}\n\n" for event in events).encode(), "text/event-stream")


def _refuse(status: int, message: str, dialect: Dialect | None = None) -> httpx.Response:
    return _response(status, error_body(Refusal(status, "not_echoed", message), dialect))


def _response(status: int, body: bytes, kind: str = "application/json") -> httpx.Response:
    return httpx.Response(status, headers={"content-type": kind}, stream=httpx.ByteStream(body))
