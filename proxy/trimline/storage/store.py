"""The interface of a key-value store, and the guard that keeps a failing store from failing or slowing requests."""

import asyncio
import json
import logging
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Generic, Protocol, TypeVar

FORMAT_VERSION = 1
IDLE_EXPIRY = 7 * 24 * 3600
_TIMEOUT_SECONDS = 0.5
_REST_SECONDS = 2.0  # A store that has failed is left alone for this long.
_QUIET_SECONDS = 3600.0  # A cause that was logged is not logged again for this long.

T = TypeVar("T")


class StoreBackend(Protocol):
    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        """Return the entries that have not expired. Reading an entry renews it."""

    async def add(self, key: str, entry: bytes) -> bytes:
        """Store the entry unless the key has one, and return the one that it has now."""

    async def replace(self, key: str, entry: bytes) -> None: ...

    async def close(self) -> None: ...


class _Closable(Protocol):
    async def close(self) -> None: ...


Backend = TypeVar("Backend", bound=_Closable)


class PerStore(Generic[Backend]):
    """Opens a backend on first use, and another when a reload has changed the setting `store`."""

    def __init__(self, store: Callable[[], str | None], open_backend: Callable[[str | None], Backend]) -> None:
        self._store, self._open = store, open_backend
        self._backends: dict[str | None, Backend] = {}

    @property
    def current(self) -> Backend:
        store = self._store()
        if store not in self._backends:
            self._backends[store] = self._open(store)
        return self._backends[store]

    async def close(self) -> None:
        for backend in self._backends.values():
            await backend.close()


class StoreUnavailable(Exception):
    """The argument is the cause, without the error's text, which may quote an entry or a URL with a password."""


def _cause(error: Exception) -> str:
    if isinstance(error, StoreUnavailable):
        return str(error)
    if isinstance(error, sqlite3.Error):
        return getattr(error, "sqlite_errorname", type(error).__name__)
    return type(error).__name__


def _decode(entry: bytes | None) -> str | None:
    try:
        fields = json.loads(entry or b"")
    except (ValueError, RecursionError):
        return None
    if not isinstance(fields, dict) or fields.get("version") != FORMAT_VERSION:
        return None
    prose = fields.get("prose")
    return prose if isinstance(prose, str) else None


class Guard:
    """Bounds the time of a store's operations, and leaves a failing store alone for a moment."""

    def __init__(self, name: str, timeout: float = _TIMEOUT_SECONDS) -> None:
        self._name, self._timeout = name, timeout
        self._resting_until = 0.0
        self._last_error = ""
        self._quiet_until: dict[str, float] = {}

    def has_failed_within(self, seconds: float) -> bool:
        return bool(self._last_error) and time.monotonic() < self._resting_until + seconds

    async def run(self, operation: Callable[[], Awaitable[T]]) -> T:
        """Return the operation's result. Raises StoreUnavailable."""
        if time.monotonic() < self._resting_until:
            raise StoreUnavailable(self._last_error)
        try:
            async with asyncio.timeout(self._timeout):
                return await operation()
        except Exception as error:
            now, cause = time.monotonic(), _cause(error)
            self._resting_until, self._last_error = now + _REST_SECONDS, cause
            if now >= self._quiet_until.get(cause, now):
                self._quiet_until[cause] = now + _QUIET_SECONDS
                logging.getLogger(__name__).warning("%s failed: %s.", self._name, cause)
            raise StoreUnavailable(cause) from error


class Store:
    """Holds model summaries by key. An empty one stands for the built-in summary. The first writer wins."""

    def __init__(self, backend: StoreBackend) -> None:
        self._backend = backend
        self._guarded = Guard("The summary store").run

    async def get(self, keys: Sequence[str]) -> list[str | None]:
        return list(map(_decode, await self._guarded(lambda: self._backend.read(keys))))

    async def put(self, key: str, prose: str) -> str:
        """Store a summary unless the key has one, and return the summary that it has now."""
        entry = json.dumps({"version": FORMAT_VERSION, "prose": prose}).encode()
        winner = _decode(await self._guarded(lambda: self._backend.add(key, entry)))
        if winner is not None:
            return winner
        await self._guarded(lambda: self._backend.replace(key, entry))  # The stored entry is damaged.
        return prose

    async def close(self) -> None:
        await self._backend.close()


def locate(store: str | None) -> str | Path:
    """Return what the `store` setting names: a Redis URL, or the path of a SQLite file."""
    if store and store.startswith(("redis://", "rediss://", "unix://")):
        return store
    if store:
        return Path(store.removeprefix("sqlite:///")).expanduser()
    return Path(os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state"), "trimline", "summaries.db")


def file_beside(summaries: Path, name: str) -> Path:
    """Return the path of another SQLite file in the folder of the summaries, and never their own."""
    return summaries.with_name(f"{name}-2.db" if summaries.name == f"{name}.db" else f"{name}.db")
