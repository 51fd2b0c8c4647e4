import asyncio
import json
import sys

import pytest

from tests.support.messages import SUMMARIZING, assistant, body_of, chatter, new_engine, policy, step, system, user
from trimline.conversation import cache as conversations
from trimline.conversation import conversation
from trimline.engine import Engine, RewriteRequest
from trimline.formats import CHAT, RESPONSES
from trimline.formats.body import BadRequest
from trimline.replay.examples import coding_agent, support_agent
from trimline.text.tokens import ESTIMATE, TokenCounter, Tokenizers

AGENT = policy("agent")
HISTORY = coding_agent(steps=70)[:-1]
LONGER = [*HISTORY, *step("bash", {}, "ok")]


@pytest.fixture
def folded(monkeypatch):
    """The messages that have been admitted."""
    messages, next_entry = [], conversation.next_entry

    def watched(history, message, *rest):
        messages.append(message)
        return next_entry(history, message, *rest)

    monkeypatch.setattr(conversation, "next_entry", watched)
    return messages


def with_a_clock(messages):
    """The system message's length changes too."""
    return {"messages": [system(f"It is 10:{len(messages)}.{' Hurry.' * len(messages)}"), *messages[1:]]}


def plain(messages):
    return {"messages": messages, "stream": True}


def restless(messages):
    """The cache marker is on the last message, which is a string again next time, and the metadata never repeats."""
    part = {"type": "text", "text": messages[-1]["content"], "cache_control": {"type": "ephemeral"}}
    return {"metadata": {"turn": "x" * len(messages)}, "messages": [*messages[:-1], messages[-1] | {"content": [part]}]}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("client", [plain, restless, with_a_clock])
@pytest.mark.parametrize("history", [coding_agent(steps=50), support_agent(orders=30)], ids=["coding", "support"])
def test_a_turn_folds_only_its_new_messages_and_comes_out_as_if_cold(history, client, indent, folded):
    ends = [end for end, message in enumerate(history) if message["role"] == "assistant"]
    bodies = [json.dumps(client(history[:end]), indent=indent).encode() for end in ends]
    afresh = [new_engine().rewrite(body, AGENT) for body in bodies]
    engine = new_engine()
    for end, body, expected in zip(ends, bodies, afresh, strict=True):
        folded.clear()
        result = engine.rewrite(body, AGENT)
        assert (result.body, result.report.changes()) == (expected.body, expected.report.changes())
        assert end < 6 or len(folded) <= 3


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


def test_a_client_that_blanks_out_old_results_is_folded_from_there_and_kept_once(folded):
    engine, sizes = new_engine(), []
    for end in range(100, 140, 2):
        older = [each | {"content": "gone"} if each["role"] == "tool" else each for each in HISTORY[: end - 10]]
        body = body_of([*older, *HISTORY[end - 10 : end]])
        folded.clear()
        got, report = engine.rewrite(body, AGENT)
        assert end == 100 or (len(folded) == 11 and report.warm)
        assert got == new_engine().rewrite(body, AGENT).body
        sizes.append(engine.cache.size)
    assert sizes[-1] < 2 * sizes[0]


def test_going_back_to_an_earlier_turn_leaves_the_later_one_warm(folded):
    engine = new_engine()
    engine.rewrite(body_of(HISTORY), AGENT)
    folded.clear()
    engine.rewrite(body_of([*HISTORY[:100], user("Try another way.")]), AGENT)
    engine.rewrite(body_of(LONGER), AGENT)
    assert len(folded) == 3


def test_a_conversation_holds_nothing_of_the_request_but_its_messages():
    engine, history = new_engine(), [*chatter(2), *step("bash", {}, "a line of output\n" * 6000)]
    body = body_of([system("Be thorough. " * 9000), *history], tools=[{"description": "word " * 40_000}])
    references = sys.getrefcount(body)
    engine.rewrite(body, policy("chat"))
    assert sys.getrefcount(body) == references
    assert 1 < engine.cache.size / len(json.dumps(history)) < 3


def test_what_a_view_no_longer_uses_is_let_go():
    def derived(engine, end):
        conversation = engine.rewrite(body_of(HISTORY[:end]), sliding).report.view.conversation
        return len(conversation._memo | conversation._earlier_memo)

    warm, sliding = new_engine(), policy("keep_last: 4, summarize_beyond: 4, summary: {placement: system}")
    counts = [derived(warm, end) for end in range(2, 80, 2)]
    assert 0 < counts[-1] <= derived(new_engine(), 78)


async def test_new_messages_are_read_for_the_summary_only_after_the_rewrite():
    engine = new_engine()
    for history in (HISTORY, LONGER):
        report = (await engine.serve(RewriteRequest(body_of(history), policy(SUMMARIZING)))).report
    results = [entry.processed for entry in report.view.history[report.view.cut.at :] if entry.processed.calls]
    assert len(results) > 2 and not results[-1].memo
    await asyncio.sleep(0)  # The rewrite may have used up this pass of the loop.
    engine.prepare_next_turn(report, CHAT)
    assert all(result.memo for result in results)


async def test_a_conversation_is_found_again_although_its_request_was_never_answered():
    engine = new_engine()
    reports = [(await engine.serve(RewriteRequest(body_of(history), AGENT))).report for history in (HISTORY, LONGER)]
    assert [report.warm for report in reports] == [False, True]


def test_with_more_conversations_than_fit_those_that_are_in_stay_warm(monkeypatch):
    monkeypatch.setattr(conversations, "_ADMITTED_SHARE", 0)
    engine, histories = new_engine(cache=2**19), [coding_agent(seed, steps=16) for seed in range(20)]
    for end in (24, 26, 28):
        warm = [engine.rewrite(body_of(history[:end]), AGENT).report.warm for history in histories]
    assert 3 <= sum(warm) < 20 and engine.cache.size <= 2**19


def test_a_model_with_another_vocabulary_counts_the_history_for_itself():
    counters = {"o200k_base": TokenCounter("fine", len), "cl100k_base": ESTIMATE}
    warm, fresh = Engine(Tokenizers(counters)), Engine(Tokenizers(counters))
    warm.rewrite(body_of(HISTORY), AGENT)
    reports = [engine.rewrite(body_of(LONGER, model="gpt-4"), AGENT).report for engine in (warm, fresh)]
    assert reports[0].tokens_before == reports[1].tokens_before


def test_an_item_that_joins_the_models_last_turn_is_read_with_it():
    items = [user("Go."), {"type": "reasoning", "summary": []}, {"role": "assistant", "content": "Gone."}, user("So?")]
    engine = new_engine()
    for end in (2, 4):
        report = engine.rewrite(json.dumps({"input": items[:end]}).encode(), AGENT, api_format=RESPONSES).report
    assert [message.role for message in report.before] == ["user", "assistant", "user"]
