"""The proxy's own errors, in OpenAI's shape."""

import json

from starlette.responses import Response

from trimline.policy.teams import Refusal

_TYPES = {401: "authentication_error", 403: "permission_error"}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}


def error_body(refusal: Refusal) -> bytes:
    kind = _TYPES.get(refusal.status, "server_error" if refusal.status >= 500 else "invalid_request_error")
    error = {"message": f"Trimline: {refusal.message}", "type": kind, "param": None, "code": refusal.code}
    return json.dumps({"error": error}).encode()


def error_response(refusal: Refusal) -> Response:
    return Response(error_body(refusal), refusal.status, _HEADERS.get(refusal.status), "application/json")
