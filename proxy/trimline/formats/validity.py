"""All the rules about the order and the integrity of messages.

The rules are the union of what OpenAI, Anthropic, Gemini, Mistral and the common chat templates demand. A rewrite may
keep a fault that the client's own history had, since its provider evidently accepts that, but may add none. Each
`check_` function raises InvalidRewrite, and the engine then forwards the original.
"""

from collections.abc import Container, Iterable, Mapping, Sequence

import msgspec

from trimline.formats.base import ApiFormat
from trimline.formats.breakpoints import CACHE_CONTROL, MAX_BREAKPOINTS, Breakpoint
from trimline.formats.message import SYSTEM_ROLES, Call, Links, Message

_UNPAIRED = "call_without_result"


class InvalidRewrite(Exception):
    """The argument names the rule that the result would break."""


class Order(msgspec.Struct, frozen=True, gc=False):
    """All that the rules need to know of the messages so far."""

    # The latest message's calls, and any still waiting. Ids alone would not do, as they repeat in real histories.
    calls: tuple[Call, ...] = ()
    waiting: int = 0  # a bit for each of those calls that has no result yet
    speaker: str = ""  # the last to speak, leaving out calls and results, as strict chat templates do
    last_role: str = ""  # leaving out system messages
    opened: bool = False  # A message other than a system message has come.
    system_messages: int = 0
    faults: frozenset[str] = frozenset()

    @property
    def paired(self) -> bool:
        """True if every result has its call, and every call that needs a result has one in the right place."""
        return not (self.waiting or self.has_unpaired)

    @property
    def has_unpaired(self) -> bool:
        """True if a call or a result lacks its partner, and no later message can fix that."""
        return _UNPAIRED in self.faults

    def with_a_stray_result(self) -> "Order":
        return msgspec.structs.replace(self, faults=self.faults | {_UNPAIRED})


def follow(order: Order, message: Message) -> tuple[Order, list[Call | None]]:
    """Return the order after `message`, and the waiting call that each of its results answers.

    A result with no such call gets None. If it `may_be_late`, the caller must find its call further back.
    """
    role, is_system = message.role, message.role in SYSTEM_ROLES
    calls, speaker, faults = order.calls, order.speaker, order.faults
    if not (order.opened or is_system or role == "user"):
        faults |= {"first_message_not_user"}

    answered, waiting = _answered(order, message)
    may_wait = bool(waiting) and calls[-1].may_wait
    is_stray = any(not (call or result.may_be_late) for call, result in zip(answered, message.results, strict=True))
    if is_stray or (waiting and not (message.results or may_wait)):
        faults |= {_UNPAIRED}

    if message.calls:
        earlier = [call for place, call in enumerate(calls) if waiting >> place & 1] if may_wait else []
        calls = (*earlier, *message.calls) if earlier else message.calls
        waiting = sum([1 << place for place, call in enumerate(calls) if not call.is_async])
    elif role in ("user", "assistant"):
        if role == speaker:
            faults |= {f"{role}_twice"}
        speaker = role

    last_role = order.last_role if is_system else role
    opened = order.opened or not is_system
    return Order(calls, waiting, speaker, last_role, opened, order.system_messages + is_system, faults), answered


def _answered(order: Order, message: Message) -> tuple[list[Call | None], int]:
    """Return the waiting call that each of its results answers, and the bits of those that are then still waiting."""
    answered: list[Call | None] = []
    waiting = order.waiting
    for result in message.results:
        lowest_bit = (waiting & -waiting).bit_length() - 1  # Starting there keeps thousands of parallel calls quick.
        call = None
        for place in range(max(lowest_bit, 0), waiting.bit_length()):
            if waiting >> place & 1 and order.calls[place].id == result.answers:
                waiting ^= 1 << place
                call = order.calls[place]
                break
        answered.append(call)
    return answered, waiting


def check_edit(before: Message, after: Message, api_format: ApiFormat) -> None:
    """Check that an edit changed only text, and none of the model's own."""
    if before.role == "assistant" and before.texts != after.texts:
        raise InvalidRewrite("message_changed")
    if api_format.metadata(before.raw) != api_format.metadata(after.raw):
        raise InvalidRewrite("message_changed")
    if _is_blank(after) and not _is_blank(before):
        raise InvalidRewrite("empty_message")
    if len(after.breakpoints) > len(before.breakpoints):
        raise InvalidRewrite("cache_marker_added")


def check_view(
    head: Iterable[Message], tail: Iterable[tuple[Message, Order]], whole: Order, *, pinned: bool, alternates: bool
) -> None:
    """Check the order of a view.

    `head` holds the old messages that stay. `tail` holds the recent ones, each with its order in the original history,
    and `whole` is the order after that whole history.
    """
    order = Order()
    for message in head:
        order = follow(order, message)[0]
    for message, original in tail:
        order = follow(order, message)[0]
        if (order.waiting, order.speaker) == (original.waiting, original.speaker):  # The rest is as in the original.
            later = whole.system_messages - original.system_messages
            order = msgspec.structs.replace(whole, system_messages=order.system_messages + later, faults=order.faults)
            break
    if order.last_role != whole.last_role:
        raise InvalidRewrite("last_role_changed")
    if pinned and order.system_messages != whole.system_messages:
        raise InvalidRewrite("system_changed")
    if not order.paired:
        raise InvalidRewrite(_UNPAIRED)
    if added := {fault for fault in order.faults - whole.faults if alternates or not fault.endswith("_twice")}:
        raise InvalidRewrite(min(added))


def check_request(forwarded: Message | None, own_words: Sequence[str]) -> None:
    """Check that the user's latest words are forwarded exactly."""
    if forwarded is None:
        raise InvalidRewrite("request_lost")
    text = forwarded.text
    if not all(words in text for words in own_words):
        raise InvalidRewrite("request_lost")


def check_links(kept: Iterable[Links], removed: Sequence[Links]) -> None:
    """Check that no message which stays depends on one that was removed."""
    ids = {name for links in removed for name in (*links.defines, *links.refers)}
    sources = {name for links in removed for name in links.offers}
    for links in kept:
        if not (ids.isdisjoint(links.defines) and ids.isdisjoint(links.refers) and sources.isdisjoint(links.cites)):
            raise InvalidRewrite("reference_lost")


def check_later_results(kept: Container[int], later_results: Mapping[int, Sequence[int]]) -> None:
    """Check that no late or further result is kept without its call. All messages are given by their indexes."""
    for call, results in later_results.items():
        if call not in kept and any(index in kept for index in results):
            raise InvalidRewrite("reference_lost")


def check_breakpoints(received: Sequence[Breakpoint], forwarded: Sequence[Breakpoint]) -> None:
    """Check the cache breakpoints. Both lists hold all those of a request, in the order of its prompt."""
    if added := _breakpoint_faults(forwarded) - _breakpoint_faults(received):
        raise InvalidRewrite(min(added))


def _breakpoint_faults(breakpoints: Sequence[Breakpoint]) -> set[str]:
    """Return the faults that Anthropic rejects: a fifth breakpoint, or one that outlives an earlier one."""
    lifetimes = [breakpoint.lifetime for breakpoint in breakpoints if breakpoint.field == CACHE_CONTROL]
    faults = set()
    if len(lifetimes) > MAX_BREAKPOINTS:
        faults.add("too_many_cache_marks")
    if lifetimes != sorted(lifetimes, reverse=True):
        faults.add("cache_marks_out_of_order")
    return faults


def _is_blank(message: Message) -> bool:
    texts = message.texts
    return not (texts or message.attachments) or not all(text.strip() for text in texts)
