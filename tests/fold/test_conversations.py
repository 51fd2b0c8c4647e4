import json

import pytest

from tests.support.messages import assistant, body_of, chatter, new_engine, policy, step, system, user
from trimline.engine import pipeline
from trimline.replay.examples import coding_agent, support_agent
from trimline.wire.body import BadRequest

AGENT = policy("agent")
HISTORY = coding_agent(steps=70)[:-1]
LONGER = [*HISTORY, *step("bash", {}, "ok")]


def plain(messages):
    return {"messages": messages, "stream": True}


def restless(messages):
    """The cache marker is on the last message, which is a string again next time, and the metadata never repeats."""
    part = {"type": "text", "text": messages[-1]["content"], "cache_control": {"type": "ephemeral"}}
    return {"metadata": {"turn": "x" * len(messages)}, "messages": [*messages[:-1], messages[-1] | {"content": [part]}]}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("client", [plain, restless])
@pytest.mark.parametrize("history", [coding_agent(steps=50), support_agent(orders=30)], ids=["coding", "support"])
def test_a_turn_folds_only_its_new_messages_and_comes_out_as_if_cold(history, client, indent, monkeypatch):
    ends = [end for end, message in enumerate(history) if message["role"] == "assistant"]
    bodies = [json.dumps(client(history[:end]), indent=indent).encode() for end in ends]
    afresh = [new_engine().rewrite(body, AGENT) for body in bodies]
    folded, advance, engine = [], pipeline.advance, new_engine()
    monkeypatch.setattr(pipeline, "advance", lambda *arguments: folded.append(1) or advance(*arguments))
    for end, body, expected in zip(ends, bodies, afresh, strict=True):
        folded.clear()
        result = engine.rewrite(body, AGENT)
        assert (result.body, result.report.changes()) == (expected.body, expected.report.changes())
        assert end < 20 or len(folded) <= 3


@pytest.mark.parametrize(
    "body",
    [
        body_of(LONGER, tools=[2]),
        body_of(LONGER, tools=[1]).replace(b"PAY-1000", b"PAY-2000"),
        body_of(HISTORY, x=[], tools=[1]),
        body_of(HISTORY, tools=[1]).replace(b'], "tools"', b'], "messages": [], "tools"'),
        json.dumps({"metadata": {"messages": HISTORY}, "messages": LONGER[:4]}).encode(),
    ],
    ids=[
        "another field",
        "an edited message",
        "a further list",
        "a second messages",
        "the history inside another field",
    ],
)
def test_a_request_that_only_resembles_the_last_is_read_for_itself(body):
    engine = new_engine()
    engine.rewrite(body_of(HISTORY, tools=[1]), AGENT)
    assert engine.rewrite(body, AGENT).body == new_engine().rewrite(body, AGENT).body


def test_bad_json_in_the_new_part_is_still_refused():
    engine = new_engine()
    engine.rewrite(body_of(HISTORY), AGENT)
    with pytest.raises(BadRequest):
        engine.rewrite(body_of(HISTORY)[:-2] + b",]}", AGENT)


@pytest.mark.parametrize(
    "change",
    [{"model": "gpt-4"}, {"tools": [{"description": "word " * 9000}]}, {"max_tokens": 120_000}],
    ids=["model", "tools", "room in the window"],
)
def test_what_was_decided_does_not_outlast_a_change_beside_the_history(change):
    engine, chosen = new_engine(), policy("extends: default, window: 30000 tokens" if "tools" in change else "default")
    before = engine.rewrite(body_of(HISTORY), chosen).report
    body, report = engine.rewrite(body_of(LONGER, **change), chosen)
    assert report.view.cut.at > before.view.cut.at
    assert body == new_engine().rewrite(body_of(LONGER, **change), chosen).body


@pytest.mark.parametrize("changed", ["all", "the last that goes"])
def test_the_same_words_on_another_day_get_that_days_date(changed):
    def forwarded(engine, day):
        history = [*chatter(60), user("Never book a red-eye."), assistant("Noted."), user("So?")]
        for message in history if changed == "all" else history[-3:]:
            message["timestamp"] = f"2025-03-{day}T10:00:00Z"
        return engine.rewrite(body_of(history), policy("keep_last: 1, summarize_beyond: 1")).body

    engine = new_engine()
    assert b"(2025-03-11)" in forwarded(engine, 11) and b"(2025-03-12)" in forwarded(engine, 12)


@pytest.mark.parametrize("place", [0, 3], ids=["at the opening", "further in"])
def test_the_length_of_a_pinned_message_has_no_part_in_the_summary(place):
    def summary(engine, instructions):
        history = support_agent(orders=1)[1:] + chatter(4) + [user("So?")]
        history.insert(place, system(instructions))
        return engine.rewrite(body_of(history), policy("keep_last: 1, summarize_beyond: 12")).report.summary.text

    warm, long, short = new_engine(), "Follow the handbook. " * 900, "Be brief."
    assert summary(warm, long) == summary(warm, short) == summary(new_engine(), short)
