"""The page at /trimline/. It is the same for everyone: its script asks for the figures, with the admin key."""

import base64
import functools
import hashlib
from importlib.resources import files

from starlette.responses import HTMLResponse, Response

_SCRIPTS = ("words", "elements", "amounts", "chart", "sections", "first_request", "page")  # each uses those before it


def page_response() -> Response:
    html, policy = _page()
    return HTMLResponse(html, headers={"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"})


@functools.cache
def _page() -> tuple[str, str]:
    html, style = _asset("page.html"), _asset("page.css")
    script = "\n".join([_asset(f"{name}.js") for name in _SCRIPTS])
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return html.replace("<style>", f"<style>{style}").replace("<script>", f"<script>{script}"), policy


def _asset(name: str) -> str:
    return files("trimline.server.ledger").joinpath("assets", name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
