"""What the ledger holds, and what a store of it does. Every figure is a sum, so rows add up in any order."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

FORMAT_VERSION = 1
HOUR = 3600
KEPT_HOURS = 90 * 24
NO_TEAM = "(no team)"  # as its callers are shown


class Key(NamedTuple):
    hour: int  # since 1970, in UTC
    team: str
    policy: str
    model: str
    rollout: str


Figures = dict[str, float]  # a reader passes over the names that it does not know, and takes a missing one as 0
Rows = dict[Key, Figures]


class Batch(NamedTuple):
    """A write that timed out may have happened. Its writer and number let the store ignore it the second time."""

    writer: str
    number: int
    rows: Rows


class LedgerBackend(Protocol):
    async def add(self, batch: Batch) -> None:
        """All of the batch or none. Hours older than KEPT_HOURS go."""

    async def read(self, hours: range) -> Rows: ...

    async def close(self) -> None: ...


def add_to(total: Figures, figures: Mapping[str, float]) -> Figures:
    for name, amount in figures.items():
        if amount:
            total[name] = total.get(name, 0) + amount
    return total


def total_of(parts: Iterable[Figures]) -> Figures:
    total: Figures = {}
    for figures in parts:
        add_to(total, figures)
    return total


def time_of(hour: int) -> str:
    return datetime.fromtimestamp(hour * HOUR, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
