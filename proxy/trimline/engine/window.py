"""The window that a request must fit."""

from typing import NamedTuple

from trimline.engine.request import Destination
from trimline.policy.kinds import AUTO, OFF
from trimline.policy.schema import Policy
from trimline.pricing.makers import LONG_WINDOW, Limits
from trimline.pricing.models import model_named
from trimline.wire.envelope import Envelope

_MARGIN = 0.04  # of the window: our counts are not quite the provider's
_USUAL_REPLY = 4096  # for a request that names no limit
_ENOUGH_FOR_A_REPLY = 8  # the part of the window that is set aside, where no more has to be
_REPLY_STEPS = 64  # the reply is rounded up to this part of the window, since some clients vary it on every turn


class Window(NamedTuple):
    tokens: int  # of one call, as counted here
    reply: int  # set aside for it
    is_learnt: bool = False  # from a refusal
    spares_no_document: bool = False  # they may be far larger than we count them

    @property
    def prompt(self) -> int:
        return int(self.tokens * (1 - _MARGIN)) - self.reply


def window_for(policy: Policy, envelope: Envelope, destination: Destination) -> Window | None:
    """The smaller of the known window and one that a refusal has shown."""
    if policy.window == OFF:
        return None
    known, limits = _known(policy, envelope, destination)
    learnt = destination.windows.get(envelope.model)
    if not (tokens := min(filter(None, (known, learnt)), default=0)):
        return None
    if tokens != known:
        limits = Limits()

    reply = envelope.reply_limit or _USUAL_REPLY
    if limits.reply_gives_way or not envelope.reply_limit:
        reply = min(reply, tokens // _ENOUGH_FOR_A_REPLY)
    reply = rounded_up(reply, max(tokens // _REPLY_STEPS, 1))
    reply = max(reply, tokens - (limits.most_prompt or tokens))
    return Window(tokens, reply, tokens != known, destination.spares_no_document)


def _known(policy: Policy, envelope: Envelope, destination: Destination) -> tuple[int | None, Limits]:
    if policy.window != AUTO:
        return int(policy.window.size), Limits()
    model = model_named(envelope.model, policy.models)
    if destination.has_long_window and model.limits.has_long_window:
        return max(model.window or 0, LONG_WINDOW), model.limits
    return model.window, model.limits


def rounded_up(tokens: int, step: int) -> int:
    return -(-tokens // step) * step
