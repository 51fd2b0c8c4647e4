"""Handles the text that a client added to user messages, once the cut has passed it.

A project's instructions and its environment come once, at the start of a conversation. They stay in view, fenced,
although the environment stays only until the client adds anything later, and is then left to the summary. A block of
state that the client has since sent again is stale, and is removed even from the request that is otherwise kept word
for word.
"""

import re
from collections.abc import Container

from trimline.conversation.context import StepContext
from trimline.conversation.entry import ClientText, History
from trimline.formats.message import Block, Message
from trimline.text.search import name_words
from trimline.transforms import notices
from trimline.transforms.speaker.tags import UNTAGGED_KINDS
from trimline.transforms.view import View

_LABEL_CHARS = 600  # A block says what it is within this much of its start.
_MAX_OPENING_MESSAGES = 12

_GENERAL_TAGS = frozenset("reminder reminders note message notification".split())
_OPENING_WORDS = re.compile(r"[\W_]*([^\W\d_]+(?: [^\W\d_]+\b(?![/.]\w)){0,2})")
_INSTRUCTIONS = re.compile(r"instructions|[_<]rules|\b[A-Z]{4,}\.md\b", re.IGNORECASE)


def keep_client_text(view: View, context: StepContext) -> None:
    history, cut = view.history, view.cut
    if not cut.removed or not history[-1].totals.added:
        return
    latest = view.conversation.derive_from(cut.point, _latest_of_each_kind, context)
    for index in cut.request:
        superseded = [added for added in history[index].processed.added if latest[kind_of(added)] > index]
        if stale := tuple(added.text for added in superseded if _is_state(added)):
            view.kept[index] = view.conversation.derive(_without_blocks, context, view.kept[index], stale)
            view.add(index, "stale client text")

    environment_is_current = not history[max(latest.values(), default=0)].totals.steps
    lasting = _lasting(history, cut.floor, cut.at, cut.staying)
    if texts := tuple(added.text for _, added in lasting if environment_is_current or _is_instructions(added)):
        view.add(cut.first, "client text", view.conversation.derive(_fenced, context, texts))


def kind_of(added: ClientText) -> str:
    """Return what is the same each time that the client sends a block again.

    That is its tag. A tag such as `<system-reminder>` serves for many things, so its first words count too.
    """
    if name_words(added.tag).isdisjoint(_GENERAL_TAGS):
        return added.tag
    opening = _OPENING_WORDS.match(added.text.removeprefix(f"<{added.tag}>")[:_LABEL_CHARS])
    return f"{added.tag} {opening[1] if opening else ''}"


def stays_in_view(added: ClientText, history: History) -> bool:
    """Return whether a block of the message that follows `history` stays in view, so the summary need not quote it."""
    is_opening = len(history) < _MAX_OPENING_MESSAGES and not (history and history[-1].totals.steps)
    return is_opening and _is_instructions(added)


def lasting_tokens(history: History, floor: int, at: int, staying: Container[int]) -> int:
    """Return the most tokens that the client's text can add to the view of a cut at `at`."""
    if not history[-1].totals.added:
        return 0
    indexes = {index for index, _ in _lasting(history, floor, at, staying)}
    return sum([history[index].original.tokens + notices.CLIENT_TOKENS for index in indexes])


def _lasting(history: History, floor: int, at: int, staying: Container[int]) -> list[tuple[int, ClientText]]:
    """Return the instructions and environment from before the model first spoke, each with its message's index."""
    found = []
    for index in range(floor, min(at, _MAX_OPENING_MESSAGES)):
        if history[index].totals.steps:
            break
        if index not in staying:
            blocks = history[index].processed.added
            found += [(index, added) for added in blocks if _is_instructions(added) or "env" in added.tag.lower()]
    return found


def _is_instructions(added: ClientText) -> bool:
    return added.tag not in UNTAGGED_KINDS and _INSTRUCTIONS.search(added.text[:_LABEL_CHARS]) is not None


def _is_state(added: ClientText) -> bool:
    return added.tag not in UNTAGGED_KINDS and not _is_instructions(added)


def _latest_of_each_kind(history: History, context: StepContext) -> dict[str, int]:
    return {kind_of(added): index for index, entry in enumerate(history) for added in entry.processed.added}


def _fenced(context: StepContext, texts: tuple[str, ...]) -> Block:
    return Block(notices.client_text("\n".join(texts)))


def _without_blocks(context: StepContext, message: Message, stale: tuple[str, ...]) -> Message:
    texts = message.texts
    for block in stale:
        texts = tuple(text.replace(block, notices.STALE) for text in texts)
    edited = context.if_shorter(message, texts)
    return edited.packed() if edited else message
