"""A command about to be run, and the routes that the proxy must serve for it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trimline.policy.kinds import upstream_url


@dataclass
class Launch:
    command: list[str]
    env: dict[str, str]
    port: int
    folder: Path  # private, and there for as long as the command runs
    upstream: str | None  # takes the place of every other
    routes: dict[str, str] = field(default_factory=dict)  # the upstream of each, by its name
    unrouted: list[str] = field(default_factory=list)  # what could not be routed, and what to do about it
    left_alone: set[str] = field(default_factory=set)  # variables that must not point at the proxy

    def through(self, name: str, url: object) -> str:
        """The proxy's address for a client that would have called `url`. Raises ValueError for a wrong one."""
        upstream, own, number = self.upstream or upstream_url(str(url)), name, 1
        while self.routes.setdefault(own, upstream) != upstream:
            number += 1
            own = f"{name}-{number}"
        return f"http://127.0.0.1:{self.port}/t/{own}"

    def through_if_valid(self, name: str, url: object, source: str) -> str | None:
        """The client is left to deal with a wrong one. `source` says where it stands."""
        try:
            return self.through(name, url)
        except ValueError as error:
            self.unrouted.append(f"The URL in {source} was left alone: Trimline needs {error}.")
            return None

    def options(self, start: int, *names: str) -> list[tuple[slice, str]]:
        """Each use of an option among the arguments from `start` on: where it stands, and its value."""
        found = []
        for place in range(start, len(self.command)):
            word = self.command[place]
            name, joined, value = word.partition("=")
            if word == "--":
                break
            if word in names and place + 1 < len(self.command):
                found.append((slice(place, place + 2), self.command[place + 1]))
            elif joined and name in names:
                found.append((slice(place, place + 1), value))
        return found


def json_in(source: Path | str) -> dict[str, Any]:
    """Of a file or a text. Empty if it cannot be read, which its own client will report."""
    try:
        value = json.loads(source.read_bytes() if isinstance(source, Path) else source)
    except (OSError, ValueError):
        return {}
    return value if isinstance(value, dict) else {}
