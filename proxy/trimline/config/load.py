"""Turns the configuration's files into a `Config`, with the checks that span keys and the command line's overrides."""

import dataclasses
import hashlib
import os
import re
import ssl
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import yaml

from trimline.config.files import ConfigError, PolicyFile, read_files
from trimline.config.kinds import Group, Kind, ListOf, MapOf, upstream_url
from trimline.config.policies import Catalog, canonical_name, fault_in_name
from trimline.config.reader import Fields, Problem, Reader, shown, suggestion
from trimline.config.schema import Config, Policy, Upstream, model_matches
from trimline.model_table import listing_of

__all__ = ["ConfigError", "load_config", "parse_config", "policy_document", "policy_named", "upstream_option"]

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_NOT_A_PATH = re.compile(r"\d+ ?(?:[smhdw]|hours?|days?)|true|false|yes|no|on|off", re.IGNORECASE)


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
    """Return that very policy, and never a stand-in. Raises ConfigError if it is unknown or has errors."""
    found = _known_name(name, config)
    if found in config.refused:
        raise ConfigError("\n".join(config.refused[found]))
    return config.policies[found]


def parse_config(
    data: bytes,
    source: str,
    policy_files: Sequence[PolicyFile] = (),
    *,
    preset: str | None = None,
    upstream: str | None = None,
    secrets: bool = True,
) -> Config:
    """Parse the main file at `source`, with the files of its `policies_dir`. Raises ConfigError.

    `lossless` stands in for each policy in `Config.refused`.
    Without `secrets`, an unset variable in a key or a URL is passed over. Such a result must never serve.
    """
    reader = Reader(secrets)
    fields = reader.read_document(data, Group(Config))
    catalog = Catalog(fields, source, policy_files)
    fields["policies"] = catalog.settings

    problems = [*reader.problems, *catalog.problems]
    problems += _resolve_aliases(fields.get("models") or Fields())
    problems += _team_problems(fields.get("teams") or Fields())
    for key in ("upstream", "summary_upstream"):
        problems += _upstream_problems(fields.get(key))
    if problems:
        raise ConfigError("\n".join(f"{source}:{line}: {cause}" for line, cause in sorted(set(problems))))

    config: Config = _build(fields, Group(Config))
    config.refused.update(sorted(catalog.refused.items()))
    for name, policy in config.policies.items():
        config.policies[name] = dataclasses.replace(
            policy, models=tuple(config.models.values()), own_keys=catalog.keys_of(name)
        )
    for name in config.refused.keys() & config.policies.keys():
        config.policies[name] = config.policies["lossless"]
    if preset is not None:
        config = dataclasses.replace(config, default_policy=_known_name(preset, config))
    if upstream is not None:
        config = dataclasses.replace(config, upstream=_override(config.upstream, upstream_option(upstream)))
    return config


def _known_name(name: str, config: Config) -> str:
    found = canonical_name(name, config.policies)
    if found not in config.policies:
        raise ConfigError(f'unknown preset or policy "{name}". {suggestion(name, config.policies)}')
    return found


def upstream_option(url: str) -> str:
    """Return the checked value of `--upstream`. Raises ConfigError."""
    try:
        return upstream_url(url)
    except ValueError as error:
        raise ConfigError(f"--upstream: expected {error}") from None


def _override(configured: Upstream, url: str) -> Upstream:
    """Return the upstream at the URL of `--upstream`. It keeps its key and headers only on the same host."""
    if urlsplit(url)[:2] == urlsplit(configured.url)[:2]:
        return dataclasses.replace(configured, url=url)
    return configured.without_secrets(url)


def _resolve_aliases(models: Fields) -> Iterator[Problem]:
    """Give each entry with `same_as` what the file says of that model, under the entry's own keys.

    Yield a problem for each model that is unknown.
    """
    described = {pattern: entry for pattern, entry in models.items() if entry and not entry.get("same_as")}
    for name, entry in models.items():
        target = entry and entry.get("same_as")
        if not target:
            continue
        matching = [each for pattern, each in described.items() if model_matches(target, pattern)]
        if matching:
            models[name] = matching[0] | entry
        elif not listing_of(target).maker:
            cause = f'same_as: "{target}" is not a known model. Check its name, or state its window and prices instead'
            yield Problem(entry.line_of("same_as"), cause)


def _team_problems(teams: Fields) -> Iterator[Problem]:
    owners: dict[bytes, str] = {}
    for name, team in teams.items():
        if fault := fault_in_name(name):
            yield Problem(teams.line_of(name), fault)
        if team is None:
            continue
        yield from _upstream_problems(team.get("upstream"))
        if "keys" in team and not team["keys"] and team.complete:
            yield Problem(team.line_of("keys"), "keys is empty. Remove it to open the team to any caller")
        yield from _record_problems(team.get("record"))
        for key in team.get("keys") or ():
            owner = owners.setdefault(key_digest(key), name)
            if owner != name:
                yield Problem(team.line_of("keys"), f'teams "{owner}" and "{name}" share a key')


def _record_problems(record: Fields | None) -> Iterator[Problem]:
    if record is None or not record.complete:
        return
    if not (record.get("keep") or record.get("path")):
        yield Problem(record.line, "record needs a path, or keep (as in keep: 7d) to record into the store")
    if _NOT_A_PATH.fullmatch(record.get("path") or ""):
        yield Problem(record.line, f'record would write a file named "{record["path"]}". Write record: {{keep: 7d}}')
    for key in ("path", "rotate"):
        if record.get("keep") and record.get(key):
            yield Problem(record.line_of(key), f"{key} is for a file, and keep is for the store. Remove one of them")


def _upstream_problems(upstream: Fields | None) -> Iterator[Problem]:
    if upstream is None:
        return
    if upstream.complete and not upstream.get("url"):
        yield Problem(upstream.line, "an upstream needs a url")
    headers = upstream.get("headers") or Fields()
    for name in headers:
        if not _HEADER_NAME.fullmatch(name) or headers[name] is None:
            yield Problem(headers.line_of(name), f'"{shown(name)}" is not a header name with a value')
    if path := upstream.get("ca_file"):
        try:
            ssl.create_default_context(cafile=path)
        except OSError as error:
            yield Problem(upstream.line_of("ca_file"), f"cannot load ca_file {path}: {error.strerror}")


def _build(value: Any, kind: Kind, name: str | None = None) -> Any:
    """Turn parsed values into the schema's dataclasses. A group in a map gets its key as its `name`."""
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


def key_digest(configured: str) -> bytes:
    """Return the SHA-256 digest of a team key, which the file holds either as it is or as `sha256:HEX`."""
    if configured.lower().startswith("sha256:"):
        return bytes.fromhex(configured[7:])
    return hashlib.sha256(configured.encode()).digest()
