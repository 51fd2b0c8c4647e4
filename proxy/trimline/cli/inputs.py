"""What `explain` and `replay` both take: files, and policies by name or by team."""

import io
import sys
from collections.abc import Sequence

from trimline.cli.terminal import Failure
from trimline.policy.load import load_config, policy_named
from trimline.policy.reader import suggestion
from trimline.policy.schema import Policy


def open_input(name: str) -> io.BufferedReader:
    if name == "-" and sys.stdin.isatty():
        raise Failure("Name a file, or pipe one in.")
    try:
        return open(sys.stdin.fileno() if name == "-" else name, "rb", closefd=name != "-")
    except OSError as error:
        raise Failure(f"{name}: cannot read the file: {error.strerror}") from None


def chosen_policies(path: str | None, names: Sequence[str], teams: Sequence[str]) -> list[Policy]:
    """The default policy if none is named. Nothing is sent anywhere, so the file's secrets need not be set."""
    config = load_config(path, secrets=False)
    policies = [policy_named(name, config) for name in names]
    for name in teams:
        if name not in config.teams:
            raise Failure(f'unknown team "{name}". {suggestion(name, config.teams)}')
        policies.append(config.policy_of(config.teams[name]))
    return list({policy.name: policy for policy in policies or [config.policy_of(None)]}.values())
