"""Serves the page. It is the same for everyone: its script asks for the figures, with the admin key."""

import base64
import functools
import hashlib
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from starlette.responses import HTMLResponse, Response

from trimline.config.schema import Config, Team
from trimline.formats.addresses import provider_at

# Each script uses those before it.
_SCRIPTS = ("words", "elements", "amounts", "chart", "sections", "first_request", "inspector", "page")


def page_response() -> Response:
    html, policy = _page()
    return HTMLResponse(html, headers={"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff"})


def setup_of(config: Config, only: Team | None = None) -> dict[str, Any]:
    """Return what the page needs in order to suggest a first request. It includes no address and no key."""
    teams = [only] if only else [None, *config.teams.values()]
    usable = [team for team in teams if (team and team.keys) or not config.upstream_of(team).has_provider_key] or teams
    with_real_upstream = [team for team in usable if config.upstream_of(team).url != "echo"]
    team = (with_real_upstream or usable)[0]
    url = config.upstream_of(team).url
    return {
        "upstream": "echo" if url == "echo" else provider_at(url) or "other",
        "team": team.name if team else None,
        "needs_team_key": bool(team and team.keys),
        "path": f"t/{quote(team.name, safe='')}/v1" if team and not team.keys else "v1",
    }


@functools.cache
def _page() -> tuple[str, str]:
    """Return the HTML with its style and scripts inside, and the Content-Security-Policy that allows only those."""
    html, style = _asset("page.html"), _asset("page.css")
    script = "\n".join([_asset(f"{name}.js") for name in _SCRIPTS])
    policy = (
        f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)}; connect-src 'self'; "
        "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )
    return html.replace("<style>", f"<style>{style}").replace("<script>", f"<script>{script}"), policy


def _asset(name: str) -> str:
    return files("trimline.console").joinpath("assets", name).read_text("utf-8")


def _digest(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
