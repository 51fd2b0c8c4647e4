import pytest

from tests.support.messages import assistant, chatter, new_engine, policy, replayed, user
from trimline.formats.answers import Usage
from trimline.replay.examples import coding_agent, support_agent, trip_chat
from trimline.replay.transcript import Transcript
from trimline.trial.plan import Planner


def planned(histories, settings="keep_last: 1", single=True):
    planner = Planner(new_engine(), [policy(settings)])
    for place, messages in enumerate(histories):
        assert planner.add(place, Transcript("c", {"model": "m"}, messages, single)) is None
    return planner.plan()


def test_most_samples_are_just_after_a_move_and_the_longest_request_is_among_them():
    (samples,) = planned([chatter(100)], "keep_last: 2, drop_beyond: 20", single=False)
    assert len(samples) == 12 and sum(sample.changes["p"].has_moved for sample in samples) >= 8
    assert [sample.end for sample in samples] == sorted(sample.end for sample in samples) and samples[-1].end == 199


@pytest.mark.parametrize("settings", ["agent", "tight", "lossless", "rag", "clear_beyond: 30, move_to_end: [agent]"])
@pytest.mark.parametrize(
    "history", [coding_agent(steps=70), support_agent(), trip_chat()], ids=["code", "shop", "trip"]
)
def test_the_plan_finds_the_requests_that_rewriting_each_one_would(settings, history):
    reports = {len(sent): report for sent, _, report in replayed(history, settings, "gpt-4o")}
    planner = Planner(new_engine(), [policy(settings)])
    planner.add(0, Transcript("c", {"model": "gpt-4o", "tools": [{"name": "read"}]}, history))
    assert planner.changed["p"] == sum(report.changes_text for report in reports.values())
    for sample in [sample for samples in planner.plan() for sample in samples]:
        assert sample.changes["p"].has_moved == reports[sample.end].prompt.has_moved


def test_conversations_that_open_alike_are_told_apart_and_a_retry_or_an_edit_is_not():
    talks = [[user("Hello"), assistant("Hello!"), *chatter(60, 100 * number)] for number in range(3)]
    requests = [talk[:end] for end in (1, 3, 41, 119) for talk in talks]
    edits = [talks[0][:119], [*talks[1][:118], user("Or rather not?")]]
    assert sorted(map(len, planned([*requests, *edits]))) == [3, 3, 4]


def test_conversations_that_open_alike_are_told_apart_when_one_follows_the_other():
    talks = [[user("Hello"), assistant("Hello!"), *chatter(3, 100 * number)] for number in range(3)]
    assert len(planned([talk[:end] for talk in talks for end in (1, 3, 5, 7)])) == 3


@pytest.mark.parametrize(("reported", "changed"), [(None, 1), (Usage(240_000, 0, 10), 0)])
def test_a_request_that_had_claudes_long_window_is_not_cut_to_the_usual_one(reported, changed):
    history = [user("Read this."), assistant("A long reply. " * 60_000), user("Thanks."), assistant("Ok."), user("So?")]
    planner = Planner(new_engine(), [policy("window: auto")])
    planner.add(0, Transcript("c", {"model": "claude-sonnet-4-5"}, history, single=True, usage=reported))
    assert (planner.requests, planner.changed["p"]) == (1, changed)


def test_the_order_of_conversations_is_not_the_logs():
    talks = [chatter(2, 10 * number)[:-1] for number in range(20)]
    forwards, backwards = ([samples[0].digest for samples in planned(each)] for each in (talks, talks[::-1]))
    assert forwards == backwards
