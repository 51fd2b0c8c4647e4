"""Makes a request cost only what is new in it, when it is an earlier request with more messages at the end.

The earlier request is found by a sample of its bytes and confirmed by comparing all of them. Its messages are then
not read again. If the new ones only carry on a tool loop and leave the cut where it is, neither is its rewrite.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from trimline.cache import ByteCache
from trimline.policy.schema import Policy
from trimline.rewrite.report import Placed, Report
from trimline.rewrite.request import Request
from trimline.steps.cut import weight_of
from trimline.steps.tool_results.rules import trim_results
from trimline.steps.work import Work
from trimline.wire.message import RESULT_ROLES, Message
from trimline.wire.validity import broken_rule, pair_results

_STRIDE, _SAMPLE = 4096, 128  # a request is filed under the bytes before the last multiple of the stride
_MOST_PROBES = 48


class Turn(NamedTuple):
    request: Request
    report: Report
    room: float  # how much more may be kept before the cut moves. Below zero, the next turn is worked out afresh


def _key(data: bytes, offset: int, scope: Hashable) -> Hashable:
    return scope, offset, data[offset - _SAMPLE : offset]


def _key_of(turn: Turn, scope: Hashable) -> Hashable:
    envelope = turn.request.envelope
    return _key(envelope.data, envelope.last_end // _STRIDE * _STRIDE, scope)


def remember(turn: Turn, earlier: Turn | None, scope: Hashable, cache: ByteCache) -> None:
    """`scope` stands for the policy and the mode. A conversation takes one entry, however many turns it has had."""
    if earlier:
        cache.discard(_key_of(earlier, scope))
    if turn.request.envelope.last_end >= _STRIDE:
        # The body, each message's bytes and its text, and as much again for edits and wide characters.
        size = 4 * len(turn.request.envelope.data) + 700 * len(turn.request.messages)
        cache.put(_key_of(turn, scope), Turn(turn.request, turn.report.copy(), turn.room), size)


def find(data: bytes, scope: Hashable, cache: ByteCache, allowance: float) -> tuple[Turn, Request, Work] | None:
    """The turn that `data` carries on, and `data` as read with its help."""
    for offset in range(len(data) // _STRIDE * _STRIDE, 0, -_STRIDE)[:_MOST_PROBES]:
        turn: Turn | None = cache.get(_key(data, offset, scope))
        if turn and (found := turn.request.envelope.carried_on(data)):
            envelope, added = found
            _, model, counter, fixed, messages = turn.request
            work = Work(cache, counter, allowance)
            return turn, Request(envelope, model, counter, fixed, messages + work.read(added)), work
    return None


def _is_loop(messages: Sequence[Message]) -> bool:
    return all((message.calls and not message.signed) or message.role in RESULT_ROLES for message in messages)


def carry_on(earlier: Turn, request: Request, policy: Policy, work: Work) -> Turn | None:
    """None if the request needs the whole pipeline."""
    known = len(earlier.request.messages)
    added = request.messages[known:]
    if earlier.room < 0 or not _is_loop(added) or (calls := pair_results(added)) is None:
        return None
    trimmed = trim_results(added, calls, policy, work)
    kept = [trimmed[index][0] if index in trimmed else message for index, message in enumerate(added)]
    room = earlier.room - weight_of(kept, policy)
    if room < 0 or (trimmed and broken_rule(added, kept, request=(), pinned=True, added_system=None)):
        return None
    if trimmed and not earlier.report.after:
        return None
    report = earlier.report.copy()
    report.before = request.messages
    report.tokens_before += sum([message.tokens for message in added])
    report.tokens_after += sum([message.tokens for message in kept])
    if report.after:
        report.after = [*report.after, *[Placed(known + index, message) for index, message in enumerate(kept)]]
        report.rules = report.rules | {known + index: [rule] for index, (_, rule) in trimmed.items()}
    return Turn(request, report, room)
