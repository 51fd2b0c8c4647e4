"""Folds one request into its conversation: from a remembered one where there is any, else from nothing."""

from trimline.engine.pipeline import ADMIT
from trimline.engine.reading import Reading
from trimline.fold.conversation import Conversation
from trimline.fold.conversations import Anchors, Conversations, continues
from trimline.steps.summary.ahead import read_ahead


class Turn:
    def __init__(self, reading: Reading, conversations: Conversations) -> None:
        self._reading, self._conversations = reading, conversations
        stand_ins = tuple([(message.role, message.sent) for message in reading.envelope.opening])
        scope = (
            reading.policy.digest,
            reading.dialect.name,
            reading.work.counter.name,
            reading.work.marked,
            stand_ins,
        )
        self._anchors = Anchors(scope, reading.items)
        self._earlier = conversations.find(self._anchors)
        self.conversation = self._shared_with(self._earlier) if self._earlier else Conversation(scope)
        self._known = len(self.conversation.history)
        self.is_warm = False  # it goes on from a remembered turn
        self._is_kept = False

    def admit(self) -> None:
        """The messages that are not yet in. After TooMuchWork, it can be called again."""
        conversation, reading = self.conversation, self._reading
        conversation.admit_opening(reading.envelope.opening, ADMIT, reading.work)
        for items in reading.dialect.group(reading.items[len(conversation.items) :]):
            conversation.admit(items, ADMIT, reading.work)
        self.is_warm = self._earlier is not None and continues(conversation, self._earlier)

    def keep(self, *, is_dear: bool) -> None:
        """For the next turn. One that `is_dear` to fold again is kept even where a newcomer would be turned away."""
        if self._is_kept:
            return
        if self._earlier and self.is_warm:
            self._conversations.forget(self._earlier)
        if self.is_warm or is_dear or self._conversations.has_room():
            self._conversations.keep(self.conversation, self._anchors)
            self._is_kept = True

    def read_ahead(self) -> None:
        """Notes what a summary needs of the new messages, so that the request which moves the cut need not."""
        if self.is_warm and self._reading.policy.summarize_beyond:
            read_ahead(self.conversation.history[self._known :], self._reading.work)

    def charge(self) -> None:
        if self._is_kept:
            self._conversations.charge(self.conversation)

    def _shared_with(self, earlier: Conversation) -> Conversation:
        shared = earlier.shared_with(self._reading.items)
        conversation = earlier.up_to(shared)
        end = len(conversation.items)
        boundary = self._reading.items[max(end - 1, 0) : end + 1]
        if end and len(self._reading.dialect.group(boundary)) < len(boundary):  # an item has joined its last message
            return earlier.up_to(shared - 1)
        return conversation
