"""Points a command's model calls at the proxy, and the proxy at the URL that those calls would have gone to.

Most clients take their base URL from an environment variable. Claude Code, Codex and OpenCode have settings of their
own, so each has a section below, and an entry in `_router_for`.

A client whose URL cannot be found for certain is left alone, with a note in `Launch.unrouted`.
"""

import contextlib
import functools
import json
import os
import re
import subprocess
import tomllib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from trimline.cli.terminal import Failure, complain
from trimline.config.kinds import upstream_url
from trimline.config.policies import overlaid
from trimline.formats import MESSAGES
from trimline.formats.addresses import ANTHROPIC, CHATGPT_URL, OPENAI, PROVIDERS, Provider, provider_at
from trimline.formats.events import object_in
from trimline.formats.parts import Json, inner

_LAUNCHERS = ("npx", "bunx", "pnpx", "node", "bun", "nice", "nohup", "time")  # These run their first plain argument.
_ENV_FILES_NEVER_LOADED = (".example", ".sample", ".template", ".dist")
_CLAUDE_MANAGED_FOLDERS = ("/etc/claude-code", "/Library/Application Support/ClaudeCode", "C:/Program Files/ClaudeCode")
_CLAUDE_CLOUDS = ("BEDROCK", "MANTLE", "VERTEX", "FOUNDRY", "ANTHROPIC_AWS")  # Each follows CLAUDE_CODE_USE_.
_CLAUDE_FOLDER_LAYERS = ("project", "local")
_CODEX_SYSTEM_CONFIG = Path("/etc/codex/config.toml")
_OPENCODE_INLINE_CONFIG = "OPENCODE_CONFIG_CONTENT"
_OPENCODE_TIMEOUT_SECONDS = 30


@dataclass
class Launch:
    """A command that is about to run, and the routes that the proxy must serve for it."""

    command: list[str]
    env: dict[str, str]
    port: int
    folder: Path  # a private folder that exists while the command runs
    upstream: str | None  # the value of --upstream, which replaces every other URL
    start: int = 0  # the index in the command at which a known agent's own arguments begin
    routes: dict[str, str] = field(default_factory=dict)  # each route's upstream, by the route's name
    unrouted: list[str] = field(default_factory=list)  # what could not be routed, and what to do about it

    def add_route(self, name: str, url: object) -> str:
        """Return the proxy's address for a client that would have called `url`. Raises ValueError if it is invalid."""
        upstream = self.upstream or upstream_url(str(url))
        unique_name, number = name, 1
        while self.routes.setdefault(unique_name, upstream) != upstream:
            number += 1
            unique_name = f"{name}-{number}"
        return f"http://127.0.0.1:{self.port}/t/{unique_name}"

    def try_route(self, name: str, url: object, source: str) -> str | None:
        """Add a route, but leave an invalid URL for the client to deal with. `source` says where the URL is set."""
        try:
            return self.add_route(name, url)
        except ValueError as error:
            self.unrouted.append(f"The URL in {source} was left alone, because Trimline needs {error}.")
            return None

    def options(self, *names: str) -> list[tuple[slice, str]]:
        """Return the position and the value of each use of an option, among the agent's own arguments."""
        found = []
        for index, word in enumerate(self.command[self.start :], self.start):
            name, equals, value = word.partition("=")
            if word == "--":
                break
            if word in names and index + 1 < len(self.command):
                found.append((slice(index, index + 2), self.command[index + 1]))
            elif equals and name in names:
                found.append((slice(index, index + 1), value))
        return found


def route(launch: Launch, skip_server_managed_settings: bool = False) -> None:
    """Change the command and its environment so that its model calls reach the proxy."""
    route_agent, launch.start = _router_for(launch.command)
    may_route_anthropic = skip_server_managed_settings or _check_server_managed_settings(
        launch, is_claude_code=route_agent is _route_claude_code
    )
    if route_agent:
        route_agent(launch)
    for provider in PROVIDERS:
        if may_route_anthropic or provider is not ANTHROPIC:
            _route_main_variable(launch, provider)
        for variable in filter(launch.env.get, provider.preferred):
            url = launch.env[variable].rstrip("/").removesuffix(MESSAGES.route)  # LiteLLM accepts it either way.
            if address := launch.try_route(provider.name, url, variable):
                launch.env[variable] = address + provider.ending
    exempt = ",".join(filter(None, [launch.env.get("no_proxy") or launch.env.get("NO_PROXY"), "127.0.0.1"]))
    launch.env |= {"NO_PROXY": exempt, "no_proxy": exempt}


def _router_for(command: list[str]) -> tuple[Callable[[Launch], None] | None, int]:
    """Return the function that routes a known agent, and where its arguments begin. Other commands have neither."""
    routers = {
        "claude": _route_claude_code,
        "claude-code": _route_claude_code,
        "codex": _route_codex,
        "opencode": _route_opencode,
        "opencode-ai": _route_opencode,
    }
    for index, word in enumerate(command):
        name = re.split(r"[@.]", PurePath(word).name.lower())[0]
        if name in routers:
            return routers[name], index + 1
        if name not in _LAUNCHERS and not word.startswith("-"):
            break
    return None, len(command)


def _read_json(source: Path | str) -> Json:
    """Return the object in a file or a text. If there is none, it is empty, and the client will report the fault."""
    with contextlib.suppress(OSError, ValueError):
        return object_in(source.read_bytes() if isinstance(source, Path) else os.fsencode(source))
    return {}


# Environment variables, which the SDKs read


def _route_main_variable(launch: Launch, provider: Provider) -> None:
    url = launch.env.get(provider.variable)
    if not (url or launch.upstream) and (setting := _overridden_setting(launch, provider)):
        launch.unrouted.append(
            f"{provider.variable} was left unset, because it would override {setting}. Export it yourself."
        )
        return
    try:
        launch.env[provider.variable] = launch.add_route(provider.name, url or provider.url) + provider.ending
    except ValueError as error:
        raise Failure(f"{provider.variable}: expected {error}") from None


def _overridden_setting(launch: Launch, provider: Provider) -> str | None:
    """Name a URL that the app would stop using if the provider's main variable were set.

    An app that loads a `.env` file usually does not replace the variables that are already set.
    """
    if launch.env.get(provider.fallback):
        return provider.fallback
    names = "|".join(filter(None, (provider.variable, provider.fallback)))
    assignment = re.compile(rf"(?m)^\s*(?:export +)?(?:{names}) *= *\S")
    for folder in (Path.cwd(), *Path.cwd().parents):
        for path in folder.glob(".env*"):
            with contextlib.suppress(OSError):
                is_loaded = path.suffix not in _ENV_FILES_NEVER_LOADED and path.is_file()
                if is_loaded and assignment.search(path.read_text("utf-8-sig", "replace")):
                    return f"the URL in {path}"
    return None


# Claude Code, which prefers a URL in its settings to the one in its environment, and --settings to its other settings


def _route_claude_code(launch: Launch) -> None:
    layers = _claude_settings(launch)
    if _calls_a_cloud(_claude_environment(launch, layers)):
        launch.unrouted.append("Claude Code is set to call a cloud provider's own API, which Trimline does not read.")
    if any(_claude_url(_read_json(Path(folder, "managed-settings.json"))) for folder in _CLAUDE_MANAGED_FOLDERS):
        launch.unrouted.append("Claude Code's managed settings set its URL. Ask your administrator to use Trimline.")
        return

    sources = [name for name, settings in layers.items() if _claude_url(settings)]
    options, given = launch.options("--settings"), layers["--settings"]
    if not sources or (options and not given):
        return
    source = sources[-1]
    if source in _CLAUDE_FOLDER_LAYERS and not (launch.upstream or _trusts_folder(launch, layers["global"])):
        launch.unrouted.append(
            "This folder's settings name a URL, but Claude Code did not yet trust the folder. Run the command again."
        )
        return
    if address := launch.try_route(ANTHROPIC.name, _claude_url(layers[source]), f"Claude Code's {source} settings"):
        path = launch.folder / "settings.json"
        path.write_text(json.dumps(overlaid(given, {"env": {ANTHROPIC.variable: address}})))
        position = options[-1][0] if options else slice(launch.start, launch.start)
        launch.command[position] = ["--settings", str(path)]


def _check_server_managed_settings(launch: Launch, is_claude_code: bool) -> bool:
    """Return whether Claude Code can get the proxy's URL without skipping its organization's settings.

    If it cannot, Claude Code itself is refused. Any other command may start Claude Code, so it runs with the variable
    left alone. But under `--upstream` it is refused too, as its calls would go to a server that was not asked for.
    """
    evidence = _evidence_of_server_managed_settings(launch)
    if not evidence:
        return True
    advice = (
        f"With {ANTHROPIC.variable} pointing at Trimline, Claude Code skips your organization's server-managed "
        f"settings, such as permission rules and hooks ({evidence}). If your organization allows that, or the command "
        "never starts Claude Code, pass --skip-server-managed-settings before the --."
    )
    if is_claude_code or launch.upstream:
        raise Failure(f"The command was not started. {advice}")
    notice = f"{ANTHROPIC.variable} was left alone, so calls to Anthropic are not trimmed. {advice}"
    complain(f"warning: {notice}")
    launch.unrouted.append(notice)
    return False


def _evidence_of_server_managed_settings(launch: Launch) -> str | None:
    """Return what shows that Claude Code would load server-managed settings if it ran without the proxy."""
    layers = _claude_settings(launch)
    # A folder's settings come with its repository, so they must not be able to turn this check off.
    env = _claude_environment(launch, {name: layers[name] for name in layers if name not in _CLAUDE_FOLDER_LAYERS})
    if _calls_a_cloud(env) or _calls_a_gateway(env):
        return None

    plan = str(inner(layers["global"], "oauthAccount").get("organizationType")).removeprefix("claude_")
    if plan in ("pro", "max") and not env.get("ANTHROPIC_API_KEY"):
        return None  # A cached copy can only be left over from another login.
    cache = _claude_folder(launch) / "remote-settings.json"
    if os.path.exists(cache):  # It holds {} for an organization that has no settings.
        return f"a copy is in {cache}" if _read_json(cache) else None
    return f"your login's {plan} plan may have some" if plan in ("team", "enterprise") else None


def _calls_a_cloud(env: Json) -> bool:
    switches = [str(env.get(f"CLAUDE_CODE_USE_{cloud}")) for cloud in _CLAUDE_CLOUDS]
    return any(switch.lower() in ("1", "true", "yes", "on") for switch in switches)


def _calls_a_gateway(env: Json) -> bool:
    try:
        return provider_at(str(env.get(ANTHROPIC.variable) or ANTHROPIC.url)) != ANTHROPIC.name
    except ValueError:  # A malformed URL is not Anthropic's either.
        return True


def _claude_folder(launch: Launch) -> Path:
    return Path(launch.env.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")


def _claude_settings(launch: Launch) -> dict[str, Json]:
    """Return Claude Code's layers of settings by their source, from the weakest to the strongest."""
    layers = {"global": _read_json(Path(launch.env.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json"))}
    paths = {
        "user": _claude_folder(launch) / "settings.json",
        "project": Path(".claude", "settings.json"),
        "local": Path(".claude", "settings.local.json"),
    }
    chosen = launch.options("--setting-sources")
    for name, path in paths.items():
        if not chosen or name in chosen[-1][1].split(","):
            layers[name] = _read_json(path)
    layers["--settings"] = {}
    for _, value in launch.options("--settings")[-1:]:
        layers["--settings"] = _read_json(value if value.lstrip().startswith("{") else Path(value))
    return layers


def _claude_environment(launch: Launch, layers: dict[str, Json]) -> Json:
    """Return the variables as Claude Code sees them once it has applied these settings."""
    env: Json = dict(launch.env)
    for settings in layers.values():
        env |= inner(settings, "env")
    return env


def _claude_url(settings: Json) -> object:
    return inner(settings, "env").get(ANTHROPIC.variable)


def _trusts_folder(launch: Launch, state: Json) -> bool:
    """Return whether Claude Code would send its key to a URL that this folder names. Until then, we must not either."""
    if {"-p", "--print"}.intersection(launch.command[launch.start :]):  # It does not ask for trust in this mode.
        return True
    projects = inner(state, "projects")
    return any(inner(projects, str(each)).get("hasTrustDialogAccepted") for each in (Path.cwd(), *Path.cwd().parents))


# Codex, which reads no variable for its URL. Its settings have one for each provider, and -c overrides them.


def _route_codex(launch: Launch) -> None:
    home = Path(launch.env.get("CODEX_HOME") or Path.home() / ".codex")
    profiles = [home / f"{name}.config.toml" for _, name in launch.options("-p", "--profile")[-1:]]
    layers: list[Json] = []
    for path in (_CODEX_SYSTEM_CONFIG, home / "config.toml", *profiles):
        with contextlib.suppress(OSError, ValueError):
            layers.append(tomllib.loads(path.read_text("utf-8-sig")))
    overrides = launch.options("-c", "--config")
    layers += [_parse_codex_override(setting) for _, setting in overrides]
    settings: Json = functools.reduce(overlaid, layers, {})

    provider = "oss" if "--oss" in launch.command[launch.start :] else str(settings.get("model_provider", "openai"))
    if provider == "openai":
        key = "openai_base_url"
        url = settings.get(key) or _codex_login_url(launch, home, settings) or launch.upstream
    else:
        key = f"model_providers.{provider}.base_url"
        url = inner(inner(settings, "model_providers"), provider).get("base_url")

    if not url:
        launch.unrouted.append(f"The URL of Codex's provider {provider} is unknown. Set {key} in its config.toml.")
    elif address := launch.try_route(OPENAI.name, url, f"Codex's {key}"):
        override = f'{key}="{address}"'
        if "." in provider:  # Codex splits a key at every dot.
            override = f'model_providers={{"{provider}"={{base_url="{address}"}}}}'
        # Ours must follow the user's, because overrides after a subcommand replace those before it.
        position = overrides[-1][0].stop if overrides else launch.start
        launch.command[position:position] = ["-c", override]


def _codex_login_url(launch: Launch, home: Path, settings: Json) -> str | None:
    """Return the URL for Codex's kind of login, or None if the login may be in the system's keyring."""
    if launch.env.get("CODEX_API_KEY"):
        return OPENAI.url
    login = _read_json(home / "auth.json")
    if login.get("tokens") and login.get("auth_mode") != "apikey":
        return CHATGPT_URL
    return OPENAI.url if login or settings.get("cli_auth_credentials_store", "file") == "file" else None


def _parse_codex_override(setting: str) -> Any:
    """Turn `a.b=value` into nested dicts. A value that is not valid TOML counts as text."""
    key, _, text = setting.partition("=")
    value: Any = text.strip()
    with contextlib.suppress(ValueError):
        value = tomllib.loads(f"value = {text}")["value"]
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return value


# OpenCode, which prefers a provider's baseURL in its settings to the variables, and inline settings to its files


def _route_opencode(launch: Launch) -> None:
    settings = {}
    with contextlib.suppress(OSError, subprocess.TimeoutExpired):  # Its settings come from many places, so we ask it.
        command = [*launch.command[: launch.start], "debug", "config"]
        done = subprocess.run(
            command, env=launch.env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_OPENCODE_TIMEOUT_SECONDS
        )
        settings = _read_json(done.stdout.decode(errors="replace"))
    inline_text = launch.env.get(_OPENCODE_INLINE_CONFIG, "")
    inline = _read_json(inline_text)
    if not settings or (not inline and inline_text.strip("{} \n")):
        launch.unrouted.append("OpenCode's settings could not be read, so any baseURL in them was left alone.")
        return

    for name in inner(settings, "provider"):
        url = inner(inner(settings["provider"], name), "options").get("baseURL")
        if url and (address := launch.try_route(re.sub(r"[^\w-]", "-", name), url, f"OpenCode's {name}")):
            inline = overlaid(inline, {"provider": {name: {"options": {"baseURL": address}}}})
            launch.env[_OPENCODE_INLINE_CONFIG] = json.dumps(inline)
    launch.unrouted.append("An OpenCode provider other than anthropic or openai is routed only if you set its baseURL.")
