"""`pin: true` keeps a tool's results in view, where they were, for as long as they fit the window."""

import json

import pytest

from tests.support.apis import Messages, Responses
from tests.support.messages import (
    assistant,
    chatter,
    new_engine,
    policy,
    replayed,
    report_of,
    rewrite,
    step,
    text_of,
    user,
)

TERMS = " ".join(f"Clause {n} says that jar {n} may be sent back within {n + 10} days." for n in range(60))
PINNED = "tool_results: [{tools: [get_terms], pin: true}]"
OPENING = [user("Your terms?"), *step("get_terms", {}, TERMS), assistant("Those are they.")]


@pytest.mark.parametrize(
    "cut",
    [
        "keep_last: 2",
        "keep_last: 2, drop_beyond: 8",
        "keep_last: 2, summarize_beyond: 8",
        "extends: chat",
        "window: 2500",
    ],
)
def test_a_pinned_result_outlasts_every_kind_of_cut(cut):
    history = [
        *OPENING,
        user("And the weather?"),
        *step("weather", {}, "Fog. " * 200),
        assistant("Fog."),
        *chatter(250),
    ]
    got = rewrite([*history, user("So?")], f"{cut}, {PINNED}")
    assert got[1:4] == OPENING[1:] and text_of(*got).count("Clause 30 ") == 1 and "Fog. " * 200 not in text_of(*got)


def test_a_pinned_result_stays_inside_a_tool_loop():
    loop = [m for n in range(9) for m in step("weather", {"day": n}, "Fog.")]
    history = [*OPENING[:3], *loop, assistant("Done."), *chatter(3)]
    for sent, got, _ in replayed(history, f"keep_last: 2, summarize_beyond: 4, {PINNED}", "gpt-4o"):
        assert (OPENING[2] in got) == (len(sent) > 2)


@pytest.mark.parametrize("api", [Messages, Responses])
def test_a_pinned_result_stays_in_the_other_apis(api):
    sent = api.request([*OPENING, *chatter(30), user("So?")], {})
    chosen = policy(f"keep_last: 2, summarize_beyond: 8, {PINNED}")
    body, report = new_engine().rewrite(json.dumps(sent).encode(), chosen, "enforce", api.api_format)
    assert report.outcome == "rewritten" and body.decode().count(TERMS) == 1


def test_a_result_that_came_as_a_user_message_can_be_pinned():
    call, answer = assistant('{"tool": "get_terms", "args": {"of": "jars"}}'), user(f"Observation: {TERMS}")
    got = rewrite([OPENING[0], call, answer, OPENING[3], *chatter(30), user("So?")], f"keep_last: 2, {PINNED}")
    assert got[1:4] == [call, answer, OPENING[3]]


@pytest.mark.parametrize("cut", ["drop_beyond: 1", "summarize_beyond: 1"])
@pytest.mark.parametrize(
    "lookup",
    [step("get_terms", {}, TERMS), [assistant('{"tool": "get_terms", "args": {}}'), user(f"Observation: {TERMS}")]],
    ids=["native call", "call written as text"],
)
def test_pinned_results_of_two_turns_keep_the_question_between_them(lookup, cut):
    second_turn = [user("And for shops?"), *lookup, assistant("The same.")]
    history = [user("Your terms?"), *lookup, assistant("Those are they."), *chatter(3), *second_turn, *chatter(9)]
    got = rewrite([*history, user("So?")], f"keep_last: 1, {cut}, {PINNED}")
    assert got[1:-1] == [*history[1:4], *second_turn]


def test_a_pinned_result_that_the_user_interrupted_keeps_a_model_turn_before_the_next_request():
    interrupted = assistant('{"tool": "weather", "args": {}}')
    got = rewrite([*OPENING[:3], interrupted, user("Stop.")], f"keep_last: 1, {PINNED}")
    assert got[1:4] == [*OPENING[1:3], interrupted]


def test_search_leaves_a_pinned_result_whole():
    history = [user("When may jar 7 be sent back?"), *step("get_terms", {}, TERMS)]
    assert rewrite(history, f"extends: rag, {PINNED}") == history != rewrite(history, "rag")


def test_only_the_window_takes_a_pinned_result_out_of_view_and_that_is_reported():
    report = report_of([*OPENING, *chatter(30), user("So?")], f"window: 900, {PINNED}")
    assert report.reasons == ["pinned_results_dropped"] and report.tokens_after < 900


@pytest.mark.parametrize(
    "cut", ["drop_beyond: 1", "summarize_beyond: 1", "summarize_beyond: 1, summary: {placement: system}"]
)
def test_a_later_reply_does_not_read_as_the_answer_to_a_pinned_steps_question(cut):
    asked, declined = assistant("Shall I cancel the order?"), user("No, keep it.")
    history = [*OPENING[:3], asked, declined, assistant("Shall I send the receipt?"), user("Yes, please.")]
    got = rewrite(history, f"keep_last: 1, {cut}, {PINNED}")
    after = text_of(got[got.index(asked) + 1])
    assert after.startswith(("[Earlier messages omitted]", "[Summary of earlier")) and after.endswith("Yes, please.")
    assert all(message["role"] != "system" for message in got[1:])


def test_with_no_user_message_after_a_compaction_the_summary_opens_the_view():
    loop = [m for n in range(9) for m in step("weather", {"day": n}, "Fog.")]
    sent = Responses.request([*OPENING[:3], *loop], {})
    sent["input"].insert(1, {"type": "compaction", "encrypted_content": "x"})
    chosen = policy(f"keep_last: 2, summarize_beyond: 4, {PINNED}")
    body, _ = new_engine().rewrite(json.dumps(sent).encode(), chosen, "enforce", Responses.api_format)
    opener = json.loads(body)["input"][2]
    assert opener["role"] == "user" and "[Summary" in json.dumps(opener) and TERMS in body.decode()
