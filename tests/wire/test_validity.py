import pytest

from tests.support.messages import assistant, calls, result, system, user
from trimline.text.tokens import ESTIMATE
from trimline.wire.message import new_message
from trimline.wire.validity import broken_rule

S, U1, C, T, A, U2 = BEFORE = [system(), user("First."), calls("a"), result("a"), assistant("Done."), user("Next.")]


@pytest.mark.parametrize(
    ("after", "rule"),
    [
        ([S, U2], None),
        ([S, U1, C, result("a", "shorter"), A, U2], None),
        ([U2], "system_changed"),
        ([S, U1, T, A, U2], "call_without_result"),
        ([S, U1, C, A, U2], "call_without_result"),
        ([S, A, U2], "first_message_not_user"),
        ([S, U1, C, T, U2], "user_twice"),
        ([S, U1, C, T, A], "last_role_changed"),
        ([S, user("Nxt.")], "request_lost"),
        ([S, U1, assistant("Made up."), U2], "message_changed"),
        ([S, user(" "), A, U2], "empty_message"),
        ([S, U2 | {"cache_control": {}}], "cache_marker_added"),
    ],
)
def test_each_rule_catches_its_fault(after, rule):
    before, after = ([new_message(message, ESTIMATE) for message in side] for side in (BEFORE, after))
    assert broken_rule(before, after, request=["Next."], pinned=True, added_system=None) == rule
