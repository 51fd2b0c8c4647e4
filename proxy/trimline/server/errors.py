"""Trimline's own errors, written in the error format of the API that was called."""

from starlette.responses import Response

from trimline.formats import CHAT, ApiFormat


class ProxyError(Exception):
    """An error that Trimline answers with itself, as opposed to one that it relays from the upstream."""

    def __init__(self, status: int, code: str, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.retry_after = retry_after  # seconds, for the status 503

    def body(self, api_format: ApiFormat | None = None) -> bytes:
        return (api_format or CHAT).answers.error_body(self.status, self.code, f"Trimline: {self.message}")

    def response(self, api_format: ApiFormat | None = None) -> Response:
        headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": str(self.retry_after)}}
        return Response(self.body(api_format), self.status, headers.get(self.status), "application/json")
