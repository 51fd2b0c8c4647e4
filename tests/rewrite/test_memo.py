import json

import pytest

from tests.support.messages import body_of, new_engine, policy, step
from trimline.replay.examples import coding_agent, support_agent
from trimline.rewrite import pipeline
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
