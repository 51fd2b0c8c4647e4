import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.generated import generated
from tests.support.messages import (
    SUMMARIZING,
    assistant,
    body_of,
    chatter,
    moved,
    new_engine,
    policy,
    replayed,
    text_of,
    user,
)
from tests.support.meter import MODELS, Meter, as_read
from trimline.replay.examples import coding_agent
from trimline.transforms.cut import rules


@pytest.mark.parametrize("model", MODELS)
@settings(max_examples=8)
@given(
    st.builds(generated, st.integers(0, 999), st.sampled_from([20, 80, 250]), st.sampled_from([0, 2, 12])),
    st.sampled_from(
        ["chat", "agent", SUMMARIZING, "drop_beyond: auto, keep_last: 2", "extends: chat, keep_last: 1 step"]
    ),
)
def test_the_bill_so_far_stays_within_the_10_percent_bound_and_the_view_only_grows(model, history, chosen):
    direct, trimmed, previous = Meter(*MODELS[model]), Meter(*MODELS[model]), []
    for sent, got, report in replayed(history, chosen, model):
        direct.add(sent)
        trimmed.add(got)
        assert trimmed.bill <= 1.11 * direct.bill
        assert moved(report) or as_read(got[: len(previous)]) == as_read(previous)
        previous = got
    assert as_read(got) == as_read(
        json.loads(new_engine(0).rewrite(body_of(sent, model=model), policy(chosen)).body)["messages"]
    )


@pytest.mark.parametrize("model", MODELS)
def test_a_long_run_costs_less_on_every_kind_of_cache(model):
    direct, trimmed = Meter(*MODELS[model]), Meter(*MODELS[model])
    for sent, got, _ in replayed(coding_agent(steps=120), SUMMARIZING, model):
        direct.add(sent)
        trimmed.add(got)
    assert trimmed.bill < 0.8 * direct.bill


@pytest.mark.parametrize("model", ["gpt-5", "gpt-5.6"])
@pytest.mark.parametrize("pieces", [2, 6])
def test_the_10_percent_bound_holds_when_a_reply_is_stored_as_several_messages(model, pieces):
    history = []
    for message in coding_agent(steps=60):
        if message["role"] == "assistant":
            history += [assistant(f"Part {n} of what I make of it.") for n in range(pieces - 1)]
        history.append(message)
    direct, trimmed, moves = Meter(*MODELS[model]), Meter(*MODELS[model]), 0
    for sent, got, report in replayed(history, f"{SUMMARIZING}, keep_last: 1000 tokens", model):
        direct.add(sent)
        trimmed.add(got)
        moves += moved(report)
        assert trimmed.bill <= 1.11 * direct.bill
        assert report.view.state.estimate.untrimmed == pytest.approx(direct.bill, rel=0.1, abs=500)
    assert moves


def first_move(settings, model, **fields):
    reports = (report for _, _, report in replayed(coding_agent(steps=120), settings, model, **fields))
    return next(len(report.before) for report in reports if moved(report))


def test_the_cheaper_a_cache_read_the_later_the_cut_moves():
    assert (
        first_move(SUMMARIZING, "gpt-4o")
        < first_move(SUMMARIZING, "gpt-5.6")
        < first_move(SUMMARIZING, "claude-opus-5-5")
    )


def test_a_summary_call_counts_in_the_price():
    cheap, dear = (f"{SUMMARIZING}, summary: {{model: {writer}}}" for writer in ("gpt-4o-mini", "gpt-5.6"))
    assert first_move(cheap, "gpt-4o") < first_move(dear, "gpt-4o")


def test_each_move_appends_a_section_after_the_request_and_every_section_keeps_its_breakpoint():
    history = coding_agent(steps=160)
    heads = [got[1]["content"] for _, got, report in replayed(history, SUMMARIZING, "gpt-5.6") if moved(report)]
    assert len(heads) >= 3
    for number, (request, *sections, closing) in enumerate(heads[:3], 1):
        assert (request["text"], len(sections), closing["text"].strip()) == (
            history[1]["content"],
            number,
            "[End of summary]",
        )
        assert [part["text"] for part in sections] == [part["text"] for part in heads[2][1 : number + 1]]
        assert all("prompt_cache_breakpoint" in part for part in sections)


@pytest.mark.parametrize(
    ("settings", "model"),
    [
        (f"{SUMMARIZING}, add_cache_marks: false", "gpt-5.6"),
        (SUMMARIZING, "gpt-5"),
        (SUMMARIZING, "a-model-of-our-own"),
    ],
)
def test_no_breakpoint_is_added_where_it_is_turned_off_or_may_be_refused(settings, model):
    *_, (_, got, report) = replayed(coding_agent(steps=120), settings, model)
    assert report.summary and isinstance(got[1]["content"], str)


def test_a_full_summary_is_written_again_in_half_and_the_first_condition_outlasts_that():
    history = generated(1, 250, 0) * 2
    history = [user("예산은 30만원 이하"), assistant("네."), *(m for m in history if m["role"] != "system")]
    moves = [r for _, _, r in replayed(history, "extends: chat, summary: {max_tokens: 2000}", "gpt-4o") if moved(r)]
    rewritten = [r for r in moves[1:] if len(r.view.cut.sections) == 1]
    assert rewritten and all(report.summary.tokens <= 1000 for report in rewritten)
    assert all(r.summary.tokens <= 2000 and "예산은 30만원 이하" in r.summary.text for r in moves)


def test_sections_stay_as_they_were_when_a_new_request_takes_the_old_ones_place():
    second = [user("Now do the same for refunds."), *coding_agent(1, steps=40)[2:]]
    moves = [r for _, _, r in replayed([*coding_agent(steps=40), *second], SUMMARIZING, "gpt-4o") if moved(r)]
    text = moves[-1].summary.text
    assert text.index("Do not change the public API.") < text.index(moves[0].summary.text)


def test_recall_stays_until_the_next_move_and_is_not_repeated():
    said = "The blue heron nests behind the old sawmill, and nowhere else."
    asked = [user("Where does the blue heron nest?"), assistant("By the mill.")]
    history = [user("Hello."), assistant(said), *chatter(60), *asked, *chatter(2, 30), *asked]
    fixed = "keep_last: 2, drop_beyond: 100, select: {recall: 200 tokens, recall_stays: %s}"
    views = {
        stays: [text_of(*got) for _, got, _ in replayed(history, fixed % stays, "gpt-4o")] for stays in (True, False)
    }
    assert [view.count(said) for view in views[True][-5:]] == [0, 1, 1, 1, 1]
    assert [view.count(said) for view in views[False][-5:]] == [0, 1, 0, 0, 1]


@pytest.mark.parametrize(
    ("keep", "steps"), [("3 steps", 3), ("[3 steps, 2 messages]", 3), ("[1 step, 10 messages]", 5)]
)
def test_of_a_list_at_least_each_is_kept(keep, steps):
    *_, (_, got, _) = replayed(coding_agent(steps=20), f"keep_last: {keep}", "gpt-4o")
    assert sum(message["role"] == "assistant" for message in got) == steps


@pytest.mark.parametrize("model", ["gpt-5", "gpt-5.6"])
def test_a_later_move_is_not_charged_for_the_sections_that_stay_cached(model):
    tools = [{"description": "word " * 1500}]  # so that all after them is long enough to be cached
    reports = [report for _, _, report in replayed(coding_agent(steps=160), SUMMARIZING, model, tools=tools)]
    before, move = [pair for pair in itertools.pairwise(reports) if moved(pair[1])][2]
    _, read, write = MODELS[model]
    charged = move.view.state.estimate.paid - before.view.state.estimate.paid
    still_cached = sum(section.budget for section in before.view.cut.sections)
    assert still_cached > 1024
    assert charged <= write * move.view.state.estimate.sent - (write - read) * still_cached


def test_a_move_is_priced_with_what_the_agent_will_read_again(monkeypatch):
    priced = first_move(SUMMARIZING, "gpt-5")
    monkeypatch.setattr(rules, "_REREAD_SHARE", 1)
    assert first_move(SUMMARIZING, "gpt-5") > priced
