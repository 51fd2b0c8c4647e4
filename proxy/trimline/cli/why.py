"""Why the cut stands where it does and which window applied, as figures and in words, for `explain`."""

from typing import Any

from trimline.engine.report import Report
from trimline.fold.entry import growth
from trimline.fold.standing import Account, Point
from trimline.policy.kinds import AUTO, OFF
from trimline.pricing.models import cache_in_words, model_named
from trimline.steps.cut.by_price import move_by_price
from trimline.steps.view import View


def cut_facts(report: Report) -> dict[str, Any] | None:
    """Prices are in ordinary prompt tokens."""
    if not (view := report.view):
        return None
    (cut, account), pricing = view.standing, view.premises.pricing
    moved_now = bool(cut.cause) and cut.point == len(view.history)
    weighed = _at_the_move(view) if moved_now else account
    figures = {"rent": weighed.rent, "extra": weighed.extra, "paid": account.paid, "unshrunk": account.unshrunk}
    why = [_last_move(view)] if cut.cause else []
    why += [] if moved_now else [_not_now(view)]
    if view.premises.policy.priced and account.unshrunk:
        why.append(
            f"The bill so far is reckoned at {account.paid:,.0f} against {account.unshrunk:,.0f} for sending "
            f"everything ({account.paid / account.unshrunk:.2f}). Prices are in ordinary prompt tokens."
        )
        model = model_named(report.model, view.premises.policy.models)
        why.append(f"Assumed for {report.model or 'an unnamed model'}: {cache_in_words(model, pricing)}.")
        if model.like:
            why.append(f"The table lacks that model, so its figures are assumed to be those of {model.like}.")
    return {
        "at": cut.at,
        "cause": cut.cause or None,
        "moved_at": cut.point or None,
        "moved_now": moved_now,
        "held": None if moved_now else account.blocked_by or None,
        **{name: round(value) if view.premises.policy.priced else None for name, value in figures.items()},
        "pricing": pricing._asdict(),
        "why": why,
    }


def window_facts(report: Report) -> dict[str, Any] | None:
    if not (view := report.view):
        return None
    policy, window, name = view.premises.policy, report.window, report.model or "an unnamed model"
    if window:
        whose = f"that of {name}" if policy.window == AUTO else "set by the policy"
        why = (
            f"The window is {window.tokens:,} tokens, {whose}. Less {window.reply:,} for the reply and a margin, "
            f"the prompt may take {max(view.premises.most_tokens or 0, 0):,}."
        )
    elif policy.window == OFF:
        why = "No window applied: the policy's window is off."
    else:
        why = f"No window applied: none is known for {name}. State it under models."
    return {
        "tokens": window and window.tokens,
        "reply": window and window.reply,
        "most_prompt_tokens": view.premises.most_tokens,
        "why": why,
    }


def _at_the_move(view: View) -> Account:
    """A move clears the rent, so it is worked out again."""
    conversation, end = view.conversation, view.cut.point
    before = conversation.standings[end - 1]
    return move_by_price(before, Point(conversation.history[:end], view.premises, before, conversation.links)).account


def _last_move(view: View) -> str:
    cut, policy = view.cut, view.premises.policy
    when = "on this request" if cut.point == len(view.history) else f"on the request of {cut.point:,} messages"
    if cut.cause == "window":
        cause = f"the prompt would not have fitted the {view.premises.most_tokens:,} tokens that the window leaves"
    elif cut.cause == "reference":
        cause = "a new message referred to one that it had removed, which came back"
    elif cut.cause == "length":
        cause = f"more than {policy.beyond or _kept(view)} were in view"
    else:
        account = _at_the_move(view)
        change = f"added {account.extra:,.0f} to" if account.extra > 0 else f"took {abs(account.extra):,.0f} off"
        cause = (
            f"it paid: sending the old text again had cost {account.rent:,.0f}, "
            f"and moving {change} that request's price"
        )
    return f"The cut moved to message {cut.at} {when}, because {cause}."


def _not_now(view: View) -> str:
    policy, account = view.premises.policy, view.standing.account
    if not policy.kept:
        return "The policy sets no limit, so only a window can move the cut."
    if view.skipped or "signed_thinking" in view.reasons:
        return f"Nothing is cut from this request: {view.skipped or 'signed_thinking'}."
    if not policy.priced:
        limits = policy.limits
        lengths = [f"{growth(view.history, view.cut.at, len(view.history), unit):,} {unit}" for _, unit, _ in limits]
        cause = (
            f"{' and '.join(lengths)} are in view. It moves once that is over {' and '.join(map(str, limits))}, "
            f"and something lies before what keep_last spares ({_kept(view)})"
        )
    elif account.blocked_by == "rent":
        cause = (
            f"it would not pay yet. Sending the old text again has cost {account.rent:,.0f} so far, and moving would "
            f"add {account.extra:,.0f} to this request's price. It can move once the first reaches the second"
        )
    elif account.blocked_by == "tenth":
        cause = f"adding {account.extra:,.0f} would put the bill more than a tenth above sending everything"
    elif account.blocked_by == "words":
        cause = "what the user typed would not yet fit the summary whole. It will once more has gone with it"
    elif account.blocked_by == "minimum":
        cause = f"the rest would be under {view.premises.pricing.minimum:,} tokens, too short for the prompt cache"
    else:
        cause = f"at least {_kept(view)} must stay, and a move must free half as much as stays"
    return f"The cut does not move on this request: {cause}."


def _kept(view: View) -> str:
    return " and ".join(map(str, view.premises.policy.kept))
