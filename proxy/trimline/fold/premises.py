"""Everything but the history that a decision may read."""

import msgspec

from trimline.fold.entry import History
from trimline.policy.schema import Policy
from trimline.pricing.price import Pricing, Rates
from trimline.wire.envelope import Stale
from trimline.wire.marks import Mark


class Premises(msgspec.Struct, frozen=True):
    """When they change, a conversation's decisions are made again. Its entries stay."""

    policy: Policy
    pricing: Pricing
    recap_rates: Rates  # in this model's ordinary prompt tokens
    fixed: int  # tokens outside the list of messages, such as those of the tools
    fixed_marked: bool  # the client has a cache mark of its own at their end
    opening: int  # tokens of the system messages that open the history, which its totals leave out
    most_tokens: int | None  # of a prompt, so that the reply still fits the window
    mark: Mark | None  # for the summary's end, where one may be added
    stale_thinking: Stale
    alternates: bool  # user and assistant must take turns
    system_follows_user: bool  # so a pinned message cannot open the view


def recall_stays(history: History, premises: Premises) -> bool:
    """Taking recalled text out again would spoil the reasoning that was written with it in view."""
    return premises.policy.recall_stays or bool(history[-1].totals.signed)
