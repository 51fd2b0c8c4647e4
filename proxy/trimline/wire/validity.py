"""Every rule about the order and integrity of messages lives in this file.

The rules are the union of what OpenAI, Anthropic, Gemini, Mistral and the common chat templates demand. A rewrite
may keep a fault that the client's own history had, since its provider evidently accepts that, but may add none.
"""

from collections.abc import Sequence
from itertools import pairwise

from trimline.wire.message import RESULT_ROLES, SYSTEM_ROLES, Call, Message


def pair_results(messages: Sequence[Message]) -> dict[int, Call] | None:
    """The call that each result answers, or None unless every call is followed directly by exactly its results.

    Ids repeat within real conversations, so only the call message just before a result is searched.
    """
    pairs: dict[int, Call] = {}
    waiting: dict[str | None, list[Call]] = {}
    unanswered = 0
    for index, message in enumerate(messages):
        if message.role in RESULT_ROLES:
            if not (calls := waiting.get(message.answers)):
                return None
            pairs[index] = calls.pop()
            unanswered -= 1
        elif unanswered:
            return None
        elif message.calls:
            waiting, unanswered = {}, len(message.calls)
            for call in reversed(message.calls):
                waiting.setdefault(call.id, []).append(call)
    return None if unanswered else pairs


def leading_system(messages: Sequence[Message]) -> int:
    return next((i for i, message in enumerate(messages) if message.role not in SYSTEM_ROLES), len(messages))


def _order_faults(messages: Sequence[Message]) -> set[str]:
    faults = set()
    spoken = [m.role for m in messages if m.role == "user" or (m.role == "assistant" and not m.calls)]
    opening = leading_system(messages)
    if opening < len(messages) and messages[opening].role != "user":
        faults.add("first_message_not_user")
    # Strict templates check alternation with calls and results left out.
    faults.update(f"{role}_twice" for role, following in pairwise(spoken) if role == following)
    return faults


def _is_blank(message: Message) -> bool:
    return not (message.texts or message.attachments) or not all(text.strip() for text in message.texts)


def broken_rule(
    before: Sequence[Message],
    after: Sequence[Message],
    *,
    request: Sequence[str],
    pinned: bool,
    added_system: Message | None,
) -> str | None:
    """The name of a rule that `after` breaks. `request` is the text that the latest user message must still hold."""
    after = [message for message in after if message is not added_system]
    if not after or after[-1].role != before[-1].role:
        return "last_role_changed"
    if pinned and [m.raw for m in before if m.role in SYSTEM_ROLES] != [m.raw for m in after if m.role in SYSTEM_ROLES]:
        return "system_changed"
    if pair_results(after) is None:
        return "call_without_result"
    if (faults := _order_faults(after)) and (faults := faults - _order_faults(before)):
        return min(faults)
    latest = next((message.text for message in reversed(after) if message.role == "user"), "")
    if not all(words in latest for words in request):
        return "request_lost"
    if sum([message.markers for message in after]) > sum([message.markers for message in before]):
        return "cache_marker_added"
    remaining = reversed(before)
    for message in reversed(after):
        if message.role in SYSTEM_ROLES:
            continue
        for original in remaining:
            if original is message or (message.envelope and original.envelope == message.envelope):
                break
            if original.raw == message.raw:
                break
        else:
            return "message_changed"
        if (
            original is not message
            and _is_blank(message)
            and not any(_is_blank(other) for other in before if other.envelope == message.envelope)
        ):
            return "empty_message"
    return None
