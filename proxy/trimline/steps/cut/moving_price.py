"""The price of a request that moves the cut: of what the prompt cache then no longer finds, and of a model's recap."""

from msgspec.structs import replace

from trimline.fold.premises import Premises
from trimline.fold.standing import Cut, Point, Section
from trimline.pricing.prompt_cache import Segment, found, tokens_of
from trimline.steps.cut.outline import outlines
from trimline.wire.dialects.answers import Usage

MOST_RECAP_CALLS = 3  # for one move
_RECAP_PROMPT = 200  # tokens of instructions in each


def price_of_moving(before: Cut, after: Cut, tokens: int, point: Point) -> float:
    """`tokens` are those of the view after the move."""
    premises, pricing = point.premises, point.premises.pricing
    fixed = Segment("fixed", premises.fixed, premises.fixed_marked)
    previous, current = ([fixed, *outline] for outline in outlines(before, after, point))
    cached = current[: found(previous, current, pricing, keeps_end=False)]
    at_most = tokens_of(cached)
    at_least = tokens_of([segment for segment in cached if not isinstance(segment.content, Section)])

    price = pricing.price(tokens, at_most)
    if at_least < pricing.minimum <= at_most:  # the summary may be too short to have been cached
        price = max(price, pricing.price(tokens - (at_most - pricing.minimum), 0))
    return price + price_of_recap(before, after, premises)


def worst_price_of_moving(before: Cut, after: Cut, tokens: int, point: Point) -> float:
    """The bill counts on the summary's mark only where that is sure, so the tenth holds whatever a client marks."""
    if not point.premises.mark_is_sure:
        point = replace(point, premises=replace(point.premises, mark=""))
    return price_of_moving(before, after, tokens, point)


def price_of_recap(before: Cut, after: Cut, premises: Premises) -> float:
    settings = premises.policy.summary
    if not (settings.model and after.sections):
        return 0
    new = min(after.removed_tokens - before.removed_tokens, MOST_RECAP_CALLS * settings.window)
    calls = min(1 + new // settings.window, MOST_RECAP_CALLS)
    reply = settings.max_tokens // 2  # it is asked for a quarter as many words
    read = new + calls * (_RECAP_PROMPT + reply)  # each call reads the recap so far
    return premises.recap_rates.of_call(Usage(read, 0, calls * reply))
