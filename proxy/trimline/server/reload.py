"""The configuration in force, which follows its file.

The file's bytes are polled, since that works through a ConfigMap's symlink swap, an editor's rename and a network
file system alike.
"""

import asyncio
import contextlib
import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

from trimline.advice import config_warnings
from trimline.policy.load import ConfigError, parse_config, read_file
from trimline.policy.schema import Config, Recording, Team, Upstream
from trimline.policy.teams import Directory
from trimline.server.watch.log import Log
from trimline.server.watch.metrics import Metrics

_INTERVAL = 0.4
_RECORDED = 4 * 2**30  # bytes at most. Each of an agent's requests holds its whole history


@dataclass(frozen=True)
class Source:
    path: str | None = None
    preset: str | None = None
    upstream: str | None = None
    last_good: Path | None = None  # a copy, so that a worker which restarts while the file is bad can still serve
    routes: tuple[tuple[str, str], ...] = ()  # names and URLs, which replace the file's teams and upstream
    record: str | None = None  # the file to which their requests are added

    def read(self) -> bytes:
        return b"" if self.path is None else read_file(self.path)

    def parse(self, data: bytes) -> Config:
        config = parse_config(data, str(self.path), preset=self.preset, upstream=self.upstream)
        if not self.routes:
            return config
        recording = Recording(self.record, _RECORDED, names_team=False) if self.record else None
        teams = {
            name: Team(name, upstream=Upstream(url, ask_usage=config.upstream.ask_usage), record=recording)
            for name, url in self.routes
        }
        return replace(config, teams=teams, upstream=Upstream())

    def keep(self, data: bytes) -> None:
        if self.last_good:
            with contextlib.suppress(OSError):
                draft = self.last_good.with_suffix(f".{os.getpid()}")
                draft.write_bytes(data)
                draft.replace(self.last_good)


class LiveConfig:
    def __init__(self, source: Source, log: Log, metrics: Metrics) -> None:
        self._source, self._log, self._metrics = source, log, metrics
        kept = source.last_good
        self._data = kept.read_bytes() if kept and kept.exists() else source.read()
        self._adopt(source.parse(self._data), self._data)

    async def follow(self) -> None:
        """A change is acted on once two polls agree, so that a file is not read while it is being written."""
        settled = previous = (self._data, "")
        while self._source.path:
            await asyncio.sleep(_INTERVAL)
            seen = await asyncio.to_thread(self._look)
            if seen == previous != settled:
                settled = seen
                await self._reload(*seen)
            previous = seen

    def _look(self) -> tuple[bytes, str]:
        """The bytes, or why there are none."""
        try:
            return self._source.read(), ""
        except ConfigError as error:
            return b"", str(error)

    async def _reload(self, data: bytes, problem: str) -> None:
        try:
            if problem:
                raise ConfigError(problem)
            config = await asyncio.to_thread(self._source.parse, data)
            if loss := self._loss(config):
                raise ConfigError(f"{self._source.path}: {loss}. If that is meant, restart Trimline")
        except Exception as error:
            self._metrics.config_ok.set(0)
            self._metrics.reloads.labels("failed").inc()
            self._log.event("config_reload_failed", errors=str(error).splitlines())
            return
        self._adopt(config, data)
        self._source.keep(data)
        self._metrics.reloads.labels("ok").inc()
        self._log.event("config_reloaded", config_version=self.version, warnings=config_warnings(config))

    def _loss(self, config: Config) -> str:
        """A file that is empty or half written is valid, but would open the proxy or give callers made-up answers."""
        current = self.current[0]
        if config == self._source.parse(b"") != current:
            return "the file is empty, or sets nothing"
        if config.upstream is Config.upstream and current.upstream.url != "echo":
            return "the file no longer names an upstream"
        return "the file no longer has admin_key" if current.admin_key and not config.admin_key else ""

    def _adopt(self, config: Config, data: bytes) -> None:
        self.version = hashlib.sha256(data).hexdigest()[:12]
        self.current = (config, Directory(config))
        self._metrics.config_ok.set(1)
