"""Describes a request as it is about to be forwarded, and finds its cache breakpoints."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from trimline.conversation.decisions import CutInputs
from trimline.formats.breakpoints import SYSTEM, TOOLS, Breakpoint, Place
from trimline.formats.message import Message
from trimline.formats.params import RequestParams
from trimline.pricing.cache_lookup import Segment, tokens_of
from trimline.transforms.view import View


class Prompt(NamedTuple):
    params: RequestParams
    inputs: CutInputs
    received: Sequence[Message]
    forwarded: Sequence[Message]
    view: View | None  # None for a request that was too small to change

    @property
    def keeps_end(self) -> bool:
        """True if the cache keeps the whole prompt even without a breakpoint on its last message."""
        return bool(self.params.end_breakpoints) or not self.inputs.needs_breakpoints

    @property
    def shared(self) -> int:
        """The tokens of the prefix that is the same as it came and as it is forwarded."""
        tokens = self.params.fixed_tokens
        for received, forwarded in zip(self.received, self.forwarded, strict=False):
            if received.digest != forwarded.digest:
                break
            tokens += received.tokens
        return tokens

    def head(self, added: Container[Place] = ()) -> list[Segment]:
        """Return the segments of everything but the history.

        A client's breakpoint counts as at the end of its field.
        """
        params = self.params
        tools_are_marked = bool(params.tools.breakpoints) or Place(TOOLS) in added
        segments = [Segment((params.model, params.tools.parts), params.tools.tokens, tools_are_marked)]
        for part, (content, tokens) in enumerate(params.system.parts):
            segments.append(Segment(content, tokens, Place(SYSTEM, part) in added))
        rest = (params.bare_history.parts, self.inputs.needs_breakpoints and params.settings)
        return [*segments, Segment(rest, params.fixed_tokens - tokens_of(segments), bool(params.system.breakpoints))]


def client_breakpoints(params: RequestParams, messages: Sequence[Message]) -> list[tuple[int, Breakpoint]]:
    """Return the client's breakpoints in the order of the prompt, each with the index of its message."""
    return [
        *[(TOOLS, breakpoint) for breakpoint in params.tools.breakpoints],
        *[(SYSTEM, breakpoint) for breakpoint in params.system.breakpoints],
        *[(index, breakpoint) for index, message in enumerate(messages) for breakpoint in message.breakpoints],
        *[(len(messages), breakpoint) for breakpoint in params.end_breakpoints],
    ]


def reach_of(params: RequestParams, messages: Sequence[Message], added: Iterable[Place] = ()) -> int:
    """Return the tokens up to the last breakpoint. One inside a message counts as at that message's end."""
    places = [*(Place(holder) for holder, _ in client_breakpoints(params, messages)), *added]
    return max([tokens_up_to(place, params, messages) for place in places], default=0)


def tokens_up_to(place: Place, params: RequestParams, messages: Sequence[Message]) -> int:
    if place.holder == TOOLS:
        return params.tools.tokens
    if place.holder == SYSTEM:
        return params.tools.tokens + sum([tokens for _, tokens in params.system.parts[: place.part + 1 or None]])
    return params.fixed_tokens + sum([message.tokens for message in messages[: place.holder + 1]])
