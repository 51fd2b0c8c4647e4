import json

import pytest

from tests.support.messages import assistant, calls, result, system, user
from trimline.formats import CHAT
from trimline.formats.breakpoints import CACHE_CONTROL, Breakpoint
from trimline.formats.validity import (
    InvalidRewrite,
    Order,
    check_breakpoints,
    check_edit,
    check_request,
    check_view,
    follow,
)

S, U1, C, T, A, U2 = BEFORE = [system(), user("First."), calls("a"), result("a"), assistant("Done."), user("Next.")]


def read(message):
    return CHAT.read(json.dumps(message).encode(), len)


def check(view):
    order = Order()
    for message in BEFORE:
        order = follow(order, read(message))[0]
    check_view(map(read, view), (), order, pinned=True, alternates=True)
    check_request(read(view[-1]), ["Next."])


def test_a_sound_view_and_a_sound_edit_pass():
    assert check([S, U2]) is check_edit(read(T), read(result("a", "shorter")), CHAT) is None


@pytest.mark.parametrize(
    ("view", "rule"),
    [
        ([U2], "system_changed"),
        ([S, U1, T, A, U2], "call_without_result"),
        ([S, U1, C, A, U2], "call_without_result"),
        ([S, A, U2], "first_message_not_user"),
        ([S, U1, C, T, U2], "user_twice"),
        ([S, U1, C, T, A], "last_role_changed"),
        ([S, user("Nxt.")], "request_lost"),
    ],
)
def test_each_rule_of_a_view_catches_its_fault(view, rule):
    with pytest.raises(InvalidRewrite, match=rule):
        check(view)


@pytest.mark.parametrize(
    ("before", "after", "rule"),
    [
        (A, assistant("Made up."), "message_changed"),
        (T, result("b"), "message_changed"),
        (U1, user(" "), "empty_message"),
        (U2, user([{"type": "text", "text": "Next.", "cache_control": {"type": "ephemeral"}}]), "cache_marker_added"),
    ],
)
def test_each_rule_of_an_edit_catches_its_fault(before, after, rule):
    with pytest.raises(InvalidRewrite, match=rule):
        check_edit(read(before), read(after), CHAT)


SHORT, LONG = Breakpoint(CACHE_CONTROL), Breakpoint(CACHE_CONTROL, "1h")


@pytest.mark.parametrize(
    ("breakpoints", "rule"), [([SHORT, LONG, SHORT], "cache_marks_out_of_order"), ([SHORT] * 5, "too_many_cache_marks")]
)
def test_each_rule_of_marks_catches_a_fault_that_the_client_did_not_have(breakpoints, rule):
    assert (
        check_breakpoints([LONG, SHORT], [LONG, LONG, SHORT, SHORT])
        is check_breakpoints(breakpoints, breakpoints)
        is None
    )
    with pytest.raises(InvalidRewrite, match=rule):
        check_breakpoints([LONG, SHORT], breakpoints)
