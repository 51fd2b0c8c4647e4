"""Keep the last N: where history is cut.

The cut is a pure function of history and policy. It replays the points where a request was made, and moves only
when the kept part has outgrown its limit, so between moves each request extends the one before.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from trimline.policy.schema import Policy
from trimline.wire.message import SYSTEM_ROLES, Message

_LONGEST_REQUEST = 4  # user messages in a row that count as one request


class Move(NamedTuple):
    point: int  # the request of this many messages moved the cut
    at: int  # to this index


class Cut(NamedTuple):
    at: int  # messages from this index on stay
    pinned: list[int]  # earlier system messages, which stay
    request: list[int]  # inside a tool loop, the earlier messages that began it, which stay
    removed: list[int]


NO_CUT = Cut(0, [], [], [])


def _totals(messages: Sequence[Message], unit: str, pinned: tuple[str, ...]) -> list[int]:
    if unit == "turns":
        weights = [int(m.role == "user" and (i == 0 or messages[i - 1].role != "user")) for i, m in enumerate(messages)]
    elif unit == "tokens":
        weights = [0 if message.role in pinned else message.tokens for message in messages]
    else:
        weights = [int(message.role not in pinned) for message in messages]
    return list(accumulate(weights, initial=0))


def _starts_and_points(messages: Sequence[Message]) -> tuple[list[int], list[int]]:
    """The kept part may start at a user message, or between two calls of a loop that a user message began."""
    starts, points = [], []
    in_loop = False
    for index, message in enumerate(messages):
        if message.role == "user":
            starts.append(index)
            in_loop = False
        elif message.role == "assistant":
            points.append(index)
            if message.calls and starts:
                if in_loop:
                    starts.append(index)
                in_loop = True
    return starts, [*points, len(messages)]


def weight_of(messages: Sequence[Message], policy: Policy) -> int:
    """What these messages count toward the limit of the kept part."""
    limit = policy.beyond or policy.keep_last
    return _totals(messages, limit.unit, SYSTEM_ROLES if policy.pin_system else ())[-1] if limit else 0


def moves_of(messages: Sequence[Message], policy: Policy) -> tuple[list[Move], float]:
    """The moves so far, and how much the kept part may grow with no further one."""
    beyond = policy.beyond
    keep = policy.keep_last or (beyond and beyond._replace(size=max(beyond.size // 2, 1)))
    if not keep:
        return [], math.inf
    beyond = beyond or keep
    pinned = SYSTEM_ROLES if policy.pin_system else ()
    sizes = _totals(messages, beyond.unit, pinned)
    if sizes[-1] <= beyond.size:
        return [], beyond.size - sizes[-1]
    keep_sizes = sizes if keep.unit == beyond.unit else _totals(messages, keep.unit, pinned)
    starts, points = _starts_and_points(messages)
    moves = []
    at = next(index for index, message in enumerate(messages) if message.role not in pinned)
    for point in points:
        if sizes[point] - sizes[at] > beyond.size:
            latest = bisect_right(keep_sizes, keep_sizes[point] - keep.size) - 1
            candidates = bisect_right(starts, latest)
            if candidates and starts[candidates - 1] > at:
                at = starts[candidates - 1]
                moves.append(Move(point, at))
    return moves, beyond.size - (sizes[-1] - sizes[at])


def cut_for(messages: Sequence[Message], moves: Sequence[Move], point: int, policy: Policy) -> Cut:
    """The cut as it stood for the request of the first `point` messages."""
    made = bisect_right(moves, point, key=lambda move: move.point)
    if not made:
        return NO_CUT
    at = moves[made - 1].at
    pinned = [i for i in range(at) if messages[i].role in SYSTEM_ROLES] if policy.pin_system else []
    request = [] if messages[at].role == "user" else _request_before(messages, at, point)
    stays = {*pinned, *request}
    removed = [index for index in range(at) if index not in stays]
    return Cut(at, pinned, request, removed) if removed else NO_CUT


def _request_before(messages: Sequence[Message], at: int, point: int) -> list[int]:
    last = first = next(index for index in range(at - 1, -1, -1) if messages[index].role == "user")
    while first and messages[first - 1].role == "user" and last - first + 1 < _LONGEST_REQUEST:
        first -= 1
    request = list(range(first, last + 1))

    def speaks(message: Message) -> bool:
        return message.role == "user" or (message.role == "assistant" and not message.calls)

    # If the only plain answer between two user messages is behind the cut, it stays: strict templates alternate.
    following = next((message for message in messages[at:point] if speaks(message)), None)
    if following and following.role == "user":
        request += [index for index in range(last + 1, at) if speaks(messages[index])][-1:]
    return request
