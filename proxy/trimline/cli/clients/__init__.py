"""Points a command's model calls at the proxy, and the proxy at where they would have gone.

Most clients take a base URL from `variables`. Three have settings of their own, and a module each.
"""

import re
from pathlib import PurePath

from trimline.cli.clients import claude_code, codex, opencode, variables
from trimline.cli.clients.launch import Launch

_CLIENTS = {
    "claude": claude_code.route,
    "claude-code": claude_code.route,
    "codex": codex.route,
    "opencode": opencode.route,
    "opencode-ai": opencode.route,
}
_STARTERS = ("npx", "bunx", "pnpx", "node", "bun", "nice", "nohup", "time")  # that run their first plain argument


def route(launch: Launch) -> None:
    if found := _client_in(launch.command):
        place, name = found
        _CLIENTS[name](launch, place + 1)
    variables.route(launch)


def _client_in(command: list[str]) -> tuple[int, str] | None:
    for place, word in enumerate(command):
        name = re.split(r"[@.]", PurePath(word).name.lower())[0]
        if name in _CLIENTS:
            return place, name
        if name not in _STARTERS and not word.startswith("-"):
            break
    return None
