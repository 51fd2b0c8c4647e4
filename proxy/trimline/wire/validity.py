"""Every rule about the order and integrity of messages lives in this file.

The rules are the union of what OpenAI, Anthropic, Gemini, Mistral and the common chat templates demand. A rewrite
may keep a fault that the client's own history had, since its provider evidently accepts that, but may add none.
"""

from collections.abc import Iterable, Sequence

import msgspec

from trimline.wire.dialects.base import Dialect
from trimline.wire.message import SYSTEM_ROLES, Call, Message

_UNPAIRED = "call_without_result"


class InvalidRewrite(Exception):
    """The argument names the rule that the result would break."""


class Order(msgspec.Struct, frozen=True, gc=False):
    """All that the rules need to know of the messages so far."""

    calls: tuple[Call, ...] = ()  # of the latest call message. Ids repeat within real conversations
    waiting: int = 0  # a bit for each of those calls that has no result yet
    speaker: str = ""  # strict templates check alternation with calls and results left out
    last_role: str = ""  # system messages aside
    opened: bool = False  # a message other than a system message has come
    system_messages: int = 0
    faults: frozenset[str] = frozenset()

    @property
    def paired(self) -> bool:
        """Whether every call is followed directly by exactly its results."""
        return not self.waiting and _UNPAIRED not in self.faults


def follow(order: Order, message: Message) -> tuple[Order, tuple[Call, ...]]:
    """The order after `message`, and the call that each of its results answers."""
    calls, waiting, speaker, faults = order.calls, order.waiting, order.speaker, order.faults
    role, is_system = message.role, message.role in SYSTEM_ROLES
    answered: tuple[Call, ...] = ()
    if not (order.opened or is_system or role == "user"):
        faults |= {"first_message_not_user"}
    for result in message.results:
        for place in range((waiting & -waiting).bit_length() - 1, len(calls)) if waiting else ():
            if calls[place].id == result.answers and waiting >> place & 1:
                waiting ^= 1 << place
                answered += (calls[place],)
                break
        else:
            faults |= {_UNPAIRED}
    if waiting and not message.results:
        faults |= {_UNPAIRED}
    if message.calls:
        calls, waiting = message.calls, (1 << len(message.calls)) - 1
    elif role in ("user", "assistant"):
        if role == speaker:
            faults |= {f"{role}_twice"}
        speaker = role
    system_messages = order.system_messages + is_system
    opened = order.opened or not is_system
    return Order(
        calls, waiting, speaker, order.last_role if is_system else role, opened, system_messages, faults
    ), answered


def check_edit(before: Message, after: Message, dialect: Dialect, new_markers: int = 0) -> None:
    if (before.role == "assistant" and before.texts != after.texts) or dialect.metadata(before.raw) != dialect.metadata(
        after.raw
    ):
        raise InvalidRewrite("message_changed")
    if _is_blank(after) and not _is_blank(before):
        raise InvalidRewrite("empty_message")
    if after.markers > before.markers + new_markers:
        raise InvalidRewrite("cache_marker_added")


def check_view(
    head: Iterable[Message], tail: Iterable[tuple[Message, Order]], whole: Order, *, pinned: bool, alternates: bool
) -> None:
    """For what a cut leaves: a head, then the history's tail, each message with the order that it left there."""
    order = Order()
    for message in head:
        order = follow(order, message)[0]
    for message, original in tail:
        order = follow(order, message)[0]
        if (order.waiting, order.speaker) == (original.waiting, original.speaker):  # and so alike from here on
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
    """The user's latest request is there word for word."""
    if forwarded is None or not all(words in forwarded.text for words in own_words):
        raise InvalidRewrite("request_lost")


def _is_blank(message: Message) -> bool:
    return not (message.texts or message.attachments) or not all(text.strip() for text in message.texts)
