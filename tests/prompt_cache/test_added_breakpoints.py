"""`add_cache_marks`, by the bill of a provider with Claude's cache."""

import json

import pytest

from tests.support.claude import Worker, blocks_of, lifetimes, mark, prose, text
from tests.support.generated import generated
from tests.support.messages import assistant, calls, request_ends, result, system, user
from trimline.config.load import parse_config
from trimline.formats import CHAT, MESSAGES, RESPONSES
from trimline.replay.examples import coding_agent

RULES = prose("the rules", 4000)
TOOLS = [{"name": "find", "description": prose("finding", 3000), "input_schema": {"type": "object"}}]
LONG_CHAT = [*generated(3, 250, 0), *generated(6, 250, 0)[1:]]


def talk(turns, topic="sights", size=300):
    """Each request of a chat."""
    history = []
    for n in range(turns):
        yield [*history, user(prose(f"{topic} {n}", size))]
        history += [user(prose(f"{topic} {n}", size)), assistant(f"Answer {n}.")]


def marked(body):
    return ["cache_control" in block for block in blocks_of(body)]


@pytest.mark.parametrize("api_format", [MESSAGES, CHAT], ids=["messages", "chat"])
def test_one_shots_share_their_system_prompt_from_the_second_on(api_format):
    worker = Worker(api_format=api_format)
    for n in range(40):
        asked = user(f"Question {n}?")
        got = worker.send([asked], system=RULES) if api_format is MESSAGES else worker.send([system(RULES), asked])
        assert marked(got) == [n > 0, False] and blocks_of(got)[0]["text"] == RULES
        assert (worker.report.outcome, worker.report.reasons) == (
            ("rewritten", ["cache_marks_added"]) if n else ("unchanged", [])
        )
    assert worker.bill < 0.17


@pytest.mark.parametrize("api_format", [MESSAGES, CHAT], ids=["messages", "chat"])
def test_a_conversation_is_cached_and_loses_no_word(api_format):
    worker = Worker(api_format=api_format)
    for sent in talk(40):
        got = worker.send(sent)
        assert [block["text"] for block in blocks_of(got)] == [message["content"] for message in sent]
    assert worker.bill < 0.18 and marked(got) == [False] * 78 + [True]


def unrelated():
    return [([user(prose(f"question {n}", 2000))], {"system": prose(f"app {n}", 2000)}) for n in range(40)]


def with_a_clock(every):
    return [(sent, {"system": f"It is minute {n // every}. {RULES}"}) for n, sent in enumerate(talk(40))]


def sliding(every):
    return [(sent[max(n // every * every - 5, 0) * 2 :], {}) for n, sent in enumerate(talk(40))]


def in_pairs():
    return [(sent, {}) for n in range(30) for sent in talk(2, f"errand {n}", 1500)]


@pytest.mark.parametrize(
    "requests",
    [unrelated(), with_a_clock(1), with_a_clock(2), sliding(1), sliding(2), in_pairs()],
    ids=["unrelated", "a clock", "a slow clock", "sliding", "sliding in steps", "conversations of two requests"],
)
def test_what_is_never_read_again_costs_next_to_nothing(requests):
    worker = Worker()
    for sent, fields in requests:
        worker.send(sent, **fields)
    assert worker.bill <= 1.03


def test_first_writes_begin_again_once_they_would_have_been_read():
    worker = Worker()
    for sent, _ in sliding(1):
        got = worker.send(sent)
    assert not any(marked(got))
    seconds = [[any(marked(worker.send(sent))) for sent in talk(3, f"chat {n}", 1500)] for n in range(4)]
    assert seconds[-1] == [True, True, True]


def test_the_part_of_a_head_that_stays_the_same_is_marked():
    worker = Worker()
    deferred = {"name": "later", "input_schema": {}, "defer_loading": True}
    for n in range(3):
        behind = worker.send([user("Hi")], system=[text(RULES), text(f"It is {n}.")])
        ahead = worker.send([user("Hi")], system=f"It is {n}. {RULES}", tools=[*TOOLS, deferred])
    assert marked(behind) == [True, False, False] and marked(ahead) == [True, False, False, False]


@pytest.mark.parametrize(("pause", "is_marked"), [(299, True), (301, False)])
def test_only_what_was_seen_within_the_caches_lifetime_counts(pause, is_marked):
    worker = Worker()
    for n in range(5):
        got = worker.send([user(f"{n}?")], n * pause, system=RULES)
    assert any(marked(got)) == is_marked


@pytest.mark.parametrize(("model", "is_marked"), [("claude-sonnet-4-5", True), ("claude-haiku-4-5", False)])
def test_a_prefix_too_short_for_the_model_gets_no_mark(model, is_marked):
    worker = Worker()
    got = [worker.send([user(f"{n}?")], system=prose("rules", 1500), model=model) for n in range(2)]
    assert any(marked(got[1])) == is_marked


@pytest.mark.parametrize(
    ("settings", "model"),
    [
        ("lossless", "a-model-of-our-own"),
        ("lossless", "gpt-5"),
        ("lossless", "claude-distilled:8b"),
        ("extends: chat, add_cache_marks: false", "claude-sonnet-4-5"),
    ],
)
def test_none_is_added_for_another_model_or_where_it_is_off(settings, model):
    worker = Worker(settings)
    for sent in talk(4):
        assert worker.send(sent, system=RULES, model=model)["messages"] == sent
        assert worker.report.outcome == "unchanged"


def test_none_is_added_in_responses_when_off_or_without_a_cache():
    uncached = Worker()
    uncached.policy = parse_config(b"models: {'*': {cache: none}}", "f").policies["lossless"]
    for sent in talk(3, size=2000):
        assert not any(marked(uncached.send(sent)))
    off = Worker(mode="off")
    for sent in talk(3, size=2000):
        assert not any(marked(off.send(sent)))
    responses = Worker(api_format=RESPONSES)
    for sent in talk(3, size=2000):
        assert "cache_control" not in json.dumps(responses.send([user("")], input=sent))


@pytest.mark.parametrize("api_format", [MESSAGES, CHAT], ids=["messages", "chat"])
@pytest.mark.parametrize(("share", "mode"), [("100%", "shadow"), ("0%", "enforce")], ids=["shadow", "left out"])
def test_a_conversation_that_is_not_trimmed_is_cached_as_under_lossless(api_format, share, mode):
    shadow, lossless = Worker(f"keep_last: 3, rollout: {share}", api_format, mode), Worker("lossless", api_format)
    for sent in talk(12):
        assert shadow.send(sent) == lossless.send(sent)
    assert (shadow.report.outcome, shadow.report.reasons) == ("shadow", ["cache_marks_added"])
    assert shadow.report.tokens_after < shadow.report.tokens_before / 4 and shadow.bill < 0.5


def test_an_alias_is_marked_like_its_model():
    alias, known = Worker(api_format=CHAT), Worker(api_format=CHAT)
    alias.policy = parse_config(b"models: {prod: {same_as: claude-sonnet-4-5}}", "f").policies["lossless"]
    for sent in talk(6):
        assert alias.send(sent, model="prod")["messages"] == known.send(sent)["messages"]
    assert (alias.report.model, alias.report.reasons) == ("prod", ["cache_marks_added"])


@pytest.mark.parametrize("preset", ["default", "chat", "agent", "rag", "tight", "lossless", "keep_last: 100"])
def test_every_policy_adds_them(preset):
    worker = Worker(preset)
    assert [any(marked(worker.send([user(f"{n}?")], system=RULES))) for n in range(2)] == [False, True]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"system": [text(RULES, **mark("1h"))]}, ["1h", "5m"]),
        ({"system": RULES, **mark("1h")}, ["1h", "1h"]),
        ({"system": [text(RULES, **mark())] * 3}, ["5m"] * 4),
        ({"system": [text(RULES, **mark("1h"))] * 4}, ["1h"] * 4),
    ],
)
def test_the_clients_own_marks_stay_and_ours_fit_around_them(fields, expected):
    worker = Worker()
    for sent in (*talk(1, "food"), *talk(4)):
        got = worker.send(sent, **fields)
    assert lifetimes(got) == expected


def test_an_earlier_end_is_found_across_many_parallel_calls():
    worker, history = Worker(api_format=CHAT), [user(RULES)]
    for n in range(4):
        worker.send(history)
        ids = [f"c{n}.{k}" for k in range(15)]
        history = [*history, calls(*ids), *map(result, ids)]
    worker.send(history)
    assert worker.usage.cached > 0.8 * worker.usage.prompt


def test_the_start_of_a_reply_and_blank_text_hold_no_mark():
    worker = Worker()
    for _ in range(2):
        got = worker.send([user([text(RULES), text(" ")]), assistant("{")])
    assert marked(got) == [True, False, False]


@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ("keep_last: 9", 1.0),
        ("keep_last: 9, drop_beyond: 12", 0.9),
        ("keep_last: 8, drop_beyond: 40", 0.45),
    ],
)
def test_an_end_is_marked_only_if_the_next_view_will_extend_it(settings, most):
    worker, unmarked = (Worker(f"{settings}, add_cache_marks: {flag}") for flag in ("true", "false"))
    wasted = has_written = 0
    for sent in talk(40):
        worker.send(sent)
        unmarked.send(sent)
        wasted += has_written and not worker.usage.cached
        has_written = worker.usage.written
    assert worker.behind.bill <= most * unmarked.behind.bill
    assert not wasted


def test_the_view_before_recalled_text_is_cached_although_that_text_goes():
    settings = "extends: tight, keep_last: 5 turns, summarize_beyond: 10 turns"
    worker, unmarked = (Worker(f"{settings}, add_cache_marks: {flag}") for flag in ("true", "false"))
    for sent in talk(40):
        got = worker.send(sent)
        unmarked.send(sent)
    assert worker.behind.bill < 0.8 * unmarked.behind.bill and not marked(got)[-1]


@pytest.mark.parametrize("history", [coding_agent(steps=70), LONG_CHAT], ids=["agent", "chat"])
def test_a_cut_keeps_the_cache_that_our_marks_gave(history):
    whole, cut = Worker("lossless", CHAT), Worker("chat", CHAT)
    for end in request_ends(history):
        whole.send(history[:end])
        cut.send(history[:end])
        assert cut.behind.bill <= 1.11 * whole.behind.bill
    assert cut.report.summary
