"""Keeps apart the teams that share a provider key. Anyone with that key can use every id that it owns.

So each id in an answer is stored with its team before the client can read it, and a request may use only the ids of
its own team. An id that is not known is rejected, which makes a lost entry an inconvenience and never a leak.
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

from trimline.config.schema import Team
from trimline.engine.executors import MAX_INLINE_WORK, call_on_body
from trimline.formats import RESPONSES
from trimline.formats.body import BadRequest
from trimline.formats.events import DATA, MAX_LINE_BYTES, LineSplitter, object_in
from trimline.formats.provider_state import UsedIds, ids_issued_in, ids_used_by
from trimline.server import outgoing
from trimline.server.client import Client
from trimline.server.encodings import Inflater
from trimline.server.errors import ProxyError
from trimline.server.exchange import Exchange
from trimline.server.relay import Relay
from trimline.storage import OWNERS, open_backend
from trimline.storage.store import Guard, StoreBackend, StoreUnavailable

_MAX_UNWRITTEN_IDS = 100_000  # These wait in memory while the store fails.
_RETRY_SECONDS = 1.0
_CATCHING_UP_SECONDS = 5.0
_MAX_SHOWN_CHARS = 100  # of an id in an error message


class _OwnerTable:
    """The owners in one store. An id's key holds the first team that got it, and each other team has its own key."""

    def __init__(self, backend: StoreBackend) -> None:
        self._backend = backend
        self._guard = Guard("The store of provider ids")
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
        """True if the store has only just come back, so that other workers may have ids left to write."""
        return self._guard.has_failed_within(_CATCHING_UP_SECONDS)

    async def add(self, team: str, ids: Iterable[str]) -> None:
        """Store the ids, or else keep trying in the background: the answer is paid for, so it is not withheld."""
        for each in ids:
            try:
                await self._write(team, each)
            except StoreUnavailable:
                if len(self._unwritten) < _MAX_UNWRITTEN_IDS:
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


def _key(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


class TeamIds(NamedTuple):
    """The provider ids of one team's request."""

    team: Team
    table: _OwnerTable
    used: UsedIds
    stores_messages: bool  # The provider keeps the answer under its id.

    async def check(self) -> None:
        """Raise a ProxyError unless the team may use the ids that its request names."""
        used = self.used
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
                cause = f"The id {each[:_MAX_SHOWN_CHARS]!a} was not issued to this team."
                raise ProxyError(403, "foreign_id", f"{cause} If the team may use it, list it in its provider_ids.")

    def record_issued(self, relay: Relay) -> None:
        """Have the ids in the answer stored as it is read."""
        if relay.response.is_success:
            relay.response.stream = _IdRecordingStream(relay, self)

    def _is_listed(self, provider_id: str) -> bool:
        return any(fnmatchcase(provider_id, pattern) for pattern in self.team.provider_ids)


class Owners:
    def __init__(self) -> None:
        self._tables: dict[str | None, _OwnerTable] = {}  # by store, since a reload may name another

    async def check(self, exchange: Exchange, body: bytes) -> TeamIds | None:
        """Check a request that uses the upstream's own provider key. Return None if its ids need no owner."""
        client, config, team = exchange.client, exchange.config, exchange.caller.team
        assert team
        if not client.api_format:
            response_id = outgoing.stored_response(client, exchange.upstream)
            if not response_id:
                return None
            used = UsedIds(loaded={response_id})
        elif team.name in config.teams_sharing_a_key:
            used = await _ids_in(body, client)
        elif client.api_format is RESPONSES:  # Even a team with a key to itself may fetch only its own responses.
            used = UsedIds()
        else:
            return None

        if config.store not in self._tables:
            self._tables[config.store] = _OwnerTable(open_backend(config.store, OWNERS))
        stores_messages = client.api_format in (RESPONSES, None) or used.has_thread
        ids = TeamIds(team, self._tables[config.store], used, stores_messages)
        await ids.check()
        return ids

    async def close(self) -> None:
        for table in self._tables.values():
            await table.close()


async def _ids_in(body: bytes, client: Client) -> UsedIds:
    """Return the provider ids that a request uses. One that cannot be read might use any, and so is rejected."""
    if client.has_unknown_encoding:
        raise ProxyError(
            400, "invalid_encoding", "Under a shared provider key, compress the body with gzip or zstd only."
        )
    try:
        return await call_on_body(ids_used_by, body, MAX_INLINE_WORK)
    except BadRequest as error:
        raise ProxyError(400, "invalid_json", str(error)) from None


def _store_unavailable() -> ProxyError:
    cause = "The request uses an id whose owner cannot be looked up, since the store is failing. Try again."
    return ProxyError(503, "store_unavailable", cause)


class _IdRecordingStream(httpx.AsyncByteStream):
    """Passes an answer on byte for byte, but holds back the end of each event until its ids are stored."""

    def __init__(self, relay: Relay, ids: TeamIds) -> None:
        assert isinstance(relay.response.stream, httpx.AsyncByteStream)
        self._stream = relay.response.stream
        self._is_events = relay.is_events
        self._inflater = Inflater(relay.encoding)
        self._ids = ids
        self._known = ids.used.loaded | ids.used.carried  # The answer only repeats these.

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
            if body.isspace() or len(held) > MAX_LINE_BYTES:  # Some gateways send spaces while the model works.
                yield bytes(held)
                held.clear()
        await self._note(bytes(body))
        if held:
            yield bytes(held)

    def _plain(self, chunk: bytes) -> Iterable[bytes]:
        with contextlib.suppress(zlib.error):
            yield from self._inflater.feed(chunk)

    async def _note(self, data: bytes) -> None:
        issued = ids_issued_in(object_in(data), stores_messages=self._ids.stores_messages)
        if new := set(issued) - self._known:
            self._known |= new
            await self._ids.table.add(self._ids.team.name, new)
