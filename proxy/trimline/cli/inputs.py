"""Checks the arguments that several subcommands share: files, an upstream's URL, teams and policies."""

import io
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from trimline.cli.terminal import Failure, failing_with
from trimline.config.load import policy_named
from trimline.config.reader import suggestion
from trimline.config.schema import Config, Policy, Team

_LOG = re.compile(r"\.(jsonl|ndjson|json|har|csv|tsv)(\.[0-9]+)?(\.gz)?$", re.IGNORECASE)


def open_input(name: str) -> io.BufferedReader:
    """Open a file, or standard input for "-"."""
    if name == "-" and sys.stdin.isatty():
        raise Failure("Name a file, or pipe one to standard input.")
    with failing_with(f"{name}: cannot read the file"):
        return open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-")


def files_in(name: str) -> list[str]:
    """Return the file itself, or the logs at any depth of a folder."""
    if not Path(name).is_dir():
        return [name]
    found = sorted(str(path) for path in Path(name).rglob("*") if _LOG.search(path.name) and path.is_file())
    if not found:
        raise Failure(f"{name}: the folder holds no .jsonl, .ndjson, .json, .har, .csv or .tsv file")
    return found


def team_named(name: str, config: Config) -> Team:
    if name not in config.teams:
        raise Failure(f'unknown team "{name}". {suggestion(name, config.teams)}')
    return config.teams[name]


def policies_in(config: Config, names: Sequence[str], teams: Sequence[str] = ()) -> list[Policy]:
    """Return the policies named and all those of the teams named, or else the default policy."""
    of_teams = [name for team in teams for name in config.policy_names(team_named(team, config))]
    chosen = [*names, *of_teams] or [config.default_policy]
    policies = [policy_named(name, config) for name in chosen]
    return list({policy.name: policy for policy in policies}.values())
