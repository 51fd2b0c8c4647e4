"""What becomes of the text that a client added to user messages, once the cut has passed it.

A project's instructions and its environment come once, at the opening, and stay in view, fenced: the
environment only until the client says more. A block of state that the client has sent again since is stale, and goes
even from the request that is kept word for word.
"""

import re

from trimline.steps import notices
from trimline.steps.state import Added, History, Prefix, View
from trimline.steps.work import Sized, Work
from trimline.wire.message import Block, Message

_INSTRUCTIONS = re.compile(r"instructions|[_<]rules|\b[A-Z]{4,}\.md\b", re.IGNORECASE)
_OPENING = 12  # messages


def _instructs(added: Added) -> bool:
    return _INSTRUCTIONS.search(added.text[:600]) is not None


def _lasts(added: Added) -> bool:
    return _instructs(added) or "env" in added.tag.lower()


def _opening(history: History, floor: int, cut_at: int, request: tuple[int, ...]) -> list[tuple[int, Added]]:
    indexes = [index for index in range(floor, min(cut_at, _OPENING)) if not history[index].totals.steps]
    return [(i, added) for i in indexes if i not in request for added in history[i].admitted.added if _lasts(added)]


def lasting_tokens(history: History, floor: int, at: int, request: tuple[int, ...]) -> int:
    """At most."""
    indexes = {index for index, _ in _opening(history, floor, at, request)}
    return sum([history[index].original.tokens + notices.CLIENT_TOKENS for index in indexes])


def keep_client_text(view: View, work: Work) -> None:
    history, cut = view.history, view.cut
    if not cut.removed or not history[-1].totals.added:
        return
    latest = work.cached(_latest, Prefix(history, cut.point))
    for index in cut.request:
        stale = tuple(a.text for a in history[index].admitted.added if not _instructs(a) and latest[a.tag] > index)
        if stale:
            view.kept[index] = work.cached(_without, view.kept[index], view.kept[index].raw, stale)
            view.add(index, "stale client text")
    is_current = not history[max(latest.values(), default=0)].totals.steps  # any later note may have changed it
    opening = _opening(history, cut.floor, cut.at, cut.request)
    if texts := [added.text for _, added in opening if is_current or _instructs(added)]:
        view.add(cut.first, "client text", Block(notices.client_text("\n".join(texts))))


def _latest(work: Work, seen: Prefix) -> Sized[dict[str, int]]:
    """The last message in which each tag stands."""
    return {added.tag: index for index in range(seen.end) for added in seen.history[index].admitted.added}, 500


def _without(work: Work, message: Message, raw: bytes, stale: tuple[str, ...]) -> Sized[Message]:
    texts = list(message.texts)
    for block in stale:
        texts = [text.replace(block, notices.STALE) for text in texts]
    edited = work.with_texts(message, texts)
    return edited if edited.tokens < message.tokens else message, edited.size + len(raw)
