"""Remembers whether an app's cache writes get read. A write costs a quarter more, and a read saves nine tenths.

Each kind of write has a credit. A write spends one, and a read earns as many as it pays for. With no credit the writes
stop, until the worker sees a request that would have read one, or until it is time to try again.

Writes of one app and of about one size form a group, so that small reads do not pay for large writes. A group has a
credit of its own once it has repeated something. Until then it spends the model's common credit, so that prefixes
which are shared by chance cannot each waste a few writes.

OpenAI writes a request's end unasked, so to stop that write can cost a read which the app would have had. Whenever any
worker regrets that, the writes resume for a while, and for much longer each time.

The usage says what was read. If it reports nothing about the cache, the worker's own memory stands in for it.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from trimline.byte_cache import ByteCache
from trimline.formats.answers import Usage
from trimline.pricing.price import Pricing

STARTING_CREDIT = 4
_MAX_CREDIT = 8
_MAX_REWARD = 3
_REGRET_GROWTH, _MAX_WRITES_AFTER_REGRET = 16, 4096
_SAME_REGRET_SECONDS = 0.001  # The store rounds times.
_MIN_WAIT, _MAX_WAIT = 16, 256  # requests between two tries. The wait doubles with each try that fails.


class Kind(NamedTuple):
    """Writes that are judged together."""

    name: str
    model: int  # a hash of its name
    group: int  # a hash of the app and the size, or 0 for the common credit
    reward: int  # the credit that a read earns
    starting_credit: int = STARTING_CREDIT


def reward_for(pricing: Pricing) -> int:
    """Return for how many writes one read pays."""
    surcharge = pricing.write - 1
    if surcharge * _MAX_REWARD <= 1 - pricing.read:
        return _MAX_REWARD
    return max(round((1 - pricing.read) / surcharge), 1)


def _regret(model: int) -> Kind:
    return Kind("regret", model, 0, reward=0, starting_credit=0)


class Bet(NamedTuple):
    """One request's decision to write a prefix or not, and its chance to read an earlier one."""

    kind: Kind | None  # None if there was nothing to write
    is_written: bool
    earlier_kind: Kind
    is_seen: bool  # This worker has sent the earlier prefix within the cache's lifetime.
    is_expected: bool  # It was written then, and this request looks for it.
    min_share: float  # of the prompt. If the cache found more, the earlier prefix was read.
    # A strict write spends a credit even after a read, and a miss also counts against the earlier kind.
    is_strict: bool = False


class _Payoff(msgspec.Struct, gc=False):
    credit: int
    is_unreliable: bool = False  # The provider last failed to find what had been written.
    skipped: int = 0
    wait: int = _MIN_WAIT
    time: float = 0  # of the latest regret

    def earn(self, reward: int) -> None:
        self.credit = min(self.credit + reward, _MAX_CREDIT)
        self.is_unreliable, self.wait = False, _MIN_WAIT


class Payoffs:
    """The credits of one team at one upstream."""

    def __init__(self, memory: ByteCache, scope: int) -> None:
        self._memory, self._scope = memory, scope

    def should_write(self, kind: Kind, *, is_proven: bool) -> bool:
        """Return whether to write a prefix. It `is_proven` if this very conversation or prefix has been repeating."""
        payoff = self._of(kind)
        return bool(payoff.credit or self._of(_regret(kind.model)).credit or (is_proven and not payoff.is_unreliable))

    def note_regret(self, model: int, time: float) -> None:
        """Note that a request at this time missed, or may have missed, a write that Trimline had turned off."""
        regret = self._spent_by(_regret(model))
        if time > regret.time + _SAME_REGRET_SECONDS:
            if regret.time and not regret.credit:
                regret.wait = min(_REGRET_GROWTH * regret.wait, _MAX_WRITES_AFTER_REGRET)
            regret.credit, regret.time = regret.wait, time

    def has_earned(self, kind: Kind) -> bool:
        return self._of(kind).credit > kind.starting_credit

    def judge(self, bets: Iterable[Bet], usage: Usage | None) -> None:
        for bet in bets:
            was_read = bet.is_expected
            if usage and (usage.cached or usage.written):
                was_read = usage.cached > bet.min_share * usage.prompt
            if was_read or bet.is_seen:
                self._note_repeat(bet, was_read)
            missed = None if was_read or bet.earlier_kind == bet.kind else self._stored(bet.earlier_kind)
            if missed and bet.is_strict and bet.is_written:
                missed.credit = max(missed.credit - 1, 0)
            if bet.kind and (bet.is_strict or not was_read):
                self._note_write(bet.kind, bet.is_written)

    def _note_repeat(self, bet: Bet, was_read: bool) -> None:
        kind, payoff = bet.earlier_kind, self._stored(bet.earlier_kind)
        if payoff is None:
            payoff = replace(self._of(kind))
            if was_read:
                self._spent_by(kind).earn(kind.reward)
            self._memory.put((self._scope, kind), payoff, 0)

        if was_read:
            payoff.earn(kind.reward)
        elif bet.is_expected:
            payoff.is_unreliable = True
        elif not (payoff.is_unreliable or payoff.credit):
            payoff.credit = 1

    def _note_write(self, kind: Kind, is_written: bool) -> None:
        if is_written:
            payoff = self._spent_by(kind)
            if not payoff.credit:
                payoff = self._of(_regret(kind.model))
            payoff.credit = max(payoff.credit - 1, 0)
            return
        payoff = self._of(kind)  # A kind that was never written is not stored, and so is never tried.
        payoff.skipped += not payoff.credit
        if payoff.skipped >= payoff.wait:
            payoff.credit, payoff.is_unreliable = 1, False
            payoff.skipped, payoff.wait = 0, min(2 * payoff.wait, _MAX_WAIT)

    def _stored(self, kind: Kind) -> _Payoff | None:
        payoff: _Payoff | None = self._memory.get((self._scope, kind))
        return payoff

    def _of(self, kind: Kind) -> _Payoff:
        return self._stored(kind) or self._stored(kind._replace(group=0)) or _Payoff(kind.starting_credit)

    def _spent_by(self, kind: Kind) -> _Payoff:
        """Return the group's own credit, or else the common one, which is stored from now on."""
        payoff = self._of(kind)
        if not self._stored(kind):
            self._memory.put((self._scope, kind._replace(group=0)), payoff, 0)
        return payoff
