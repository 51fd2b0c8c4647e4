"""Any valid history under any policy. The rules are written again here, apart from the product's own checks."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.generated import changing_requests, histories, policies, requests
from tests.support.messages import assistant, body_of, calls, moved, new_engine, policy, result, system, text_of, user


def assert_valid(messages):
    spoken = list(itertools.dropwhile(lambda message: message["role"] == "system", messages))
    assert spoken[0]["role"] == "user"
    waiting, speaker = [], None
    for message in spoken:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting and message["role"] != "system"
        waiting = [call["id"] for call in message.get("tool_calls", [])]
        if not waiting:
            assert message["role"] != speaker and message["content"]
            speaker = message["role"]
    assert not waiting


@pytest.mark.parametrize("most", range(40, 130, 10))
def test_a_section_that_is_only_a_mark_counts_toward_the_summarys_size(most):
    rows = json.dumps([{"id": i, "note": "fine and well", "price": 1.5} for i in range(9)])
    history = [
        system(),
        user("so"),
        calls("a", "b"),
        result("a", "so"),
        result("b", rows),
        calls("c"),
        result("c", "so"),
    ]
    chosen = policy(f"pin_system: false, keep_last: 1, summarize_beyond: 1, summary: {{max_tokens: {most}}}")
    assert new_engine().rewrite(body_of(history), chosen).report.summary.tokens <= most


@settings(max_examples=70)
@given(histories(), policies())
def test_a_valid_history_stays_valid_whatever_is_cached(history, chosen):
    warm, small = new_engine(), new_engine(cache=20_000)
    for sent in requests(history):
        body, report = warm.rewrite(body_of(sent), chosen)
        assert report.outcome != "fallback", report.reasons
        assert (
            body == new_engine(cache=0).rewrite(body_of(sent), chosen).body == small.rewrite(body_of(sent), chosen).body
        )
        got = json.loads(body)["messages"]
        assert_valid(got)
        latest = [next(m for m in reversed(side) if m["role"] == "user") for side in (sent, got)]
        assert text_of(latest[0]) in text_of(latest[1])
        assert got[-1]["role"] == sent[-1]["role"]
        assert all(message in sent for message in got if message["role"] == "assistant")
        assert not chosen.pin_system or got.count(system()) == sent.count(system())
        assert not report.summary or report.summary.tokens <= chosen.summary.max_tokens


@settings(max_examples=70)
@given(histories(), policies(recall=False))
def test_between_two_moves_of_the_cut_each_request_extends_the_one_before(history, chosen):
    engine = new_engine()
    previous = []
    for sent in requests(history):
        body, report = engine.rewrite(body_of(sent), chosen)
        got = json.loads(body)["messages"]
        if "request_over_window" in report.reasons:  # it goes as it came
            got = []
        elif not moved(report):
            assert got[: len(previous)] == previous
        previous = got


@settings(max_examples=25)
@given(st.lists(histories(), min_size=2, max_size=2), policies(), st.randoms())
def test_conversations_that_share_an_opening_never_affect_each_other(pair, chosen, chance):
    opening = requests(pair[0])[len(requests(pair[0])) // 2]
    branch = [*opening, assistant("Well."), *(m for m in pair[1] if m["role"] != "system")]
    bodies = [body_of(sent) for sent in requests(pair[0]) + requests(branch)]
    chance.shuffle(bodies)
    warm = new_engine()
    for body in bodies:
        (got, report), (expected, cold) = warm.rewrite(body, chosen), new_engine(cache=0).rewrite(body, chosen)
        assert (got, report.tokens_before, report.tokens_after) == (expected, cold.tokens_before, cold.tokens_after)


@settings(max_examples=80)
@given(changing_requests(), policies())
def test_a_warm_worker_answers_as_a_fresh_one_whatever_changes_beside_the_history(sent, chosen):
    warm = new_engine()
    for request in sent:
        body = json.dumps(request).encode()
        (got, report), (expected, cold) = warm.rewrite(body, chosen), new_engine(cache=0).rewrite(body, chosen)
        assert report.outcome != "fallback", report.reasons
        assert (got, report.tokens_after, report.reasons) == (expected, cold.tokens_after, cold.reasons)
        assert report.view.state == cold.view.state
        assert report.prompt.prefixes == cold.prompt.prefixes
