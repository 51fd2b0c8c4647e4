"""Writes advice as YAML that can be merged into a configuration. The console, replay and trial all use this."""

from typing import Any, NamedTuple

import yaml

from trimline.config.describe import plain
from trimline.config.policies import Settings
from trimline.config.reader import VARIABLE
from trimline.config.schema import Config, Policy, ToolRule

_UNSET = {"rollout": "100%"}  # Any other key is cleared with null.


class Traffic(NamedTuple):
    """The requests that get one policy: a team's, or those that match one pattern of its `by_model`."""

    team: str | None = None
    pattern: str | None = None
    policy: str = ""  # the name of the policy that the configuration gives these requests

    def __str__(self) -> str:
        if self.pattern:
            return f"{self.team} ({self.pattern})"
        return self.team or ""

    def settings(self, policy: str | Settings) -> Settings:
        """Return the configuration that chooses this policy for these requests."""
        if not self.team:
            return {"default_policy": policy}
        choice = {"by_model": {self.pattern: policy}} if self.pattern else {"policy": policy}
        return {"teams": {self.team: choice}}


def traffic_under(team: str | None, policy: str, config: Config) -> Traffic | None:
    """Return those of a team's requests that get the named policy, or else one that extends it. There may be none."""
    found = config.teams.get(team or "")
    if team and not found:
        return None
    choices = [(None, config.policy_name(found)), *(found.by_model.items() if found else ())]
    lineages = {Traffic(team, pattern, name): _lineage(name, config) for pattern, name in choices}
    heirs = [traffic for traffic, names in lineages.items() if policy in names]
    return min(heirs, key=lambda traffic: lineages[traffic].index(policy), default=None)


def _lineage(name: str, config: Config) -> list[str]:
    """Return a policy's name, and those of all that it extends."""
    names = []
    policy = config.policies.get(name)
    while policy and policy.name not in names:
        names.append(policy.name)
        policy = config.policies.get(policy.extends or "")
    return names


def as_written(base: Policy, wanted: Policy) -> str | Settings:
    """Return what to write in place of `base` in order to get `wanted`: a policy's name, or an inline policy."""
    settings = _settings_of(base)
    changes = _differences(settings, _settings_of(wanted))
    if not base.is_inline:
        return {"extends": base.name} | changes if changes else base.name

    own: Settings = {"extends": base.extends} if base.extends else {}
    for key, inner_keys in base.own_keys.items():
        if inner_keys:
            own[key] = {inner: settings.get(key, {}).get(inner) for inner in inner_keys} | changes.pop(key, {})
        else:
            own[key] = settings.get(key, _UNSET.get(key))
    return own | changes


def _settings_of(policy: Policy) -> Settings:
    """Return a policy's settings, in which each rule has only the keys that it sets."""
    settings: Settings = plain(policy)
    if policy.tool_results:
        settings["tool_results"] = [_differences(plain(ToolRule()), rule) for rule in settings["tool_results"]]
    return settings


def _differences(old: Settings, new: Settings) -> Settings:
    changes: Settings = {}
    for key in new | old:
        if old.get(key) == new.get(key):
            continue
        if isinstance(old.get(key) or new.get(key), dict):
            changes[key] = _differences(old.get(key, {}), new.get(key, {}))
        else:
            changes[key] = new.get(key, _UNSET.get(key))
    return changes


class _Dumper(yaml.SafeDumper):
    """Writes a list of plain values on one line, as the docs do."""

    def represent_sequence(self, tag: str, sequence: Any, flow_style: bool | None = None) -> yaml.SequenceNode:
        return super().represent_sequence(tag, sequence, not any(isinstance(each, dict) for each in sequence))


def advice_as_yaml(settings: Settings, config: Config) -> str:
    """Return the text of some traffic's new policies. A `by_model` is written whole, to replace the old one."""
    for name, own in settings.get("teams", {}).items():
        if "by_model" in own:
            old = {pattern: config.policies[policy] for pattern, policy in config.teams[name].by_model.items()}
            own["by_model"] = {pattern: as_written(policy, policy) for pattern, policy in old.items()} | own["by_model"]
    return as_yaml(settings)


def as_yaml(settings: Settings) -> str:
    """Return the text of some settings. Whatever looks like a variable is escaped."""
    return VARIABLE.sub(r"$\g<0>", yaml.dump(settings, Dumper=_Dumper, sort_keys=False, allow_unicode=True))
