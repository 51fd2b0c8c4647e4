"""Codex reads no variable for its URL. It has one in its settings for each provider, which `-c` overrides."""

import contextlib
import functools
import tomllib
from pathlib import Path
from typing import Any

from trimline.cli.clients.launch import Launch, json_in
from trimline.policy.inheritance import overlaid
from trimline.wire.addresses import CHATGPT_URL, OPENAI
from trimline.wire.dialects.parts import inner

_FOR_EVERYONE = Path("/etc/codex/config.toml")


def route(launch: Launch, start: int) -> None:
    """Its arguments begin at `start`."""
    home = Path(launch.env.get("CODEX_HOME") or Path.home() / ".codex")
    overrides = launch.options(start, "-c", "--config")
    profiles = [home / f"{name}.config.toml" for _, name in launch.options(start, "-p", "--profile")[-1:]]
    layers = [
        *map(_file, (_FOR_EVERYONE, home / "config.toml", *profiles)),
        *(_override(each) for _, each in overrides),
    ]
    settings = functools.reduce(overlaid, layers)

    provider = "oss" if "--oss" in launch.command[start:] else str(settings.get("model_provider", "openai"))
    if provider == "openai":
        key = "openai_base_url"
        url = settings.get(key) or _url_of_the_login(launch, home, settings)
    else:
        key = f"model_providers.{provider}.base_url"
        url = inner(inner(settings, "model_providers"), provider).get("base_url")

    if not (url or (launch.upstream and provider == "openai")):
        launch.unrouted.append(f"Where Codex's provider {provider} is could not be told: set {key} in its config.toml.")
    elif address := launch.through_if_valid(OPENAI.name, url, f"Codex's {key}"):
        place = overrides[-1][0].stop if overrides else start  # those after a subcommand replace those before it
        as_a_table = f'model_providers={{"{provider}"={{base_url="{address}"}}}}'  # a key is split at every dot
        launch.command[place:place] = ["-c", as_a_table if "." in provider else f'{key}="{address}"']


def _url_of_the_login(launch: Launch, home: Path, settings: dict[str, Any]) -> str | None:
    """None for a login that the system's keyring may hold."""
    login = json_in(home / "auth.json")
    if launch.env.get("CODEX_API_KEY"):
        return OPENAI.url
    if login.get("tokens") and login.get("auth_mode") != "apikey":
        return CHATGPT_URL
    return OPENAI.url if login or settings.get("cli_auth_credentials_store", "file") == "file" else None


def _file(path: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        return tomllib.loads(path.read_text("utf-8-sig"))
    return {}


def _override(setting: str) -> dict[str, Any]:
    """A value that is no TOML counts as text."""
    key, _, text = setting.partition("=")
    value: Any = text.strip()
    with contextlib.suppress(ValueError):
        value = tomllib.loads(f"value = {text}")["value"]
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return dict(value)
