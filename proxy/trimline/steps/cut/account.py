"""Bills each request as it was decided, and grants recall what the bill and the window can bear.

Under `auto`, the account holds the bill within a tenth of sending everything.
"""

from msgspec.structs import replace

from trimline.fold.entry import History
from trimline.fold.premises import recall_stays
from trimline.fold.standing import Account, Cut, Point, Standing
from trimline.steps.cut.moving_price import worst_price_of_moving
from trimline.steps.cut.sizes import pinned_tokens, received_tokens, view_tokens

MOST_BILL = 1.1  # as a share of sending everything
_RECALL_TURNS = 2  # recall that stays earns its full size over this many turns
_RECALL_OF_THE_SAVING = 0.7  # if it took back all that the cut saves, no move would be paid for
_RECALL_OF_THE_WINDOW = 8  # it takes at most this part of the room that is left


def settle(standing: Standing, point: Point) -> Standing:
    policy = point.premises.policy
    if not (policy.priced or policy.select.recall):
        return standing
    cut, account = standing
    if point.is_within_a_reply and not point.has_moved(cut):
        return standing
    if point.has_moved(cut):
        account = replace(account, recall=0, rent=0)
        tokens = view_tokens(cut, point)
        price = worst_price_of_moving(point.before.cut, cut, tokens, point)
    else:
        tokens = sent_tokens(standing, point)
        price = price_of_staying(tokens, account.sent, point)
    unshrunk, received = unshrunk_bill(account, point), received_tokens(point)
    account = replace(account, paid=account.paid + price, unshrunk=unshrunk, sent=tokens, received=received)
    if policy.select.recall and _is_asked(point.history):
        account = _with_recall(account, cut, int(policy.select.recall.size), point)
    return Standing(cut, account)


def sent_tokens(standing: Standing, point: Point) -> int:
    """Of the view, with the recalled text that stays in it."""
    recalled = standing.account.recall if recall_stays(point.history, point.premises) else 0
    return view_tokens(standing.cut, point) + recalled


def price_of_staying(tokens: int, previous: int, point: Point) -> float:
    """Of a prompt that extends one of `previous` tokens.

    The system prompt and the tools count as cached from the start: other conversations share them.
    """
    cached = previous or point.premises.fixed + pinned_tokens(point, len(point.history))
    return point.premises.pricing.price(tokens, cached)


def unshrunk_bill(account: Account, point: Point) -> float:
    """What sending everything would have cost, with this request."""
    return account.unshrunk + price_of_staying(received_tokens(point), account.received, point)


def _is_asked(history: History) -> bool:
    """Whether this is the first request since the user spoke."""
    last = history[-1]
    return last.last_user >= 0 and history[last.last_user].totals.steps == last.totals.steps


def _with_recall(account: Account, cut: Cut, most: int, point: Point) -> Account:
    """`account` has this request in it already, without new recall."""
    pricing, stays = point.premises.pricing, recall_stays(point.history, point.premises)
    penalty = 0 if stays else _penalty_of_passing(cut, point)
    grant = _recall_wanted(cut, account.sent, most, point)
    if point.premises.policy.priced:
        grant = min(grant, int((MOST_BILL * account.unshrunk - account.paid - penalty) / pricing.write))
    if grant <= 0:
        return account if stays else replace(account, recall=0)
    paid = account.paid + (pricing.write * grant + penalty)
    if stays:
        return replace(account, paid=paid, recall=account.recall + grant, sent=account.sent + grant)
    return replace(account, paid=paid, recall=grant)


def _recall_wanted(cut: Cut, sent: int, most: int, point: Point) -> int:
    history, premises = point.history, point.premises
    if not (cut.removed or history[-1].totals.selected):
        return 0
    priced, stays = premises.policy.priced, recall_stays(history, premises)
    wanted = most // _RECALL_TURNS if priced and stays and not point.has_moved(cut) else most
    if priced or stays:
        bare = view_tokens(cut, point)
        already_recalled = sent - bare
        wanted = min(wanted, int(_RECALL_OF_THE_SAVING * (received_tokens(point) - bare)) - already_recalled)
    if premises.most_tokens is not None:
        wanted = min(wanted, (premises.most_tokens - sent) // _RECALL_OF_THE_WINDOW)
    return wanted


def _penalty_of_passing(cut: Cut, point: Point) -> float:
    """What the next request pays once the recalled text is gone from it, for what the cache then no longer finds."""
    pricing = point.premises.pricing
    lost = view_tokens(cut, point) if pricing.cache == "marks" else point.history[-1].admitted.message.tokens
    return (pricing.write - pricing.read) * lost
