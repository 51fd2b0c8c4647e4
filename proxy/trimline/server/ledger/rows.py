"""What the ledger holds, and what a store of it does. Every figure is a sum, so rows add up in any order."""

from collections.abc import Mapping
from typing import NamedTuple, Protocol

FORMAT_VERSION = 1
HOUR = 3600
KEPT_HOURS = 90 * 24


class Key(NamedTuple):
    hour: int  # since 1970, in UTC
    team: str
    policy: str
    model: str
    rollout: str


Figures = dict[str, float]  # the fields of Money, `requests`, `outcome:NAME` and `reason:NAME`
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
