"""Points a command's model calls at the proxy, and the proxy at where they would have gone.

Most clients take a base URL from `variables`. Three have settings of their own, and a module each.
"""

import re
from pathlib import PurePath

from trimline.cli.clients import claude_code, codex, opencode, variables
from trimline.cli.clients.launch import Launch
from trimline.cli.terminal import Failure, complain
from trimline.wire.addresses import ANTHROPIC

_CLIENTS = {
    "claude": claude_code.route,
    "claude-code": claude_code.route,
    "codex": codex.route,
    "opencode": opencode.route,
    "opencode-ai": opencode.route,
}
_STARTERS = ("npx", "bunx", "pnpx", "node", "bun", "nice", "nohup", "time")  # that run their first plain argument


def route(launch: Launch, skip_server_managed_settings: bool = False) -> None:
    """Change the command and its environment so that its model calls reach the proxy."""
    name, start = _client_in(launch.command)
    route_client = _CLIENTS.get(name)
    if not skip_server_managed_settings:
        _protect_server_managed_settings(launch, start, is_claude_code=route_client is claude_code.route)
    if route_client:
        route_client(launch, start)
    variables.route(launch)


def _protect_server_managed_settings(launch: Launch, start: int, is_claude_code: bool) -> None:
    """Keep the proxy's URL from a Claude Code that would skip its organization's settings because of it.

    Any command may start Claude Code, so others run with the variable left alone. They are refused only under
    `--upstream`, because their calls would then go to a server that the user did not ask for.
    """
    evidence = claude_code.evidence_of_server_managed_settings(launch, start)
    if not evidence:
        return
    reason = (
        f"With {ANTHROPIC.variable} pointing at Trimline, Claude Code skips your organization's "
        f"server-managed settings, such as permission rules and hooks ({evidence})."
    )
    remedy = "If your organization allows that, or the command never starts Claude Code, pass"
    advice = f"{reason} {remedy} --skip-server-managed-settings before the --."
    if is_claude_code or launch.upstream:
        raise Failure(f"The command was not started. {advice}")
    notice = f"{ANTHROPIC.variable} was left alone, so calls to Anthropic are not trimmed. {advice}"
    complain(f"warning: {notice}")
    launch.unrouted.append(notice)
    launch.left_alone.add(ANTHROPIC.variable)


def _client_in(command: list[str]) -> tuple[str, int]:
    """Return the name of the known client and where its arguments begin. Any other command has neither."""
    for place, word in enumerate(command):
        name = re.split(r"[@.]", PurePath(word).name.lower())[0]
        if name in _CLIENTS:
            return name, place + 1
        if name not in _STARTERS and not word.startswith("-"):
            break
    return "", len(command)
