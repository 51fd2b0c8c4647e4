"""Gets a model's summary for a cut: from the store, from a call that is under way, or by making a call."""

import asyncio
import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from trimline.byte_cache import ByteCache
from trimline.conversation.decisions import Section
from trimline.formats import CHAT, ApiFormat
from trimline.formats.message import SYSTEM_ROLES
from trimline.model_summary import model
from trimline.model_summary.job import Job, covered, digest_of_all
from trimline.model_summary.key import store_key
from trimline.storage import SUMMARIES, open_backend
from trimline.storage.store import Store, StoreUnavailable
from trimline.transforms.summary.compose import compose

_EXTRA_REPLY_TOKENS = 2048  # Some APIs demand a limit on the reply, and some models think before they write.


class Access(NamedTuple):
    """What one request needs in order to have a summary written."""

    scope: bytes  # a hash of team, credential and upstream. A summary is shared only within it.
    store: str | None
    send: model.Sender
    on_call: Callable[[str], None]  # It is told how each call ended: "ok" or the cause of its failure.
    api_format: ApiFormat = CHAT
    own_way: bool = True  # The call goes to the request's own upstream.


class ModelSummary(NamedTuple):
    text: str = ""  # If it is empty, the built-in summary is used.
    reason: str = ""


@dataclass
class _Flight:
    task: asyncio.Task[ModelSummary]
    waiters: int = 0


def open_store(location: str | None) -> Store:
    return Store(open_backend(location, SUMMARIES))


def _cause(error: Exception) -> str:
    if isinstance(error, model.SummaryFailed):
        return str(error)
    return "timeout" if isinstance(error, TimeoutError) else "error"


def _material(job: Job, start: int, previous: str) -> tuple[str, list[str]]:
    """Return the summary to build on, and the transcripts of the calls that bring it from `start` up to the cut."""
    context, settings = job.context, job.settings
    new = covered(job.history[start : job.cuts[0]])
    unread, batches = model.batches_of([each.message for each in new], settings, context.counter)
    if unread:  # The built-in summary stands in for the oldest part, which does not fit the calls.
        spoken = [i for i in range(start, job.cuts[0] + 1) if job.history[i].original.role not in SYSTEM_ROLES]
        oldest = Section(0, spoken[unread], settings.max_tokens)
        previous = compose(job.history, oldest, (), previous, context)[0].text
    return previous, batches


def _earlier_keys(job: Job, scope: bytes) -> list[str]:
    digests = [digest_of_all(job.history[:at], job.context) for at in job.cuts[1:]]
    return [store_key(job.settings, digest, scope) for digest in digests]


class Writer:
    def __init__(self, cache: ByteCache) -> None:
        self._cache = cache
        self._stores: dict[str | None, Store] = {}
        self._flights: dict[str, _Flight] = {}

    async def summary_for(self, job: Job, access: Access) -> ModelSummary:
        """Return the summary. Concurrent requests share one call, which stops when the last of them has hung up."""
        key = store_key(job.settings, job.digest, access.scope)
        flight = self._flights.get(key)
        if flight is None:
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

    async def _fetch(self, key: str, job: Job, access: Access) -> ModelSummary:
        """Read or write the summary. While the store is down, use this worker's copy or else the built-in summary."""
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
            return ModelSummary(local or "", "store_unavailable")
        self._cache.put(key, text, sys.getsizeof(text))
        return ModelSummary(text, "" if text else reason or "summary_failed_earlier")

    async def _write(self, job: Job, store: Store, access: Access) -> ModelSummary:
        settings, cuts, api_format = job.settings, job.cuts[1:], access.api_format
        assert settings.model
        params = (job.caller if access.own_way else {}) | settings.params
        stored = await store.get(await asyncio.to_thread(_earlier_keys, job, access.scope)) if cuts else []
        start, text = next(((at, text) for at, text in zip(cuts, stored, strict=True) if text), (0, ""))
        try:
            async with asyncio.timeout(settings.timeout):
                text, batches = await asyncio.to_thread(_material, job, start, text)
                for batch in batches:
                    call = api_format.answers.summary_call(
                        settings.model,
                        model.prompt_for(settings, text, batch),
                        _EXTRA_REPLY_TOKENS + 2 * settings.max_tokens,
                        params,
                    )
                    reply = model.reply_text(*await access.send(call), api_format)
                    text = await asyncio.to_thread(
                        model.checked, reply, f"{text}\n{batch}", settings, job.context.counter
                    )
                    access.on_call("ok")
        except Exception as error:
            cause = _cause(error)
            access.on_call(cause)
            return ModelSummary("", f"summary_{cause}")
        return ModelSummary(text)
