"""Shares through the store what keeps changing in a team's prompts, so that any worker can show the repair.

A pattern quotes the few words with which a changing line begins, such as "Time now: ". It is therefore kept apart from
the ledger, which holds no prompt text, and for a week only.
"""

import asyncio
import contextlib
import json
from collections.abc import Callable, Sequence

import msgspec

from trimline.prompt_cache.changes import PrefixChanges
from trimline.storage import HINTS, open_backend
from trimline.storage.store import Guard, PerStore, StoreUnavailable

_MAX_PATTERN_LETTERS = 40  # A longer pattern would store a sentence of the prompt.
_INTERVAL_SECONDS = 0.2

Subject = tuple[str, str]  # a team and a policy


class Hint(msgspec.Struct, frozen=True):
    tools_change_order: bool = False
    line: int = 0  # the line of the system prompt that changed last, counted from 1
    patterns: tuple[str, ...] = ()


class Hints:
    def __init__(self, store: Callable[[], str | None]) -> None:
        self._backends = PerStore(store, lambda place: open_backend(place, HINTS))
        self._guard = Guard("Sharing repairs through the store")
        self._own: dict[Subject, Hint] = {}
        self._unwritten: set[Subject] = set()
        self._task: asyncio.Task[None] | None = None

    def note(self, team: str, policy: str, changes: PrefixChanges) -> None:
        patterns = [each for each in changes.patterns() if sum(map(str.isalpha, each)) <= _MAX_PATTERN_LETTERS]
        hint = Hint(changes.tools_change_order, changes.line, tuple(sorted(patterns)))
        if self._own.get((team, policy)) != hint:
            self._own[team, policy] = hint
            self._unwritten.add((team, policy))
        if self._unwritten and (not self._task or self._task.done()):
            self._task = asyncio.create_task(self._write_soon())

    async def read(self, subjects: Sequence[Subject]) -> dict[Subject, Hint]:
        """Return the hint for each subject that has one. If the store fails, only this worker's own are known."""
        hints = dict(self._own)
        with contextlib.suppress(StoreUnavailable, msgspec.MsgspecError):
            for subject, stored in zip(subjects, await self._read(subjects), strict=True):
                if stored:
                    hints[subject] = _merged(stored, hints.get(subject, stored))
        return hints

    async def close(self) -> None:
        if self._task:
            await self._task
        await self._backends.close()

    async def _read(self, subjects: Sequence[Subject]) -> list[Hint | None]:
        keys = [json.dumps(subject) for subject in subjects]
        entries = await self._guard.run(lambda: self._backends.current.read(keys)) if keys else []
        return [msgspec.json.decode(entry, type=Hint) if entry else None for entry in entries]

    async def _write_soon(self) -> None:
        await asyncio.sleep(_INTERVAL_SECONDS)
        with contextlib.suppress(StoreUnavailable):  # The next change tries again.
            while self._unwritten:
                await self._write(min(self._unwritten))

    async def _write(self, subject: Subject) -> None:
        own = hint = self._own[subject]
        with contextlib.suppress(msgspec.MsgspecError):  # A damaged entry is replaced.
            hint = _merged((await self._read([subject]))[0] or own, own)
        await self._guard.run(lambda: self._backends.current.replace(json.dumps(subject), msgspec.json.encode(hint)))
        if self._own[subject] is own:
            self._unwritten.remove(subject)


def _merged(stored: Hint, own: Hint) -> Hint:
    """Return a worker's own hint, with the stored one wherever it has not yet seen enough."""
    return Hint(
        own.tools_change_order or stored.tools_change_order, own.line or stored.line, own.patterns or stored.patterns
    )
