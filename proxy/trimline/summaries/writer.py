"""Gets the model's summary for a cut: from the store, from a call that is under way, or by making one."""

import asyncio
import contextlib
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from trimline.cache import ByteCache
from trimline.rewrite.pipeline import Plan
from trimline.steps.summary.compose import summarize
from trimline.steps.work import Work
from trimline.summaries import model
from trimline.summaries.sqlite_store import SqliteBackend
from trimline.summaries.store import FORMAT_VERSION, Store, StoreUnavailable, default_path
from trimline.wire.message import SYSTEM_ROLES, Message, digest_of

_EARLIER_CUTS = 8  # how far back to look for a summary to build on


class Access(NamedTuple):
    """How one request may have a summary written."""

    scope: bytes  # team, credential and upstream: summaries are shared only within it
    store: str | None
    send: model.Sender
    on_call: Callable[[str], None]  # told how each call ended: "ok" or a cause


class Prose(NamedTuple):
    text: str = ""  # empty: use the built-in summary
    reason: str = ""


@dataclass
class _Flight:
    task: asyncio.Task[Prose]
    waiters: int = 0


def open_store(location: str | None) -> Store:
    if location and location.startswith(("redis://", "rediss://", "unix://")):
        from trimline.summaries.redis_store import RedisBackend  # slow to import, and few need it

        return Store(RedisBackend(location))
    path = Path(location.removeprefix("sqlite:///")).expanduser() if location else default_path()
    return Store(SqliteBackend(path))


def covered(plan: Plan, start: int, end: int) -> list[Message]:
    """System messages are left out: they may change from turn to turn, and are never summarized."""
    return [message for message in plan.messages[start:end] if message.role not in SYSTEM_ROLES]


def material_for(plan: Plan, start: int, previous: str, work: Work) -> tuple[str, list[str]]:
    """The summary to build on, and the transcripts of the calls that bring it from `start` up to the cut."""
    settings = plan.policy.summary
    messages = covered(plan, start, plan.cut.at)
    unread, batches = model.transcripts(messages, settings, work.counter)
    if unread:  # too long for the calls allowed: code stands in for the oldest part
        previous = summarize(covered(plan, 0, start) + messages[:unread], (), settings, previous, work).text
    return previous, batches


class Writer:
    def __init__(self, cache: ByteCache) -> None:
        self._cache = cache
        self._stores: dict[str | None, Store] = {}
        self._flights: dict[str, _Flight] = {}

    async def prose_for(self, plan: Plan, access: Access, work: Work) -> Prose:
        """Concurrent requests share one call, which stops when the last of them has hung up."""
        key = self._key(plan, plan.cut.at, access)
        if (flight := self._flights.get(key)) is None:
            flight = self._flights[key] = _Flight(asyncio.create_task(self._fetch(key, plan, access, work)))
        flight.waiters += 1
        try:
            return await asyncio.shield(flight.task)
        finally:
            flight.waiters -= 1
            if not flight.waiters:
                del self._flights[key]
                flight.task.cancel()

    async def close(self) -> None:
        while self._stores:
            with contextlib.suppress(Exception):
                await self._stores.popitem()[1].close()

    @staticmethod
    def _key(plan: Plan, at: int, access: Access) -> str:
        parts = (b"%d" % FORMAT_VERSION, plan.policy.summary.fingerprint, digest_of(covered(plan, 0, at)), access.scope)
        return hashlib.sha256(b"".join(parts)).hexdigest()

    async def _fetch(self, key: str, plan: Plan, access: Access, work: Work) -> Prose:
        """The local copy bridges an outage. Without one, the built-in summary is the same on every replica."""
        local: str | None = self._cache.get(key)
        reason = ""
        try:
            if access.store not in self._stores:
                self._stores[access.store] = open_store(access.store)
            store = self._stores[access.store]
            (text,) = await store.get([key])
            if text is None:
                if local is None:
                    local, reason = await self._write(plan, store, access, work)
                    self._cache.put(key, local, 2 * len(local))
                text = await store.put(key, local)
        except (StoreUnavailable, ValueError):  # the latter from a store URL that its client refuses
            return Prose(local or "", "store_unavailable")
        self._cache.put(key, text, 2 * len(text))
        return Prose(text, "" if text else reason or "summary_failed_earlier")

    async def _write(self, plan: Plan, store: Store, access: Access, work: Work) -> Prose:
        settings = plan.policy.summary
        cuts = [move.at for move in reversed(plan.moves[-_EARLIER_CUTS - 1 : -1])]
        stored = await store.get([self._key(plan, at, access) for at in cuts]) if cuts else []
        start, text = next(((at, text) for at, text in zip(cuts, stored, strict=True) if text), (0, ""))
        try:
            async with asyncio.timeout(settings.timeout):
                text, batches = await asyncio.to_thread(material_for, plan, start, text, work)
                for batch in batches:
                    status, body = await access.send(model.request_for(settings, text, batch))
                    text = await asyncio.to_thread(
                        model.checked_reply, status, body, f"{text}\n{batch}", settings, work.counter
                    )
                    access.on_call("ok")
        except Exception as error:
            cause = "timeout" if isinstance(error, TimeoutError) else "error"
            cause = str(error) if isinstance(error, model.SummaryFailed) else cause
            access.on_call(cause)
            return Prose("", f"summary_{cause}")
        return Prose(text)
