import asyncio
import itertools
import json
import shutil
import signal
import time

import pytest
from aiohttp import web

from tests.support.billing import Provider, questions, turns_of
from tests.support.messages import chatter, user
from tests.support.servers import HELLO, completion, eventually, open_stream, with_policy
from trimline.config.load import load_config
from trimline.ledger import ledger as module
from trimline.ledger.ledger import MAX_MODELS, Ledger, open_backend
from trimline.ledger.period import hours_since
from trimline.ledger.rows import HOUR, KEPT_HOURS, Batch, Key
from trimline.ledger.savings import Savings
from trimline.replay.examples import coding_agent
from trimline.storage.prefixes import Use, Write, open_prefixes
from trimline.telemetry.log import Log
from trimline.telemetry.metrics import Metrics
from trimline.telemetry.record import Cost, RequestRecord

NOW = int(time.time() // HOUR)
EVER = range(NOW - KEPT_HOURS - 9, NOW + 9)


@pytest.fixture(params=["sqlite", "redis"])
async def store(request, tmp_path, start_redis):
    return str(tmp_path / "kept" / "s.db") if request.param == "sqlite" else (await start_redis()).url


def answered(model="m", rollout="", **money):
    rewrite = {"outcome": "rewritten", "reasons": ("deadline",), "model": model, "rollout": rollout}
    return RequestRecord("POST", "/", team="한국", policy="p", is_answered=True, cost=Cost(**money), **rewrite)


def ledger_at(store):
    metrics = Metrics()
    return Ledger(lambda: store, Log(metrics), metrics)


async def figures(proxy):
    return (await proxy.request("GET", "/trimline/savings?since=7d")).json


async def test_workers_add_up_and_a_loss_stays_negative(store):
    workers = [ledger_at(store) for _ in range(3)]
    for worker in workers:
        worker.add(answered(rollout="in", prompt_usd=2, saved_usd=-0.25, estimated=True))
        worker.add(answered(rollout="out", prompt_usd=1, would_save_usd=0.5))
    await asyncio.gather(*(worker.close() for worker in workers))
    reader, hours = ledger_at(store), hours_since("24h", time.time())
    shown = Savings(await reader.read(hours), hours, load_config(None)).as_json({})
    await reader.close()
    expected = {"requests": 6, "prompt_usd": 9, "saved_usd": -0.75, "would_save_usd": 1.5, "estimated": 3}
    assert expected.items() <= shown["teams"]["한국"].items()
    assert shown["models"]["m"]["reasons"] == {"deadline": 6}
    assert {name: group["prompt_usd"] for name, group in shown["policies"][0]["rollout"].items()} == {"in": 6, "out": 3}
    assert sum(point["saved_usd"] for point in shown["series"]) == -0.75


async def test_a_repeated_write_counts_once_and_old_hours_go(store):
    backend, key = open_backend(store), Key(NOW, "t", "p", "m", "")
    rows = {key: {"requests": 1}, key._replace(hour=NOW - KEPT_HOURS - 2): {"requests": 1}}
    for number in (1, 1, 2):
        await backend.add(Batch("worker", number, rows))
    assert await backend.read(EVER) == {key: {"requests": 2}}
    assert await backend.read(range(NOW - 2, NOW)) == {}
    await backend.close()


async def test_a_clock_that_is_a_year_ahead_deletes_nothing_and_time_that_passes_does(tmp_path, monkeypatch):
    backend, numbers = open_backend(str(tmp_path / "s.db")), itertools.count(1)

    async def hours_after_writing(*hours):
        for hour in hours:
            monkeypatch.setattr(time, "time", lambda hour=hour: (NOW + hour) * HOUR)
            await backend.add(Batch("worker", next(numbers), {Key(NOW + hour, "t", "p", "m", ""): {"requests": 1}}))
        return sorted(key.hour - NOW for key in await backend.read(range(2 * NOW)))

    assert await hours_after_writing(-2000, -1, 8760, 8761, 0) == [-2000, -1, 0, 8760, 8761]
    assert await hours_after_writing(200, 300) == [-1, 0, 200, 300, 8760, 8761]
    await backend.close()


async def test_a_deleted_state_folder_is_reported_and_begun_anew(tmp_path):
    ledger = ledger_at(str(tmp_path / "state" / "s.db"))
    ledger.add(answered("before"))
    await ledger.flush()
    shutil.rmtree(tmp_path / "state")
    ledger.add(answered("after"))
    await ledger.flush()
    assert "deleted or replaced" in ledger.health()["error"]
    assert [key.model for key in await ledger.read(EVER)] == ["after"] and ledger.health()["error"] is None
    await ledger.close()
    assert (tmp_path / "state" / "ledger.db").exists()


async def test_callers_cannot_grow_the_ledger_with_model_names(store, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW * HOUR)
    ledger = ledger_at(store)
    for number in range(MAX_MODELS + 20):
        ledger.add(answered(f"{number}?\0"))
    rows = {key.model: row["requests"] for key, row in (await ledger.read(EVER)).items()}
    await ledger.close()
    assert (len(rows), rows["(other)"]) == (MAX_MODELS + 1, 20)


async def test_a_long_or_broken_model_name_is_stored_as_short_text(serve):
    proxy = await serve()
    await proxy.chat({"model": "\ud800" + "x" * 5000, "messages": [user("Hi")]})
    assert list((await figures(proxy))["models"]) == ["?" + "x" * 99]


async def test_a_full_buffer_says_what_it_dropped(monkeypatch):
    monkeypatch.setattr(module, "MAX_WAITING_ROWS", 2)
    ledger = ledger_at(None)
    for model in "abc":
        ledger.add(answered(model))
    assert (len(await ledger.read(EVER)), ledger.health()["dropped_requests"]) == (2, 1)
    await ledger.close()


def test_gains_and_losses_are_counted_apart():
    metrics = Metrics()
    for saved in (2, -3):
        metrics.add_cost(answered(saved_usd=saved, saved_by_caching_usd=1))
    text = metrics.render().decode()
    assert 'trimline_gained_usd_total{mode="enforce",policy="p",team="한국"} 2.0' in text
    assert 'trimline_lost_usd_total{mode="enforce",policy="p",team="한국"} 3.0' in text
    assert 'trimline_saved_by_caching_usd{policy="p",team="한국"} 2.0' in text
    assert 'trimline_saved_by_trimming_usd{policy="p",team="한국"} -3.0' in text


async def test_the_figures_survive_a_restart_and_match_the_metrics(serve, tmp_path):
    proxy = await serve(with_policy("keep_last: 1"))
    assert (await figures(proxy))["teams"] == {} and not (tmp_path / "state").exists()
    await proxy.chat([*chatter(30), user("Hi")])
    cost = await eventually(lambda: proxy.metric("prompt_usd_total"))
    proxy.process.send_signal(signal.SIGTERM)
    await eventually(lambda: proxy.process.poll() is not None)
    team = (await figures(await serve()))["teams"]["(no team)"]
    assert team["requests"] == 1 and team["saved_usd"] > 0 and team["prompt_usd"] == pytest.approx(cost, abs=1e-8)
    assert not (tmp_path / "state" / "trimline" / "summaries.db").exists()


async def test_dollars_from_echo_are_marked_as_made_up_and_never_add_to_real_ones(serve):
    echo, real = await serve("upstream: echo"), await serve()
    await echo.chat(HELLO)
    shown = await figures(echo)
    assert shown["made_up"] and shown["total"]["prompt_usd"] > 0
    assert [await echo.metric("prompt_usd_total"), await echo.metric("answered_total", basis="made_up")] == [0, 1]
    await real.chat(HELLO)
    shown = await figures(real)
    assert (shown["made_up"], shown["made_up_requests"], shown["total"]["requests"]) == (False, 1, 1)
    assert shown["total"]["prompt_usd"] == pytest.approx(await real.metric("prompt_usd_total"))


@pytest.mark.parametrize("status", [429, 200])
async def test_a_refused_request_is_not_an_answered_one_though_its_summary_was_paid_for(serve, upstream, status):
    async def refuse(request, body):
        if b"gpt-4o-mini" in body:
            return web.json_response(completion("They spoke of sights."))
        if status != 200:
            return web.json_response({"error": {"message": "Slow down."}}, status=status)
        response = await open_stream(request)
        await response.write(b'data: {"error": {"message": "Overloaded."}}\n\n')
        return response

    upstream.handler = refuse
    proxy = await serve(with_policy("keep_last: 1, summarize_beyond: 4, summary: {model: gpt-4o-mini}"))
    await proxy.chat([*chatter(30), user("Hi")])
    await eventually(proxy.log)
    total = (await figures(proxy))["total"]
    assert (total["requests"], total["estimated"], total["prompt_usd"], total["outcomes"]) == (0, 0, 0, {})
    assert total["saved_usd"] == -total["summary_usd"] < 0 == await proxy.metric("answered_total")


async def through_two_workers(serve, upstream, config, traffic):
    """Returns the page's figures and the true saving, as shares of the direct bill."""
    direct, provider = Provider("gpt-5", scale=1), Provider("gpt-5", scale=1)

    async def answer(request, body):
        usage = provider.answer(json.loads(body)["messages"])
        stated = {"prompt_tokens": usage.prompt, "prompt_tokens_details": {"cached_tokens": usage.cached}}
        return web.json_response(completion() | {"usage": stated})

    upstream.handler = answer
    workers = [await serve(config) for _ in range(2)]
    for (_, messages), worker in zip(traffic, itertools.cycle(workers)):
        direct.answer(messages)
        assert (await worker.chat({"model": "gpt-5", "messages": messages})).status == 200
        await eventually(worker.idle)
    shown = [await figures(worker) for worker in workers]
    return shown, direct.dollars - provider.dollars, direct.dollars


@pytest.mark.parametrize(
    ("settings", "traffic"),
    [("extends: rag", list(questions(6))), ("keep_last: 12", list(turns_of(coding_agent(steps=16))))],
    ids=["one document", "a sliding window"],
)
async def test_two_workers_price_a_request_by_what_either_has_sent(serve, upstream, store, settings, traffic):
    config = f"store: {store}\n{with_policy(settings)}"
    (_, shown), truth, direct = await through_two_workers(serve, upstream, config, traffic)
    total = shown["total"]
    assert [total["saved_usd"], *total["saved_range_usd"]] == pytest.approx([truth] * 3, abs=direct / 20)
    assert (total["saved_by_caching_usd"], total["unshared"]) == (0, 0)
    assert total["saved_by_trimming_usd"] == total["saved_usd"] and bool(shown["warnings"]) == (truth < 0)


async def test_without_the_shared_prefixes_the_figures_are_less_sure_and_say_so(serve, upstream, tmp_path):
    (tmp_path / "prefixes.db").write_text("not a database " * 100)
    config = f"store: {tmp_path / 's.db'}\ndefault_policy: rag"
    (_, shown), truth, _ = await through_two_workers(serve, upstream, config, questions(6))
    least, most = shown["total"]["saved_range_usd"]
    assert shown["total"]["unshared"] == 6 and least < truth < most


def test_the_rows_of_release_0_2_keep_their_bounds_and_count_as_trimming():
    row = {"requests": 2, "saved_usd": 5, "saved_less": 1, "saved_less_among_workers": 2, "worker:a": 1, "worker:b": 1}
    total = Savings({Key(0, "", "p", "m", ""): row}, range(1), load_config(None)).as_json({})["total"]
    assert (total["saved_range_usd"], total["saved_by_caching_usd"], total["saved_by_trimming_usd"]) == ([2, 5], 0, 5)


async def test_a_shared_prefix_keeps_its_last_use_before_a_pause(store):
    table, now = open_prefixes(store), time.time() // 1
    key, other = -(2**63) + 1, 2**63 - 1
    for moment in (now - 1000, now - 900, now - 10, now - 11):
        await table.exchange([Write(key, moment, moment, 300, 3600)], [])
    assert await table.exchange([], [key, key + 1, other]) == {key: Use(now - 11, now - 10, now - 900)}
    await table.close()


async def test_a_broken_store_fails_no_request_is_logged_once_and_loses_nothing(serve, tmp_path):
    (tmp_path / "ledger.db").write_text("not a database " * 100)
    proxy = await serve(f"store: {tmp_path / 's.db'}")
    for sent in (1, 2, 3):
        assert (await proxy.chat(HELLO)).status == 200
        shown = await figures(proxy)
        assert shown["total"]["requests"] == sent and "not a database" in shown["store"]["error"]
    (tmp_path / "ledger.db").unlink()
    assert (await figures(proxy))["store"]["error"] is None
    await eventually(lambda: proxy.log("ledger_recovered"))
    assert [line["cause"] for line in proxy.log("ledger_unavailable")] == ["DatabaseError: file is not a database"]
    assert (await figures(await serve(f"store: {tmp_path / 's.db'}")))["total"]["requests"] == 3


async def test_the_routes_are_guarded_and_never_forwarded(serve, upstream):
    proxy = await serve("admin_key: admin\nteams: {pay: {keys: [pay-key]}}")

    def get(path, key="admin"):
        return proxy.request("GET", path, headers={"Authorization": f"Bearer {key}"}, allow_redirects=False)

    assert (await get("/trimline/savings", "another-key")).code == (401, "invalid_api_key")
    for since in ("", "0h", "91d", "-1d", "week"):
        assert (await get(f"/trimline/savings?since={since}")).code == (400, "invalid_since")
    assert (await get("/trimline/savings?since=1h")).status == 200
    assert (await get("/trimline")).headers["Location"] == "trimline/"
    assert "default-src 'none'" in (await get("/trimline/", "none")).headers["Content-Security-Policy"]
    assert upstream.seen == []


async def test_what_a_frozen_redis_was_sent_counts_once(start_redis, monkeypatch):
    redis = await start_redis()
    ledger = ledger_at(redis.url)
    ledger.add(answered())
    await ledger.flush()
    redis.process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch:
        patch.setattr(module, "_TIMEOUT_SECONDS", 0.1)
        for _ in range(2):
            ledger.add(answered())
            await ledger.flush()
    assert ledger.health()["error"] == "TimeoutError"
    redis.process.send_signal(signal.SIGCONT)
    assert sum(row["requests"] for row in (await ledger.read(EVER)).values()) == 3
    await ledger.close()
