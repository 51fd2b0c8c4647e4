"""The proxy's own errors, in the shape of the route that was called."""

from starlette.responses import Response

from trimline.policy.teams import Refusal
from trimline.wire.dialects import CHAT, Dialect

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def error_body(refusal: Refusal, dialect: Dialect | None = None) -> bytes:
    return (dialect or CHAT).answers.error_body(refusal.status, refusal.code, f"Trimline: {refusal.message}")


def error_response(refusal: Refusal, dialect: Dialect | None = None) -> Response:
    return Response(error_body(refusal, dialect), refusal.status, _HEADERS.get(refusal.status), "application/json")
