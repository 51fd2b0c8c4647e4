import itertools

import pytest

from tests.support.agents import reads
from tests.support.messages import assistant, calls, chatter, report_of, result, rewrite, system, text_of, user

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * 750_000}}


def loop(count):
    return [message for n in range(count) for message in (calls(f"c{n}"), result(f"c{n}", f"result {n}"))]


def roles(messages):
    return "".join(message["role"][0] for message in messages)


@pytest.mark.parametrize(("keep", "count"), [("3", 3), ("4 messages", 5), ("2 turns", 3), ("60 tokens", 5)])
def test_keep_last_is_a_minimum_in_any_unit_and_keeps_an_answer_with_its_question(keep, count):
    history = [system(), *chatter(9), user("And then?")]
    forwarded = rewrite(history, f"keep_last: {keep}")
    assert forwarded[0] == history[0] and forwarded[2:] == history[1 - count :]
    assert forwarded[1] == user(f"[Earlier messages omitted] ({19 - count} in all)\n\n{history[-count]['content']}")


def test_the_cut_never_separates_a_call_from_its_results():
    tail = [user("Look."), calls(*"abcdefghij"), *map(result, "abcdefghij")]
    assert rewrite([system(), *chatter(2), *tail], "keep_last: 6")[2:] == tail[1:]
    history = [system(), user("Go."), calls("a"), result("a"), assistant("Done."), user("Next.")]
    assert rewrite(history, "keep_last: 3") == history


@pytest.mark.parametrize("policy", ["keep_last: 6", "keep_last: 6, summarize_beyond: 6"])
def test_the_request_survives_a_long_tool_loop_word_for_word(policy):
    forwarded = rewrite([system(), *chatter(2), user("Fix  the\nbug."), *loop(30)], policy)
    assert roles(forwarded) == "suatatat"
    assert "Fix  the\nbug." in forwarded[1]["content"]


def test_a_summary_makes_no_second_system_message_and_no_two_user_turns_in_a_row():
    history = [system(), user("Go."), *loop(9), assistant("Done."), user("Next.")]
    forwarded = rewrite(history, "keep_last: 4, summarize_beyond: 4")
    assert roles(forwarded) == "suatau"


def test_system_and_developer_messages_outlast_every_cut_unless_unpinned():
    late = {"role": "developer", "content": "Use metric units."}
    history = [system(), *chatter(5), late, *chatter(30), user("So?")]
    assert rewrite(history, "keep_last: 2, summarize_beyond: 8")[:2] == [system(), late]
    assert roles(rewrite(history, "keep_last: 1, pin_system: false")) == "u"


def test_a_stepped_cut_moves_rarely_and_a_window_on_every_turn():
    history = chatter(50)

    def prefix_breaks(policy):
        sent = [rewrite(history[:end], policy) for end in range(1, 100, 2)]
        return sum(later[: len(earlier)] != earlier for earlier, later in itertools.pairwise(sent))

    assert prefix_breaks("keep_last: 3") == 48
    assert prefix_breaks("keep_last: 3, drop_beyond: 21") == prefix_breaks("keep_last: 3, summarize_beyond: 21") == 4


def test_legacy_function_calls_and_custom_tool_calls_stay_whole():
    legacy = [
        assistant(None, function_call={"name": "f", "arguments": "{}"}),
        {"role": "function", "name": "f", "content": "1"},
    ]
    custom = [
        assistant(None, tool_calls=[{"id": "c", "type": "custom", "custom": {"name": "g", "input": "x"}}]),
        result("c"),
    ]
    for pair in (legacy, custom):
        assert rewrite([user("Go."), *pair * 5], "keep_last: 1")[1:] == pair


def test_kept_messages_keep_their_reasoning_signatures_and_long_arguments():
    call = calls("a", "b", arguments='{"patch": "%s"}' % ("x" * 2000), reasoning_content="")
    call["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "sig"}}
    tail = [call, result("a"), result("b")]
    policy = "keep_last: 3, summarize_beyond: 3, tool_results: [{max_tokens: 40, compact: true}]"
    assert rewrite([*chatter(9), user("Go."), *tail], policy)[1:] == tail


def test_moving_cache_breakpoints_change_neither_cut_nor_summary_and_none_is_added():
    def marked(at):
        history = [user([{"type": "text", "text": m["content"]}]) if m["role"] == "user" else m for m in chatter(20)]
        history[at]["content"][0]["cache_control"] = {"type": "ephemeral"}
        return rewrite(history, "keep_last: 4, summarize_beyond: 12")

    early, late = marked(0), marked(38)
    assert text_of(*early) == text_of(*late)
    assert (str(early).count("cache_control"), str(late).count("cache_control")) == (1, 1)


def test_an_image_counts_as_a_fixed_size_and_stays_with_its_message():
    picture = user([IMAGE, {"type": "text", "text": "What is this?"}])
    report = report_of([picture], "default")
    assert report.outcome == "unchanged" and 700 < report.tokens_before < 900
    assert rewrite([*chatter(5), picture], "keep_last: 1")[0]["content"][1:] == picture["content"]


def test_an_empty_message_behind_the_cut_does_no_harm():
    forwarded = rewrite(
        [system(), user("Hi"), assistant(""), *chatter(4), user("So?")], "keep_last: 1, summarize_beyond: 1"
    )
    assert roles(forwarded) == "su" and all(message["content"] for message in forwarded)


def test_a_history_that_is_already_broken_is_left_for_the_provider_to_judge():
    report = report_of([*chatter(5), user("Go."), result("orphan")], "keep_last: 1")
    assert (report.outcome, report.reasons) == ("unchanged", ["invalid_history"])


CAPPED = "keep_last: [2 steps, 1 turn up to 5000 tokens], summarize_beyond: 4"


def test_a_turn_in_progress_is_not_cut_while_it_is_within_its_cap():
    first = [user("Read them."), *reads(12), assistant("Done.")]
    short, long = ([user("And the others."), *reads(count, 12)] for count in (8, 16))
    assert rewrite([*first, *short], CAPPED)[1:] == short[1:]
    assert len(rewrite([*first, *long], CAPPED)) < 8


def test_a_first_turn_is_not_spared_since_it_may_be_the_whole_history():
    assert len(rewrite([user("Read them."), *reads(8)], CAPPED)) < 8
