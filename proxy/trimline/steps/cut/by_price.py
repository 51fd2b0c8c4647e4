"""`auto`: moves the cut when that pays.

Text that a move would remove costs a cache read on every request: its rent. The cut moves once the rent paid since
the last move reaches what moving adds to this request's price, with what an agent will read again.
"""

from msgspec.structs import replace

from trimline.fold.entry import growth
from trimline.fold.standing import Cut, Point, Standing
from trimline.steps.cut.account import MOST_BILL, price_of_staying, sent_tokens, unshrunk_bill
from trimline.steps.cut.move import moved, steps_to_rest
from trimline.steps.cut.moving_price import price_of_moving, worst_price_of_moving
from trimline.steps.cut.places import latest_start
from trimline.steps.cut.sizes import received_tokens, view_tokens
from trimline.steps.summary.sections import words_will_fit_later

_READ_AGAIN = 0.1  # of the results that a move removes
_MORE_REQUESTS = 0.5  # for each move, in which that is done
_LEAST_FREED = 0.5  # of what stays, or the cut would creep along on every request


def move_by_price(standing: Standing, point: Point) -> Standing:
    history, premises = point.history, point.premises
    cut, account = standing
    steps = history[-1].totals.steps
    if not premises.policy.priced or point.is_within_a_reply or steps < account.rests_until:
        return standing
    at = latest_start(history, premises.policy)
    if at <= cut.at:
        return Standing(cut, replace(account, blocked_by="short"))
    after = moved(cut, at, "price", point)
    if rest := steps_to_rest(after, history):
        account = replace(account, rests_until=steps + rest + 1)
    if not after.removed:
        return Standing(cut, replace(account, blocked_by="short"))

    staying, moving = sent_tokens(standing, point), view_tokens(after, point)
    rent = account.rent + premises.pricing.read * max(staying - moving, 0) * (1 + rest)
    price = price_of_moving(cut, after, moving, point)
    extra = price - price_of_staying(staying, account.sent, point) + _price_of_rereading(cut, after, moving, point)

    if view_tokens(cut, point) - moving < _LEAST_FREED * growth(history, at, len(history), "tokens"):
        blocked_by = "short"
    elif rent < extra:
        blocked_by = "rent"
    elif premises.policy.summarizes and words_will_fit_later(after, point):
        blocked_by = "words"
    elif _loses_the_cache(after, point):
        blocked_by = "minimum"
    elif account.paid + worst_price_of_moving(cut, after, moving, point) > MOST_BILL * unshrunk_bill(account, point):
        blocked_by = "tenth"
    else:
        blocked_by, cut = "", after
    return Standing(cut, replace(account, rent=rent, extra=extra, blocked_by=blocked_by))


def _price_of_rereading(before: Cut, after: Cut, tokens: int, point: Point) -> float:
    """An agent asks again for some of the results that go, in requests of its own."""
    results = growth(point.history, before.at, after.at, "results")
    pricing = point.premises.pricing
    return pricing.write * _READ_AGAIN * results + pricing.read * _MORE_REQUESTS * tokens if results else 0


def _loses_the_cache(cut: Cut, point: Point) -> bool:
    """A view too short to be cached can cost more than a long history that is."""
    pricing = point.premises.pricing
    if pricing.cache == "none" or view_tokens(cut, point) - cut.added_tokens >= pricing.minimum:
        return False
    history_tokens = received_tokens(point) - point.premises.fixed
    return pricing.read * history_tokens < pricing.write * pricing.minimum
