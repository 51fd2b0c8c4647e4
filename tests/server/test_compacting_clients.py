"""A coding agent's session never depends on Trimline: it sees a full window, and compacts its whole history."""

import json

import pytest
from aiohttp import web

from tests.support.agents import reads, source
from tests.support.apis import Messages, Responses
from tests.support.messages import assistant, body_of, new_engine, policy, report_of, step, user
from tests.support.meter import Meter
from tests.support.servers import completion
from trimline.engine import Destination
from trimline.formats import MESSAGES, RESPONSES
from trimline.formats.agents import AGENTS, agent_of
from trimline.ledger.cost import cost_of
from trimline.ledger.versions import CacheHistory
from trimline.pricing.models import model_named

CONFIG = "models: {gpt-4o: {window: 20000}}\ndefault_policy: agent"
CODEX = Destination(agent=AGENTS["codex"])
OPENCODE = {"User-Agent": "opencode/1.19.5 ai-sdk/provider-utils/4.0.46"}


def loop(steps):
    return [user("Go."), *reads(steps)]


@pytest.mark.parametrize(
    ("headers", "command"),
    [
        ({b"user-agent": b"claude-cli/2.1.358 (external, cli)"}, "claude"),
        ({b"user-agent": b"litellm/1.80", b"x-claude-code-session-id": b"1"}, "claude"),
        ({b"user-agent": b"codex_exec/0.177.3"}, "codex"),
        ({b"user-agent": b"opencode/1.19.5"}, "opencode"),
        ({b"user-agent": b"OpenAI/Python 3.76.1"}, None),
    ],
)
def test_an_agent_is_known_by_its_headers(headers, command):
    assert agent_of(headers) == AGENTS.get(command)


def test_an_agent_gets_its_history_whole_from_80_percent_of_the_window_for_as_long_as_it_fits():
    engine, chosen, seen = (
        new_engine(),
        policy("extends: agent, window: 20000, tool_results: [{max_tokens: 300}]"),
        set(),
    )
    for steps in range(20, 60):
        sent = body_of(loop(steps))
        body, report = engine.rewrite(sent, chosen, destination=CODEX)
        assert (
            (body is sent) == (16_000 < report.tokens_before <= 20_000) == (report.reasons == ["whole_for_compaction"])
        )
        assert engine.rewrite(sent, chosen).body is not sent
        seen.add((report.tokens_before > 16_000, body is sent))
    assert len(seen) == 3


@pytest.mark.parametrize(("thinking", "signatures"), [({"type": "adaptive"}, True), (None, False)])
def test_thinking_that_is_bound_to_a_view_does_not_make_the_whole_history_invalid(thinking, signatures):
    engine, chosen = new_engine(), policy("clear_beyond: 6, keep_last: 2, window: 30000")
    for steps in range(30, 60):
        history = loop(steps)
        sent = Messages.request(history, dict.fromkeys(range(len(history)), "seal"), thinking=thinking, max_tokens=99)
        body, report = engine.rewrite(json.dumps(sent).encode(), chosen, "enforce", MESSAGES, CODEX)
        if report.view.cut.is_whole:
            break
    assert report.view.cut.is_whole and b"Excerpt" not in body
    assert (b"signature" in body) == (b"drop_block" in body) == signatures


@pytest.mark.parametrize(
    "prompt",
    [
        "CRITICAL: Respond with TEXT ONLY. Summarize.",
        "You are performing a CONTEXT CHECKPOINT COMPACTION. Write a handover.",
        "Here is the conversation so far:\n\n<conversation>\n[User]: Go.",
    ],
)
def test_a_clients_compaction_gets_the_whole_history_if_that_fits(prompt):
    assert not report_of([*loop(40), user(prompt)], "agent").after
    assert report_of([*loop(40), user(prompt)], "extends: agent, window: 9000").tokens_after < 9000
    assert report_of([*loop(39), loop(40)[-2], loop(40)[-1] | {"content": prompt}], "agent").removes_text


def test_a_compaction_item_gets_the_whole_history():
    sent = Responses.request(loop(40), {})
    body = json.dumps(sent | {"input": [*sent["input"], {"type": "compaction_trigger"}]}).encode()
    assert new_engine().rewrite(body, policy("clear_beyond: 6"), "enforce", RESPONSES).body is body


async def test_the_server_reads_the_headers_and_the_route(serve, upstream):
    proxy = await serve(CONFIG)
    nearly_full, items = (
        {"model": "gpt-4o", "messages": loop(35)},
        Responses.request(loop(30), {}) | {"model": "gpt-4o"},
    )
    await proxy.chat(nearly_full)
    await proxy.chat(nearly_full, headers=OPENCODE)
    await proxy.chat(items, "/v1/responses")
    await proxy.chat(items, "/v1/responses", headers={"x-codex-turn-metadata": '{"request_kind": "compaction"}'})
    await proxy.chat(items, "/v1/responses/compact")
    assert [b"Excerpt" in each.body for each in upstream.seen] == [True, False, True, False, False]


async def test_a_whole_history_that_the_provider_refuses_is_trimmed_and_sent_again(serve, upstream):
    async def answer(request, body):
        error = {"message": "This model's maximum context length is 15000 tokens.", "code": "context_length_exceeded"}
        return (
            web.json_response(completion("ok"))
            if b"Excerpt" in body
            else web.json_response({"error": error}, status=400)
        )

    upstream.handler = answer
    proxy = await serve(CONFIG)
    reply = await proxy.chat({"model": "gpt-4o", "messages": loop(35)}, headers={"User-Agent": "codex_exec/0.177"})
    assert reply.status == 200 and len(upstream.seen) == 2


async def test_opencode_gets_its_history_whole_until_its_reply_has_no_room_and_then_the_error(serve, upstream):
    async def answer(request, body):
        error = {"message": "This model's maximum context length is 20000 tokens.", "code": "context_length_exceeded"}
        return web.json_response({"error": error}, status=400)

    upstream.handler = answer
    proxy = await serve(CONFIG)
    reply = await proxy.chat({"model": "gpt-4o", "messages": loop(35), "max_tokens": 5000}, headers=OPENCODE)
    assert reply.status == 400 and [b"Excerpt" in each.body for each in upstream.seen] == [False]


async def test_claude_code_gets_the_error_on_which_it_compacts_and_its_compaction_is_repaired(serve, upstream):
    async def answer(request, body):
        error = {"type": "invalid_request_error", "message": "prompt is too long: 21000 tokens > 20000 maximum"}
        return (
            web.json_response({"content": []})
            if b"Excerpt" in body
            else web.json_response({"error": error}, status=400)
        )

    upstream.handler = answer
    proxy = await serve("models: {claude-opus-4-5: {window: 20000}}\ndefault_policy: agent")
    statuses = []
    for last in ("Go on.", "CRITICAL: Respond with TEXT ONLY"):
        sent = Messages.request([*loop(36), assistant("Done."), user(last)], {}, model="claude-opus-4-5", max_tokens=99)
        statuses.append((await proxy.chat(sent, "/v1/messages", headers={"User-Agent": "claude-cli/2.1"})).status)
    assert statuses == [400, 200] and len(upstream.seen) == 3


def saving_of(steps, destination):
    engine, history, saved = new_engine(), CacheHistory(), []
    chosen = policy("agent", models="{gpt-4o: {window: 20000}}")
    for count in range(1, steps):
        report = engine.rewrite(body_of(loop(count)), chosen, destination=destination).report
        versions = history.note_answer(1, report, model_named("gpt-4o", chosen.models), count, count)
        saved.append((report, versions.direct.tokens, cost_of(versions, None, history)))
    return saved


def test_an_agents_saving_is_measured_against_a_session_that_compacts_by_itself():
    agent, other = saving_of(120, CODEX), saving_of(120, Destination())
    beyond = [tokens for report, tokens, _ in agent if report.tokens_before > 20_000]
    assert min(beyond) < 6000 and 15_000 < max(beyond) <= 16_000
    assert sum(cost.saved_usd for *_, cost in agent) < 0.6 * sum(cost.saved_usd for *_, cost in other)
    first_whole = next(cost for report, _, cost in agent if report.view.cut.is_whole)
    assert first_whole.saved_by_trimming_usd < 0 == first_whole.saved_by_caching_usd


@pytest.mark.parametrize(("files_a_step", "trims"), [(1, True), (5, False)])
def test_nothing_is_trimmed_that_could_not_repay_the_return_to_the_whole_history(files_a_step, trims):
    engine, chosen = new_engine(), policy("agent", models="{gpt-5.6: {window: 80000}}")
    history, direct, trimmed, has_trimmed = [user("Go.")], Meter("marks"), Meter("marks"), False
    while True:
        history += step("read_file", {"path": "a.py"}, "".join(source(len(history) + n) for n in range(files_a_step)))
        body, report = engine.rewrite(body_of(history, model="gpt-5.6"), chosen, destination=CODEX)
        direct.add(history)
        trimmed.add(json.loads(body)["messages"])
        has_trimmed |= report.removes_text
        if report.view.cut.is_whole:
            break
    assert has_trimmed == trims and trimmed.bill <= 1.1 * direct.bill
