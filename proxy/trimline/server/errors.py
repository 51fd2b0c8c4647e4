"""The proxy's own errors, in the shape of the route that was called."""

from starlette.responses import Response

from trimline.policy.teams import Refusal
from trimline.wire.dialects import CHAT, Dialect


def error_body(refusal: Refusal, dialect: Dialect | None = None) -> bytes:
    return (dialect or CHAT).answers.error_body(refusal.status, refusal.code, f"Trimline: {refusal.message}")


def error_response(refusal: Refusal, dialect: Dialect | None = None) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(refusal.retry_after)}}
    return Response(error_body(refusal, dialect), refusal.status, headers.get(refusal.status), "application/json")
