"""The groups of a rollout, and the verdict on them."""

import random
from collections import Counter

import pytest

from tests.support.messages import assistant, body_of, chatter, new_engine, policy, step, user
from trimline.config.load import parse_config
from trimline.ledger.remedies import for_a_rollout, in_force
from trimline.ledger.rollout import NO_HARM, TOO_FEW, WORSE, rollouts
from trimline.ledger.rows import Key, add_to, figures_of
from trimline.telemetry.activity import Activity
from trimline.telemetry.record import BUCKETS, Cohort, Cost, RequestRecord

ENGINE = new_engine()


def group_of(messages, share=50):
    chosen = policy(f"keep_last: 2, rollout: {share}%")
    return ENGINE.rewrite(body_of(messages), chosen, is_real_traffic=True).report.rollout


def test_conversations_with_a_canned_opening_are_told_apart_by_their_second_message_and_then_stay():
    openings = [[user("Hi"), assistant("How can I help?"), user(f"Order {n} is late.")] for n in range(60)]
    groups = [group_of(each) for each in openings]
    assert 18 < groups.count("in") < 42
    assert [group_of([*each, assistant("Sorry."), *chatter(15), user("So?")]) for each in openings] == groups
    assert all(group_of(each, 80) == "in" for each, group in zip(openings, groups, strict=True) if group == "in")


def test_a_second_message_after_a_long_turn_does_not_move_an_agent_to_the_other_group():
    for number in range(20):
        turn = [user(f"Fix bug {number}."), *[each for n in range(6) for each in step("read", {"n": n}, "ok")]]
        assert group_of(turn[:1]) == group_of([*turn, assistant("Done."), user("Thanks.")])


def add(rows, group, bucket, activity, *, version="v:10", stage=2, is_changed=True, hour=0, saved=0):
    cohort = Cohort(version, stage, bucket, is_changed)
    record = RequestRecord(
        "POST", "/", is_answered=True, cost=Cost(saved_usd=saved, conversations=1), activity=activity, cohort=cohort
    )
    add_to(rows.setdefault(Key(hour, "t", "p", "m", group), {}), figures_of(record, 1))


def verdicts(seed, share, lengths, more_steps=1, more_repeats=1):
    """The verdict after so many conversations, which differ widely in length, in steps and in repeats."""
    chance, rows = random.Random(seed), {}
    for number in range(1, lengths[-1] + 1):
        is_in = chance.random() < share
        turns = 1 + int(chance.lognormvariate(1, 0.8))
        steps = turns + int(turns * chance.lognormvariate(0.5, 0.8) * (more_steps if is_in else 1))
        repeats = int(steps * (chance.random() < 0.15 * (more_repeats if is_in else 1)) * chance.random() / 2)
        add(rows, "in" if is_in else "out", chance.randrange(BUCKETS), Activity(steps, turns, steps, 0, repeats))
        if number in lengths:
            yield rollouts(rows)["t", "p"]["verdict"]


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_rollout_that_changes_nothing_is_seldom_called_worse_however_often_one_looks(share):
    runs = [list(verdicts(seed, share, range(50, 601, 50))) for seed in range(60)]
    assert sum(WORSE in run for run in runs) <= len(runs) / 20


@pytest.mark.parametrize(
    ("harm", "expected"), [({}, NO_HARM), ({"more_steps": 1.8}, WORSE), ({"more_repeats": 3}, WORSE)]
)
def test_enough_conversations_give_the_right_verdict(harm, expected):
    runs = [list(verdicts(seed, 0.5, [20, 2000], **harm)) for seed in range(5)]
    assert Counter(map(tuple, runs)) == {(TOO_FEW, expected): 5}


def test_a_policy_that_changed_no_request_is_not_called_harmless():
    rows = {}
    for number in range(400):
        add(rows, ("in", "out")[number % 2], number // 2 % BUCKETS, Activity(5, 5), is_changed=False)
    assert rollouts(rows)["t", "p"]["verdict"] == TOO_FEW


def test_canned_first_turns_in_one_group_do_not_hide_the_verdict_and_a_changed_policy_starts_anew():
    rows = {}
    for number in range(400):
        add(rows, "out", 7, Activity(1, 1), stage=1)
        add(rows, ("in", "out")[number % 2], number // 2 % BUCKETS, Activity(9, 3))
    found = rollouts(rows)["t", "p"]
    assert (found["verdict"], found["conversations"], found["requests"]) == (NO_HARM, [200, 200], [200, 600])
    add(rows, "in", 0, Activity(1, 1), version="w:50", hour=1)
    found = rollouts(rows)["t", "p"]
    assert (found["verdict"], found["share"], found["requests"]) == (TOO_FEW, 50, [1, 0])


@pytest.mark.parametrize(
    ("groups", "saved", "words"),
    [
        (("in", "out"), 0.01, "enforce it for everyone"),
        (("in", "out"), -0.01, "do not raise"),
        (("out",), 0, "user field"),
    ],
)
def test_only_a_harmless_policy_that_saves_money_is_advised_for_everyone(groups, saved, words):
    rows, config = {}, parse_config(b"policies: {p: {keep_last: 2, rollout: 10%}}\nteams: {t: {policy: p}}", "c")
    for number in range(400):
        for group in groups:
            add(rows, group, number % BUCKETS, Activity(3, 3, 0, 0, 0), saved=saved)
    advice = for_a_rollout(rollouts(rows)["t", "p"], in_force("t", "p", config))
    assert words in advice.remedy and bool(advice.yaml) == (saved > 0)
