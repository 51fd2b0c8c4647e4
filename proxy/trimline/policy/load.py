"""Turns the configuration's files into a `Config`, with the checks that span keys and the command line's overrides."""

import dataclasses
import os
import re
import ssl
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import yaml

from trimline.model_table import listing_of
from trimline.policy.catalog import Catalog, fault_in_name
from trimline.policy.files import ConfigError, PolicyFile, read_fields, read_files, read_policy_files
from trimline.policy.inheritance import canonical_name
from trimline.policy.kinds import Group, Kind, ListOf, MapOf, upstream_url
from trimline.policy.reader import Fields, Problem, Reader, shown, suggestion
from trimline.policy.schema import Config, Policy, Upstream, model_matches
from trimline.policy.teams import key_digest

__all__ = ["ConfigError", "load_config", "parse_config", "policy_document", "policy_named"]

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def load_config(path: str | os.PathLike[str] | None, *, secrets: bool = True) -> Config:
    files = read_files(path)
    return parse_config(files.main, str(path), files.policies, secrets=secrets)


def policy_document(name: str, settings: Mapping[str, Any]) -> bytes:
    """Return a configuration whose default policy has these settings."""
    try:
        return yaml.safe_dump({"default_policy": name, "policies": {name: dict(settings)}}).encode()
    except yaml.YAMLError:
        raise ConfigError("a policy may hold only text, numbers, booleans, lists and dicts") from None


def policy_named(name: str, config: Config) -> Policy:
    """Return that very policy, and never a stand-in. Raises ConfigError if it is unknown or was refused."""
    found = _known_name(name, config)
    if found in config.refused:
        raise ConfigError("\n".join(config.refused[found]))
    return config.policies[found]


def parse_config(
    data: bytes,
    source: str,
    policy_files: Sequence[PolicyFile] | None = None,
    *,
    preset: str | None = None,
    upstream: str | None = None,
    secrets: bool = True,
) -> Config:
    """Parse the main file at `source`, and read its policy files unless they are given. Raises ConfigError.

    `lossless` stands in for each policy in `Config.refused`.
    Without `secrets`, an unset variable in a key or a URL is passed over. Such a result must never serve.
    """
    if policy_files is None:
        policy_files = read_policy_files(data, source)
    reader = Reader(secrets)
    fields = read_fields(data, Group(Config), reader)
    catalog = Catalog(fields, source, policy_files)
    fields["policies"] = catalog.settings

    problems = [*reader.problems, *catalog.problems]
    _resolve_aliases(fields.get("models") or Fields(), problems)
    _check_teams(fields.get("teams") or Fields(), problems)
    for key in ("upstream", "summary_upstream"):
        _check_upstream(fields.get(key), problems)
    if problems:
        raise ConfigError("\n".join(f"{source}:{line}: {cause}" for line, cause in sorted(set(problems))))

    config: Config = _build(fields, Group(Config))
    config = dataclasses.replace(config, refused=dict(sorted(catalog.refused.items())))
    for name, policy in config.policies.items():
        config.policies[name] = dataclasses.replace(policy, models=tuple(config.models.values()))
    for name in config.refused.keys() & config.policies.keys():
        config.policies[name] = config.policies["lossless"]
    if preset is not None:
        config = dataclasses.replace(config, default_policy=_known_name(preset, config))
    if upstream is not None:
        config = dataclasses.replace(config, upstream=_override(config.upstream, upstream))
    return config


def _known_name(name: str, config: Config) -> str:
    found = canonical_name(name, config.policies)
    if found not in config.policies:
        raise ConfigError(f'unknown preset or policy "{name}". {suggestion(name, config.policies)}')
    return found


def _override(configured: Upstream, url: str) -> Upstream:
    try:
        url = upstream_url(url)
    except ValueError as error:
        raise ConfigError(f"--upstream: expected {error}") from None
    if urlsplit(url)[:2] == urlsplit(configured.url)[:2]:
        return dataclasses.replace(configured, url=url)
    return configured.without_secrets(url)


def _resolve_aliases(models: Fields, problems: list[Problem]) -> None:
    """Give each entry with `same_as` what the file says of that model, under the entry's own keys."""
    described = {pattern: entry for pattern, entry in models.items() if entry and not entry.get("same_as")}
    for name, entry in models.items():
        if not (entry and (target := entry.get("same_as"))):
            continue
        inherited = next((each for pattern, each in described.items() if model_matches(target, pattern)), None)
        if inherited:
            models[name] = inherited | entry
        elif not listing_of(target).maker:
            cause = f'same_as: "{target}" is not a known model. Check its name, or state its window and prices instead'
            problems.append(Problem(entry.line_of("same_as"), cause))


def _check_teams(teams: Fields, problems: list[Problem]) -> None:
    owners: dict[bytes, str] = {}
    for name, team in teams.items():
        if fault := fault_in_name(name):
            problems.append(Problem(teams.line_of(name), fault))
        if team is None:
            continue
        _check_upstream(team.get("upstream"), problems)
        if "keys" in team and not team["keys"] and team.complete:
            problems.append(Problem(team.line_of("keys"), "keys is empty. Remove it to open the team to any caller"))
        if (record := team.get("record")) is not None and record.complete and not record.get("path"):
            problems.append(Problem(record.line, "record needs a path"))
        for key in team.get("keys") or ():
            if (owner := owners.setdefault(key_digest(key), name)) != name:
                problems.append(Problem(team.line_of("keys"), f'teams "{owner}" and "{name}" share a key'))


def _check_upstream(upstream: Fields | None, problems: list[Problem]) -> None:
    if upstream is None:
        return
    if upstream.complete and not upstream.get("url"):
        problems.append(Problem(upstream.line, "an upstream needs a url"))
    headers = upstream.get("headers") or Fields()
    for name in headers:
        if not _HEADER_NAME.fullmatch(name) or headers[name] is None:
            problems.append(Problem(headers.line_of(name), f'"{shown(name)}" is not a header name with a value'))
    if path := upstream.get("ca_file"):
        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            problems.append(Problem(upstream.line_of("ca_file"), f"cannot load ca_file {path}: {error.strerror}"))


def _build(value: Any, kind: Kind, name: str | None = None) -> Any:
    if isinstance(kind, Group):
        settings = {
            key: _build(item, kind.settings[key].metadata["kind"])
            for key, item in (value or {}).items()
            if item is not None
        }
        return kind.cls(**settings) if name is None else kind.cls(name=name, **settings)
    if isinstance(kind, MapOf):
        named = isinstance(kind.value, Group)
        return {key: _build(item, kind.value, key) for key, item in value.items() if named or item is not None}
    if isinstance(kind, ListOf):
        return tuple(_build(item, kind.item) for item in value)
    return value
