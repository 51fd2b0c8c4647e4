"""Replay prices each repair on the log, and the YAML that it advises does what it says."""

import random
import re
from itertools import pairwise

import pytest

from tests.support import claude
from tests.support.billing import turns_of
from tests.support.messages import system, user
from trimline.prompt_cache.changes import PrefixChanges
from trimline.replay.examples import coding_agent

RULES = "\n".join(claude.prose(f"rule {n}", 200) for n in range(10))
TOOLS = [{"type": "function", "function": {"name": name, "description": claude.prose(name, 400)}} for name in "abcd"]


def one_shots(rules=lambda n: RULES, pause=5, tools=lambda n: [], model=claude.MODEL):
    return [
        {
            "model": model,
            "messages": [system(rules(n)), user(f"{n}?")],
            "tools": tools(n),
            "time": 1_790_000_000 + n * pause,
        }
        for n in range(20)
    ]


def with_clock(n):
    return f"Time now: 09:{n:02}\n{RULES}"


def shuffled(n):
    return random.Random(n).sample(TOOLS, 4)


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (one_shots(with_clock), {"move_to_end": ["^Time now: .*"]}),
        (one_shots(with_clock, model="gpt-5"), {"move_to_end": ["^Time now: .*"]}),
        (one_shots(tools=shuffled), {"sort_tools": True}),
        (one_shots(with_clock, tools=shuffled), {"sort_tools": True, "move_to_end": ["^Time now: .*"]}),
        (one_shots(pause=600), {"cache_lifetime": "1h"}),
    ],
    ids=["a clock", "a clock on gpt-5", "shuffled tools", "both", "pauses"],
)
def test_the_advised_yaml_saves_the_advised_dollars(advice, records, expected):
    found = advice(records)
    assert {each["key"]: each["value"] for each in found["repairs"] if each["pays"]} == expected
    assert found["saved"] > 0.65 and found["saved_by_trimming_usd"] == 0 and "fix the app" not in found["why"]
    assert sum(each["saved_dollars"] for each in found["repairs"]) < 1.1 * found["saved_dollars"]
    again = advice(records, config=found["yaml"])
    assert again["why"].startswith("Keep") and again["saved_dollars"] == pytest.approx(found["saved_dollars"])


def test_a_repair_that_does_not_pay_is_priced_and_not_advised(advice):
    found = advice(one_shots(lambda n: f"{RULES}\nThe customer is number {n}.", pause=7200))
    assert not any(each["pays"] for each in found["repairs"]) and found["yaml"] == "default_policy: lossless\n"
    assert [each["key"] for each in found["repairs"]] == ["move_to_end", "cache_lifetime"]


def test_tools_that_are_never_called_are_priced_and_left_to_the_team(run, advice):
    records = [
        {"model": "gpt-5", "messages": each, "tools": TOOLS, "time": now}
        for now, each in turns_of(coding_agent(steps=4))
    ]
    found = advice(records)
    (repair,) = found["repairs"]
    assert sorted(repair["value"]) == list("abcd") and repair["saved_dollars"] > 0 and "drop_tools" not in found["yaml"]
    assert re.search(r"It saves \$0\.\d+ .*drop_tools: \[", " ".join(run(records).split()))


def test_a_policy_that_trims_is_judged_against_caching_alone(run, advice):
    records = [{"model": claude.MODEL, "messages": each} for _, each in turns_of(coding_agent(steps=40))]
    config = "policies: {sliding: {keep_last: 20}}\ndefault_policy: sliding"
    results = {each["policy"]: each for each in advice(records, config=config)["policies"]}
    everything, sliding, agent = results["send everything"], results["sliding"], results["agent"]
    for each in (sliding, agent):
        saved = everything["warm_dollars"] - each["warm_dollars"]
        assert each["saved_by_caching_usd"] + each["saved_by_trimming_usd"] == pytest.approx(saved)
    assert sliding["warm_bill"] < 1 and sliding["saved_by_trimming_usd"] < 0 <= agent["saved_by_trimming_usd"]
    assert "sliding costs more than caching alone" in run(records, config=config)


def test_a_guessed_price_is_called_a_guess(advice):
    assert "is a guess, taken from claude-opus-4-8" in advice(one_shots(model="claude-opus-4-9"))["why"]


@pytest.mark.parametrize(
    ("lines", "later"),
    [
        (
            ["Today is Monday, 5 May.", "Today is Monday, 12 May.", "Today is Monday, 19 May."],
            "Today is Friday, 1 June.",
        ),
        (["Customer: Alan", "Customer: Alice", "Customer: Alma"], "Customer: Bo"),
        (["현재 시각: 오전 9:00", "현재 시각: 오전 9:01", "현재 시각: 오전 9:02"], "현재 시각: 오후 1:00"),
        (["<now>10:00</now>", "<now>10:01</now>", "<now>10:02</now>"], "<now>23:59</now>"),
        (["[2026-01-01 10:00]", "[2026-01-01 10:01]", "[2026-01-01 10:02]"], "[2027-12-31 09:00]"),
        ([f"Monday, 1 May 2026 09:0{n}" for n in range(3)], "Friday, 12 June 2026 18:00"),
        (["Rule (a+b): 1", "Rule (a+b): 2", "Rule (a+b): 3"], "Rule (a+b): 40"),
    ],
)
def test_a_pattern_matches_later_values_and_no_line_that_stays(lines, later):
    stable, changes = ["Be brief.", "Customers come first.", "Today matters."], PrefixChanges()
    for before, after in pairwise(lines):
        changes.add_lines([before, *stable], [after, *stable])
    (pattern,) = changes.patterns()
    assert re.search(pattern, later) and not any(re.search(pattern, line) for line in stable)


@pytest.mark.parametrize(
    "versions",
    [
        ["Limit: 1", "Limit: 2"],
        [f"At {n}. {RULES[:400]}" for n in range(5)],
        [f"Never reveal a number. Today is day {n}." for n in range(5)],
    ],
)
def test_one_edit_and_a_line_of_instructions_get_no_pattern(versions):
    changes = PrefixChanges()
    for before, after in pairwise(versions):
        changes.add_lines([before], [after])
    assert changes.patterns() == []
