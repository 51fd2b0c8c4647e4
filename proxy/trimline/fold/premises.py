"""Everything but the history that a decision may read."""

import msgspec

from trimline.fold.entry import History
from trimline.policy.schema import Policy
from trimline.pricing.price import Pricing, Rates
from trimline.wire.envelope import Stale


class Premises(msgspec.Struct, frozen=True):
    """When they change, a conversation's decisions are made again. Its entries stay."""

    policy: Policy
    pricing: Pricing
    pricing_unmarked: Pricing  # of a request to which we add no mark, under the client's last one
    recap_rates: Rates  # in this model's ordinary prompt tokens
    fixed: int  # tokens outside the list of messages, such as those of the tools
    fixed_marked: bool  # the client has a cache mark of its own at the system prompt's end
    opening: int  # tokens of the system messages that open the history, which its totals leave out
    most_tokens: int | None  # of a prompt, so that the reply still fits the window
    needs_marks: bool  # the cache keeps nothing beyond the request's last mark
    adds_marks: bool  # for what is likely to be read again, and not only for the summary
    mark: str  # the field of the cache marks that may be added, if any
    mark_is_sure: bool  # the client's own marks cannot crowd out the summary's
    holds_documents: bool  # false for a request that was refused for its length, which they may be the cause of
    stale_thinking: Stale
    alternates: bool  # user and assistant must take turns
    system_follows_user: bool  # so a pinned message cannot open the view


def recall_stays(history: History, premises: Premises) -> bool:
    """Taking recalled text out again would spoil the reasoning that was written with it in view."""
    return premises.policy.recall_stays or bool(history[-1].totals.signed)
