"""`trimline check`: validates a configuration, and prints each team's resolved policy and the models as YAML."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

import yaml

from trimline.advice import config_warnings
from trimline.cli.terminal import Failure, say
from trimline.config.describe import json_schema, plain, public_url
from trimline.config.load import ConfigError, load_config
from trimline.config.schema import Config, Policy, Upstream
from trimline.pricing.models import Model, cache_in_words, model_from, model_named
from trimline.text.display import counted


def run(options: argparse.Namespace) -> int:
    if options.schema:
        print(json.dumps(json_schema(), indent=2))
        return 0
    if options.config is None:
        if not options.model:
            raise Failure("Name the file to check, or pass --model or --schema.")
        _show_models(load_config(None), options.model)
        return 0
    config = load_config(options.config)
    if config.refused:
        raise ConfigError("\n".join(error for errors in config.refused.values() for error in errors))
    _show_policy("callers without a team", config.policy_of(None), config.upstream)
    for name, team in config.teams.items():
        upstream = config.upstream_of(team)
        _show_policy(f"team {name}", config.policy_of(team), upstream)
        for pattern, policy in team.by_model.items():
            _show_policy(f"team {name}, model {pattern}", config.policies[policy], upstream)
        if team.record:
            place = team.record.path or f"the store for {team.record.keep / 3600:g} hours"
            say(f"# Team {name} records its requests into {place}, up to {team.record.max_size:,} bytes.\n")
    _show_models(config, options.model)
    warnings = config_warnings(config)
    for warning in warnings:
        say(f"warning: {warning}")
    say(f"The file is valid, with {counted(len(warnings), 'warning')}.")
    return 0


def _show_policy(title: str, policy: Policy, upstream: Upstream) -> None:
    settings = plain(policy)
    if not policy.summarizes:
        del settings["summary"]
    elif not policy.summary.model:
        del settings["summary"]["window"], settings["summary"]["timeout"]
    resolved = {"upstream": public_url(upstream), "policy": policy.name, **settings}
    is_nested = any(isinstance(each, dict | list) for each in resolved.values())
    _show(title, resolved, flow=None if is_nested else False)


def _show(title: str, facts: dict[str, Any], *, flow: bool | None = None) -> None:
    say(yaml.safe_dump({title: facts}, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=100))


def _show_models(config: Config, asked: Sequence[str]) -> None:
    """Show the models that the file describes, those that write summaries, and those that were asked for."""
    writers = [policy.summary.model for policy in config.policies.values() if policy.summary.model]
    known = {name: model_from(name, entry) for name, entry in config.models.items()}
    known |= {name: model_named(name, tuple(config.models.values())) for name in (*writers, *asked)}
    for name, model in known.items():
        _show(f"model {name}", _describe_model(model), flow=False)


def _describe_model(model: Model) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    if model.same_as:
        facts["same_as"] = model.same_as
    facts["window"] = model.window or "unknown"
    if model.limits.max_prompt:
        facts["longest prompt"] = model.limits.max_prompt
    rates = zip(("input", "cache_read", "cache_write", "output"), model.rates or (), strict=False)
    facts["dollars per million tokens"] = {name: float(f"{rate * 1e6:.4g}") for name, rate in rates} or "unknown"
    facts["cache"] = model.pricing.cache
    facts["meaning"] = f"The model has {cache_in_words(model, model.pricing)}."
    if model.needs_breakpoints:
        facts["meaning"] += " It caches nothing for a request that has no cache_control breakpoint."
    facts["source"] = f"{model.source}, from {model.like}" if model.like else model.source
    return facts
