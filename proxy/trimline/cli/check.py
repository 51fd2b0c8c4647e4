"""`trimline check`."""

import argparse
import json

import yaml

from trimline.cli.terminal import Failure, say
from trimline.policy.advice import config_warnings
from trimline.policy.describe import json_schema, plain, public_url
from trimline.policy.load import load_config


def run(options: argparse.Namespace) -> int:
    if options.schema:
        print(json.dumps(json_schema(), indent=2))
        return 0
    if options.config is None:
        raise Failure("Name the file to check, or pass --schema.")
    config = load_config(options.config)
    for title, team in [("callers of no team", None), *((f"team {name}", team) for name, team in config.teams.items())]:
        policy = config.policy_of(team)
        settings = plain(policy)
        if not policy.summarize_beyond:
            del settings["summary"]
        elif not policy.summary.model:
            settings["summary"] = {k: v for k, v in settings["summary"].items() if k not in ("window", "timeout")}
        resolved = {"upstream": public_url(config.upstream_of(team)), "policy": policy.name, **settings}
        say(yaml.safe_dump({title: resolved}, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100))
    warnings = config_warnings(config)
    for warning in warnings:
        say(f"warning: {warning}")
    say(f"The file is valid, with {len(warnings)} warning{'' if len(warnings) == 1 else 's'}.")
    return 0
