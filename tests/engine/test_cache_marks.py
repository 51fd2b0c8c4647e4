"""Only a mark in a place for one counts, and the marks that are forwarded are in an order that Anthropic takes."""

import json

import pytest

from tests.support.apis import Messages
from tests.support.messages import new_engine, policy
from trimline.engine import pipeline
from trimline.replay.examples import coding_agent
from trimline.wire.dialects import MESSAGES
from trimline.wire.marks import CACHE_CONTROL, Mark

CUT = policy("keep_last: 2 steps, summarize_beyond: 8 steps, summary: {max_tokens: 2000}")
LOOKALIKE = {"window": "1h", "step": "1h", "ttl": "1h", "cache_control": {"type": "ephemeral", "ttl": "1h"}}


def request(system="5m", last="5m"):
    sent = Messages.request(coding_agent(steps=30)[:-1], {})
    sent["system"][0] |= {"text": "Be brief. " * 500, "cache_control": {"type": "ephemeral", "ttl": system}}
    sent["messages"][-1]["content"][-1]["cache_control"] = {"type": "ephemeral", "ttl": last}
    return sent


def forwarded(sent):
    """The lifetimes of the marks in the prompt's order, and the report."""
    body, report = new_engine().rewrite(json.dumps(sent).encode(), CUT, "enforce", MESSAGES)
    got = json.loads(body)
    blocks = [*got["system"], *(block for turn in got["messages"] for block in turn["content"] if type(block) is dict)]
    return [block["cache_control"].get("ttl", "5m") for block in blocks if "cache_control" in block], report


@pytest.mark.parametrize("place", ["an argument", "a schema"])
def test_data_that_looks_like_a_mark_is_none(place):
    sent = request()
    if place == "a schema":
        sent["tools"] = [{"name": "graph", "input_schema": {"enum": ["1h", "1h", "1h"], "properties": LOOKALIKE}}]
    else:
        sent["messages"][-2]["content"][-1]["input"] = LOOKALIKE
    lifetimes, report = forwarded(sent)
    assert (lifetimes, report.outcome, report.pricing.write) == (["5m", "5m", "5m"], "rewritten", 1.25)


@pytest.mark.parametrize(
    ("system", "last", "expected"),
    [("1h", "1h", ["1h"] * 3), ("1h", "5m", ["1h", "5m", "5m"]), ("12h", "12h", ["12h"] * 3)],
)
def test_the_summarys_mark_lasts_as_long_as_the_clients_shortest(system, last, expected):
    assert forwarded(request(system, last))[0] == expected


def test_no_mark_is_added_where_it_might_stand_before_a_longer_one():
    sent = request("1h", "1h") | {"cache_control": {"type": "ephemeral"}}
    lifetimes, report = forwarded(sent)
    assert (lifetimes, report.outcome) == (["1h", "1h"], "rewritten")


def test_a_rewrite_with_its_marks_out_of_order_is_not_sent(monkeypatch):
    def mark_for_too_long(view, work):
        for blocks in view.blocks.values():
            blocks[:] = [block._replace(mark=block.mark and Mark(CACHE_CONTROL, "1h")) for block in blocks]

    monkeypatch.setattr(pipeline, "RENDER", (*pipeline.RENDER, mark_for_too_long))
    lifetimes, report = forwarded(request())
    assert (lifetimes, report.reasons) == (["5m", "5m"], ["check_failed:cache_marks_out_of_order"])
