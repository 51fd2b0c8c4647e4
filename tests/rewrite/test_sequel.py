import json

import pytest

from tests.support.messages import body_of, new_engine, policy, step
from trimline.replay.examples import coding_agent, support_agent
from trimline.rewrite import pipeline
from trimline.wire.body import BadRequest

AGENT = policy("agent")
HISTORY = coding_agent(steps=70)[:-1]
LONGER = [*HISTORY, *step("bash", {}, "ok")]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("history", [coding_agent(steps=90), support_agent(orders=40)], ids=["coding", "support"])
def test_a_tool_loop_is_planned_only_when_the_cut_may_move_and_comes_out_the_same(history, indent, monkeypatch):
    ends = [end for end, message in enumerate(history) if message["role"] == "assistant"]
    bodies = [json.dumps({"messages": history[:end], "stream": True}, indent=indent).encode() for end in ends]
    afresh = [new_engine().rewrite(body, AGENT) for body in bodies]
    planned, plan, engine = [], pipeline.plan, new_engine()
    monkeypatch.setattr(pipeline, "plan", lambda *arguments: planned.append(1) or plan(*arguments))
    for body, expected in zip(bodies, afresh, strict=True):
        result = engine.rewrite(body, AGENT)
        assert (result.body, result.report.copy()) == (expected.body, expected.report.copy())
        if result.report.afterwards:
            result.report.afterwards()
    assert len(planned) < len(bodies) / 4


@pytest.mark.parametrize(
    "body",
    [
        body_of(LONGER, tools=[2]),
        body_of(LONGER, tools=[1]).replace(b"PAY-1000", b"PAY-2000"),
        body_of(HISTORY, x=[], tools=[1]),
        body_of(HISTORY, tools=[1]).replace(b'], "tools"', b'], "messages": [], "tools"'),
    ],
    ids=["another field", "an edited message", "a further list", "a second messages"],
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
