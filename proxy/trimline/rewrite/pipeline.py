"""The steps in order, and the fold and the render that run them.

The fold takes one message at a time and never looks ahead, so its state after n messages depends on those and on the
terms alone. A cold request starts from no entries and a warm one from those remembered: the code is the same.
"""

import hashlib
from collections.abc import Callable

from trimline.rewrite.report import Placed
from trimline.steps import cut as cutting
from trimline.steps.documents import select_documents
from trimline.steps.recall import add_recall
from trimline.steps.state import Admitted, Cut, Entry, History, Split, Terms, Totals, View
from trimline.steps.summary.place import add_summary
from trimline.steps.tool_results.rules import trim_results
from trimline.steps.work import Work
from trimline.wire.message import SYSTEM_ROLES, Message, describe
from trimline.wire.validity import Order, check_request, check_view, follow

# Once for each message, as it arrives.
ADMIT: tuple[Callable[[Admitted, History, Terms, Work], Admitted], ...] = (trim_results, select_documents)
# At each point where a request was made. Arithmetic only.
DECIDE: tuple[Callable[[Cut, History, Terms], Cut], ...] = (cutting.move_by_length,)
# For the request in hand.
RENDER: tuple[Callable[[View, Work], None], ...] = (add_summary, add_recall)

_NOTHING = describe(b"", "", len)
_START = Entry(_NOTHING, Admitted(_NOTHING, (), ()), Order(), Totals(), Cut(), -1, -1, -1, b"")


def advance(history: History, message: Message, terms: Terms, work: Work) -> Entry:
    last, index, role = history[-1] if history else _START, len(history), message.role
    cut = _decide(history, terms) if role == "assistant" else last.cut
    order, calls = follow(last.order, message)
    admitted = Admitted(message, calls, message.texts)
    for step in ADMIT:
        admitted = step(admitted, history, terms, work)
    pinned = role in SYSTEM_ROLES and terms.policy.pin_system
    so_far, tokens = last.totals, admitted.message.tokens
    totals = Totals(
        received=so_far.received + message.tokens,
        admitted=so_far.admitted + tokens,
        changed=so_far.changed + bool(admitted.rule),
        selected=so_far.selected + bool(admitted.left_out),
        signed=so_far.signed + message.signed,
        tokens=so_far.tokens + (0 if pinned else tokens),
        messages=so_far.messages + (not pinned),
        turns=so_far.turns + (role == "user" and last.original.role != "user"),
    )
    return Entry(
        message,
        admitted,
        order,
        totals,
        cut,
        last_user=index if role == "user" else last.last_user,
        last_call=index if message.calls else last.last_call,
        last_start=index if cutting.may_start(message, last.last_user, last.last_call) else last.last_start,
        digest=hashlib.sha256((last.digest or terms.policy.digest) + (b"" if pinned else message.digest)).digest(),
    )


def _decide(history: History, terms: Terms) -> Cut:
    if not history:
        return Cut()
    cut = history[-1].cut
    for step in DECIDE:
        cut = step(cut, history, terms)
    return cut


def open_view(history: History, terms: Terms, work: Work) -> View:
    """Decides once more, for this request. That is not remembered: the next message may turn out to be the user's."""
    cut, last = _decide(history, terms), history[-1] if history else _START
    if not last.order.paired:
        return View(history, terms, Cut(), Split(), "invalid_history")
    if last.totals.signed and (cut.at or last.totals.selected):
        return View(history, terms, Cut(), Split(), "signed_thinking")
    return View(history, terms, cut, cutting.split_by(cut, history, len(history), terms, work), "")


def render(view: View, work: Work) -> list[Placed]:
    """The messages to forward, or none if nothing changes. Raises InvalidRewrite."""
    history, split = view.history, view.split
    if not history or view.skipped == "invalid_history" or not (split.removed or history[-1].totals.changed):
        return []
    for step in RENDER:
        step(view, work)
    head = (*split.pinned, *split.request)
    kept = {index: history[index].admitted.message for index in (*head, *range(split.at, len(history)))}
    for index, blocks in view.prefaces.items():
        kept[index] = work.with_preface(kept[index], tuple(blocks.values()))
    last = history[-1]
    if split.removed:
        tail = ((kept[index], history[index].order) for index in range(split.at, len(history)))
        check_view([kept[index] for index in head], tail, last.order, pinned=view.terms.policy.pin_system)
    if last.last_user >= 0:
        check_request(kept.get(last.last_user), history[last.last_user].admitted.own_words)
    placed: list[Placed] = list(kept.items())
    if view.added_system:
        placed.insert(len(split.pinned), (None, view.added_system))
    return placed
