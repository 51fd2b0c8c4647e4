"""Keeps the configuration up to date with its files.

The files' bytes are polled, since that works through a ConfigMap's symlink swap, an editor's rename and a network
file system alike.
"""

import asyncio
import contextlib
import hashlib
import os
import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from trimline.advice import config_warnings
from trimline.config.files import ConfigError, ConfigFiles, PolicyFile, read_files
from trimline.config.load import parse_config
from trimline.config.schema import Config, Policy, Recording, Team, Upstream
from trimline.server.auth import Authenticator
from trimline.telemetry.log import Log
from trimline.telemetry.metrics import Metrics

_POLL_SECONDS = 0.4
_MAX_RECORDED_BYTES = 4 * 2**30  # for `trimline run`. Each of an agent's requests holds its whole history.


class ConfigInForce(NamedTuple):
    config: Config
    authenticator: Authenticator
    version: str  # a hash of the files


class Snapshot(NamedTuple):
    """All that a worker needs to serve what the other workers serve."""

    files: ConfigFiles  # The main file among them is valid.
    good_files: tuple[PolicyFile, ...]  # the latest version without errors of each policy file
    last_good: dict[str, Policy]  # the latest version without errors of each policy


class _Parsed(NamedTuple):
    files: ConfigFiles  # as they are on disk
    good_files: tuple[PolicyFile, ...]
    config: Config  # of the main file and the good files
    errors: dict[str, list[str]]  # by policy


@dataclass(frozen=True)
class Source:
    """Where the configuration comes from: a file, and the options of the command line."""

    path: str | None = None
    preset: str | None = None
    upstream: str | None = None
    snapshot: Path | None = None  # a private file, from which a worker can restart while the real files are bad
    routes: tuple[tuple[str, str], ...] = ()  # `trimline run` replaces the file's teams with these names and URLs.
    record: str | None = None  # the file in which those teams' requests are recorded
    is_loopback: bool = False  # The server listens only on a loopback address.

    def parse(self, files: ConfigFiles) -> Config:
        config = parse_config(files.main, str(self.path), files.policies, preset=self.preset, upstream=self.upstream)
        if not self.routes:
            return config
        recording = Recording(path=self.record, max_size=_MAX_RECORDED_BYTES, names_team=False) if self.record else None
        teams = {
            name: Team(name, upstream=Upstream(url, ask_usage=config.upstream.ask_usage), record=recording)
            for name, url in self.routes
        }
        return replace(config, teams=teams, upstream=Upstream())

    def keep(self, snapshot: Snapshot) -> None:
        if self.snapshot:
            with contextlib.suppress(OSError):
                draft = self.snapshot.with_suffix(f".{os.getpid()}")
                draft.write_bytes(pickle.dumps(snapshot))
                draft.replace(self.snapshot)

    def restore(self) -> Snapshot:
        """Return what was last kept, or else the files as they are now."""
        if self.snapshot and self.snapshot.exists():
            kept: Snapshot = pickle.loads(self.snapshot.read_bytes())
            return kept
        return Snapshot(read_files(self.path), (), {})


class LiveConfig:
    def __init__(self, source: Source, log: Log, metrics: Metrics) -> None:
        self._source = source
        self._log = log
        self._metrics = metrics
        self._files, self._good_files, self._last_good = source.restore()
        self._refused: dict[str, list[str]] = {}
        self._adopt(self._parse(self._files))

    async def follow(self) -> None:
        """Poll the files for ever. A change is loaded once two polls agree, so that no half-written file is used."""
        settled = previous = (self._files, "")
        while self._source.path:
            await asyncio.sleep(_POLL_SECONDS)
            seen = await asyncio.to_thread(self._read)
            if seen == previous != settled:
                settled = seen
                await self._reload(*seen)
            previous = seen

    def _read(self) -> tuple[ConfigFiles, str]:
        """Return the files' contents, or the reason why they cannot be read."""
        try:
            return read_files(self._source.path), ""
        except ConfigError as error:
            return ConfigFiles(), str(error)

    async def _reload(self, files: ConfigFiles, problem: str) -> None:
        try:
            if problem:
                raise ConfigError(problem)
            parsed = await asyncio.to_thread(self._parse, files)
            if change := self._unsafe_change(parsed.config):
                raise ConfigError(f"{self._source.path}: {change}. If that is intended, restart Trimline")
            if errors := self._new_faults_of_the_main_file(parsed):
                raise ConfigError("\n".join(errors))
        except Exception as error:
            self._metrics.config_ok.set(0)
            self._metrics.reloads.labels("failed").inc()
            self._log.event("config_reload_failed", errors=str(error).splitlines())
            return
        warnings = config_warnings(parsed.config)
        self._adopt(parsed)
        self._metrics.reloads.labels("ok").inc()
        self._log.event("config_reloaded", config_version=self.current.version, warnings=warnings)

    def _parse(self, files: ConfigFiles) -> _Parsed:
        """Parse the files with each bad one in its last good version, so that a policy which extends it can change."""
        errors = self._source.parse(files).refused
        stand_ins = {file for file in self._good_files if file.name in errors and file not in files.policies}
        for file in sorted(stand_ins):  # Its new version may have been rejected only for its parent's fault.
            if file.name not in self._source.parse(files.replacing(stand_ins - {file})).refused:
                stand_ins.remove(file)

        usable = files.replacing(stand_ins)
        config = self._source.parse(usable)
        good_files = tuple([file for file in usable.policies if file.name not in config.refused])
        return _Parsed(files, good_files, config, config.refused | {file.name: errors[file.name] for file in stand_ins})

    def _new_faults_of_the_main_file(self, parsed: _Parsed) -> list[str]:
        """Return the errors of new policies that have no file. A misspelt name must not turn a team to `lossless`."""
        known = {*self.current.config.policies, *(file.name for file in parsed.files.policies)}
        new = [name for name in parsed.config.policies if name not in known]
        return [error for name in new for error in parsed.errors.get(name, ())]

    def _unsafe_change(self, config: Config) -> str:
        """Describe a valid change that would open the proxy or give callers mock answers, as a truncated file does."""
        current = self.current.config
        if config == self._source.parse(ConfigFiles()) != current:
            return "the file is empty, or sets nothing"
        if config.upstream is Config.upstream and current.upstream.url != "echo":
            return "the file no longer names an upstream"
        if current.admin_key and not config.admin_key:
            return "the file no longer has admin_key"
        return ""

    def _adopt(self, parsed: _Parsed) -> None:
        """Put the configuration in force. A rejected policy keeps its last good version, if it has had one."""
        files, self._good_files, config, errors = parsed
        self._last_good = {name: policy for name, policy in self._last_good.items() if name in config.policies}
        for name, policy in config.policies.items():
            if name not in config.refused:
                self._last_good[name] = policy
            elif name in self._last_good:
                config.policies[name] = replace(self._last_good[name], models=policy.models)

        contents = [files.main, *(file.name.encode() + file.data for file in files.policies)]
        version = hashlib.sha256(b"\0".join(contents)).hexdigest()[:12]
        self.current = ConfigInForce(config, Authenticator(config, is_loopback=self._source.is_loopback), version)
        self._source.keep(Snapshot(files, self._good_files, self._last_good))
        self._report_refused(errors, config)

    def _report_refused(self, refused: dict[str, list[str]], config: Config) -> None:
        self._metrics.config_ok.set(not refused)
        for name in self._refused.keys() | refused.keys():
            self._metrics.policy_refused.labels(name).set(name in refused)
        for name, errors in refused.items():
            if errors != self._refused.get(name):
                self._log.event("policy_refused", policy=name, errors=errors, using=self._stand_in_for(name, config))
        self._refused = refused

    def _stand_in_for(self, name: str, config: Config) -> str | None:
        if name in self._last_good:
            return "last_good_version"
        return "lossless" if name in config.policies else None
