"""Tells which logged requests are of one conversation, since those are no independent evidence."""

from trimline.fold.entry import History

_LEAST_SHARED = 1000  # tokens. Conversations with less in common may only have had the same greeting


class Conversations:
    """Each is known by the digest of its first logged history. Histories must come in the order that they were sent."""

    def __init__(self) -> None:
        self._latest: dict[bytes, bytes] = {}  # by the digest of its latest history
        self._holding: dict[int, bytes] = {}  # by the hash of the digest of any history that it began with

    def of(self, history: History) -> bytes:
        conversation = self._continued(history) or self._branched(history) or history[-1].digest
        self._latest[history[-1].digest] = conversation
        self._holding |= {hash(entry.digest): conversation for entry in history}
        return conversation

    def _continued(self, history: History) -> bytes | None:
        """A history is continued only once, since many conversations open with the same "Hello"."""
        earlier = next((entry.digest for entry in reversed(history) if entry.digest in self._latest), None)
        return self._latest.pop(earlier) if earlier else None

    def _branched(self, history: History) -> bytes | None:
        """One with which it shares most of its text, and an answer, as after a retry or an edit."""
        for entry in reversed(history):
            if not entry.totals.steps or entry.totals.received < max(history[-1].totals.received / 2, _LEAST_SHARED):
                return None
            if conversation := self._holding.get(hash(entry.digest)):
                return conversation
        return None
