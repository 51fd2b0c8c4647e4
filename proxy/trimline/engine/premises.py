"""Works out the premises of a request from its policy, its model and its envelope.

Clients vary their cache marks from turn to turn, so nothing here depends on how many there are.
"""

import functools

from trimline.engine.window import Window, rounded_up
from trimline.fold.premises import Premises
from trimline.policy.schema import Policy
from trimline.pricing.models import Model, model_named
from trimline.pricing.price import NO_CACHE, Pricing, Rates, recap_rates
from trimline.wire.dialects import Dialect
from trimline.wire.envelope import Envelope
from trimline.wire.marks import CACHE_BREAKPOINT, CACHE_CONTROL, Mark

# Clients put a changing stamp in a long system prompt, which must not shift the cut.
_ROUNDED_FROM, _ROUNDED_TO = 2048, 128


def premises_for(
    policy: Policy, dialect: Dialect, envelope: Envelope, window: Window | None, in_history: list[Mark], *, adds: bool
) -> Premises:
    """`in_history` holds the cache marks of the messages after the opening. It `adds` some for Claude, if told to."""
    model = model_named(envelope.model, policy.models)
    field = CACHE_BREAKPOINT if model.takes_breakpoint else CACHE_CONTROL
    in_opening = [mark for message in envelope.opening for mark in message.marks]
    marks = [mark for mark in envelope.marks_around([*in_opening, *in_history]) if mark.field == field]
    by_marks = model.pricing.cache == "marks"
    adds = adds and model.needs_marks and field in dialect.mark_kinds
    if model.takes_breakpoint:
        may_mark = field in dialect.mark_kinds and bool(marks or not envelope.marks_only)
    else:
        may_mark = by_marks and bool(marks or adds)

    is_uncached = envelope.marks_only and not marks and not model.is_claude
    pricing = NO_CACHE if is_uncached else _pricing(model.pricing, _last_mark(model, envelope, marks))
    ours_is_last = adds and not (in_history or envelope.end_marks)

    fixed, system = envelope.fixed_tokens, envelope.opening[-1] if envelope.opening else envelope.system
    writer = model_named(policy.summary.model, policy.models).rates if policy.summary.model else None
    return Premises(
        policy=policy,
        pricing=_pricing(model.pricing, Mark(field)) if ours_is_last else pricing,
        pricing_unmarked=pricing,
        recap_rates=_recap_rates(writer, model.rates),
        fixed=fixed if fixed < _ROUNDED_FROM else rounded_up(fixed, _ROUNDED_TO),
        fixed_marked=any(mark.field == field for mark in system.marks),
        opening=envelope.opening_tokens,
        most_tokens=window.prompt if window else None,
        needs_marks=model.needs_marks or (by_marks and envelope.marks_only),
        adds_marks=adds,
        mark=field if may_mark and policy.add_cache_marks else "",
        mark_is_sure=field == CACHE_BREAKPOINT and not any(mark.field == field for mark in in_history),
        holds_documents=not (window and window.spares_no_document),
        stale_thinking=envelope.stale_thinking,
        alternates=dialect.alternates,
        system_follows_user=dialect.system_follows_user,
    )


def _last_mark(model: Model, envelope: Envelope, marks: list[Mark]) -> Mark:
    """New text is written under it, and so at the price of its lifetime."""
    if not model.takes_breakpoint:
        return marks[-1] if marks else Mark(CACHE_CONTROL)
    if envelope.marks_only and marks and marks[-1].ttl:
        return marks[-1]
    return envelope.breakpoint


@functools.lru_cache(maxsize=1024)
def _pricing(pricing: Pricing, last: Mark) -> Pricing:
    return pricing.under(last).rounded()


@functools.lru_cache(maxsize=1024)
def _recap_rates(writer: Rates | None, reader: Rates | None) -> Rates:
    return recap_rates(writer, reader).rounded()
