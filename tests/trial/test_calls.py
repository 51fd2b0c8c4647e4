"""What a trial sends, where, and at what cost."""

import asyncio
import json
import signal
import sys
import time

import pytest
from aiohttp import web

from tests.support import claude
from tests.support.messages import assistant, step, user
from tests.support.model import Model, conversation, in_chat, in_messages, record
from tests.support.servers import eventually, with_policy

RECORDS = [record(conversation(number, 2)) for number in range(12)]
ONE = [record(conversation(0, 1))]


@pytest.mark.parametrize("usd", [0, 0.002, 0.0032, 0.006])
async def test_the_budget_holds_even_if_every_answer_is_as_expensive_as_it_can_be(trial, upstream, usd):
    bill = []

    async def expensive(request, body):
        usage = {"prompt_tokens": len(body), "completion_tokens": json.loads(body)["max_completion_tokens"]}
        bill.append((0.15 * usage["prompt_tokens"] + 0.6 * usage["completion_tokens"]) / 1e6)
        await asyncio.sleep(0.01)
        return web.json_response(in_chat("It is L-1.") | {"usage": usage})

    upstream.handler = expensive
    result = await trial(RECORDS, usd=usd)
    assert (result["verdict"], result["stopped_by"], len(bill)) == ("too_few", "budget", usd // 0.0026)
    assert result["spent_usd"] == pytest.approx(sum(bill)) and sum(bill) <= usd


async def test_a_later_run_goes_on_within_the_same_budget_and_pays_for_nothing_twice(trial, upstream):
    first = await trial(RECORDS, "keeps", "--parallel", "1", usd=0.004)
    again = await trial(RECORDS, "keeps", "--parallel", "1", usd=0.004)
    assert 0 < first["pairs"] < 24 and (again["spent_usd"], again["spent_earlier_usd"]) == (0, first["spent_usd"])
    last = await trial(RECORDS, "keeps")
    assert (last["pairs"], len(upstream.seen)) == (24, 3 * 24)
    assert first["spent_usd"] + last["spent_usd"] == pytest.approx(upstream.handler.dollars)
    assert (await trial(RECORDS, "keeps", "--fresh"))["calls"] == 3 * 24


async def test_a_recording_that_grows_gets_no_new_budget(trial, upstream):
    for count in (4, 8, 12):
        await trial(RECORDS[:count], "keeps", usd=0.004)
    assert 0.001 < upstream.handler.dollars < 0.004 - 0.002  # the rest stays set aside


async def test_a_wrong_url_is_an_error_and_no_lack_of_pairs(trial, upstream):
    async def not_found(request, body):
        return web.Response(status=404)

    upstream.handler = not_found
    result = await trial(RECORDS)
    assert result["status"] == 2 and "status 404" in result["why"] and "/v1" in result["err"]


async def test_the_betas_that_a_request_needs_are_recorded_and_sent(trial, serve, upstream, tmp_path):
    path, betas = tmp_path / "a.jsonl", "tool-search-2026-01-01, oauth-2025-04-20,effort-2025"
    proxy = await serve(f"teams: {{a: {{record: '{path}'}}}}")
    request = {"model": "claude-haiku-4-5", "messages": conversation(0, 1)[:-1]}
    await proxy.chat(request, "/t/a/v1/messages", headers={"anthropic-beta": betas})
    await trial([json.loads(await eventually(lambda: path.exists() and path.read_text()))])
    assert [seen.headers["anthropic-beta"] for seen in upstream.seen[1:]] == ["tool-search-2026-01-01,effort-2025"] * 3


@pytest.mark.parametrize(("number", "status", "lost"), [(signal.SIGINT, -signal.SIGINT, 0), (signal.SIGKILL, -9, 1)])
async def test_a_run_that_is_stopped_loses_at_most_the_call_under_way(trial, upstream, number, status, lost):
    model = upstream.handler
    await trial(RECORDS[:3], "keeps", usd=0)

    async def stop_at_the_fifth(request, body):
        if len(upstream.seen) == 5:
            process.send_signal(number)
            await process.stderr.readuntil(b"Waiting") if number == signal.SIGINT else await process.wait()
        return await model(request, body)

    upstream.handler = stop_at_the_fifth
    flags = f"trial in.jsonl --config c.yaml --policy keeps --max-usd 5 --parallel 1 --upstream {upstream.url}".split()
    pipes = {"stdout": asyncio.subprocess.DEVNULL, "stderr": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(sys.executable, "-m", "trimline", *flags, **pipes)
    assert await process.wait() == status
    result = await trial(RECORDS[:3], "keeps")
    assert (result["pairs"], len(upstream.seen)) == (6, 18 + lost)
    assert (result["spent_earlier_usd"] > 0.002) == bool(lost)


async def test_it_waits_as_long_as_a_429_says(trial, upstream):
    model, times = upstream.handler, []

    async def limited(request, body):
        times.append(time.monotonic())
        if len(times) == 2:
            return web.json_response({"error": {"message": "Slow down."}}, status=429, headers={"Retry-After": "0.6"})
        return await model(request, body)

    upstream.handler = limited
    result = await trial(ONE)
    assert (result["pairs"], result["errors"], len(times)) == (1, {}, 4) and times[2] - times[1] >= 0.6


@pytest.mark.parametrize(
    ("answer", "status", "cause"),
    [
        ({"error": {"message": "Too odd."}}, 400, "status 400: too odd."),
        (in_chat(""), 200, "the answer was empty"),
        ({"error": {"message": "Down."}}, 200, "the upstream's answer is not a model's turn"),
        (
            {"choices": [{"message": assistant(""), "finish_reason": "length"}]},
            200,
            "the answer was cut off. Raise --max-reply",
        ),
    ],
)
async def test_a_failure_of_the_view_alone_is_harm(trial, upstream, answer, status, cause):
    model = upstream.handler

    async def fail_on_the_view(request, body):
        return await model(request, body) if b"L-1" in body else web.json_response(answer, status=status)

    upstream.handler = fail_on_the_view
    result = await trial(RECORDS)
    assert (result["verdict"], result["status"], list(result["errors"])) == ("harm", 1, [f"the view of drops: {cause}"])
    assert cause in result["differences"][0]["view"]


async def test_failures_that_strike_the_original_as_often_are_no_loss(trial, upstream):
    model = upstream.handler

    async def every_fourth(request, body):
        return web.json_response(in_chat("")) if len(upstream.seen) % 4 == 0 else await model(request, body)

    upstream.handler = every_fourth
    result = await trial(RECORDS, "keeps", "--parallel", "1")
    assert (result["pairs"], result["loss"], sum(result["errors"].values())) == (24, 0, 18)


async def test_a_refused_key_ends_the_run_at_once_and_is_not_shown(trial, upstream):
    async def refuse(request, body):
        return web.json_response({"error": {"message": f"Bad key: {request.headers['Authorization']}"}}, status=401)

    upstream.handler = refuse
    result = await trial(RECORDS, "drops", "--parallel", "1")
    assert (result["status"], len(upstream.seen), result["spent_usd"]) == (2, 1, 0)
    assert "OPENAI_API_KEY" in result["err"] and "of-openai" not in str(result)


@pytest.mark.parametrize("api", ["chat", "responses", "messages"])
async def test_only_what_shapes_the_answer_is_sent_and_nothing_is_stored(trial, upstream, api):
    logged = {"stream": True, "store": True, "seed": 1, "n": 9, "background": True, "service_tier": "priority"}
    await trial(
        [record(conversation(0, 1), api, temperature=0.5, tool_choice="auto", **logged)], "drops", "--max-reply", "99"
    )
    limit = {"chat": "max_completion_tokens", "responses": "max_output_tokens", "messages": "max_tokens"}[api]
    expected = {"temperature": 0.5, "tool_choice": "auto", limit: 99} | ({} if api == "messages" else {"store": False})
    key = {"x-api-key": "of-anthropic"} if api == "messages" else {"Authorization": "Bearer of-openai"}
    assert len(upstream.seen) == 3 and ("anthropic-version" in upstream.seen[0].headers) == (api == "messages")
    for seen in upstream.seen:
        assert {
            name: value for name, value in seen.json.items() if name not in ("model", "messages", "input")
        } == expected
        assert all(seen.headers[name] == value for name, value in (key | {"X-Trimline-Mode": "off"}).items())


EXTRA_FIELD = {"type": "extra_forbidden", "loc": ["body", "store"], "msg": "Extra inputs are not permitted"}


@pytest.mark.parametrize(
    ("status", "refusal"),
    [
        (400, {"error": {"message": 'Unknown name "store": Cannot find field.'}}),
        (422, {"object": "error", "message": {"detail": [EXTRA_FIELD]}}),
    ],
)
async def test_a_server_that_refuses_the_field_for_storing_is_asked_without_it(trial, upstream, status, refusal):
    model = upstream.handler

    async def strict(request, body):
        return web.json_response(refusal, status=status) if b'"store"' in body else await model(request, body)

    upstream.handler = strict
    assert (await trial(ONE))["pairs"] == 1 and len(upstream.seen) == 4


async def test_a_recording_keeps_what_shapes_an_answer_and_is_tried_whole_through_trimline(
    trial, serve, upstream, tmp_path
):
    path, shaping = (
        tmp_path / "a.jsonl",
        {"reasoning_effort": "low", "response_format": {"type": "text"}, "tool_choice": "none"},
    )
    proxy = await serve(with_policy("keep_last: 1") + f"teams: {{a: {{record: '{path}'}}}}")
    request = {"model": "gpt-4o-mini", "messages": conversation(0, 1)[:-1], "api_key": "SECRET", **shaping}
    await proxy.chat(request, headers={"X-Trimline-Team": "a"})
    line = await eventually(lambda: path.exists() and path.read_text())
    result = await trial([json.loads(line)], url=f"{proxy.url}/v1")
    assert "SECRET" not in line and result["loss"] == 1
    assert all(shaping.items() <= seen.json.items() for seen in upstream.seen)


@pytest.mark.parametrize(("path", "key"), [(None, "of-the-file"), ("/v1/", "of-the-file"), ("/other/v1", "of-openai")])
async def test_a_files_key_goes_only_to_that_files_url(trial, upstream, path, key):
    config = f"upstream: {{url: '{upstream.url}', api_key: of-the-file, headers: {{X-Own: x}}}}\nadmin_key: ${{UNSET}}"
    await trial(ONE, config=config, url=path and upstream.url.replace("/v1", path))
    assert {(seen.headers["Authorization"], "X-Own" in seen.headers) for seen in upstream.seen} == {
        (f"Bearer {key}", key == "of-the-file")
    }


@pytest.mark.parametrize(
    ("logged", "options", "cause"),
    [
        (ONE[0] | {"model": "ours"}, {}, '"ours": {input: 0.10, output: 0.40}'),
        (ONE[0], {"url": None}, "needs a real model"),
        (
            ONE[0],
            {"url": None, "config": "upstream: {url: 'http://127.0.0.1:9', api_key: '${UNSET}'}"},
            "variable UNSET",
        ),
        ({"nothing": 1}, {}, "No conversation could be read"),
    ],
)
async def test_what_cannot_be_tried_is_refused_before_any_call(trial, upstream, logged, options, cause):
    result = await trial([logged], **options)
    assert result["status"] == 2 and cause in result["err"] and upstream.seen == []


TALK = conversation(0, 1)
NESTED = {"type": "additional_tools", "role": "developer", "tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}


@pytest.mark.parametrize(
    ("logged", "cause"),
    [
        (record(TALK, "responses", tools=[{"type": "web_search"}]), "hosted_tools"),
        (record([NESTED, *TALK], "responses"), "hosted_tools"),
        (record(TALK, "messages", tools=[{"type": "code_execution_20250825", "name": "code"}]), "hosted_tools"),
        (record(TALK, web_search_options={"search_context_size": "low"}), "hosted_tools"),
        (record(TALK, "responses", previous_response_id="resp_1"), "provider_state"),
        (record([TALK[0], {"type": "reasoning", "id": "rs_1"}, *TALK[1:]], "responses"), "provider_state"),
        (record([user([{"type": "file", "file": {"file_id": "f"}}]), *TALK[1:]]), "provider_state"),
        (record([*TALK[:-1], *step("read", {}, "ok"), assistant("So.")]), "no_tool_definitions"),
        (record(TALK, "messages", tools=[{"type": "bash_20250124", "name": "bash"}]), None),
    ],
)
async def test_a_request_that_could_have_an_effect_or_is_not_whole_is_skipped(trial, upstream, logged, cause):
    result = await trial([logged])
    assert (result["skipped"], bool(upstream.seen)) == (({cause: 1}, False) if cause else ({}, True))


async def test_claudes_cache_serves_the_second_call_and_the_next_request(trial, upstream):
    provider, usages = claude.Claude(), []

    async def answer(request, body):
        usages.append(provider.answer(json.loads(body)))
        return web.json_response(in_messages(Model().says(body.decode())))

    upstream.handler = answer
    messages = [user(claude.prose("lockers", 3000)), *conversation(0, 60)[1:]]
    marks = {"system": [claude.text(claude.prose("the rules", 4500), **claude.mark("1h"))], **claude.mark("1h")}
    await trial([record(messages, "messages", **marks)], usd=50)
    firsts, seconds, views = usages[::3], usages[1::3], usages[2::3]
    assert len(firsts) == 12 and all(each.cached == each.prompt for each in seconds)
    assert [each.cached for each in firsts[1:]] == [each.prompt for each in firsts[:-1]]
    assert all(each.cached > 1024 for each in views) and not any(b'"1h"' in seen.body for seen in upstream.seen)


ROUTING = {"inference_geo": "us", "provider": {"zdr": True, "only": ["a"]}, "metadata": {"tags": ["eu"]}}


async def test_the_fields_that_say_where_a_prompt_may_go_are_recorded_and_sent(trial, serve, upstream, tmp_path):
    path = tmp_path / "a.jsonl"
    proxy = await serve(f"teams: {{a: {{record: '{path}'}}}}")
    private = {"metadata": {"tags": ["eu"], "key": "SECRET"}, "providerOptions": {"gateway": {"byok": "SECRET"}}}
    await proxy.chat(record(conversation(0, 1)[:-1], **ROUTING | private), "/t/a/v1/chat/completions")
    line = await eventually(lambda: path.exists() and path.read_text())
    await trial([json.loads(line)], "drops", "--judge", "gpt-4o")
    assert "SECRET" not in line and "gpt-4o" in [seen.json["model"] for seen in upstream.seen]
    assert all(ROUTING.items() <= seen.json.items() for seen in upstream.seen[1:])


async def test_a_loggers_own_provider_is_not_sent_but_the_requests_is(trial, upstream):
    logged = {"provider": "openai", "time": 1_790_000_000}
    parameters = {"inference_geo": "us", "extra_body": {"provider": {"zdr": True}}}
    await trial([ONE[0] | logged])
    await trial([ONE[0] | logged | {"modelParameters": parameters}])
    sent = [(seen.json.get("provider"), seen.json.get("inference_geo")) for seen in upstream.seen]
    assert (sent[0], sent[-1]) == ((None, None), ({"zdr": True}, "us"))


@pytest.mark.parametrize(
    ("message", "pairs"),
    [("Unrecognized request argument supplied: tags", 1), ("Not allowed to access model due to tags configuration", 0)],
)
async def test_logged_tags_are_left_out_only_for_an_upstream_that_does_not_know_them(trial, upstream, message, pairs):
    model = upstream.handler

    async def strict(request, body):
        return web.json_response({"error": message}, status=400) if b'"tags"' in body else await model(request, body)

    upstream.handler = strict
    result = await trial([ONE[0] | {"tags": ["eu"], "time": 1_790_000_000}])
    assert (upstream.seen[0].json["tags"], result["pairs"]) == (["eu"], pairs)
