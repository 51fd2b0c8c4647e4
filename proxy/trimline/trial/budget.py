"""Keeps a trial within its dollars. The most that a call can cost is set aside before it is made."""

import asyncio


class OutOfMoney(Exception):
    def __init__(self, needed: float) -> None:
        self.needed = needed  # dollars that the next call must set aside


class Budget:
    def __init__(self, most: float, earlier: float) -> None:
        """`earlier` runs of the same trial have spent that much of it."""
        self.most, self.earlier, self.spent = most, earlier, 0.0
        self.unstated = 0  # calls that count for all that was set aside
        self._reserved: list[float] = []
        self._settled = asyncio.Event()

    async def reserve(self, dollars: float) -> None:
        """Waits for the calls under way, which mostly cost far less than they might."""
        while self.earlier + self.spent + sum(self._reserved) + dollars > self.most:
            if not self._reserved:
                raise OutOfMoney(dollars)
            self._settled.clear()
            await self._settled.wait()
        self._reserved.append(dollars)

    def settle(self, reserved: float, spent: float) -> None:
        self._reserved.remove(reserved)
        self.spent += spent
        self.unstated += spent == reserved
        self._settled.set()
