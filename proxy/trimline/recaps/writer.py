"""Gets the model's recap for a cut: from the store, from a call that is under way, or by making one."""

import asyncio
import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from trimline.cache import ByteCache
from trimline.fold.standing import Section
from trimline.recaps import model
from trimline.recaps.job import Job, covered, digest_of_all
from trimline.recaps.key import store_key
from trimline.recaps.sqlite_store import SqliteBackend
from trimline.recaps.store import Store, StoreUnavailable, locate
from trimline.steps.summary.compose import compose
from trimline.wire.dialects import CHAT, Dialect
from trimline.wire.message import SYSTEM_ROLES

_REPLY_ROOM = 2048  # tokens beyond the recap, for an API that demands a limit and a model that thinks first


class Access(NamedTuple):
    """How one request may have a recap written."""

    scope: bytes  # team, credential and upstream: recaps are shared only within it
    store: str | None
    send: model.Sender
    on_call: Callable[[str], None]  # told how each call ended: "ok" or a cause
    dialect: Dialect = CHAT
    own_way: bool = True  # the call goes to the request's own upstream


class Recap(NamedTuple):
    text: str = ""  # empty: use the built-in summary
    reason: str = ""


@dataclass
class _Flight:
    task: asyncio.Task[Recap]
    waiters: int = 0


def open_store(location: str | None) -> Store:
    if isinstance(place := locate(location), str):
        from trimline.recaps.redis_store import RedisBackend  # slow to import, and few need it

        return Store(RedisBackend(place))
    return Store(SqliteBackend(place))


def _material(job: Job, start: int, previous: str) -> tuple[str, list[str]]:
    """The summary to build on, and the transcripts of the calls that bring it from `start` up to the cut."""
    work, settings = job.work, job.settings
    new = covered(job.history[start : job.cuts[0]])
    unread, batches = model.batches_of([each.message for each in new], settings, work.counter)
    if unread:  # too long for the calls allowed: code stands in for the oldest part
        spoken = [i for i in range(start, job.cuts[0] + 1) if job.history[i].original.role not in SYSTEM_ROLES]
        oldest = Section(0, spoken[unread], settings.max_tokens)
        previous = compose(job.history, oldest, (), previous, work)[0].text
    return previous, batches


def _earlier_keys(job: Job, scope: bytes) -> list[str]:
    digests = [digest_of_all(job.history[:at], job.work) for at in job.cuts[1:]]
    return [store_key(job.settings, digest, scope) for digest in digests]


class Writer:
    def __init__(self, cache: ByteCache) -> None:
        self._cache = cache
        self._stores: dict[str | None, Store] = {}
        self._flights: dict[str, _Flight] = {}

    async def recap_for(self, job: Job, access: Access) -> Recap:
        """Concurrent requests share one call, which stops when the last of them has hung up."""
        key = store_key(job.settings, job.digest, access.scope)
        if (flight := self._flights.get(key)) is None:
            flight = self._flights[key] = _Flight(asyncio.create_task(self._fetch(key, job, access)))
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

    async def _fetch(self, key: str, job: Job, access: Access) -> Recap:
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
                    local, reason = await self._write(job, store, access)
                    self._cache.put(key, local, sys.getsizeof(local))
                text = await store.put(key, local)
        except StoreUnavailable:
            return Recap(local or "", "store_unavailable")
        self._cache.put(key, text, sys.getsizeof(text))
        return Recap(text, "" if text else reason or "summary_failed_earlier")

    async def _write(self, job: Job, store: Store, access: Access) -> Recap:
        settings, cuts, dialect = job.settings, job.cuts[1:], access.dialect
        assert settings.model
        params = (job.caller if access.own_way else {}) | settings.params
        stored = await store.get(await asyncio.to_thread(_earlier_keys, job, access.scope)) if cuts else []
        start, text = next(((at, text) for at, text in zip(cuts, stored, strict=True) if text), (0, ""))
        try:
            async with asyncio.timeout(settings.timeout):
                text, batches = await asyncio.to_thread(_material, job, start, text)
                for batch in batches:
                    call = dialect.answers.recap_call(
                        settings.model,
                        model.prompt_for(settings, text, batch),
                        _REPLY_ROOM + 2 * settings.max_tokens,
                        params,
                    )
                    reply = model.reply_text(*await access.send(call), dialect)
                    text = await asyncio.to_thread(model.checked, reply, f"{text}\n{batch}", settings, job.work.counter)
                    access.on_call("ok")
        except Exception as error:
            cause = "timeout" if isinstance(error, TimeoutError) else "error"
            cause = str(error) if isinstance(error, model.RecapFailed) else cause
            access.on_call(cause)
            return Recap("", f"summary_{cause}")
        return Recap(text)
