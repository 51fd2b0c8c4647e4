"""Keeps apart the teams that share a provider key. Anyone with that key can use every id that it owns.

So each id in an answer is stored with its team before the client can read it, and a request may use only the ids of
its own team. An id that is not known is refused, which makes a lost entry an inconvenience and never a leak.
"""

import asyncio
import contextlib
import hashlib
import json
import zlib
from collections.abc import AsyncIterator, Collection, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

import httpx

from trimline.policy.schema import Team
from trimline.policy.teams import Refusal
from trimline.recaps.sqlite_store import SqliteBackend
from trimline.recaps.store import Guard, StoreBackend, StoreUnavailable, file_beside, locate
from trimline.server.encodings import Inflater, content_encoding
from trimline.wire.events import DATA, MAX_LINE_BYTES, LineSplitter, is_event_stream, object_in
from trimline.wire.provider_ids import UsedIds, ids_issued_in

_IDLE_EXPIRY = 35 * 24 * 3600  # seconds. Providers keep a response for 30 days
_MAX_UNWRITTEN = 100_000  # ids that wait in memory while the store fails
_RETRY_SECONDS = 1.0
_CATCHING_UP_SECONDS = 5.0
_MAX_SHOWN = 100  # characters of an id


class _Table:
    """The owners in one store: under each id the first team that was issued it, and a further key for any other."""

    def __init__(self, backend: StoreBackend) -> None:
        self._backend, self._guard = backend, Guard("The store of provider ids")
        self._unwritten: set[tuple[str, str]] = set()
        self._retrying: asyncio.Task[None] | None = None

    async def owned_by(self, team: str, ids: Collection[str]) -> dict[str, bool]:
        """Return for each known id whether it was issued to this team. Raises StoreUnavailable."""
        owners = await self._guard.run(lambda: self._backend.read([_key(each) for each in ids]))
        owned = {each: owner == team.encode() for each, owner in zip(ids, owners, strict=True) if owner}
        if others := [each for each, is_owned in owned.items() if not is_owned]:
            further = await self._guard.run(lambda: self._backend.read([_key(each, team) for each in others]))
            owned.update(zip(others, map(bool, further), strict=True))
        return owned

    @property
    def may_be_behind(self) -> bool:
        """Whether the store has only just come back, so that other workers may have ids left to write."""
        return self._guard.has_failed_within(_CATCHING_UP_SECONDS)

    async def add(self, team: str, ids: Iterable[str]) -> None:
        """Store the ids, or else keep trying in the background: the answer is paid for, so it is not withheld."""
        for each in ids:
            try:
                await self._write(team, each)
            except StoreUnavailable:
                if len(self._unwritten) < _MAX_UNWRITTEN:
                    self._unwritten.add((team, each))
                if not self._retrying or self._retrying.done():
                    self._retrying = asyncio.create_task(self._retry())

    async def close(self) -> None:
        if self._retrying:
            self._retrying.cancel()
        await self._backend.close()

    async def _write(self, team: str, provider_id: str) -> None:
        name = team.encode()
        if await self._guard.run(lambda: self._backend.add(_key(provider_id), name)) != name:
            await self._guard.run(lambda: self._backend.add(_key(provider_id, team), name))

    async def _retry(self) -> None:
        while self._unwritten:
            await asyncio.sleep(_RETRY_SECONDS)
            with contextlib.suppress(StoreUnavailable):
                for entry in list(self._unwritten):
                    await self._write(*entry)
                    self._unwritten.discard(entry)


def _open_backend(store: str | None) -> StoreBackend:
    if isinstance(place := locate(store), str):
        from trimline.recaps.redis_store import RedisBackend  # slow to import, and few need it

        return RedisBackend(place, _IDLE_EXPIRY, "trimline:owner:1:")
    return SqliteBackend(file_beside(place, "owners"), _IDLE_EXPIRY, "owners")


def _key(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class TeamIds(NamedTuple):
    """The provider ids of one team."""

    team: Team
    table: _Table

    async def check(self, used: UsedIds) -> None:
        """Raise a Refusal unless the team may use these ids."""
        unlisted = sorted(each for each in used.loaded | used.carried if not self._is_listed(each))
        try:
            owned = await self.table.owned_by(self.team.name, unlisted) if unlisted else {}
        except StoreUnavailable:
            raise _store_unavailable() from None
        for each in unlisted:
            is_unknown = each in used.loaded and each not in owned
            if is_unknown and self.table.may_be_behind:
                raise _store_unavailable()
            if is_unknown or owned.get(each) is False:
                cause = f"The id {each[:_MAX_SHOWN]!a} was not issued to this team."
                raise Refusal(403, "foreign_id", f"{cause} If the team may use it, list it in its provider_ids.")

    def note_issued(self, response: httpx.Response, used: UsedIds, *, stores_messages: bool) -> None:
        """Have the response store its ids as it is read. Those that the request `used` are only being repeated."""
        if response.is_success:
            known = used.loaded | used.carried
            response.stream = _Noted(response, self, known, stores_messages=stores_messages or used.has_thread)

    def _is_listed(self, provider_id: str) -> bool:
        return any(fnmatchcase(provider_id, pattern) for pattern in self.team.provider_ids)


def _store_unavailable() -> Refusal:
    cause = "The request uses an id whose owner cannot be looked up, since the store is failing. Try again."
    return Refusal(503, "store_unavailable", cause)


class Owners:
    def __init__(self) -> None:
        self._tables: dict[str | None, _Table] = {}  # by store, since a reload may name another

    def of(self, team: Team, store: str | None) -> TeamIds:
        if store not in self._tables:
            self._tables[store] = _Table(_open_backend(store))
        return TeamIds(team, self._tables[store])

    async def close(self) -> None:
        for table in self._tables.values():
            await table.close()


class _Noted(httpx.AsyncByteStream):
    """Passes an answer on byte for byte, but holds back the end of each event until its ids are stored."""

    def __init__(self, response: httpx.Response, ids: TeamIds, known: set[str], *, stores_messages: bool) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        self._stream, self._is_events = response.stream, is_event_stream(response.headers)
        self._inflater = Inflater(content_encoding(response.headers.raw))
        self._ids, self._known, self._stores_messages = ids, known, stores_messages

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._events() if self._is_events else self._whole()

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def _events(self) -> AsyncIterator[bytes]:
        lines = LineSplitter()
        async for chunk in self._stream:
            for plain in self._plain(chunk):
                for line in lines.feed(plain):
                    if line.startswith(DATA):
                        await self._note(line)
            yield chunk

    async def _whole(self) -> AsyncIterator[bytes]:
        held, body = bytearray(), bytearray()
        async for chunk in self._stream:
            for plain in self._plain(chunk):
                if len(body) <= MAX_LINE_BYTES:
                    body += plain
            held += chunk
            if body.isspace() or len(held) > MAX_LINE_BYTES:  # some gateways send spaces while the model works
                yield bytes(held)
                held.clear()
        await self._note(bytes(body))
        if held:
            yield bytes(held)

    def _plain(self, chunk: bytes) -> Iterable[bytes]:
        with contextlib.suppress(zlib.error):
            yield from self._inflater.feed(chunk)

    async def _note(self, data: bytes) -> None:
        if new := set(ids_issued_in(object_in(data), stores_messages=self._stores_messages)) - self._known:
            self._known |= new
            await self._ids.table.add(self._ids.team.name, new)
