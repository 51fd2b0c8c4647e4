"""`auto`: moves the cut when that pays, and keeps the account that holds the bill within a tenth of sending everything.

Text that a move would remove costs a cache read on every request: its rent. The cut moves once the rent paid since
the last move reaches what moving adds to this request's price.
"""

from msgspec.structs import replace

from trimline.steps.cut.move import latest_start, moved, pinned_tokens, tokens_at, view_tokens
from trimline.steps.state import Account, Cut, History, Section, Standing, Terms, recall_stays, totals_before

_MOST_BILL = 1.1  # as a share of sending everything
_RECAP_PROMPT, _RECAP_CALLS = 200, 3
_RECALL_TURNS = 2  # recall that stays earns its full size over this many turns
_OF_THE_SAVING = 0.7
_RECALL_OF_THE_WINDOW = 8


def move_by_price(standing: Standing, history: History, terms: Terms) -> Standing:
    if not terms.policy.priced:
        return standing
    (cut, account), pricing = standing, terms.pricing
    at = latest_start(history, terms.policy.kept)
    if at <= cut.at or not (after := moved(cut, at, "price", history, terms)).removed:
        return Standing(cut, replace(account, held="short"))
    staying, moving = _sent(standing, history, terms), view_tokens(after, history, terms)
    rent = account.rent + pricing.read * max(staying - moving, 0)
    price = _price_of_moving(cut, after, moving, history, terms)
    extra = price - pricing.price(staying, _cached(account.sent, history, terms))
    kept = history[-1].totals.tokens - totals_before(history, at).tokens
    if 2 * (view_tokens(cut, history, terms) - moving) < kept:
        held = "short"
    elif rent < extra:
        held = "rent"
    elif _loses_the_cache(after, history, terms):
        held = "minimum"
    elif account.paid + price > _MOST_BILL * _unshrunk(account, history, terms):
        held = "tenth"
    else:
        held, cut = "", after
    return Standing(cut, replace(account, rent=rent, extra=extra, held=held))


def settle(standing: Standing, history: History, terms: Terms) -> Standing:
    """Bills the request as it has been decided, and grants recall what the bill and the window can bear."""
    (cut, account), policy, pricing = standing, terms.policy, terms.pricing
    if not (policy.priced or policy.select.recall):
        return standing
    has_moved = cut.point == len(history)
    if has_moved:
        account = replace(account, recall=0)
    tokens, unshrunk = _sent(Standing(cut, account), history, terms), _unshrunk(account, history, terms)
    if has_moved:
        paid = account.paid + _price_of_moving(history[-1].standing.cut, cut, tokens, history, terms)
    else:
        paid = account.paid + pricing.price(tokens, _cached(account.sent, history, terms))
    recall = account.recall
    if policy.select.recall and _is_asked(history):
        grant, penalty = _recall_wanted(cut, tokens, has_moved, history, terms), _recall_penalty(cut, history, terms)
        if policy.priced:
            grant = min(grant, int((_MOST_BILL * unshrunk - paid - penalty) / pricing.write))
        grant = max(grant, 0)
        paid += pricing.write * grant + penalty if grant else 0
        recall, tokens = (recall + grant, tokens + grant) if recall_stays(history, terms) else (grant, tokens)
    received = terms.fixed + history[-1].totals.received
    rent = 0 if has_moved else account.rent
    return Standing(cut, Account(paid, unshrunk, tokens, received, recall, rent, account.extra, account.held))


def _is_asked(history: History) -> bool:
    """Whether this is the first request since the user spoke."""
    last = history[-1]
    return last.last_user >= 0 and history[last.last_user].totals.steps == last.totals.steps


def _recall_wanted(cut: Cut, tokens: int, has_moved: bool, history: History, terms: Terms) -> int:
    policy = terms.policy
    assert policy.select.recall
    wanted = int(policy.select.recall.size)
    if policy.priced and recall_stays(history, terms) and not has_moved:
        wanted //= _RECALL_TURNS
    if policy.priced or recall_stays(
        history, terms
    ):  # recall takes back only a part of what was saved, or no move is paid for
        bare = view_tokens(cut, history, terms)
        wanted = min(wanted, int(_OF_THE_SAVING * (terms.fixed + history[-1].totals.received - bare)) - (tokens - bare))
    if terms.most_tokens is not None:
        wanted = min(wanted, (terms.most_tokens - tokens) // _RECALL_OF_THE_WINDOW)
    return wanted if cut.removed or history[-1].totals.selected else 0


def _recall_penalty(cut: Cut, history: History, terms: Terms) -> float:
    """What the next request pays, if recalled text that does not stay is gone from it."""
    if recall_stays(history, terms):
        return 0
    lost = view_tokens(cut, history, terms) if terms.pricing.cache == "marks" else tokens_at(history, [-1])
    return (terms.pricing.write - terms.pricing.read) * lost


def _sent(standing: Standing, history: History, terms: Terms) -> int:
    return view_tokens(standing.cut, history, terms) + (standing.account.recall if recall_stays(history, terms) else 0)


def _cached(previous: int, history: History, terms: Terms) -> int:
    """The system prompt and the tools count as cached from the start: other conversations share them."""
    return previous or terms.fixed + pinned_tokens(history, len(history))


def _unshrunk(account: Account, history: History, terms: Terms) -> float:
    tokens = terms.fixed + history[-1].totals.received
    return account.unshrunk + terms.pricing.price(tokens, _cached(account.received, history, terms))


def _loses_the_cache(cut: Cut, history: History, terms: Terms) -> bool:
    """A view too short to be cached can cost more than a long history that is."""
    pricing = terms.pricing
    least = view_tokens(cut, history, terms) - cut.added_tokens
    is_long = pricing.read * history[-1].totals.received >= pricing.write * pricing.minimum
    return pricing.cache != "none" and least < pricing.minimum and not is_long


def _price_of_moving(before: Cut, after: Cut, tokens: int, history: History, terms: Terms) -> float:
    pricing = terms.pricing
    exact, allowed = _still_cached(before, after, history, terms)
    price = pricing.price(tokens, exact + allowed)
    if exact < pricing.minimum <= exact + allowed:  # the summary may be too short to have been cached
        price = max(price, pricing.price(tokens - (exact + allowed - pricing.minimum), 0))
    return price + price_of_recap(before, after, terms)


def _still_cached(before: Cut, after: Cut, history: History, terms: Terms) -> tuple[int, int]:
    """The tokens at the view's start that a move leaves in the cache: of messages, and of summary allowances."""
    pinned = pinned_tokens(history, before.at) if before.removed else pinned_tokens(history, after.at)
    by_marks = terms.pricing.cache == "marks"
    shared = terms.fixed if terms.fixed_marked or not by_marks else 0
    if pinned != pinned_tokens(history, after.at) or before.held != after.held or terms.policy.summary.model:
        return shared, 0
    pinned = 0 if terms.system_follows_user else pinned
    old, new = _head(before), _head(after)
    if not before.removed and after.request and not totals_before(history, after.request[0]).messages:
        old = new[:1] if after.sections and not by_marks else []
    same = next((n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), min(len(old), len(new)))
    if by_marks and not (terms.marker and before.sections and same == len(old)):
        return shared, 0
    asked = tokens_at(history, [part.start for part in old[:same] if part.allowance < 0])
    return terms.fixed + pinned + asked, sum([max(part.allowance, 0) for part in old[:same]])


def _head(cut: Cut) -> list[Section]:
    """The sections and, with an allowance of -1, the request's messages, in the order forwarded."""
    return sorted([*cut.sections, *(Section(index, index, -1) for index in cut.request)]) if cut.sections else []


def price_of_recap(before: Cut, after: Cut, terms: Terms) -> float:
    settings = terms.policy.summary
    if not (settings.model and after.sections):
        return 0
    read = min(after.removed_tokens - before.removed_tokens, _RECAP_CALLS * settings.window)
    calls = min(1 + read // settings.window, _RECAP_CALLS)
    reply = settings.max_tokens // 2  # it is asked for a quarter as many words
    return terms.recap_prices[0] * (read + calls * (_RECAP_PROMPT + reply)) + terms.recap_prices[1] * calls * reply
