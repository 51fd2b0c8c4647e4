"""Works out the premises of a request from its policy, its model and its envelope."""

import functools
from collections.abc import Mapping
from typing import NamedTuple

from trimline.fold.premises import Premises
from trimline.policy.kinds import AUTO, OFF
from trimline.policy.schema import Policy
from trimline.pricing.models import Model, model_named
from trimline.pricing.price import HOUR_WRITE, Pricing, Rates, recap_rates
from trimline.wire.dialects import Dialect
from trimline.wire.envelope import Envelope
from trimline.wire.marks import CACHE_BREAKPOINT, CACHE_CONTROL, HOUR, MOST_MARKS, Mark

_MARGIN = 0.04  # of the window: our counts are not quite the provider's
_USUAL_REPLY, _OF_A_SMALL_WINDOW = 4096, 8  # for a request that names no limit
# Clients put a changing stamp in a long system prompt, which must not shift the cut.
_ROUNDED_FROM, _ROUNDED_TO = 2048, 128
_REPLY_STEPS = 64  # the reply is rounded up to this part of the window, since some clients vary it on every turn


class Window(NamedTuple):
    tokens: int  # of one call, as counted here
    reply: int  # set aside for it

    @property
    def prompt(self) -> int:
        return int(self.tokens * (1 - _MARGIN)) - self.reply


def window_for(policy: Policy, envelope: Envelope, learnt: Mapping[str, int]) -> Window | None:
    """The smaller of the known window and one that a refusal has shown."""
    if policy.window == OFF:
        return None
    known = model_named(envelope.model, policy.models).window if policy.window == AUTO else int(policy.window.size)
    if not (tokens := min(filter(None, (known, learnt.get(envelope.model))), default=0)):
        return None
    reply = envelope.reply_limit or min(_USUAL_REPLY, tokens // _OF_A_SMALL_WINDOW)
    return Window(tokens, _rounded_up(reply, max(tokens // _REPLY_STEPS, 1)))


def premises_for(
    policy: Policy, dialect: Dialect, envelope: Envelope, window: Window | None, in_messages: list[Mark]
) -> Premises:
    """`in_messages` holds the cache marks of all the request's messages."""
    model = model_named(envelope.model, policy.models)
    field = CACHE_BREAKPOINT if model.takes_breakpoint else CACHE_CONTROL
    if envelope.marks_only:
        model = model._replace(needs_marks=True, takes_breakpoint=False)
    marks = []  # that this model's cache heeds
    if model.pricing.cache == "marks":
        marks = [mark for mark in envelope.marks_around(in_messages) if mark.field == field]

    fixed = envelope.fixed_tokens
    writer = model_named(policy.summary.model, policy.models).rates if policy.summary.model else None
    return Premises(
        policy=policy,
        pricing=_pricing(model, bool(marks), _lasts_an_hour(marks)),
        recap_rates=_recap_rates(writer, model.rates),
        fixed=fixed if fixed < _ROUNDED_FROM else _rounded_up(fixed, _ROUNDED_TO),
        fixed_marked=any(mark.field == field for mark in envelope.system.marks),
        opening=envelope.opening_tokens,
        most_tokens=window.prompt if window else None,
        mark=_mark_for_summary(model, marks, in_messages) if policy.summary.cache_mark else None,
        stale_thinking=envelope.stale_thinking,
        alternates=dialect.alternates,
        system_follows_user=dialect.system_follows_user,
    )


def _mark_for_summary(model: Model, marks: list[Mark], in_messages: list[Mark]) -> Mark | None:
    """One like the client's shortest-lived. No mark may outlive one before it, and ours stands among the messages."""
    if not marks:
        return Mark(CACHE_BREAKPOINT) if model.takes_breakpoint else None
    shortest = min(marks, key=lambda mark: mark.lifetime)
    if len(marks) >= MOST_MARKS[shortest.field]:
        return None
    if any(mark.field == shortest.field and mark.lifetime > shortest.lifetime for mark in in_messages):
        return None
    return shortest


def _lasts_an_hour(marks: list[Mark]) -> bool:
    return bool(marks) and all(mark.field == CACHE_CONTROL and mark.lifetime >= HOUR for mark in marks)


@functools.lru_cache(maxsize=1024)
def _pricing(model: Model, is_marked: bool, for_an_hour: bool) -> Pricing:
    pricing = model.pricing_for(marked=is_marked).rounded()
    return pricing._replace(write=max(pricing.write, HOUR_WRITE)) if for_an_hour else pricing


@functools.lru_cache(maxsize=1024)
def _recap_rates(writer: Rates | None, reader: Rates | None) -> Rates:
    return recap_rates(writer, reader).rounded()


def _rounded_up(tokens: int, step: int) -> int:
    return -(-tokens // step) * step
