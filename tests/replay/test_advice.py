"""What the report tells a team to do, and what it says of the bill."""

import json
import re

import pytest
import yaml

from tests.support import claude
from tests.support.billing import Provider, document, questions, turns_of
from tests.support.browser import browse
from tests.support.console import turn
from tests.support.messages import assistant, chatter, step, system, user
from trimline.config.load import parse_config
from trimline.config.policies import overlaid
from trimline.replay import processes
from trimline.replay.examples import coding_agent

RULES = "\n".join(claude.prose(f"rule {n}", 200) for n in range(15))
CUT = "policies: {cut: {keep_last: 2}}"
START = 1_790_000_000


def logged(traffic, model="gpt-5", **fields):
    return [{"model": model, "messages": messages, "time": START + now, **fields} for now, messages in traffic]


def one_shots(rules=lambda n: RULES, pause=5):
    return [(pause * n, [system(rules(n)), user(f"Question {n}?")]) for n in range(20)]


def order(number, is_lost=False):
    """A conversation whose last answer uses an id from its first message, or from its last."""
    said, filler = user(f"My order is A-{number}."), [user("word " * 400), assistant("Ok.")] * 3
    messages = [said, assistant("Ok."), *filler, user("Which?")] if is_lost else [*filler, said]
    return {"model": "gpt-4", "messages": [*messages, assistant(f"A-{number}.")]}


def test_an_app_that_sets_no_mark_is_told_to_take_lossless_whatever_policy_was_asked_for(advice):
    found = advice(logged(one_shots(), claude.MODEL), "--preset", "rag")
    assert (found["policy"], found["evidence"], found["yaml"]) == ("lossless", "strong", "default_policy: lossless\n")
    (miss,) = found["cache_misses"]
    assert (miss["cause"], miss["requests"]) == ("no_marks", 19) and miss["share"] > found["saved"] > 0.7


@pytest.mark.parametrize(
    ("conversations", "lost", "flags", "policy"),
    [
        (60, 3, [], "cut"),
        (60, 4, [], "lossless"),
        (60, 4, ["--tolerance", "10%"], "cut"),
        (4, 1, [], {"extends": "cut", "mode": "shadow"}),
        (4, 1, ["--tolerance", "0"], "lossless"),
    ],
)
def test_a_policy_that_cuts_is_advised_within_the_tolerance_and_shown_beyond_it(
    advice, conversations, lost, flags, policy
):
    found = advice([order(1000 + n, n < lost) for n in range(conversations)], "--policy", "cut", *flags, config=CUT)
    assert yaml.safe_load(found["yaml"])["default_policy"] == policy
    assert [(each["policy"], each["lost"]) for each in found["steps"]] == [("lossless", 0), ("cut", lost)]


ORDERS = [order(1000 + n) for n in range(60)]


@pytest.mark.parametrize(("held_back", "is_inline"), [("mode: shadow", False), ("rollout: 10%", True)])
def test_advice_leads_from_shadow_mode_or_a_rollout_to_the_promised_saving(advice, held_back, is_inline):
    policy = f"{{keep_last: 2 messages, {held_back}}}"
    config = {"default_policy": yaml.safe_load(policy)} if is_inline else {"policies": {"p": yaml.safe_load(policy)}}
    config.setdefault("default_policy", "p")
    too_few = advice(ORDERS[:4], config=yaml.safe_dump(config))
    assert yaml.safe_load(too_few["yaml"])["default_policy"] == config["default_policy"]
    assert too_few["why"].startswith("Keep") and "So far it has tested 4 in 4" in too_few["why"]

    proven = advice(ORDERS, config=yaml.safe_dump(config))
    assert too_few["saved"] == pytest.approx(0 if "shadow" in held_back else proven["saved"] / 10, abs=0.001)
    followed = yaml.safe_dump(config | yaml.safe_load(proven["yaml"]))
    enforced = parse_config(followed.encode(), "c").policy_of(None)
    assert (enforced.mode, enforced.rollout, str(*enforced.keep_last)) == ("enforce", 100, "2 messages")
    again = advice(ORDERS, config=followed)
    assert again["why"].startswith("Keep") and again["saved"] == pytest.approx(proven["saved"]) and again["saved"] > 0.2


@pytest.mark.parametrize("held_back", ["mode: shadow", "rollout: 10%"])
def test_advice_for_another_policy_ends_shadow_mode_or_a_rollout_even_if_it_is_merged(advice, held_back):
    config = f"default_policy: {{add_cache_marks: false, {held_back}}}"
    found = advice(logged(one_shots(lambda n: f"Time now: 09:{n:02}\n{RULES}"), claude.MODEL), config=config)
    merged = overlaid(yaml.safe_load(config), yaml.safe_load(found["yaml"]))
    policy = parse_config(yaml.safe_dump(merged).encode(), "c").policy_of(None)
    assert (policy.mode, policy.rollout, policy.extends) == ("enforce", 100, "lossless") and policy.move_to_end


def test_a_team_whose_name_is_not_valid_is_told_its_new_one_and_shares_it_with_no_other(run):
    records = [order(1) | {"team": team} for team in ("Sales EU", "Sales/EU", "Sales-EU")]
    found = json.loads(run(records, "--json"))["recommendations"]
    names = {each["team"]: next(iter(yaml.safe_load(each["yaml"])["teams"])) for each in found}
    assert names == {"Sales-EU": "Sales-EU", "Sales EU": "Sales-EU-2", "Sales/EU": "Sales-EU-3"}
    assert ["so the YAML calls it" in each["why"] for each in found] == [False, True, True]


def test_nothing_is_said_to_be_kept_where_nothing_was_tested(run):
    output = run(logged(questions(4, document)))
    assert "Try rag in shadow mode" in output and "Evidence: None" in output and "is unknown" in output
    assert "still in view" not in output and re.search(r"^rag .* untested", output, re.MULTILINE)


def test_a_team_is_not_told_to_give_up_what_it_already_saves(advice):
    found = advice(logged(questions(4, document)), config="default_policy: rag")
    assert found["yaml"] == "default_policy: rag\n" and re.match("Keep rag.* not yet proven", found["why"])


def test_the_cache_finds_a_document_inside_a_message(advice):
    traffic, provider = list(questions(30)), Provider("gpt-5", scale=1)
    for now, messages in traffic:
        provider.answer(messages, now)
    found = advice(logged(traffic), config="default_policy: rag")
    assert found["policies"][0]["warm_dollars"] == pytest.approx(provider.dollars, rel=0.05)
    assert found["policy"] == "lossless" and re.search(
        "current policy is rag, which ADDS .* to the prompt bill", found["why"]
    )


@pytest.mark.parametrize(("mark", "cached"), [(claude.mark(), 0.7), ({}, 0)])
def test_claude_finds_a_document_inside_a_message_only_by_its_mark(advice, mark, cached):
    asked = [(n, [user([claude.text(RULES, **mark), claude.text(f"Question {n}?")])]) for n in range(8)]
    found = advice(logged(asked, claude.MODEL), "--preset", "lossless")
    everything = found["policies"][0]
    assert 1 - everything["warm_dollars"] / everything["cold_dollars"] == pytest.approx(cached, abs=0.06)
    assert found["saved"] == pytest.approx(0 if mark else 0.64, abs=0.03) and "fix the app" not in found["why"]


def with_time(n):
    return f"You help.\nThe time is 10:{n:02}. {RULES}"


TALK = [system(RULES), *chatter(8)]


@pytest.mark.parametrize(
    ("traffic", "cause", "place", "after"),
    [
        (one_shots(), None, None, None),
        (one_shots(pause=400), "pause", None, None),
        (one_shots(with_time), "changed_opening", "line 2 of the system prompt", "The time is 10:01."),
        (
            [(now, [system(with_time(now)), *messages[1:]]) for now, messages in turns_of(TALK)],
            *("changed_opening", "line 2 of the system prompt", "The time is 10:20."),
        ),
        (
            [
                (
                    n,
                    [
                        user(claude.prose(f"day {day}", 600)) if day % 2 == 0 else assistant(f"{day}.")
                        for day in range(n, n + 7)
                    ],
                )
                for n in range(0, 20, 2)
            ],
            *("changed_opening", "the first message after the system prompt", "Note 0 on day 2"),
        ),
    ],
    ids=["none", "a pause", "a clock", "a clock in a conversation", "the client's own window"],
)
def test_it_says_why_the_cache_missed(advice, traffic, cause, place, after):
    misses = advice(logged(traffic), "--preset", "lossless")["cache_misses"]
    assert [(miss["cause"], miss["place"]) for miss in misses] == ([(cause, place)] if cause else [])
    assert all(miss["share"] > 0.5 and (after is None or after in miss["after"]) for miss in misses)


def test_it_says_where_the_money_goes_and_which_tools_are_never_called(advice):
    tools = [
        {"type": "function", "function": {"name": name, "description": "word " * 500}} for name in ("read", "ls", "fax")
    ]
    loop = [*step("read", {}, "word " * 3000), *step("ls", {}, "word " * 500)]
    request = {
        "model": "gpt-4",
        "tools": tools,
        "messages": [system("word " * 1000), user("Go."), *loop],
        "time": START,
    }
    found = advice([request], "--preset", "lossless")
    shares = {part["tool"] or part["part"]: part["share"] for part in found["spending"]}
    expected = {"read": 6 / 12, "tools": 3 / 12, "system_prompt": 2 / 12, "ls": 1 / 12, "rest": 0}
    assert shares == pytest.approx(expected, abs=0.02) and sum(shares.values()) == pytest.approx(1)
    assert found["tools_never_called"] == ["fax"]
    assert advice([request | {"messages": [user("Go.")]}])["tools_never_called"] == []


async def test_both_reports_open_with_each_teams_answer_and_have_a_row_for_every_policy(run, tmp_path):
    records = [*logged(one_shots(), claude.MODEL, team="bots"), *logged(one_shots(with_time), team="<b>clock</b>")]
    output = run(records, "--html", str(tmp_path / "page.html"))
    async with browse((tmp_path / "page.html").as_uri(), tmp_path / "profile") as tab:
        await tab.resize(390)
        page = await tab.shows("Every policy tried")
        assert await tab.run("document.documentElement.scrollWidth") <= 390
        pasted = await tab.run("document.querySelector('.yaml').textContent")
    assert {team.policy for team in parse_config(pasted.encode(), "c").teams.values()} == {"lossless"}
    for text in (output, page):
        opening, _, rest = text.partition("To follow this advice")
        assert "<b>clock</b>" in opening and "line 2 of the system prompt changes" in opening
        assert (
            re.search(r"Use lossless\. It saves \d\d% of the prompt bill \(\$0\.\d+ of \$0\.\d+\)", opening)
            and "warm bill" not in opening
        )
        for name in ("send everything", "lossless", "default", "chat", "agent", "rag", "tight"):
            assert len(re.findall(rf"^{name}\s+[\d,]+\s+\d\.\d\d\d", rest, re.MULTILINE)) == 2


@pytest.mark.parametrize(
    "usage", [{}, {"usage": {"prompt_tokens": 9000, "prompt_tokens_details": {"cached_tokens": 2048}}}]
)
def test_several_processes_give_the_same_report_as_one(run, monkeypatch, usage):
    records = [*logged(turns_of(coding_agent(steps=12)), team="a", **usage), *logged(one_shots(with_time), team="b")]
    monkeypatch.setattr(processes, "_MIN_LOG_BYTES", 10**9)
    alone = run(records, "--json")
    monkeypatch.setattr(processes, "_MIN_LOG_BYTES", 0)
    monkeypatch.setattr(processes.os, "sched_getaffinity", lambda process: range(3), raising=False)
    assert run(records, "--json") == alone


def test_a_short_cache_lifetime_does_not_make_a_policy_ask_for_the_longer_one(run):
    records = [turn(number) | {"time": START + 120 * number} for number in range(12)]
    report = json.loads(run(records, "--cache-lifetime", "60", "--preset", "lossless", "--json"))
    assert 1 < report["policies"][-1]["warm_bill"] <= 1.25  # the price of an ordinary cache write
