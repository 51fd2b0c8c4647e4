"""A trial never spends more than --max-usd, and its exit status says what came of it."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.model import conversation, in_chat, record
from trimline.cli.main import main
from trimline.formats import CHAT, RESPONSES
from trimline.formats.answers import Usage
from trimline.pricing.models import model_named
from trimline.trial import upstream as trial_upstream
from trimline.trial.questions import cost_of_call

RECORDS = [record(conversation(number, 2)) for number in range(12)]
REPLY = 4096 * 0.6e-6  # dollars of the longest reply of gpt-4o-mini
ANSWER = in_chat("It is L-1.")


def billing(upstream, completion=4096, **more):
    """Answers with this usage, and returns the list of what each call cost."""
    bill = []

    async def answer(request, body):
        usage = {"prompt_tokens": 100, "completion_tokens": completion, **more}
        bill.append((0.15 * 100 + 0.6 * (more.get("total_tokens", completion + 100) - 100)) / 1e6)
        await asyncio.sleep(0.01)
        return web.json_response(ANSWER | {"usage": usage})

    upstream.handler = answer
    return bill


async def test_two_runs_at_once_share_one_budget(trial, upstream):
    await trial(RECORDS, usd=0)
    bill, flags = billing(upstream), f"trial in.jsonl --config c.yaml --max-usd 0.03 --upstream {upstream.url}".split()
    await asyncio.gather(*(asyncio.to_thread(main, [*flags, "--policy", each]) for each in ("drops", "keeps")))
    assert 0.02 < sum(bill) <= 0.03


async def test_another_policy_or_spelling_gets_no_new_budget(trial, upstream, tmp_path):
    bill = billing(upstream)
    await trial(RECORDS, "keeps", usd=0.01)
    await trial(RECORDS, "keeps", "--policy", "drops", usd=0.01)
    await trial(RECORDS, "drops", "--judge", "gpt-4o-mini", usd=0.01, url=f"{upstream.url}/")
    (tmp_path / "in.jsonl").rename(tmp_path / "moved.jsonl")
    flags = f"trial moved.jsonl --config c.yaml --policy keeps --max-usd 0.01 --upstream {upstream.url}"
    await asyncio.to_thread(main, flags.split())
    assert 0.005 < sum(bill) <= 0.01


@pytest.mark.parametrize("fault", [500, 504, 408, "timeout", "no usage", "failed tool call"])
async def test_a_call_whose_cost_is_unknown_counts_for_the_most_that_it_can_be(trial, upstream, monkeypatch, fault):
    async def fail(request, body):
        if fault == "timeout":
            await asyncio.Future()
        if fault == "failed tool call":
            return web.json_response({"error": {"code": "tool_use_failed"}}, status=400)
        return web.json_response(ANSWER) if fault == "no usage" else web.Response(status=fault)

    upstream.handler = fail
    monkeypatch.setattr(trial_upstream, "_FIRST_PAUSE_SECONDS", 0)
    timeouts = "timeouts: {read: 200ms}" if fault == "timeout" else ""
    result = await trial(RECORDS, usd=0.01, config=f"upstream: {{url: '{upstream.url}', {timeouts}}}")
    assert 3 * REPLY < result["spent_usd"] <= 0.01 and len(upstream.seen) <= 3 and result["stopped_by"] == "budget"


async def test_reasoning_beyond_the_reply_limit_is_counted_and_set_aside(trial, upstream):
    bill = billing(upstream, completion=10, total_tokens=30_110, completion_tokens_details={"reasoning_tokens": 30_000})
    for _ in range(2):
        result = await trial(RECORDS, "drops", "--parallel", "8", usd=0.06)
    assert 0.03 < sum(bill) <= 0.06 and result["spent_earlier_usd"] == pytest.approx(sum(bill))


@pytest.mark.parametrize(
    ("api_format", "usage", "output"),
    [
        (
            CHAT,
            {"completion_tokens": 50, "total_tokens": 150, "completion_tokens_details": {"reasoning_tokens": 40}},
            50,
        ),
        (
            CHAT,
            {"completion_tokens": 50, "total_tokens": 190, "completion_tokens_details": {"reasoning_tokens": 40}},
            90,
        ),
        (CHAT, {"completion_tokens": 5, "completion_tokens_details": {"reasoning_tokens": 40}}, 45),
        (RESPONSES, {"output_tokens": 5, "total_tokens": 145}, 45),
    ],
)
def test_reasoning_counts_once_wherever_it_is_reported(api_format, usage, output):
    assert api_format.answers.usage([{"prompt_tokens": 100, "input_tokens": 100} | usage]).completion == output


async def test_a_cost_that_the_upstream_names_counts_if_it_is_higher(trial, upstream):
    billing(upstream, completion=10, cost=0.25)
    assert (await trial(RECORDS[:1]))["spent_usd"] == 0.25 * len(upstream.seen)


@pytest.mark.parametrize(
    ("name", "prompt", "times"),
    [("claude-haiku-5-5", 99_000, 1), ("claude-haiku-5-5", 101_000, 5), ("gpt-4.1", 10**6, 1)],
)
def test_a_long_prompt_has_its_models_own_price(name, prompt, times):
    model, usage = model_named(name), Usage(prompt, 0, 1000)
    assert cost_of_call(model, usage) == pytest.approx(times * model.rates.of_call(usage))


@pytest.mark.parametrize("cause", ["refused", "unaffordable"])
async def test_one_oversized_request_does_not_end_the_run(trial, upstream, cause):
    model, said = upstream.handler, "Hello, my locker is L-{}. " + "An oversized note. " * 20_000

    async def limited(request, body):
        refusal = {"error": {"message": "Request too large for gpt-4o-mini on tokens per min (TPM): Limit 30000."}}
        return web.json_response(refusal, status=429) if b"oversized" in body else await model(request, body)

    upstream.handler = limited
    records = [*RECORDS, record(conversation(99, 1, said))]
    result = await trial(records, "keeps", "--parallel", "1", usd=5 if cause == "refused" else 0.02)
    assert (result["conversations"], result["status"]) == (12, 0)
    assert sum(b"oversized" in seen.body for seen in upstream.seen) == (2 if cause == "refused" else 0)


@pytest.mark.parametrize(
    ("records", "policy", "usd", "why"),
    [
        (RECORDS, "drops", 0.001, "of --max-usd is left"),
        (RECORDS, "default", 5, "changes none of these requests"),
        (RECORDS, "drops", 5, "status 400: no."),
        (
            [each | {"web_search_options": {"a": 1}} for each in RECORDS],
            "drops",
            5,
            "a tool that the provider would run",
        ),
    ],
)
async def test_a_run_that_could_make_no_pair_exits_2_and_says_why(trial, upstream, records, policy, usd, why):
    async def refuse(request, body):
        return web.Response(status=400, text=json.dumps({"error": "No."}))

    upstream.handler = refuse
    result = await trial(records, policy, usd=usd)
    assert result["status"] == 2 and why in result["err"].partition("No pair could be made.")[2]


async def test_an_estimate_alone_exits_0(trial, upstream):
    assert ((await trial(RECORDS, usd=0))["status"], upstream.seen) == (0, [])


async def test_replies_that_pass_their_limit_only_later_do_not_all_run_at_once(trial, upstream):
    bill = []

    async def costlier_after_the_first(request, body):
        usage = {"prompt_tokens": 100, "completion_tokens": 6 * 4096 if bill else 10}
        bill.append((15 + 0.6 * usage["completion_tokens"]) / 1e6)
        await asyncio.sleep(0.02)
        return web.json_response(ANSWER | {"usage": usage})

    upstream.handler = costlier_after_the_first
    await trial(RECORDS, "drops", "--parallel", "8", usd=0.03)
    assert 6 * REPLY < sum(bill) <= 0.03


async def test_a_key_that_is_refused_before_a_verdict_exits_2(trial, upstream):
    model = upstream.handler

    async def revoked(request, body):
        return web.Response(status=401) if len(upstream.seen) > 9 else await model(request, body)

    upstream.handler = revoked
    result = await trial(RECORDS, "keeps", "--parallel", "1")
    assert (result["pairs"], result["status"]) == (3, 2) and "status 401" in result["err"]
