"""From a file to a `Config`: presets, `extends`, the checks that span keys, and the command line's overrides."""

import dataclasses
import functools
import itertools
import os
import re
import ssl
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml

from trimline.policy.kinds import AUTO, Group, Kind, ListOf, MapOf, upstream_url
from trimline.policy.reader import Fields, Problem, Reader, shown, suggestion
from trimline.policy.schema import Config, Policy, Upstream
from trimline.policy.teams import key_digest
from trimline.text.decoding import NotText, decode

_NAME = re.compile(r"\w[\w.-]{0,63}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_NOT_RESERVED = ("tight", "lossless")  # a file may have had a policy of such a name before there was a preset
_CUTS = {"summarize_beyond": "drop_beyond", "drop_beyond": "summarize_beyond"}


class ConfigError(ValueError):
    """Every problem of a configuration, one a line, each as FILE:LINE: CAUSE."""


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the file: {error.strerror}") from None


def load_config(path: str | os.PathLike[str] | None, *, secrets: bool = True) -> Config:
    return parse_config(b"" if path is None else read_file(path), str(path), secrets=secrets)


def policy_document(name: str, settings: Mapping[str, Any]) -> bytes:
    """A configuration whose default policy has these settings."""
    try:
        return yaml.safe_dump({"default_policy": name, "policies": {name: dict(settings)}}).encode()
    except yaml.YAMLError:
        raise ConfigError("a policy may hold only text, numbers, booleans, lists and dicts") from None


def policy_named(name: str, config: Config) -> Policy:
    if (found := _find_policy(name, config.policies)) not in config.policies:
        raise ConfigError(f'unknown preset or policy "{name}". {suggestion(name, config.policies)}')
    return config.policies[found]


def parse_config(
    data: bytes, source: str, *, preset: str | None = None, upstream: str | None = None, secrets: bool = True
) -> Config:
    """Without `secrets`, an unset variable in a key or a URL is passed over. Such a result must never serve."""
    try:
        text = decode(data)
    except NotText as error:
        raise ConfigError(f"{source}:{error.line}: {error}") from None
    reader = Reader(secrets)
    fields = reader.read_document(text, Group(Config))
    fields["policies"] = _resolve_policies(fields.get("policies") or Fields(), reader.problems)
    _check_references(fields, reader.problems)
    if reader.problems:
        raise ConfigError("\n".join(f"{source}:{line}: {cause}" for line, cause in sorted(set(reader.problems))))
    config: Config = _build(fields, Group(Config))
    for name, policy in config.policies.items():
        config.policies[name] = dataclasses.replace(policy, models=tuple(config.models.values()))
    if preset is not None:
        config = dataclasses.replace(config, default_policy=policy_named(preset, config).name)
    if upstream is not None:
        config = dataclasses.replace(config, upstream=_override(config.upstream, upstream))
    return config


@functools.cache
def _built_in() -> dict[str, Fields]:
    text = resources.files(__package__).joinpath("presets.yaml").read_text("utf-8")
    return dict(Reader().read_document(text, Group(Config))["policies"])


def presets() -> dict[str, Fields]:
    return {name: fields for name, fields in _built_in().items() if "/" not in name}


def _find_policy(name: str, policies: dict[str, Any]) -> str:
    return name.lower() if name not in policies and name.lower() in presets() else name


def _override(configured: Upstream, url: str) -> Upstream:
    try:
        url = upstream_url(url)
    except ValueError as error:
        raise ConfigError(f"--upstream: expected {error}") from None
    if urlsplit(url)[:2] == urlsplit(configured.url)[:2]:
        return dataclasses.replace(configured, url=url)
    return configured.without_secrets(url)


def overlaid(base: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in own.items():
        both_maps = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = overlaid(base[key], value) if both_maps else value
    return merged


def _resolve_policies(declared: Fields, problems: list[Problem]) -> dict[str, dict[str, Any]]:
    resolved: dict[str, dict[str, Any]] = dict(presets())
    for name in declared:
        _check_name(name, declared, problems)
        if name in presets() and name not in _NOT_RESERVED:
            cause = f'"{name}" is a preset\'s name. Choose another, and write "extends: {name}"'
            problems.append(Problem(declared.line_of(name), cause))
            continue
        preset, layers = _ancestry(name, declared, problems)
        base: dict[str, Any] = presets().get(preset) or {}
        resolved[name] = _stack(base, layers)
        fixed: dict[str, Any] = _built_in().get(f"{preset}/fixed") or {}
        if AUTO not in map(resolved[name].get, _CUTS):
            resolved[name] = _stack(overlaid(base, fixed), layers)
        elif fixed and (resolved[name].get("summary") or {}).get("model"):  # a recap is paid for by the token
            resolved[name] = _stack(overlaid(base, {"summary": fixed["summary"]}), layers)
        _check_policy(layers[-1], resolved[name], problems)
    return resolved


def _ancestry(name: str, declared: Fields, problems: list[Problem]) -> tuple[str, list[Fields]]:
    """The preset that a policy starts from, if any, and the file's policies from there down to it."""
    chain, layers = [name], [declared[name] or Fields(declared.line_of(name))]
    while parent := layers[0].get("extends"):
        parent, line = _find_policy(parent, declared), layers[0].line_of("extends")
        if parent in presets() and (parent not in declared or parent not in _NOT_RESERVED or parent in chain):
            return parent, layers
        if parent in chain:
            if parent == name:  # one that only leads into a circle is not at fault
                problems.append(Problem(line, f"extends goes in a circle: {' > '.join((*chain, parent))}"))
            break
        if parent not in declared:
            hint = suggestion(parent, [*presets(), *declared])
            problems.append(Problem(line, f'extends an unknown policy "{parent}". {hint}'))
            break
        chain.append(parent)
        layers.insert(0, declared[parent] or Fields())
    return "", layers


def _stack(base: dict[str, Any], layers: list[Fields]) -> dict[str, Any]:
    for own in layers:
        cleared: dict[str, Any] = {other: None for key, other in _CUTS.items() if own.get(key)}
        if (own.get("summary") or {}).get("cache_mark") is False:  # whoever turned that off wants no marks
            cleared["add_cache_marks"] = None
        base = overlaid(base | cleared, own)
    return base


def as_name(text: str) -> str:
    """The nearest name that a team or a policy may have."""
    return "-".join(_NAME.findall(text))[:64] or "unnamed"


def _check_name(name: str, parent: Fields, problems: list[Problem]) -> None:
    if not _NAME.fullmatch(name):
        problems.append(
            Problem(parent.line_of(name), f'the name "{shown(name)}" must be up to 64 letters, digits, _ . or -')
        )


def _check_policy(own: Fields, merged: dict[str, Any], problems: list[Problem]) -> None:
    if all(own.get(key) for key in _CUTS):
        problems.append(Problem(own.line_of("drop_beyond"), "set summarize_beyond or drop_beyond, not both"))
    for key, keep in itertools.product(_CUTS, merged.get("keep_last") or ()):
        limit = merged.get(key)
        if limit and keep.unit == limit.unit and keep.size > limit.size:
            line = own.line_of(key if key in own else "keep_last")
            problems.append(
                Problem(
                    line,
                    f"keep_last ({keep}{'' if 'keep_last' in own else ', inherited'}) is more than {key} ({limit})",
                )
            )
    summary = merged.get("summary") or {}
    if summary.get("model") and (summary.get("window") or 16_000) < 3 * (summary.get("max_tokens") or 600):
        problems.append(Problem(own.line_of("summary"), "summary.window must be at least three times max_tokens"))


def _check_references(fields: Fields, problems: list[Problem]) -> None:
    def check_policy_name(owner: Fields, key: str) -> None:
        if owner.get(key):
            name = owner[key] = _find_policy(owner[key], fields["policies"])
            if name not in fields["policies"]:
                problems.append(
                    Problem(owner.line_of(key), f'unknown policy "{name}". {suggestion(name, fields["policies"])}')
                )

    check_policy_name(fields, "default_policy")
    for key in ("upstream", "summary_upstream"):
        _check_upstream(fields.get(key), problems)
    teams = fields.get("teams") or Fields()
    owners: dict[bytes, str] = {}
    for name, team in teams.items():
        _check_name(name, teams, problems)
        if team is None:
            continue
        check_policy_name(team, "policy")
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
