"""Our marks through the proxy: what it has seen, upstreams that refuse them, and what the ledger counts."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.support.claude import MODEL, Claude, Gpt, mark, prose
from tests.support.messages import assistant, calls, chatter, result, system, user
from tests.support.servers import CHAT, eventually, with_policy
from trimline.pricing.models import model_named

RULES = prose("the rules", 3000)
TEAMS = "admin_key: admin\nteams: {a: {keys: [key-a]}, b: {keys: [key-b]}}\n"


def asked(question="Well?", model=MODEL, turns=0):
    return {"model": model, "messages": [system(RULES), *chatter(turns), user(question)]}


def refusing(upstream, words, status=400):
    async def answer(request, body):
        is_refused = words.encode() in body
        return web.json_response({"error": "Bad Request"} if is_refused else {}, status=status if is_refused else 200)

    upstream.handler = answer


async def test_a_refused_mark_is_left_out_once_and_then_for_that_team_and_model(serve, upstream):
    refusing(upstream, "prompt_cache_breakpoint")
    proxy = await serve(TEAMS + with_policy("keep_last: 2, summarize_beyond: 8"))

    async def calls_for(key, model):
        upstream.seen.clear()
        reply = await proxy.chat(asked(model=model, turns=20), key=key)
        assert reply.status == 200 and "Summary" in json.dumps(upstream.seen[-1].json)
        assert ("retried_without_cache_marks" in reply.headers.get("X-Trimline-Reason", "")) == (len(upstream.seen) > 1)
        return len(upstream.seen)

    order = [("key-a", "gpt-5.6"), ("key-a", "gpt-5.6"), ("key-b", "gpt-5.6"), ("key-a", "gpt-6-sol")]
    assert [await calls_for(*each) for each in order] == [2, 1, 2, 2]


async def test_a_refusal_with_another_cause_teaches_nothing_and_no_failed_request_counts_as_seen(serve, upstream):
    proxy = await serve()

    async def marks_sent(question):
        upstream.seen.clear()
        await proxy.chat(asked(question))
        return [b"cache_control" in each.body for each in upstream.seen]

    refusing(upstream, "Wrong", 429)
    assert [await marks_sent(each) for each in ("Wrong", "One", "Wrong")] == [[False], [False], [True]]
    refusing(upstream, "Wrong", 422)
    assert [await marks_sent(each) for each in ("Wrong", "Two")] == [[True, False], [True]]


async def test_a_result_is_marked_where_its_gateway_takes_that(serve, upstream):
    proxy = await serve()
    for model, headers in ((MODEL, {}), ("claude-opus-4-1", {"x-litellm-call-id": "1"})):

        async def answer(request, body, headers=headers):
            return web.json_response({}, headers=headers)

        upstream.handler = answer
        await proxy.chat({"model": model, "messages": [user(RULES)]})
        await proxy.chat({"model": model, "messages": [user(RULES), calls("c"), result("c")]})
    on_text, on_message = (upstream.seen[n].json["messages"][-1] for n in (1, 3))
    ours = {"cache_control": {"type": "ephemeral"}}
    assert on_text == result("c", [{"type": "text", "text": "done", **ours}]) and on_message == result("c") | ours


async def test_marks_that_were_being_taken_stop_only_after_three_refusals_and_for_that_key(serve, upstream):
    proxy = await serve()
    for question in ("One", "Two"):
        await proxy.chat(asked(question))

    async def reason_for(question, **options):
        return (await proxy.chat(asked(question), **options)).headers.get("X-Trimline-Reason")

    async def naming_them(request, body):
        is_refused = b"cache_control" in body and b"Odd" in body
        return web.json_response({"error": "cache_control is not allowed here"}, status=400 if is_refused else 200)

    upstream.handler, added, retried = naming_them, "cache_marks_added", "retried_without_cache_marks"
    assert [await reason_for(each) for each in ("Odd", "Four")] == [retried, added]
    assert [await reason_for(each) for each in ("Odd 1", "Odd 2", "Odd 3", "Five")] == [*[retried] * 3, None]
    assert await reason_for("Six", key="another") == added


def stating(usage):
    details = {"cached_tokens": usage.cached, "cache_write_tokens": usage.written}
    return web.json_response({"usage": {"prompt_tokens": usage.prompt, "prompt_tokens_details": details}})


async def test_marks_stop_where_what_was_written_is_never_found_and_are_tried_again(serve, upstream):
    async def answer(request, body):
        return stating(Claude().answer(json.loads(body)))

    upstream.handler, proxy = answer, await serve()
    for n in range(24):
        await proxy.chat(asked(f"Question {n}?"))
        await eventually(proxy.idle)
    assert [b"cache_control" in seen.body for seen in upstream.seen] == [False] + [True] * 4 + [False] * 16 + [True] + [
        False
    ] * 2


async def test_of_requests_sent_side_by_side_only_one_pays_to_write(serve, upstream):
    proxy, answered = await serve(), asyncio.Event()
    await proxy.chat(asked("First"))

    async def held(request, body):
        await answered.wait()
        return web.json_response({})

    upstream.handler, burst = held, []
    for n in range(1, 5):
        burst.append(asyncio.create_task(proxy.chat(asked(f"Question {n}?"))))
        await eventually(lambda n=n: upstream.active == n)
    answered.set()
    await asyncio.gather(*burst)
    await proxy.chat(asked("Later"))
    assert [b"cache_control" in seen.body for seen in upstream.seen] == [False, True, False, False, False, True]


async def test_with_no_usage_stated_nothing_is_claimed_for_marks(serve, upstream):
    refusing(upstream, "nothing of the kind")
    proxy = await serve("default_policy: lossless")
    for n in range(4):
        await proxy.chat(asked(f"Question {n}?"))
    await eventually(proxy.idle)
    assert await proxy.metric("reasons_total", reason="cache_marks_added") == 3
    assert await proxy.metric("answered_total", basis="estimated") == 4 and not await proxy.metric("gained_usd_total")
    assert await proxy.metric("doubt_usd_total", side="more") > await proxy.metric("doubt_usd_total", side="less") > 0


async def test_a_write_is_paid_for_although_the_gateway_reports_only_reads(serve, upstream):
    async def answer(request, body):
        return web.json_response({"usage": {"prompt_tokens": 4000, "prompt_tokens_details": {"cached_tokens": 0}}})

    upstream.handler, proxy = answer, await serve("default_policy: lossless")
    await proxy.chat(asked(turns=2))
    lost = await eventually(lambda: proxy.metric("lost_usd_total"))
    assert lost == pytest.approx(0.25 * 4000 * model_named(MODEL).rates.plain)


@pytest.mark.parametrize("gateway", [{}, mark()], ids=["direct", "a gateway that marks"])
async def test_the_ledger_counts_what_only_our_marks_saved(serve, upstream, gateway):
    direct, behind = Claude(), Claude()

    async def answer(request, body):
        return stating(behind.answer(json.loads(body) | gateway))

    upstream.handler = answer
    proxy, history = await serve("default_policy: lossless"), [system(RULES)]
    for n in range(12):
        sent = {"model": MODEL, "messages": [*history, user(prose(f"day {n}", 300))]}
        direct.answer(sent | gateway)
        await proxy.chat(sent, CHAT)
        history = [*sent["messages"], assistant("Noted.")]

    async def total():
        figures = (await proxy.request("GET", "/trimline/savings")).json["total"]
        return figures["requests"] == 12 and figures

    saved = (await eventually(total))["saved_usd"] / model_named(MODEL).rates.plain
    assert saved == pytest.approx(direct.bill - behind.bill, abs=direct.bill / 50)
    assert (saved > direct.bill / 2) != bool(gateway)


async def test_the_long_window_opens_with_its_header_and_an_assumed_price_says_so(serve):
    proxy = await serve(with_policy("window: auto, add_cache_marks: false"))
    long = {"model": MODEL, "messages": [*[user("word " * 11_000), assistant("Ok.")] * 20, user("So?")]}
    replies = [await proxy.chat(long, headers={"anthropic-beta": beta}) for beta in ("a", "a,context-1m-2025-08-07")]
    assert [reply.headers["X-Trimline-Outcome"] for reply in replies] == ["rewritten", "unchanged"]
    await proxy.chat(asked(model="claude-opus-4-9"))

    async def models():
        figures = (await proxy.request("GET", "/trimline/savings")).json["models"]
        return len(figures) == 2 and {name: each["assumed_from"] for name, each in figures.items()}

    assert await eventually(models) == {MODEL: None, "claude-opus-4-9": "claude-opus-4-8"}


@pytest.mark.parametrize("settings", ["mode: shadow", "rollout: 0%"])
async def test_marks_that_are_refused_in_shadow_mode_never_reach_the_client(serve, upstream, settings):
    refusing(upstream, "cache_control")
    proxy = await serve(with_policy(f"keep_last: 1, {settings}"))
    replies = [await proxy.chat(asked(question)) for question in ("One", "Two", "Three")]
    assert [(reply.status, reply.headers["X-Trimline-Outcome"]) for reply in replies] == [(200, "shadow")] * 3
    assert [b"cache_control" in seen.body for seen in upstream.seen] == [False, True, False, False]
    assert upstream.seen[-1].json == asked("Three")


async def test_shadow_mode_claims_no_further_saving_where_nothing_would_be_trimmed(serve, upstream):
    provider = Claude()

    async def answer(request, body):
        return stating(provider.answer(json.loads(body)))

    upstream.handler, proxy = answer, await serve(with_policy("extends: chat, mode: shadow"))
    for n in range(6):
        await proxy.chat(asked(f"Question {n}?"))
    await eventually(proxy.idle)
    total = (await proxy.request("GET", "/trimline/savings")).json["total"]
    assert total["saved_usd"] > total["prompt_usd"] / 2 and total["would_save_usd"] == 0


async def test_what_one_team_has_sent_earns_no_marks_for_another_team_or_upstream(serve, upstream):
    proxy = await serve(TEAMS)
    for key in ("key-a", "key-b", "key-a"):
        await proxy.chat(asked(), key=key)
    await proxy.chat(asked(), "/openai/deployments/other/chat/completions", key="key-a")
    moved = proxy.config.read_text().replace("keys: [key-a]", f"keys: [key-a], upstream: '{upstream.url}/other'")
    proxy.config.write_text(moved)
    await eventually(lambda: proxy.log("config_reloaded"))
    await proxy.chat(asked(), key="key-a")
    assert [b"cache_control" in seen.body for seen in upstream.seen] == [False, False, True, False, False]


async def test_an_upstream_that_rejects_explicit_mode_gets_the_request_as_it_came(serve, upstream):
    refusing(upstream, "prompt_cache_options")
    proxy = await serve()
    sent = [{"model": "gpt-5.6", "messages": [user(prose(f"case {n}", 2000))]} for n in range(7)]
    for each in sent:
        assert (await proxy.chat(each)).status == 200
        await eventually(proxy.idle)
    assert [b"explicit" in seen.body for seen in upstream.seen] == [False] * 4 + [True] + [False] * 3


def explicit(upstream):
    return [b'"prompt_cache_options"' in seen.body for seen in upstream.seen]


async def test_writes_go_on_while_requests_continue_responses_that_the_provider_holds(serve, upstream):
    refusing(upstream, "nothing of the kind")
    proxy = await serve()
    for n in range(12):
        await proxy.chat({"model": "gpt-5.6", "input": prose(f"case {n}", 2000)}, "/v1/responses")
        await proxy.chat({"model": "gpt-5.6", "input": "And?", "previous_response_id": f"r{n}"}, "/v1/responses")
        await eventually(proxy.idle)
    assert not any(explicit(upstream))


async def test_a_worker_resumes_its_writes_when_another_worker_misses_one(serve, upstream):
    provider = Gpt()

    async def answer(request, body):
        return stating(provider.answer(json.loads(body)))

    upstream.handler, workers = answer, [await serve(), await serve()]
    for n in range(14):  # One worker gets every document, and the other every question about it.
        first = [user(prose(f"case {n}", 2000))]
        for worker, messages in zip(workers, (first, [*first, assistant("Read."), user("So?")]), strict=True):
            await worker.chat({"model": "gpt-5.6", "messages": messages})
            for _ in range(2):  # The second round of the store carries what the first has shown.
                await eventually(worker.idle)
    assert explicit(upstream)[::2] == [False] * 4 + [True] * 2 + [False] * 8


async def test_nothing_is_claimed_for_breakpoints_that_the_upstream_rejects(serve, upstream):
    async def answer(request, body):
        if b"cache_control" in body:
            return web.json_response({"error": "Bad Request"}, status=400)
        return web.json_response({"usage": {"prompt_tokens": 3000}})

    upstream.handler, proxy = answer, await serve(with_policy("keep_last: 2"))
    for turns in range(5, 10):
        await proxy.chat(asked(turns=turns))
    await eventually(proxy.idle)
    total = (await proxy.request("GET", "/trimline/savings")).json["total"]
    assert total["saved_by_caching_usd"] <= 0 < total["saved_by_trimming_usd"]


async def test_a_token_count_is_never_put_in_explicit_mode(serve, upstream):
    proxy = await serve()
    for n, path in enumerate(["/v1/responses"] * 5 + ["/v1/responses/input_tokens"]):
        upstream.handler = lambda request, body: asyncio.sleep(0, web.json_response({}))
        await proxy.chat({"model": "gpt-5.6", "input": prose(f"case {n}", 2000)}, path)
        await eventually(proxy.idle)
    assert [b"explicit" in seen.body for seen in upstream.seen[-2:]] == [True, False]


@pytest.mark.parametrize(("for_an_hour", "price", "reasons"), [(4000, 2, []), (0, 1.25, ["cache_lifetime_ignored"])])
async def test_the_usage_shows_whether_the_longer_lifetime_was_given(serve, upstream, for_an_hour, price, reasons):
    async def answer(request, body):
        usage = {"cache_creation_input_tokens": 4000, "cache_creation": {"ephemeral_1h_input_tokens": for_an_hour}}
        return web.json_response({"usage": usage})

    upstream.handler, proxy = answer, await serve(with_policy("cache_lifetime: 1h"))
    await proxy.chat({"model": MODEL, "messages": [user(RULES)], **mark()}, "/v1/messages")
    await eventually(proxy.idle)
    total = (await proxy.request("GET", "/trimline/savings")).json["total"]
    ordinary = 4000 * model_named(MODEL).rates.plain
    assert list(total["reasons"]) == reasons == (await eventually(proxy.log))[0]["reasons"]
    assert (total["prompt_usd"], total["saved_usd"]) == pytest.approx((price * ordinary, (1.25 - price) * ordinary))


async def test_litellms_stated_cost_is_the_one_that_counts(serve, upstream):
    async def answer(request, body):
        return web.json_response({"usage": {"prompt_tokens": 100}}, headers={"x-litellm-response-cost": "0.5"})

    upstream.handler, proxy = answer, await serve()
    await proxy.chat([user("Hi")])
    assert await eventually(lambda: proxy.metric("prompt_usd_total")) == pytest.approx(0.5)
