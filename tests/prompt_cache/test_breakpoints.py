"""Only a mark in a place for one counts, and the marks that are forwarded are in an order that Anthropic takes."""

import json

import pytest

from tests.support import claude
from tests.support.apis import Messages
from tests.support.generated import generated
from tests.support.messages import SUMMARIZING, body_of, new_engine, policy, request_ends, system, user
from trimline.formats import CHAT, MESSAGES
from trimline.formats.breakpoints import CACHE_CONTROL, Breakpoint
from trimline.prompt_cache import breakpoints as choose
from trimline.replay.examples import coding_agent

CUT = policy("keep_last: 2 steps, summarize_beyond: 8 steps, summary: {max_tokens: 2000}")
LOOKALIKE = {"window": "1h", "step": "1h", "ttl": "1h", "cache_control": {"type": "ephemeral", "ttl": "1h"}}
LONG_CHAT = [*generated(3, 250, 0), *generated(6, 250, 0)[1:]]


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
    assert (lifetimes, report.outcome, report.inputs.pricing.write) == (["5m", "5m", "5m"], "rewritten", 1.25)


@pytest.mark.parametrize(
    ("system", "last", "expected"),
    [("1h", "1h", ["1h"] * 3), ("1h", "5m", ["1h", "5m", "5m"]), ("12h", "12h", ["12h"] * 3)],
)
def test_the_summarys_mark_lasts_as_long_as_the_clients_shortest(system, last, expected):
    assert forwarded(request(system, last))[0] == expected


def test_the_summarys_mark_lasts_as_long_as_the_next_one():
    sent = request("1h", "1h") | {"cache_control": {"type": "ephemeral"}}
    assert forwarded(sent)[0] == ["1h", "1h", "1h"]


def test_a_rewrite_with_its_marks_out_of_order_is_not_sent(monkeypatch):
    monkeypatch.setattr(choose, "_like_the_next", lambda *_: Breakpoint(CACHE_CONTROL, "1h"))
    lifetimes, report = forwarded(request())
    assert (lifetimes, report.reasons) == (["5m", "5m"], ["check_failed:cache_marks_out_of_order"])


def test_no_breakpoint_goes_into_a_messages_body():
    body, report = new_engine().rewrite(json.dumps(request() | {"model": "gpt-5.6"}).encode(), CUT, "enforce", MESSAGES)
    assert report.summary and b"prompt_cache_breakpoint" not in body


def with_breakpoints(history, count):
    """On the system prompt, and on that many of the last messages that are not the model's."""
    places = [0, *[index for index, message in enumerate(history) if message["role"] != "assistant"][-count:]]
    return [
        message | {"content": [claude.text(message["content"], **claude.mark())]} if index in places else message
        for index, message in enumerate(history)
    ]


@pytest.mark.parametrize("counts", [(2, 3), (3, 3), (1, 1)])
@pytest.mark.parametrize(
    ("history", "preset"),
    [(coding_agent(steps=70), SUMMARIZING), (coding_agent(steps=110), "agent"), (LONG_CHAT, "chat")],
)
def test_the_cut_does_not_depend_on_how_many_marks_the_client_sends(history, preset, counts):
    history = [system(claude.prose("the rules", 1500)), *history[1:]]
    worker, cuts = claude.Worker(preset, CHAT), []
    for turn, end in enumerate(request_ends(history)):
        worker.send(with_breakpoints(history[:end], counts[turn % 2]))
        cuts.append(worker.report.view.cut.changed_at if worker.report.view else 0)
        assert worker.bill <= 1.11
    assert cuts == sorted(cuts) and cuts[-1]


def test_claude_is_priced_as_cached_though_its_marks_come_later():
    """As behind a middleware or a gateway that adds them."""
    history, engine, direct, trimmed = LONG_CHAT, new_engine(), claude.Claude(), claude.Claude()
    for end in request_ends(history):
        sent = {"model": claude.MODEL, "messages": history[:end]}
        body, report = engine.rewrite(json.dumps(sent).encode(), policy("chat"))
        assert b"cache_control" not in body
        direct.answer(sent | claude.mark())
        trimmed.answer(json.loads(body) | claude.mark())
        assert trimmed.bill <= 1.11 * direct.bill
    assert report.summary


@pytest.mark.parametrize(("options", "write"), [({}, 1.25), ({"ttl": "30m"}, 1.25), ({"ttl": "12h"}, 2.5)])
def test_a_write_for_twelve_hours_costs_more(options, write):
    body = body_of([user("Hi")], model="gpt-5.6", prompt_cache_options=options)
    assert new_engine().rewrite(body, CUT).report.inputs.pricing.write == write
