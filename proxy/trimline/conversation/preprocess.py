"""Runs the preprocessing steps on a new message, and makes it the next entry of a history."""

import hashlib
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from trimline.conversation.context import StepContext
from trimline.conversation.entry import Entry, History, ProcessedMessage, Totals, latest_first
from trimline.formats.message import NO_LINKS, SYSTEM_ROLES, Call, Message
from trimline.formats.validity import Order, follow

PreprocessStep = Callable[[ProcessedMessage, History, StepContext], ProcessedMessage]

_NO_MESSAGE = Message(b"", "")
_BEFORE_FIRST_ENTRY = Entry(_NO_MESSAGE, ProcessedMessage(_NO_MESSAGE))


def next_entry(history: History, message: Message, steps: Sequence[PreprocessStep], context: StepContext) -> Entry:
    index = len(history)
    last = history[-1] if history else _BEFORE_FIRST_ENTRY
    order, calls, earlier_calls = _match_results(history, last.order, message)

    processed = ProcessedMessage(message, calls)
    for step in steps:
        processed = step(processed, history, context)

    pinned = message.role in SYSTEM_ROLES and (context.policy.pin_system or message.persists)
    totals = _add_to_totals(last, message, processed, pinned)
    floor = last.floor
    if message.compacts or (message.results and floor == index):  # A compaction's calls keep their results.
        floor = index + 1
        totals = replace(totals, tokens=0, messages=0, turns=0)

    packed = processed.packed()
    return Entry(
        original=packed.message if processed.message is message else message.packed(),
        processed=packed,
        is_pinned_system=pinned,
        order=order,
        totals=totals,
        last_user=index if processed.has_user_text else last.last_user,
        last_wanting_whole_document=index if processed.wants_whole_document else last.last_wanting_whole_document,
        last_call=index if message.calls else last.last_call,
        last_start=index if processed.may_cut_before else last.last_start,
        last_breakpoint=index if message.breakpoints else last.last_breakpoint,
        floor=floor,
        earlier_calls=earlier_calls,
        is_linked=not pinned and (bool(earlier_calls) or _has_links(processed)),
        pointers=last.pointers + processed.pointers,
        digest=hashlib.sha256(last.digest + message.digest + processed.date.encode()).digest(),
    )


def _match_results(
    history: History, before: Order, message: Message
) -> tuple[Order, tuple[Call, ...], tuple[int, ...]]:
    """Return the order after a message, the calls that it answers, and the messages whose calls it answers late."""
    order, answered = follow(before, message)
    calls, earlier_calls = [], []
    for result, call in zip(message.results, answered, strict=True):
        if call:
            calls.append(call)
        elif result.may_be_late and not before.has_unpaired:
            if found := _find_call(history, result.answers):
                earlier_calls.append(found[0])
                calls.append(found[1])
            else:
                order = order.with_a_stray_result()
    return order, tuple(calls), tuple(earlier_calls)


def _find_call(history: History, call_id: str | None) -> tuple[int, Call] | None:
    """Return the index of the latest message that makes a call with this id, and the call."""
    for index in latest_first(history, "last_call"):
        for call in history[index].original.calls:
            if call.id == call_id:
                return index, call
    return None


def _has_links(processed: ProcessedMessage) -> bool:
    message = processed.message
    if message.persists or processed.has_pinned_result or message.links is not NO_LINKS:
        return True
    return any(call.is_async for call in message.calls) or any(result.is_running for result in message.results)


def _add_to_totals(last: Entry, message: Message, processed: ProcessedMessage, pinned: bool) -> Totals:
    so_far = last.totals
    tokens = processed.message.tokens
    is_new_speaker = message.role != last.original.role
    return Totals(
        received=so_far.received + message.tokens,
        processed=so_far.processed + tokens,
        results=so_far.results + (tokens if processed.calls else 0),
        replies=so_far.replies + (message.tokens if message.role == "assistant" else 0),
        clearable=so_far.clearable + processed.clearable_tokens,
        summary_budget=so_far.summary_budget + processed.summary_budget,
        changed=so_far.changed + bool(processed.rule),
        selected=so_far.selected + bool(processed.left_out),
        signed=so_far.signed + message.signed,
        added=so_far.added + bool(processed.added),
        reasons=so_far.reasons + bool(processed.reason),
        with_attachments=so_far.with_attachments + bool(message.attachments and message.role != "assistant"),
        tokens=so_far.tokens + (0 if pinned else tokens),
        messages=so_far.messages + (not pinned),
        turns=so_far.turns + (is_new_speaker and message.role == "user"),
        steps=so_far.steps + (is_new_speaker and message.role == "assistant"),
    )
