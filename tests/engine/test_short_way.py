import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.generated import WORDS, changing_requests, policies, requests
from tests.support.messages import assistant, body_of, calls, chatter, new_engine, policy, system, user

FIELDS = ("outcome", "reasons", "tokens_before", "tokens_after", "reuse", "window")
TALK = st.lists(st.builds(user, WORDS) | st.builds(assistant, WORDS) | st.builds(system, WORDS), max_size=8)


def assert_both_ways_agree(body, chosen):
    (got, report), (expected, full) = (new_engine().rewrite(body, chosen, live=live) for live in (True, False))
    assert got == expected
    assert [getattr(report, name) for name in FIELDS] == [getattr(full, name) for name in FIELDS]


@pytest.mark.parametrize("preset", ["default", "chat", "agent", "rag"])
def test_a_small_request_is_only_counted(preset):
    body = body_of([system(), *chatter(2), user("So?")])
    got, report = new_engine().rewrite(body, policy(preset), live=True)
    assert got is body and report.tokens_before > 40
    assert report.view is None


@settings(max_examples=150)
@given(TALK, policies())
def test_any_small_talk_comes_out_as_it_would_the_long_way(messages, chosen):
    assert_both_ways_agree(body_of(messages), chosen)


@settings(max_examples=20)
@given(changing_requests(), policies())
def test_so_does_any_request_with_tools_and_marks(sent, chosen):
    for request in sent[:4]:
        assert_both_ways_agree(json.dumps(request).encode(), chosen)


@pytest.mark.parametrize(
    ("messages", "keys"),
    [
        ([user("So?"), calls("a"), user("Well?")], "default"),
        ([user("A note on the harbour. " * 150)], "rag"),
        ([user("word " * 700)], "window: 600 tokens"),
        (requests(chatter(24))[-1], "window: 600 tokens"),
    ],
    ids=["a call without its result", "a document", "over the window", "cut to fit"],
)
def test_a_small_request_that_a_step_has_something_to_say_of_takes_the_long_way(messages, keys):
    report = new_engine().rewrite(body_of(messages), policy(keys), live=True).report
    assert report.reasons or report.outcome == "rewritten"
