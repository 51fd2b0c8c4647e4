"""What becomes of the text that a client added to user messages, once the cut has passed it.

A project's instructions and its environment come once, at the opening, and stay in view, fenced: the
environment only until the client says more. A block of state that the client has sent again since is stale, and goes
even from the request that is kept word for word.
"""

import re
from collections.abc import Container

from trimline.fold.entry import Added, History
from trimline.fold.work import Work
from trimline.steps import notices
from trimline.steps.speaker.loaded import LOADED
from trimline.steps.view import View
from trimline.wire.message import Block, Message

_INSTRUCTIONS = re.compile(r"instructions|[_<]rules|\b[A-Z]{4,}\.md\b", re.IGNORECASE)
_HEAD = 600  # characters in which a block says what it is
_FIRST_MESSAGES = 12


def keep_client_text(view: View, work: Work) -> None:
    history, cut = view.history, view.cut
    if not cut.removed or not history[-1].totals.added:
        return
    latest = view.conversation.derive_from(cut.point, _latest_of_each_tag, work)
    for index in cut.request:
        blocks = history[index].admitted.added
        if stale := tuple(added.text for added in blocks if latest[added.tag] > index and _is_state(added)):
            view.kept[index] = view.conversation.derive(_without, work, view.kept[index], stale)
            view.add(index, "stale client text")

    is_current = not history[max(latest.values(), default=0)].totals.steps  # any later note may have changed it
    lasting = _lasting(history, cut.floor, cut.at, cut.staying)
    if texts := tuple(added.text for _, added in lasting if is_current or _instructs(added)):
        view.add(cut.first, "client text", view.conversation.derive(_fenced, work, texts))


def stays_in_view(added: Added, history: History) -> bool:
    """Whether this step keeps a block of the message that follows `history`, so that the summary need not."""
    is_opening = len(history) < _FIRST_MESSAGES and not (history and history[-1].totals.steps)
    return is_opening and _instructs(added)


def lasting_tokens(history: History, floor: int, at: int, staying: Container[int]) -> int:
    """The most that the client's text can add to the view of such a cut."""
    indexes = {index for index, _ in _lasting(history, floor, at, staying)}
    return sum([history[index].original.tokens + notices.CLIENT_TOKENS for index in indexes])


def _lasting(history: History, floor: int, at: int, staying: Container[int]) -> list[tuple[int, Added]]:
    """The instructions and the environment that came before the model first spoke, each with its message's index."""
    found = []
    for index in range(floor, min(at, _FIRST_MESSAGES)):
        if history[index].totals.steps:
            break
        if index not in staying:
            blocks = history[index].admitted.added
            found += [(index, added) for added in blocks if _instructs(added) or "env" in added.tag.lower()]
    return found


def _instructs(added: Added) -> bool:
    return added.tag not in LOADED and _INSTRUCTIONS.search(added.text[:_HEAD]) is not None


def _is_state(added: Added) -> bool:
    return added.tag not in LOADED and not _instructs(added)


def _latest_of_each_tag(history: History, work: Work) -> dict[str, int]:
    return {added.tag: index for index, entry in enumerate(history) for added in entry.admitted.added}


def _fenced(work: Work, texts: tuple[str, ...]) -> Block:
    return Block(notices.client_text("\n".join(texts)))


def _without(work: Work, message: Message, stale: tuple[str, ...]) -> Message:
    texts = message.texts
    for block in stale:
        texts = tuple(text.replace(block, notices.STALE) for text in texts)
    edited = work.with_texts(message, texts)
    return edited.packed() if edited.tokens < message.tokens else message
