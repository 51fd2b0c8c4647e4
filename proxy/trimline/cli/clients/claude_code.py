"""Claude Code prefers a URL in its settings to the one in its environment, and `--settings` to those."""

import json
import os
from pathlib import Path
from typing import Any

from trimline.cli.clients.launch import Launch, json_in
from trimline.wire.addresses import ANTHROPIC, provider_at
from trimline.wire.dialects.parts import inner

_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", "C:/Program Files/ClaudeCode")
_CLOUDS = ("BEDROCK", "MANTLE", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS")  # each follows CLAUDE_CODE_USE_
_FOLDER_LAYERS = ("project", "local")


def route(launch: Launch, start: int) -> None:
    """Its arguments begin at `start`."""
    given = launch.options(start, "--settings")[-1:]
    layers = _layers(launch, start)
    state, own = layers["global"], layers["--settings"]
    if _calls_a_cloud(_environment(launch, layers)):
        launch.unrouted.append("Claude Code is set to call a cloud's own API, which Trimline does not read.")
    if any(_url_in(json_in(Path(folder, "managed-settings.json"))) for folder in _MANAGED):
        launch.unrouted.append("Claude Code's managed settings fix its URL: ask whoever manages them to use Trimline.")
        return

    source = next((name for name, settings in reversed(layers.items()) if _url_in(settings)), None)
    if source is None or (given and not own):
        return
    if source in _FOLDER_LAYERS and not (launch.upstream or _trusts_this_folder(launch, start, state)):
        launch.unrouted.append("This folder's settings name a URL, and Claude Code did not trust it yet: run it again.")
        return
    if address := launch.through_if_valid(ANTHROPIC.name, _url_in(layers[source]), f"Claude Code's {source} settings"):
        path = launch.folder / "settings.json"
        path.write_text(json.dumps(own | {"env": inner(own, "env") | {ANTHROPIC.variable: address}}))
        launch.command[given[0][0] if given else slice(start, start)] = ["--settings", str(path)]


def evidence_of_server_managed_settings(launch: Launch, start: int) -> str | None:
    """Return what shows that Claude Code would load server-managed settings if it ran without the proxy."""
    layers = _layers(launch, start)
    # A folder's settings come with its repository, so they cannot turn this check off.
    env = _environment(launch, {name: layers[name] for name in layers if name not in _FOLDER_LAYERS})
    if _calls_a_cloud(env) or _calls_a_gateway(env):
        return None

    plan = str(inner(layers["global"], "oauthAccount").get("organizationType")).removeprefix("claude_")
    if plan in ("pro", "max") and not env.get("ANTHROPIC_API_KEY"):
        return None  # a cached copy can only be left over from another login
    cache = _config_folder(launch) / "remote-settings.json"
    if os.path.exists(cache):  # it holds {} for an organization that has no settings
        return f"a copy is in {cache}" if json_in(cache) else None
    return f"your login's {plan} plan may have some" if plan in ("team", "enterprise") else None


def _calls_a_cloud(env: dict[str, Any]) -> bool:
    switches = [str(env.get(f"CLAUDE_CODE_USE_{cloud}")) for cloud in _CLOUDS]
    return any(switch.lower() in ("1", "true", "yes", "on") for switch in switches)


def _calls_a_gateway(env: dict[str, Any]) -> bool:
    try:
        return provider_at(str(env.get(ANTHROPIC.variable) or ANTHROPIC.url)) != ANTHROPIC.name
    except ValueError:  # a malformed URL is not Anthropic's either
        return True


def _environment(launch: Launch, layers: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the variables as Claude Code sees them once it has applied these settings."""
    env: dict[str, Any] = dict(launch.env)
    for settings in layers.values():
        env |= inner(settings, "env")
    return env


def _config_folder(launch: Launch) -> Path:
    return Path(launch.env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _layers(launch: Launch, start: int) -> dict[str, dict[str, Any]]:
    """Return Claude Code's settings by their source, from the weakest to the strongest."""
    state = json_in(Path(launch.env.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json"))
    given = launch.options(start, "--settings")
    own = _text_or_file(given[-1][1]) if given else {}
    return {"global": state, **_files(launch, start), "--settings": own}


def _files(launch: Launch, start: int) -> dict[str, dict[str, Any]]:
    paths = {
        "user": _config_folder(launch) / "settings.json",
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
