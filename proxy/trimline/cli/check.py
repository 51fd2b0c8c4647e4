"""`trimline check`."""

import argparse
import json
from collections.abc import Sequence
from typing import Any

import yaml

from trimline.advice import config_warnings
from trimline.cli.terminal import Failure, say
from trimline.policy.describe import json_schema, plain, public_url
from trimline.policy.load import ConfigError, load_config
from trimline.policy.schema import Config, Policy, Upstream
from trimline.pricing.models import Model, cache_in_words, model_from, model_named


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
    _show_policy("callers of no team", config.policy_of(None), config.upstream)
    for name, team in config.teams.items():
        upstream = config.upstream_of(team)
        _show_policy(f"team {name}", config.policy_of(team), upstream)
        for pattern, policy in team.by_model.items():
            _show_policy(f"team {name}, model {pattern}", config.policies[policy], upstream)
    _show_models(config, options.model)
    warnings = config_warnings(config)
    for warning in warnings:
        say(f"warning: {warning}")
    say(f"The file is valid, with {len(warnings)} warning{'' if len(warnings) == 1 else 's'}.")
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
    writers = [policy.summary.model for policy in config.policies.values() if policy.summary.model]
    known = {name: model_from(name, entry) for name, entry in config.models.items()}
    known |= {name: model_named(name, tuple(config.models.values())) for name in (*writers, *asked)}
    for name, model in known.items():
        _show(f"model {name}", _facts(model), flow=False)


def _facts(model: Model) -> dict[str, Any]:
    names = ("input", "cache_read", "cache_write", "output")
    prices = {name: float(f"{rate * 1e6:.4g}") for name, rate in zip(names, model.rates or (), strict=False)}
    unmarked = ". A request with no cache_control mark has none" if model.needs_marks else ""
    cap = {"longest prompt": model.limits.most_prompt} if model.limits.most_prompt else {}
    alias = {"same_as": model.same_as} if model.same_as else {}
    return {
        **alias,
        "window": model.window or "unknown",
        **cap,
        "dollars per million tokens": prices or "unknown",
        "cache": model.pricing.cache,
        "meaning": cache_in_words(model, model.pricing) + unmarked,
        "source": f"{model.source}, from {model.like}" if model.like else model.source,
    }
