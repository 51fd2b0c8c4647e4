"""OpenCode prefers a provider's `baseURL` in its settings to the variables, and inline settings to its files."""

import json
import re
import subprocess

from trimline.cli.clients.launch import Launch, json_in
from trimline.wire.dialects.parts import inner

_INLINE = "OPENCODE_CONFIG_CONTENT"
_TIMEOUT = 30  # seconds


def route(launch: Launch, start: int) -> None:
    """Its arguments begin at `start`. It is asked for its settings, which may come from many places."""
    inline = json_in(launch.env.get(_INLINE) or "{}")
    settings = json_in(_output_of([*launch.command[:start], "debug", "config"], launch.env))
    if not settings or (not inline and launch.env.get(_INLINE, "").strip("{} \n")):
        launch.unrouted.append("OpenCode's settings could not be read, so any baseURL in them was left alone.")
        return

    providers = inner(inline, "provider")
    for name in inner(settings, "provider"):
        url = inner(inner(settings["provider"], name), "options").get("baseURL")
        if url and (address := launch.through_if_valid(re.sub(r"[^\w-]", "-", name), url, f"OpenCode's {name}")):
            own = inner(providers, name)
            providers[name] = own | {"options": inner(own, "options") | {"baseURL": address}}
            launch.env[_INLINE] = json.dumps(inline | {"provider": providers})
    launch.unrouted.append("Of OpenCode's providers, anthropic, openai and those with a baseURL are routed: set one.")


def _output_of(command: list[str], env: dict[str, str]) -> str:
    try:
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")
