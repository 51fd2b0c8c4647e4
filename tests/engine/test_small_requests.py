import asyncio
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.generated import WORDS, changing_requests, policies, requests
from tests.support.messages import assistant, body_of, calls, chatter, new_engine, policy, system, user
from trimline.engine import Destination, RewriteRequest
from trimline.engine.request import LearntWindow
from trimline.engine.small_requests import report_if_plain
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.text.tokens import Tokenizers

FIELDS = ("outcome", "reasons", "tokens_before", "tokens_after", "inputs", "window")
TALK = st.lists(st.builds(user, WORDS) | st.builds(assistant, WORDS) | st.builds(system, WORDS), max_size=8)


def assert_both_ways_agree(body, chosen):
    (got, report), (expected, full) = (
        new_engine().rewrite(body, chosen, is_real_traffic=live) for live in (True, False)
    )
    assert got == expected
    assert [getattr(report, name) for name in FIELDS] == [getattr(full, name) for name in FIELDS]


@pytest.mark.parametrize("preset", ["default", "chat", "agent", "rag"])
def test_a_small_request_is_only_counted(preset):
    body = body_of([system(), *chatter(2), user("So?")])
    got, report = new_engine().rewrite(body, policy(preset), is_real_traffic=True)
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
    report = new_engine().rewrite(body_of(messages), policy(keys), is_real_traffic=True).report
    assert report.reasons or report.outcome == "rewritten"


def plain_report(body, keys="chat", **known):
    return report_if_plain(RewriteRequest(body, policy(keys), destination=Destination(**known)), Tokenizers({}))


@pytest.mark.parametrize("preset", ["default", "chat", "agent", "rag", "lossless"])
def test_a_one_line_question_skips_the_engine(preset):
    body = body_of([system(), user("What is 7 squared?")], stream=True, temperature=0.2)
    got, report = asyncio.run(new_engine().serve(RewriteRequest(body, policy(preset))))
    assert got is body and report.params is None
    assert report.tokens_before == new_engine().rewrite(body, policy(preset)).report.tokens_before


@settings(max_examples=200)
@given(
    TALK,
    policies(),
    st.sampled_from(["enforce", "shadow", "off"]),
    st.sampled_from(["gpt-4o", "gpt-4", "gpt-5.6", "claude-opus-5-5", "unknown"]),
    st.sampled_from([0, 100, 1450]),
)
def test_skipping_the_engine_changes_neither_the_body_nor_the_counts(messages, chosen, mode, model, max_tokens):
    body = body_of(messages, model=model, max_tokens=max_tokens)
    served, rewritten = (Destination(PrefixTracker().at(None)) for _ in range(2))
    got, report = asyncio.run(new_engine().serve(RewriteRequest(body, chosen, mode, destination=served)))
    expected, full = new_engine().rewrite(body, chosen, mode, destination=rewritten, is_real_traffic=True)
    assert got == expected
    for name in ("policy", "outcome", "reasons", "model", "tokenizer", "tokens_before", "tokens_after"):
        assert getattr(report, name) == getattr(full, name)


@pytest.mark.parametrize(
    ("body", "keys", "known"),
    [
        (body_of([user("So?")], model="claude-opus-5-5"), "chat", {}),
        (body_of([user("So?")], tools=[{"type": "function", "function": {"name": "f"}}]), "chat", {}),
        (body_of([user("So?") | {"name": "ann"}]), "chat", {}),
        (body_of([user("So?")]), "extends: chat, rollout: 10%", {}),
        (body_of([*chatter(3), user("So?")]), "keep_last: 2, drop_beyond: 4", {}),
        (body_of([user("word " * 300)]), "window: 200 tokens", {}),
        (body_of([user("word " * 300)]), "chat", {"windows": {"gpt-4o": LearntWindow(200)}}),
        (body_of([user("So?")]), "chat", {"conversation_windows": {"c": LearntWindow(200)}}),
    ],
    ids=["breakpoints", "tools", "name", "rollout", "limit", "window", "model's window", "conversation's window"],
)
def test_a_short_request_that_may_need_the_engine_gets_it(body, keys, known):
    assert plain_report(body, keys, **known) is None


def test_a_short_body_with_enough_tokens_to_be_cached_gets_the_engine():
    short, cached = (body_of([user("1, " * numbers)]) for numbers in (50, 600))
    assert len(cached) < 2048
    assert plain_report(short, "lossless") and not plain_report(cached, "lossless")
