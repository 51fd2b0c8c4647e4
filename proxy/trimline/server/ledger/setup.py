"""What the page must know of the configuration, so that its advice fits. No address or key is among it."""

from typing import Any
from urllib.parse import quote

from trimline.policy.schema import Config
from trimline.wire.addresses import provider_at


def setup_of(config: Config) -> dict[str, Any]:
    """For a first request, it picks the way to a real upstream if there is one."""
    teams = [None, *config.teams.values()]
    usable = [team for team in teams if (team and team.keys) or not config.upstream_of(team).lends_credential] or teams
    team = next((team for team in usable if config.upstream_of(team).url != "echo"), usable[0])
    url = config.upstream_of(team).url
    return {
        "upstream": "echo" if url == "echo" else provider_at(url) or "other",
        "team": team.name if team else None,
        "needs_team_key": bool(team and team.keys),
        "path": f"t/{quote(team.name, safe='')}/v1" if team and not team.keys else "v1",
        "asks_usage": all(each.ask_usage for each in map(config.upstream_of, usable) if each.url != "echo"),
    }
