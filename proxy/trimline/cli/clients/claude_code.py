"""Claude Code prefers a URL in its settings to the one in its environment, and `--settings` to those."""

import json
from pathlib import Path
from typing import Any

from trimline.cli.clients.launch import Launch, json_in
from trimline.wire.addresses import ANTHROPIC
from trimline.wire.dialects.parts import inner

_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", "C:/Program Files/ClaudeCode")
_CLOUDS = ("CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY")


def route(launch: Launch, start: int) -> None:
    """Its arguments begin at `start`."""
    given = launch.options(start, "--settings")[-1:]
    own = _text_or_file(given[0][1]) if given else {}
    state = json_in(Path(launch.env.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json"))
    layers = {"global": state, **_files(launch, start), "--settings": own}  # from the weakest
    environments = [launch.env, *(inner(each, "env") for each in layers.values())]
    if any(env.get(cloud) for env in environments for cloud in _CLOUDS):
        launch.unrouted.append("Claude Code is set to call a cloud's own API, which Trimline does not read.")
    if any(_url_in(json_in(Path(folder, "managed-settings.json"))) for folder in _MANAGED):
        launch.unrouted.append("Claude Code's managed settings fix its URL: ask whoever manages them to use Trimline.")
        return

    source = next((name for name, settings in reversed(layers.items()) if _url_in(settings)), None)
    if source is None or (given and not own):
        return
    if source in ("project", "local") and not (launch.upstream or _trusts_this_folder(launch, start, state)):
        launch.unrouted.append("This folder's settings name a URL, and Claude Code did not trust it yet: run it again.")
        return
    if address := launch.through_if_valid(ANTHROPIC.name, _url_in(layers[source]), f"Claude Code's {source} settings"):
        path = launch.folder / "settings.json"
        path.write_text(json.dumps(own | {"env": inner(own, "env") | {ANTHROPIC.variable: address}}))
        launch.command[given[0][0] if given else slice(start, start)] = ["--settings", str(path)]


def _files(launch: Launch, start: int) -> dict[str, dict[str, Any]]:
    paths = {
        "user": Path(launch.env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude", "settings.json"),
        "project": Path(".claude", "settings.json"),
        "local": Path(".claude", "settings.local.json"),
    }
    chosen = [value.split(",") for _, value in launch.options(start, "--setting-sources")][-1:]
    return {name: json_in(path) for name, path in paths.items() if not chosen or name in chosen[0]}


def _text_or_file(settings: str) -> dict[str, Any]:
    return json_in(settings if settings.lstrip().startswith("{") else Path(settings))


def _url_in(settings: dict[str, Any]) -> object:
    return inner(settings, "env").get(ANTHROPIC.variable)


def _trusts_this_folder(launch: Launch, start: int, state: dict[str, Any]) -> bool:
    """Until then it sends no key to a URL that the folder names, and neither may we. It does not ask when it prints."""
    if {"-p", "--print"}.intersection(launch.command[start:]):
        return True
    projects = inner(state, "projects")
    return any(inner(projects, str(each)).get("hasTrustDialogAccepted") for each in (Path.cwd(), *Path.cwd().parents))
