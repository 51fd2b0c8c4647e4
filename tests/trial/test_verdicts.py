"""The whole command, against models that answer from their prompt."""

import json
import re
from collections import Counter

import pytest
from aiohttp import web

from tests.support.browser import browse
from tests.support.messages import assistant, step, user
from tests.support.model import Model, conversation, in_chat, record

TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]


def records(count, api="chat", turns=1):
    return [record(conversation(number, turns), api) for number in range(count)]


@pytest.mark.parametrize(("api", "noise"), [("chat", 0), ("chat", 0.2), ("messages", 0), ("responses", 0)])
async def test_a_policy_that_drops_a_needed_fact_does_harm(trial, upstream, api, noise):
    upstream.handler = Model(noise)
    result = await trial(records(40, api, turns=2))
    assert (result["verdict"], result["status"]) == ("harm", 1) and result["conversations"] < 15
    assert result["interval"][0] < result["loss"] and result["asked_again"] > 0
    assert result["spent_usd"] == pytest.approx(upstream.handler.dollars)
    (lack,) = result["differences"][0]["lacked"]
    assert (lack["value"][:3], lack["message"]) == ("L-1", 0)
    assert {"summarize_beyond: 1 message"} < set(lack["kept_by"]) and re.match(
        r"keep_last: \d messages", lack["kept_by"][0]
    )


@pytest.mark.parametrize("policy", ["keep_last: 1", "keep_last: 1, drop_beyond: 2"])
async def test_the_report_opens_with_the_one_change_that_makes_the_harm_go_away(trial, policy):
    named = f"  p: {{{policy}}}\n"
    conversations = [record(conversation(number, 2 + number % 3)) for number in range(30)]
    fix = (await trial(conversations, "p", "--margin", "30", config=named))["fix"]
    out = (await trial(conversations, "p", "--margin", "30", config=named, as_json=False))["out"]
    assert out.startswith("Policy p: harm") and out.index(fix["yaml"]) < out.index("Tried:") and fix["repaired"] > 3
    fixed = await trial(conversations, "default/inline", "--margin", "30", config=named + fix["yaml"])
    assert (fixed["verdict"], fixed["fix"]) == ("no_harm", None)


async def test_the_fix_keeps_the_cache_repairs_of_the_policy_that_it_replaces(trial):
    config = "  p: {keep_last: 1}\ndefault_policy: {sort_tools: true}\n"
    conversations = [record(conversation(number, 3)) for number in range(30)]
    result = await trial(conversations, "p", "--margin", "30", config=config)
    assert "extends: p" in result["fix"]["yaml"] and "sort_tools: true" in result["fix"]["yaml"]


async def test_a_missing_name_is_quoted_as_it_was_written_in_any_alphabet(trial, upstream):
    upstream.handler.says = lambda prompt: "It is with Émile." if "mile" in prompt else "I don't know."
    result = await trial([record(conversation(0, 1, said="I left my key with Émile."))])
    assert result["differences"][0]["lacked"][0]["value"] == "Émile"


@pytest.mark.parametrize("noise", [0, 0.1])
async def test_a_policy_that_keeps_it_does_none(trial, upstream, noise):
    upstream.handler = Model(noise)
    result = await trial(records(300, turns=3 if noise else 1), "keeps", "--parallel", "1")
    assert (result["verdict"], result["status"]) == ("no_harm", 0) and result["interval"][1] <= 0.05
    assert result["agreement_with_itself"] == pytest.approx((1 - noise) ** 2, abs=noise)


async def test_lossless_is_asked_about_its_compact_json_and_needs_no_call_where_it_changes_no_text(trial, upstream):
    assert (await trial(records(3), "lossless"))["verdict"] == "no_harm" and upstream.seen == []
    assert "changes none" in (await trial(records(3), "default"))["why"]
    rows = [json.dumps([{"locker": f"L-{1000 + n}", "row": row} for row in range(9)], indent=2) for n in range(25)]
    loops = [record([user("Which?"), *step("lookup", {}, each)], tools=TOOLS, single_request=True) for each in rows]
    result = await trial(loops, "lossless", "--margin", "20")
    assert result["verdict"] == "no_harm" and result["pairs"] > 10


async def test_many_requests_of_a_few_conversations_are_too_few_and_it_says_how_many_more(trial):
    whole = [conversation(number, 12) for number in range(3)]
    requests = [record(each[:end], time=1_790_000_000 + end) for each in whole for end in range(1, len(each), 2)]
    result = await trial(requests, "keeps")
    assert (result["verdict"], result["conversations"], result["pairs"], result["status"]) == ("too_few", 3, 36, 0)
    more = result["more"]
    assert 60 < more["conversations"] < 80 and (more["pairs"], more["in_log"]) == (12 * more["conversations"], 0)
    assert more["usd"] == pytest.approx(result["spent_usd"] * more["conversations"] / 3)
    assert "no_harm needs at least" in result["err"]


async def test_requests_with_the_same_view_each_get_an_answer_of_their_own(trial, upstream):
    result = await trial(records(3))
    assert (result["pairs"], len(upstream.seen), len({seen.body for seen in upstream.seen})) == (3, 9, 4)


async def test_a_model_that_never_agrees_with_itself_proves_nothing(trial, upstream):
    numbers = iter(range(10**6))
    upstream.handler.says = lambda prompt: f"It is {next(numbers)}."
    result = await trial(records(30), "drops", "--margin", "20")
    assert (result["verdict"], result["loss"]) == ("too_few", 0) and "--judge" in result["why"]


async def test_several_policies_share_the_calls_on_the_original(trial, upstream):
    result = await trial(records(3, turns=2), "drops", "--policy", "keeps")
    assert [each["pairs"] for each in result["policies"]] == [6, 6]
    assert Counter(Counter(seen.body for seen in upstream.seen if seen.body.count(b"fine place") == 80).values()) == {
        2: 6
    }


async def test_calling_again_for_what_went_out_of_view_is_counted_by_itself(trial, upstream):
    def says(prompt):
        secret = re.search(r"pin \d+", prompt)
        return ("open", {"pin": secret[0]}) if secret else ("read", {"path": "a.txt", "description": "Once more"})

    def loop(n):
        steps = [
            *step("read", {"path": "a.txt"}, f"The pin {n}0 opens it."),
            *step("read", {"path": "b.txt"}, "Empty."),
        ]
        return record([user(f"Open door {n}."), *steps], tools=TOOLS, single_request=True)

    upstream.handler.says = says
    result = await trial(map(loop, range(1, 9)))
    assert result["verdict"] == "harm" and result["asked_again"] == result["pairs"]


async def test_a_judge_sees_each_two_texts_in_both_orders_and_not_which_is_which(trial, upstream):
    judged = []

    async def answer(request, body):
        sent = json.loads(body)
        if sent["model"] != "gpt-5-mini":
            return web.json_response(in_chat("Keep it shut, always." if b"L-1" in body else "Leave it open, always."))
        prompt = sent["messages"][0]["content"]
        judged.append(json.loads(prompt[prompt.index("{") :]))
        assert "view" not in prompt and "original" not in prompt
        return web.json_response(in_chat("They are different. DIFFERENT"))

    upstream.handler = answer
    unjudged = await trial(records(12), as_json=False)
    assert "too_few" in unjudged["out"] and "100% of pairs the texts had no number or name" in unjudged["out"]
    result = await trial(records(12), "drops", "--judge", "gpt-5-mini", "--parallel", "1")
    assert result["verdict"] == "harm"
    assert [each["first"][:4] for each in judged] == ["Keep", "Leav"]


async def test_the_page_shows_the_pairs_side_by_side_and_keeps_text_as_text(trial, tmp_path):
    markup = "<img src=outside.png onerror=document.title='ran'>"
    logged = [
        record([user(f"{markup} L-{1000 + n}"), assistant("Ok."), user(f"{markup}\u202e"), assistant("So.")])
        for n in range(8)
    ]
    result = await trial(logged, "drops", "--html", "page.html", as_json=False)
    assert result["out"].startswith("Policy drops: harm.") and result["err"].startswith("Estimate: about $")
    async with browse((tmp_path / "page.html").as_uri(), tmp_path / "profile") as tab:
        await tab.resize(1200)
        text = await tab.shows("Where the view of drops differed")
        tops = "[...document.querySelector('.pair').children].map(each => each.offsetTop)"
        left, right = await tab.run(tops)
        await tab.resize(390)
        assert await tab.run("[document.images.length, document.documentElement.scrollWidth <= 390]") == [0, True]
    assert abs(left - right) < 10
    for words in (
        f"{markup}\\u202e",
        "is not success at a task",
        "The view lacked L-100",
        "with keep_last: 3 messages",
    ):
        assert words in text
