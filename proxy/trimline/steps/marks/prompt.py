"""A request as it is about to be forwarded, and where its marks stand."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from trimline.fold.premises import Premises
from trimline.pricing.prompt_cache import Segment, tokens_of
from trimline.steps.view import View
from trimline.wire.envelope import Envelope
from trimline.wire.marks import SYSTEM, TOOLS, Mark, Place
from trimline.wire.message import Message


class Prompt(NamedTuple):
    envelope: Envelope
    premises: Premises
    received: Sequence[Message]
    forwarded: Sequence[Message]
    view: View | None  # None for a request that took the short way

    @property
    def keeps_end(self) -> bool:
        """Whether the cache keeps the whole prompt, with no mark on its last message."""
        return bool(self.envelope.end_marks) or not self.premises.needs_marks

    @property
    def shared(self) -> int:
        """The tokens with which it begins both as it came and as it is forwarded."""
        tokens = self.envelope.fixed_tokens
        for received, forwarded in zip(self.received, self.forwarded, strict=False):
            if received.digest != forwarded.digest:
                break
            tokens += received.tokens
        return tokens

    def head(self, added: Container[Place] = ()) -> list[Segment]:
        """All beside the history, as a cache sees it. The client's marks count as at the end of their field."""
        envelope = self.envelope
        tools_are_marked = bool(envelope.tools.marks) or Place(TOOLS) in added
        segments = [Segment((envelope.model, envelope.tools.parts), envelope.tools.tokens, tools_are_marked)]
        for part, (content, tokens) in enumerate(envelope.system.parts):
            segments.append(Segment(content, tokens, Place(SYSTEM, part) in added))
        rest = (envelope.bare_history.parts, self.premises.needs_marks and envelope.settings)
        return [*segments, Segment(rest, envelope.fixed_tokens - tokens_of(segments), bool(envelope.system.marks))]


def clients_marks(envelope: Envelope, messages: Sequence[Message]) -> list[tuple[int, Mark]]:
    """Each with its holder, in the order of the prompt."""
    return [
        *[(TOOLS, mark) for mark in envelope.tools.marks],
        *[(SYSTEM, mark) for mark in envelope.system.marks],
        *[(index, mark) for index, message in enumerate(messages) for mark in message.marks],
        *[(len(messages), mark) for mark in envelope.end_marks],
    ]


def reach_of(envelope: Envelope, messages: Sequence[Message], added: Iterable[Place] = ()) -> int:
    """The tokens up to the last mark. One inside a message counts as at its end."""
    places = [*(Place(holder) for holder, _ in clients_marks(envelope, messages)), *added]
    return max([tokens_up_to(place, envelope, messages) for place in places], default=0)


def tokens_up_to(place: Place, envelope: Envelope, messages: Sequence[Message]) -> int:
    if place.holder == TOOLS:
        return envelope.tools.tokens
    if place.holder == SYSTEM:
        return envelope.tools.tokens + sum([tokens for _, tokens in envelope.system.parts[: place.part + 1 or None]])
    return envelope.fixed_tokens + sum([message.tokens for message in messages[: place.holder + 1]])
