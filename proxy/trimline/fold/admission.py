"""Makes a message the next entry of a history."""

import hashlib
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from trimline.fold.entry import Admitted, Entry, History, Totals
from trimline.fold.work import Work
from trimline.wire.links import NO_LINKS
from trimline.wire.message import SYSTEM_ROLES, Call, Message, Result
from trimline.wire.validity import follow

AdmitStep = Callable[[Admitted, History, Work], Admitted]

_NOTHING = Message(b"", "")
_START = Entry(_NOTHING, Admitted(_NOTHING))


def next_entry(history: History, message: Message, steps: Sequence[AdmitStep], work: Work) -> Entry:
    last, index = history[-1] if history else _START, len(history)
    order, answered = follow(last.order, message)
    calls, earlier_calls = [], []
    for result, call in zip(message.results, answered, strict=True):
        if not call and result.may_be_late and not last.order.has_unpaired:
            if found := _earlier_call(history, result):
                earlier_calls.append(found[0])
                call = found[1]
            else:
                order = order.with_a_stray_result()
        if call:
            calls.append(call)
    admitted = Admitted(message, tuple(calls))
    for step in steps:
        admitted = step(admitted, history, work)

    pinned = message.role in SYSTEM_ROLES and (work.policy.pin_system or message.persists)
    totals = _totals(last, message, admitted, pinned)
    floor = last.floor
    if message.compacts or (message.results and floor == index):  # the results of its calls stay with it
        floor = index + 1
        totals = replace(totals, tokens=0, messages=0, turns=0)

    packed = admitted.packed()
    return Entry(
        original=packed.message if admitted.message is message else message.packed(),
        admitted=packed,
        pinned=pinned,
        order=order,
        totals=totals,
        last_user=index if admitted.asks else last.last_user,
        last_wanting_all=index if admitted.wants_all else last.last_wanting_all,
        last_call=index if message.calls else last.last_call,
        last_start=index if admitted.may_start else last.last_start,
        last_marked=index if message.marks else last.last_marked,
        floor=floor,
        earlier_calls=tuple(earlier_calls),
        is_linked=not pinned and (bool(earlier_calls) or _has_links(admitted)),
        pointers=last.pointers + admitted.pointers,
        digest=hashlib.sha256(last.digest + message.digest + admitted.date.encode()).digest(),
    )


def _earlier_call(history: History, result: Result) -> tuple[int, Call] | None:
    """Return the latest call with the id that a result answers, and the index of its message."""
    index = len(history)
    while index and (index := history[index - 1].last_call) >= 0:
        for call in history[index].original.calls:
            if call.id == result.answers:
                return index, call
    return None


def _has_links(admitted: Admitted) -> bool:
    message = admitted.message
    leaves_open = any(call.is_async for call in message.calls) or any(each.is_running for each in message.results)
    return message.persists or admitted.has_pinned_result or message.links is not NO_LINKS or leaves_open


def _totals(last: Entry, message: Message, admitted: Admitted, pinned: bool) -> Totals:
    so_far, tokens = last.totals, admitted.message.tokens
    return Totals(
        received=so_far.received + message.tokens,
        admitted=so_far.admitted + tokens,
        results=so_far.results + (tokens if admitted.calls else 0),
        worth=so_far.worth + admitted.worth,
        changed=so_far.changed + bool(admitted.rule),
        selected=so_far.selected + bool(admitted.left_out),
        signed=so_far.signed + message.signed,
        added=so_far.added + bool(admitted.added),
        reasons=so_far.reasons + bool(admitted.reason),
        with_attachments=so_far.with_attachments + bool(message.attachments and message.role != "assistant"),
        tokens=so_far.tokens + (0 if pinned else tokens),
        messages=so_far.messages + (not pinned),
        turns=so_far.turns + (message.role == "user" and last.original.role != "user"),
        steps=so_far.steps + (message.role == "assistant" and last.original.role != "assistant"),
    )
