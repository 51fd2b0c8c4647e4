"""An index of the messages that depend on others, so that a cut finds them without reading the whole history."""

from bisect import bisect_left
from collections.abc import Sequence

from trimline.conversation.entry import Entry, History


class LinkIndex:
    """Lists of message indexes, each in rising order.

    The lists cover the whole history. A decision for an earlier request must read only the indexes before its end.
    """

    def __init__(self, history: History) -> None:
        self.linked: list[int] = []  # every message that is in any list below
        self.loading_tools: list[int] = []
        self.documents: list[int] = []  # documents that the user attached, and results that the policy pins
        self.numbered_sources: list[int] = []  # sources from tools, which are cited by their number
        self.by_id: dict[str, list[int]] = {}  # the messages that define each id or refer to it
        self.offering: dict[str, list[int]] = {}  # the messages that offer each source
        self.citing: dict[str, list[int]] = {}  # the messages that cite each source
        self.later_results: dict[int, list[int]] = {}  # the late results for each message that made a call
        self._open: dict[str, int] = {}  # for the id of each call that still awaits a result, its message
        self._open_after: list[tuple[int, ...]] = []  # the values of `_open` after each linked message
        for index, entry in enumerate(history):
            if entry.is_linked:
                self._add(index, entry)

    def open_at(self, end: int) -> tuple[int, ...]:
        """Return the messages with a call that the first `end` messages leave open."""
        count = bisect_left(self.linked, end)
        return self._open_after[count - 1] if count else ()

    def _add(self, index: int, entry: Entry) -> None:
        message, links = entry.original, entry.original.links
        self.linked.append(index)
        if message.persists:
            self.loading_tools.append(index)
        elif links.documents or entry.processed.has_pinned_result:
            self.documents.append(index)
        elif links.is_numbered:
            self.numbered_sources.append(index)

        for name in {*links.defines, *links.refers}:
            self.by_id.setdefault(name, []).append(index)
        for name in links.offers:
            self.offering.setdefault(name, []).append(index)
        for name in links.cites:
            self.citing.setdefault(name, []).append(index)
        for call in entry.earlier_calls:
            self.later_results.setdefault(call, []).append(index)
        self._note_open_calls(index, entry)

    def _note_open_calls(self, index: int, entry: Entry) -> None:
        message = entry.original
        opened = [*message.links.defines, *(call.id for call in message.calls if call.is_async)]
        for call, result in zip(entry.processed.calls, message.results, strict=False):
            if result.is_running and not call.may_wait:  # In Responses, only the call can say that it stays open.
                opened.append(call.id)
        closed = [*message.links.refers, *(result.answers for result in message.results if not result.is_running)]
        for name in opened:
            self._open.setdefault(name or "", index)
        for name in closed:
            self._open.pop(name or "", None)
        before = self.open_at(index)
        now = tuple(self._open.values())
        self._open_after.append(before if now == before else now)  # An unchanged tuple is shared, to save memory.


def between(indexes: Sequence[int], start: int, end: int) -> Sequence[int]:
    """Return those of the rising `indexes` from `start` up to, but not including, `end`."""
    return indexes[bisect_left(indexes, start) : bisect_left(indexes, end)]
