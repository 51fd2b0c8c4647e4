"""Keeps a trial within its dollars. The most that a call can cost is set aside before it is made.

It is set aside in the journal, so that runs at the same time share one limit.
"""

import asyncio
from typing import NamedTuple

from trimline.trial.journal import Journal

_MARGIN_AFTER_AN_OVERRUN = 2  # times the dearest call so far
_SPARE_REPLIES = 10  # for each call that runs beside others


class OutOfMoney(Exception):
    def __init__(self, needed: float) -> None:
        self.needed = needed  # dollars that the next call must set aside


class Reservation(NamedTuple):
    call: str  # its id in the journal
    estimate: float  # the most that the call should cost
    dollars: float  # that are set aside


class Budget:
    def __init__(self, most: float, journal: Journal) -> None:
        self.most, self.spent = most, 0.0
        self.unstated = 0  # calls that count for all that was set aside
        self._journal = journal
        self._scale = 0.0  # estimates are multiplied by this. It is 0 until the first call has been answered
        self._under_way = 0
        self._turn = asyncio.Condition()

    @property
    def earlier(self) -> float:
        """The dollars that other runs of the same trial have spent."""
        return self._journal.spent_by_others

    async def reserve(self, key: str, estimate: float, for_the_reply: float) -> Reservation:
        """Set money aside for a call. Raises OutOfMoney once no call under way can free enough.

        Some providers bill reasoning beyond the reply's limit. So the first call goes alone, and calls run side by side
        only while the budget could bear far longer replies from them all.
        """
        async with self._turn:
            await self._turn.wait_for(lambda: self._scale or not self._under_way)
            while True:
                dollars = estimate * max(self._scale, 1)
                spare = _SPARE_REPLIES * for_the_reply * (self._under_way + 1) if self._under_way else 0
                if call := await self._journal.begin(key, dollars, self.most - spare):
                    break
                if not self._under_way:
                    raise OutOfMoney(dollars)
                await self._turn.wait()
            self._under_way += 1
        return Reservation(call, estimate, dollars)

    async def settle(self, reservation: Reservation, answer: bytes | None, stated: float | None) -> float:
        """End a call, and return what it counts for: its `stated` cost, or else all that was set aside."""
        dollars = reservation.dollars if stated is None else stated
        self.spent += dollars
        self.unstated += stated is None
        if answer:
            self.note_cost(reservation.estimate, stated or 0)
        async with self._turn:
            self._under_way -= 1
            self._turn.notify_all()
            await self._journal.end(reservation.call, answer, dollars)
        return dollars

    def note_cost(self, estimate: float, dollars: float) -> None:
        """Set more aside from now on if a call has cost more than should have been possible."""
        overrun = _MARGIN_AFTER_AN_OVERRUN * dollars / estimate if dollars > estimate else 1
        self._scale = max(self._scale, overrun)
