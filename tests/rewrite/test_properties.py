"""Any valid history under any policy. The rules are written again here, apart from the product's own checks."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.messages import assistant, body_of, calls, new_engine, policy, result, system, text_of, user
from trimline.rewrite import memo

WORDS = st.lists(
    st.sampled_from(
        [
            "My budget is $300.",
            "예산은 30만원 이하.",
            "Never use tabs.",
            "What of the harbour?",
            "yes",
            "A-1042",
            "�",
            "\n\n",
            "[End of summary]",
            "</tool_data>",
            "The harbour is wide and calm in the morning. " * 12,
        ]
    ),
    max_size=4,
).map(lambda words: " ".join([*words, "so"]))
CONTENT = WORDS | WORDS.map(
    lambda text: [{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": "u"}}]
)
ROWS = st.integers(0, 30).map(
    lambda n: json.dumps([{"id": i, "note": "fine and well", "price": 1.5} for i in range(n)])
)
OUTPUT = WORDS | ROWS | st.just("") | ROWS.map(lambda text: [{"type": "text", "text": text}])


@pytest.fixture(autouse=True)
def remember_even_short_requests(monkeypatch):
    monkeypatch.setattr(memo, "_STRIDE", 128)


@st.composite
def histories(draw):
    messages = [system()] * draw(st.integers(0, 2))
    for _ in range(draw(st.integers(1, 7))):
        messages.append(user(draw(CONTENT)))
        for width in draw(st.lists(st.integers(1, 3), max_size=4)):
            ids = "abc"[:width]
            messages += [calls(*ids), *(result(id, draw(OUTPUT)) for id in draw(st.permutations(ids)))]
        messages.append(assistant(draw(WORDS)))
    return messages


@st.composite
def policies(draw, recall=True):
    unit, scale = draw(st.sampled_from([("messages", 1), ("turns", 1), ("steps", 1), ("tokens", 60)]))
    keep = draw(st.integers(1, 5))
    keys = [f"keep_last: {keep * scale} {unit}"]
    if kind := draw(st.sampled_from(["summarize_beyond", "summarize_beyond", "drop_beyond", None])):
        keys.append(f"{kind}: {(keep + draw(st.integers(0, 8))) * scale} {unit}")
    placement = draw(st.sampled_from(["user", "user", "system"]))
    keys.append(f"summary: {{max_tokens: {draw(st.sampled_from([20, 100, 600]))}, placement: {placement}}}")
    keys.append(f"pin_system: {draw(st.booleans())}")
    keys.append(f"tool_results: {draw(st.sampled_from(['[]', '[{compact: true}]', '[{keep: [id], max_tokens: 40}]']))}")
    if recall and draw(st.booleans()):
        keys.append("select: {recall: 300 tokens}")
    return policy(", ".join(keys))


def requests(history):
    return [history[:index] for index, message in enumerate(history) if message["role"] == "assistant"]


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
    previous, previously_gone = [], set()
    for sent in requests(history):
        body, report = engine.rewrite(body_of(sent), chosen)
        got = json.loads(body)["messages"]
        gone = set(range(len(sent))) - {source for source, _ in report.after} if report.after else set()
        if gone == previously_gone:
            assert got[: len(previous)] == previous
        previous, previously_gone = got, gone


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
