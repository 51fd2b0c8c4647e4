"""The steps in order, and the fold and the render that run them.

The fold takes one message at a time and never looks ahead, so its state after n messages depends on those and on the
terms alone. A cold request starts from no entries and a warm one from those remembered: the code is the same.
"""

import hashlib
from collections.abc import Callable

from msgspec.structs import replace

from trimline.engine.report import Placed
from trimline.steps.cache_marks import keep_last_mark
from trimline.steps.client_text import keep_client_text
from trimline.steps.cut.by_price import move_by_price, settle
from trimline.steps.cut.move import is_pinned, kept_messages, may_start, move_by_length, view_tokens
from trimline.steps.cut.to_fit import move_to_fit, never_cut, shorten_results
from trimline.steps.dates import date_message
from trimline.steps.documents.select import select_documents, select_in_system
from trimline.steps.recall.bring_back import add_recall
from trimline.steps.speaker.attribute import attribute
from trimline.steps.state import OPENER, Admitted, Entry, History, Standing, Terms, Totals, View
from trimline.steps.summary.place import add_summary
from trimline.steps.summary.worth import weigh_message
from trimline.steps.thinking import strip_stale_thinking
from trimline.steps.tool_results.hits import select_hits
from trimline.steps.tool_results.rules import cap_results, trim_results
from trimline.steps.work import Work
from trimline.wire.message import Message, describe
from trimline.wire.validity import Order, check_request, check_view, follow

# Once for each message, as it arrives.
ADMIT: tuple[Callable[[Admitted, History, Terms, Work], Admitted], ...] = (
    attribute,
    trim_results,
    select_hits,
    cap_results,
    select_documents,
    date_message,
    weigh_message,
)
# At each point where a request was made. Arithmetic only.
DECIDE: tuple[Callable[[Standing, History, Terms], Standing], ...] = (
    move_by_length,
    move_by_price,
    move_to_fit,
    settle,
)
# For the request in hand.
RENDER: tuple[Callable[[View, Work], None], ...] = (
    select_in_system,
    shorten_results,
    keep_client_text,
    add_summary,
    add_recall,
    strip_stale_thinking,
    keep_last_mark,
)

_NOTHING = describe(b"", "", len)
_START = Entry(_NOTHING, Admitted(_NOTHING, (), ()), Order(), Totals(), Standing(), -1, -1, -1, -1, (), 0, b"")


def advance(history: History, message: Message, terms: Terms, work: Work, decided: Standing | None = None) -> Entry:
    """`decided` is what came of the request that `history` was, if that is still known."""
    last, index, role = history[-1] if history else _START, len(history), message.role
    standing = (decided or _decide(history, terms)) if role == "assistant" else last.standing
    order, calls = follow(last.order, message)
    admitted = Admitted(message, calls, message.texts)
    for step in ADMIT:
        admitted = step(admitted, history, terms, work)
    pinned = is_pinned(message, terms.policy.pin_system)
    so_far, tokens = last.totals, admitted.message.tokens
    totals = Totals(
        received=so_far.received + message.tokens,
        admitted=so_far.admitted + tokens,
        share=so_far.share + admitted.share,
        changed=so_far.changed + bool(admitted.rule),
        selected=so_far.selected + bool(admitted.left_out),
        added=so_far.added + bool(admitted.added),
        signed=so_far.signed + message.signed,
        reasons=so_far.reasons + bool(admitted.reason),
        tokens=so_far.tokens + (0 if pinned else tokens),
        messages=so_far.messages + (not pinned),
        turns=so_far.turns + (role == "user" and last.original.role != "user"),
        steps=so_far.steps + (role == "assistant"),
    )
    floor, held = last.floor, last.held
    if message.compacts or (message.results and floor == index):  # the results of its calls stay with it
        floor, held, standing = index + 1, (), Standing(account=standing.account)
        totals = replace(totals, tokens=0, messages=0, turns=0)
    elif (message.lasts and not pinned) or (message.results and index - 1 in held):
        turn = range(last.last_call if message.results else index, index + 1)
        held = tuple(dict.fromkeys((*held, *turn)))
    said = b"-" if pinned else message.digest
    return Entry(
        message,
        admitted,
        order,
        totals,
        standing,
        last_user=index if admitted.asks else last.last_user,
        last_call=index if message.calls else last.last_call,
        last_start=index if may_start(admitted, history) else last.last_start,
        last_marked=index if message.markers else last.last_marked,
        held=held,
        floor=floor,
        digest=hashlib.sha256((last.digest or terms.policy.digest) + said + admitted.date.encode()).digest(),
    )


def _decide(history: History, terms: Terms) -> Standing:
    if not history:
        return _START.standing
    standing = history[-1].standing
    for step in DECIDE:
        standing = step(standing, history, terms)
    return standing


def open_view(history: History, terms: Terms, *, resumes: bool) -> View:
    """Decides once more, for this request. It joins the fold only if the next message turns out to be the answer."""
    last = history[-1] if history else _START
    is_settled = (resumes and last.original.role == "assistant") or len(history) == 1  # nothing of one message can go
    standing = last.standing if is_settled else _decide(history, terms)
    if not last.order.paired:
        return View(history, terms, Standing(), "invalid_history")
    if history and terms.most_tokens is not None and never_cut(history, terms) > terms.most_tokens:
        return View(history, terms, Standing(), "request_over_window")
    if terms.stale_thinking == "refuse" and (standing.cut.point or last.totals.selected):
        return View(history, terms, Standing(), reasons=["signed_thinking"])
    return View(history, terms, standing)


def render(view: View, work: Work) -> list[Placed]:
    """The messages to forward, or none if nothing changes. Raises InvalidRewrite."""
    history, cut, terms = view.history, view.cut, view.terms
    if not history or view.skipped:
        return []
    last = history[-1]
    if terms.most_tokens is not None and view_tokens(cut, history, terms) > terms.most_tokens:
        view.reasons.append("over_window")
    if last.totals.reasons:
        in_view = (history[index].admitted.reason for index in (*cut.request, *range(cut.at, len(history))))
        view.reasons += dict.fromkeys(filter(None, in_view))
    changed = cut.removed or cut.longest_result or last.totals.changed
    if not (changed or terms.policy.select.applies_to("system")):
        return []
    kept = view.kept = kept_messages(cut, history, terms, work)
    for step in RENDER:
        step(view, work)
    for index, blocks in view.blocks.items():
        kept[index] = work.with_blocks(kept[index], blocks) if blocks else kept[index]
    placed: list[Placed] = [(None if index == OPENER else index, message) for index, message in kept.items()]
    if cut.removed:
        head = [message for index, message in kept.items() if index < cut.at]
        tail = ((kept[index], history[index].order) for index in range(cut.at, len(history)))
        check_view(head, tail, last.order, pinned=terms.policy.pin_system, alternates=terms.alternates)
        if view.added_system:
            placed.insert(list(kept).index(cut.first), (None, view.added_system))
    if last.last_user >= 0:
        check_request(kept.get(last.last_user), history[last.last_user].admitted.own_words)
    return placed if changed or view.rules else []
