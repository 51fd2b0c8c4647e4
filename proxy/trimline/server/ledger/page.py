"""The page at /trimline/. It is the same for everyone: its script asks for the figures, with the admin key."""

import base64
import functools
import hashlib
from importlib.resources import files

from starlette.responses import HTMLResponse, Response


def page_response() -> Response:
    html, policy = _page()
    return HTMLResponse(html, headers={"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"})


@functools.cache
def _page() -> tuple[str, str]:
    html, style, script = (
        files("trimline.server.ledger").joinpath(f"page.{kind}").read_text("utf-8") for kind in ("html", "css", "js")
    )
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return html.replace("<style>", f"<style>{style}").replace("<script>", f"<script>{script}"), policy


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
