"""Reads the configuration's files from disk: the main one, and one for each policy in `policies_dir`."""

import functools
import os
import unicodedata
from pathlib import Path
from typing import NamedTuple

from trimline.config.kinds import Group
from trimline.config.reader import Reader
from trimline.config.schema import Config

_SUFFIXES = (".yaml", ".yml")


class ConfigError(ValueError):
    """Every problem of a configuration, one a line, each as FILE:LINE: CAUSE."""


class PolicyFile(NamedTuple):
    path: str
    data: bytes = b""
    error: str = ""  # why it could not be read

    @property
    def name(self) -> str:
        """The name of the policy in it. macOS spells Korean file names as separate letters."""
        return unicodedata.normalize("NFC", Path(self.path).stem)


class ConfigFiles(NamedTuple):
    """The contents of all the files at one moment."""

    main: bytes = b""
    policies: tuple[PolicyFile, ...] = ()

    def replacing(self, versions: set[PolicyFile]) -> "ConfigFiles":
        """Return these files with other versions of some policies."""
        names = {file.name for file in versions}
        others = [file for file in self.policies if file.name not in names]
        return ConfigFiles(self.main, tuple(sorted([*others, *versions])))


def read_files(path: str | os.PathLike[str] | None) -> ConfigFiles:
    """Read the main file and the policy files that it points to. Raises ConfigError if the main one is unreadable."""
    if path is None:
        return ConfigFiles()
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the file: {error.strerror}") from None
    return ConfigFiles(data, _read_policy_files(data, str(path)))


def _read_policy_files(main: bytes, source: str) -> tuple[PolicyFile, ...]:
    """Read the `policies_dir` of the main file at `source`. Hidden files belong to editors and to Kubernetes."""
    name, line = _policies_dir_in(main)
    if name is None:
        return ()
    folder = Path(source).parent / name
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise ConfigError(f"{source}:{line}: policies_dir: cannot read {folder}: {error.strerror}") from None
    paths = [path for path in paths if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")]
    return tuple([_read_policy_file(path) for path in paths if path != Path(source)])


@functools.lru_cache(maxsize=16)
def _policies_dir_in(main: bytes) -> tuple[str | None, int]:
    """Return the setting and its line. The file is polled, so it is parsed only when it has changed."""
    fields = Reader().read_document(main, Group(Config))
    return fields.get("policies_dir"), fields.line_of("policies_dir")


def _read_policy_file(path: Path) -> PolicyFile:
    printable = os.fsencode(path).decode(errors="replace")
    try:
        return PolicyFile(printable, path.read_bytes())
    except OSError as error:
        return PolicyFile(printable, error=f"cannot read the file: {error.strerror}")
