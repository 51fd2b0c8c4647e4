"""Describes a request as the provider's cache sees it.

A prefix is known by a hash of numbers only, which Python computes alike in every process. Workers can therefore share
these hashes. Within a segment, the hash does not depend on how its text is divided into parts.
"""

import functools
from array import array
from collections.abc import Sequence
from itertools import accumulate
from threading import Lock
from typing import NamedTuple
from zlib import crc32

from cachetools import LRUCache, cached

from trimline.conversation.decisions import CutInputs
from trimline.formats import ApiFormat
from trimline.formats.breakpoint_edits import Part, parts_of
from trimline.formats.breakpoints import CACHE_CONTROL, LAST, TOOLS, Breakpoint, Place
from trimline.formats.message import SYSTEM_ROLES, Message, answered_requests, checksum_of
from trimline.formats.params import REPLY_FRAMING_TOKENS, SYSTEM_FIELD_ROLE, TOOLS_ROLE, RequestParams
from trimline.formats.parts import RESULT_ROLES
from trimline.text.spans import lines_of
from trimline.transforms.view import View

HEAD_ROLES = (TOOLS_ROLE, SYSTEM_FIELD_ROLE, *SYSTEM_ROLES)
_MIN_LONG_BYTES = 512  # A cached prefix that ends inside a shorter segment gains next to nothing.
_MAX_LONG_BYTES = 2**22  # This is more than most context windows hold.
_MAX_CACHED_STOPS = 4096
_MAX_OTHER_PART_CHARS = 3000  # An attachment's data says nothing about its tokens.


class Stop(NamedTuple):
    prefix: int  # a hash of the prompt up to here
    tokens: int
    place: Place

    @property
    def position(self) -> int:
        return self.place.holder - TOOLS


class Prompt:
    """One version of a request, as a list of segments: the tools, the system field, and then each message.

    A `position` is an index into that list, so the first message is at position 2.
    """

    def __init__(
        self,
        api_format: ApiFormat,
        params: RequestParams,
        inputs: CutInputs,
        messages: Sequence[Message],
        view: View | None = None,
        moved: Message | None = None,
    ) -> None:
        """`view` is given if the messages are a view. `moved` holds the lines that are sent after them."""
        self.api_format, self.params, self.inputs = api_format, params, inputs
        self.messages, self.view, self.moved = messages, view, moved
        self.segments = [params.tools, params.system, *messages, *([moved] if moved else [])]
        self.sizes = list(accumulate([segment.tokens for segment in self.segments]))
        self.tokens = self.sizes[-1] + REPLY_FRAMING_TOKENS

    @functools.cached_property
    def prefixes(self) -> list[int]:
        """The hash of the prompt up to the end of each segment."""
        contents = [segment.fingerprint for segment in self.segments]
        if self.head_length < len(contents):  # Other settings spoil the cached history, but not what precedes it.
            contents[self.head_length] ^= self.params.settings
        prefix, prefixes = self.model_key, []
        for content in contents:
            prefix = hash((prefix, content))
            prefixes.append(prefix)
        return prefixes

    @functools.cached_property
    def head_length(self) -> int:
        """The number of segments that hold the tools and the system prompt."""
        others = (position for position, each in enumerate(self.segments) if each.role not in HEAD_ROLES)
        return next(others, len(self.segments))

    @functools.cached_property
    def end(self) -> int:
        """The position of the last message of the user or of a tool. The start of a reply may follow it."""
        for index in reversed(range(len(self.messages))):
            if self.messages[index].role in ("user", *RESULT_ROLES):
                return index - TOOLS
        return self.head_length - 1

    @functools.cached_property
    def earlier_ends(self) -> list[int]:
        """The positions at which the conversation's last two requests ended, latest first."""
        lengths = answered_requests(self.segments[: self.end + 1])
        ends = [next(lengths, 0) - 1, next(lengths, 0) - 1]
        return [end for end in ends if end >= self.head_length]

    @property
    def has_moved(self) -> bool:
        """True if the cut or the clearing boundary moved with this request."""
        return bool(self.view and self.view.cut.changed_at == len(self.view.history) > 0)

    @functools.cached_property
    def client_breakpoints(self) -> list[tuple[int, Breakpoint]]:
        """The client's breakpoints in order, each with the position of its segment."""
        marked = [position for position, segment in enumerate(self.segments) if segment.breakpoints]
        own = [(position, each) for position in marked for each in self.segments[position].breakpoints]
        return own + [(len(self.segments), each) for each in self.params.end_breakpoints]

    def stop_after(self, position: int) -> Stop:
        return Stop(self.prefixes[position], self.sizes[position], Place(position + TOOLS))

    @cached(LRUCache(_MAX_CACHED_STOPS), lambda self, place: (self.prefixes[place.holder - TOOLS], place), Lock())
    def stop_at(self, place: Place) -> Stop:
        """Return the stop at a breakpoint. One inside a segment is the same on every turn, and slow to work out."""
        position = place.holder - TOOLS
        if place.part == LAST:
            return self.stop_after(position)
        return Inside(self, position).stop_at(place.part, place.offset)

    def shared_tokens(self, other: "Prompt") -> int:
        """Return the tokens of the whole segments with which both prompts begin."""
        tokens = 0
        for own, others, size in zip(self.prefixes, other.prefixes, self.sizes, strict=False):
            if own != others:
                break
            tokens = size
        return tokens

    def can_hold_breakpoint(self, position: int) -> bool:
        segment, takes_cache_control = self.segments[position], self.inputs.breakpoint_field == CACHE_CONTROL
        if not segment.raw or segment.persists:
            return False
        if segment.role == "assistant":
            return takes_cache_control and not segment.calls
        return takes_cache_control or segment.role not in (TOOLS_ROLE, SYSTEM_FIELD_ROLE)

    def is_worth_opening(self, position: int) -> bool:
        """Return whether a segment is long, and of a kind whose beginning other conversations may share."""
        segment = self.segments[position]
        return segment.role in (*HEAD_ROLES, "user") and _MIN_LONG_BYTES <= len(segment.raw) <= _MAX_LONG_BYTES

    def prefix_before(self, position: int) -> int:
        """Return the hash of all that the cache compares before it comes to a segment's text."""
        before = self.prefixes[position - 1] if position else self.model_key
        settings = self.params.settings if position == self.head_length else 0
        return hash((before, settings, crc32(self.segments[position].role.encode())))

    @property
    def model_key(self) -> int:
        """The hash of the empty prefix."""
        return checksum_of(f"{self.api_format.name} {self.params.model}")


class Inside:
    """The stops inside one segment. Its tokens are taken to be spread evenly over its characters."""

    def __init__(self, prompt: Prompt, position: int) -> None:
        self.parts = parts_of(prompt.segments[position], prompt.api_format)
        self.start = prompt.prefix_before(position)
        self._whole = prompt.stop_after(position)
        self._tokens = prompt.segments[position].tokens
        self._is_tools = prompt.segments[position].role == TOOLS_ROLE
        self._weight = sum(map(self._weight_of, self.parts)) or 1

    def stop_at(self, part: int, offset: int = 0) -> Stop:
        """Return the stop after a part, or after `offset` characters of it."""
        if not self.parts or (part % len(self.parts) == len(self.parts) - 1 and not offset):
            return self._whole
        return self.stops([(part % len(self.parts), offset)])[0]

    def stops(self, places: Sequence[tuple[int, int]]) -> list[Stop]:
        """Return the stops at these parts and offsets, which must be in order."""
        stops = []
        current = start = checksum = weight = 0
        for part, offset in places:
            while current < part:
                checksum = checksum_of(self.parts[current].text[start:], checksum)
                weight += self._weight_of(self.parts[current])
                current, start = current + 1, 0
            end = offset or len(self.parts[part].text)
            checksum, start = checksum_of(self.parts[part].text[start:end], checksum), end
            share = (weight + min(end, self._weight_of(self.parts[part]))) / self._weight
            tokens = self._whole.tokens - round((1 - share) * self._tokens)
            stops.append(Stop(hash((self.start, checksum)), tokens, Place(self._whole.place.holder, part, offset)))
        return stops

    @functools.cached_property
    def _lines(self) -> list[list[str]]:
        return [lines_of(part.text) if part.is_text else [part.text] for part in self.parts]

    def line_checksums(self) -> "array[int]":
        """Return a checksum of the text up to the end of each line. A part that is not text counts as one line."""
        lines = [line for of_part in self._lines for line in of_part]
        return array("I", accumulate(lines, lambda so_far, line: checksum_of(line, so_far), initial=0))[1:]

    def stop_after_lines(self, count: int, *, may_split: bool) -> Stop | None:
        """Return the last stop within so many lines at which a breakpoint can stand."""
        found = None
        for index, (part, lines) in enumerate(zip(self.parts, self._lines, strict=True)):
            if count < len(lines):
                offset = sum(map(len, lines[:count]))
                if may_split and part.text[:offset].strip() and part.text[offset:].strip():  # No part may be blank.
                    found = (index, offset)
                break
            count -= len(lines)
            if part.can_be_marked:
                found = (index, 0)
        return found and self.stop_at(*found)

    def _weight_of(self, part: Part) -> int:
        return len(part.text) if part.is_text or self._is_tools else min(len(part.text), _MAX_OTHER_PART_CHARS)
