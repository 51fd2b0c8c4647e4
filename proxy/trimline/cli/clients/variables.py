"""The variables from which SDKs take a base URL. Each that is set gets a route of its own."""

import contextlib
import os
import re
from pathlib import Path

from trimline.cli.clients.launch import Launch
from trimline.cli.terminal import Failure
from trimline.wire.addresses import PROVIDERS, Provider
from trimline.wire.dialects import MESSAGES

_NEVER_LOADED = (".example", ".sample", ".template", ".dist")


def route(launch: Launch) -> None:
    for provider in PROVIDERS:
        if provider.variable not in launch.left_alone:
            _route_usual(launch, provider)
        for variable in filter(launch.env.get, provider.preferred):
            url = launch.env[variable].rstrip("/").removesuffix(MESSAGES.route)  # LiteLLM takes it with or without
            if address := launch.through_if_valid(provider.name, url, variable):
                launch.env[variable] = address + provider.ending
    exempt = ",".join(filter(None, [launch.env.get("no_proxy") or launch.env.get("NO_PROXY"), "127.0.0.1"]))
    launch.env |= {"NO_PROXY": exempt, "no_proxy": exempt}


def _route_usual(launch: Launch, provider: Provider) -> None:
    url = launch.env.get(provider.variable)
    if not (url or launch.upstream) and (rival := _would_be_overruled(launch, provider)):
        launch.unrouted.append(f"{provider.variable} was left unset, or it would overrule {rival}: export it yourself.")
        return
    try:
        launch.env[provider.variable] = launch.through(provider.name, url or provider.url) + provider.ending
    except ValueError as error:
        raise Failure(f"{provider.variable}: expected {error}") from None


def _would_be_overruled(launch: Launch, provider: Provider) -> str:
    """A setting that counts only while the usual variable is not set, if there is one."""
    if launch.env.get(provider.fallback):
        return provider.fallback
    names = "|".join(filter(None, (provider.variable, provider.fallback)))
    setting = re.compile(rf"(?m)^\s*(?:export +)?(?:{names}) *= *\S")
    for path in _env_files():
        with contextlib.suppress(OSError):
            if setting.search(path.read_text("utf-8-sig", "replace")):
                return f"the URL in {path}"
    return ""


def _env_files() -> list[Path]:
    """Those that an app may load, as a rule without replacing what is already set."""
    found = [path for folder in (Path.cwd(), *Path.cwd().parents) for path in folder.glob(".env*")]
    return [path for path in found if path.suffix not in _NEVER_LOADED and os.path.isfile(path)]
