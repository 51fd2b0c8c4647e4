"""The parameters of /trimline/savings, its spreadsheet, and what each key may see."""

import csv
import io
import time
from datetime import UTC, datetime

import pytest
import yaml
from aiohttp import web

from tests.support.console import ADMIN, get
from trimline.config.load import parse_config
from trimline.config.policies import overlaid
from trimline.ledger.ledger import open_backend
from trimline.ledger.period import hours_in
from trimline.ledger.rows import HOUR, Batch, Key
from trimline.ledger.savings import Savings

NOW = datetime(2027, 3, 10, 5, 30, tzinfo=UTC).timestamp()
TEAMS = "teams: {pay: {keys: [pay-key]}, 지원: {keys: [help-key]}}\n"


def hour_of(text):
    return int(datetime.fromisoformat(f"{text}:00Z").timestamp()) // HOUR


@pytest.mark.parametrize(
    ("query", "start", "stop"),
    [
        ({"from": "2027-02-01", "until": "2027-02-28"}, "2027-02-01T00", "2027-03-01T00"),
        ({"from": "2027-03-09", "until": "2027-03-09"}, "2027-03-09T00", "2027-03-10T00"),
        ({"from": "2027-03-01"}, "2027-03-01T00", "2027-03-10T06"),
        ({"from": "2027-03-01", "until": "2027-03-31"}, "2027-03-01T00", "2027-03-10T06"),
        ({"until": "2027-01-01"}, "2026-12-10T05", "2027-01-02T00"),
    ],
)
def test_dates_are_whole_days_in_utc(query, start, stop):
    assert hours_in(query, NOW) == range(hour_of(start), hour_of(stop))


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"from": "01/02/2027"}, "from must be a date"),
        ({"until": ""}, "until must be a date"),
        ({"from": "2027-03-02", "until": "2027-03-01"}, "later than until"),
        ({"from": "2027-03-11"}, "later than until, or than today"),
        ({"from": "2026-12-10"}, "earliest date is 2026-12-11"),
        ({"from": "2027-03-01", "since": "7d"}, "either"),
    ],
)
def test_a_period_that_cannot_be_given_is_refused(query, cause):
    with pytest.raises(ValueError, match=cause):
        hours_in(query, NOW)


def test_names_stay_text_in_a_spreadsheet():
    unsafe = ["=1+1", "+1", "-1", "@A1", "\t=1", " =1", "007", "1e5", "TRUE", "Mar-1", "a;=1", "a\n=1", '"=1']
    safe = ["gpt-4o", "지원", "marketing-2", 'a,"b"']
    rows = {Key(0, "t", "p", name, ""): {"requests": 1, "saved_usd": -1e-7} for name in unsafe + safe}
    table = list(csv.DictReader(io.StringIO(Savings(rows, range(1), parse_config(b"", "c")).as_csv())))
    marked = {row["model"].replace("'", ""): "'" in row["model"] for row in table}
    assert marked == dict.fromkeys(unsafe, True) | dict.fromkeys(safe, False)
    assert {row["saved_usd"] for row in table} == {"-0.00000010"}


def test_the_yaml_of_every_notice_passes_the_check_and_ends_the_notice():
    settings = {
        "upstream": {"url": "http://127.0.0.1:1", "ask_usage": False},
        "default_policy": {"cache_lifetime": "1h"},
    }
    figures = {"requests": 4, "estimated": 1, "reason:cache_lifetime_ignored": 1}
    rows = {
        Key(0, "", "default/inline", "our-*[model]", ""): figures | {"unpriced": 1},
        Key(0, "", "default/inline", "claude-sonnet-9", ""): {"requests": 1, "guessed": 1},
    }

    def advice():
        config = parse_config(yaml.safe_dump(settings).encode(), "c")
        return [each["yaml"] for each in Savings(rows, range(1), config).as_json({})["notices"] if each["yaml"]]

    assert len(advice()) == 4
    for each in advice():
        settings = overlaid(settings, yaml.safe_load(each))
    assert advice() == []


async def test_a_team_sees_its_own_figures_alone_and_unknown_parameters_are_refused(serve, upstream, tmp_path):
    hour = int(time.time() // HOUR)
    rows = {
        Key(hour - ago, team, "default", f"model-of-{team}", ""): {"requests": 1, "saved_usd": usd}
        for ago, team, usd in [(0, "pay", 1), (72, "pay", 2), (0, "지원", -4)]
    }
    backend = open_backend(str(tmp_path / "s.db"))
    await backend.add(Batch("worker", 1, rows))
    await backend.close()
    proxy = await serve(f"{ADMIN}{TEAMS}store: {tmp_path / 's.db'}")
    day = datetime.fromtimestamp((hour - 72) * HOUR, UTC).date()

    async def saved(query, key="admin"):
        return (await get(proxy, f"savings?{query}", key)).json["total"]["saved_usd"]

    assert [await saved(""), await saved("team=pay"), await saved(f"from={day}&until={day}")] == [-1, 3, 2]
    own = await get(proxy, "savings", "pay-key")
    assert own.json["total"]["saved_usd"] == 3 and "지원" not in str(own.json)
    assert "pay" not in str((await get(proxy, "savings", "help-key")).json)
    assert (await get(proxy, "savings?team=pay", "help-key")).code == (403, "wrong_team")
    assert (await get(proxy, "savings?team=nobody")).code == (404, "unknown_team")
    for query in ("teams=pay", "team=pay&team=pay", "format=xml", "from=today"):
        assert (await get(proxy, f"savings?{query}")).code == (400, "invalid_parameter")

    table = await get(proxy, "savings?format=csv", "help-key")
    (row,) = csv.DictReader(io.StringIO(table.body.decode("utf-8-sig")))
    assert (row["team"], float(row["saved_usd"]), table.headers["Cache-Control"]) == ("지원", -4, "no-store")


async def test_requests_that_failed_are_counted_by_their_cause(serve, upstream):
    async def refuse(request, body):
        return web.json_response({"error": {"message": "No."}}, status=401)

    upstream.handler = refuse
    proxy = await serve(ADMIN + TEAMS)
    await proxy.chat(key="pay-key")
    await proxy.chat(path="/t/nobody/v1/chat/completions")
    await proxy.request("GET", "/favicon.ico")
    shown = (await get(proxy, "savings")).json
    assert (shown["failed"], shown["teams"]) == ({"401": 1, "404 unknown_team": 1}, {})
