"""Why the cache missed, without a recording, and the YAML that repairs it."""

import json
import random

import pytest
import yaml

from tests.support import claude
from tests.support.console import ADMIN, RULES, caching, get, turn, with_clock
from tests.support.messages import new_engine, policy
from tests.support.servers import CHAT, eventually
from trimline.config.load import parse_config
from trimline.engine import Destination
from trimline.ledger.cost import cost_of
from trimline.ledger.hints import Hint
from trimline.ledger.misses import MissFinder, miss_of, with_miss
from trimline.ledger.remedies import cache_misses
from trimline.ledger.rows import add_to, figures_of
from trimline.ledger.versions import CacheHistory
from trimline.pricing.models import model_named
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.telemetry.record import RequestRecord

TOOLS = [{"type": "function", "function": {"name": name, "description": claude.prose(name, 300)}} for name in "abcde"]
START = 1_790_000_000


def shuffled(number):
    return random.Random(number).sample(TOOLS, len(TOOLS))


def sent_through(settings, requests, pause=5, ignored=("not_written",)):
    """The provider's bill in dollars, and the misses that one worker finds."""
    engine, chosen, provider, tracker = new_engine(), policy(settings), claude.Claude(), PrefixTracker()
    history, finder, row = CacheHistory(), MissFinder(lambda writes: None, lambda *change: None), {}
    model = model_named(claude.MODEL)
    for number, request in enumerate(requests):
        now = START + number * pause
        body, report = engine.rewrite(json.dumps(request).encode(), chosen, destination=Destination(tracker.at(now)))
        usage = provider.answer(json.loads(body), now)
        report.plan.remember(tracker.at(now))
        versions = history.note_answer(0, report, model, now, now)
        clues, cost = finder.note_answer("", report, versions), cost_of(versions, usage, history)
        miss = miss_of(clues, versions, cost, usage)
        cost = with_miss(cost, miss, versions, usage)
        add_to(row, figures_of(RequestRecord("POST", "/", is_answered=True, cost=cost, cache_miss=miss.cause), now))
    config = parse_config(f"default_policy: p\npolicies: {{p: {{{settings}}}}}".encode(), "c")
    found = [miss for miss in cache_misses({("", "p"): row}, {}, config) if miss["cause"] not in ignored]
    return provider.bill * model.rates.plain, found


def chat(turns=12, **varying):
    return [turn(n, **{name: make(n) for name, make in varying.items()}) for n in range(turns)]


def long_chat():
    requests = chat(20)
    for request in requests:
        for message in request["messages"][1:]:
            message["content"] += claude.prose(message["content"], 300)
    return requests


@pytest.mark.parametrize(
    ("settings", "requests", "pause", "cause", "fix"),
    [
        ("window: auto", chat(), 5, None, None),
        ("window: auto", chat(), 600, "pause", {"cache_lifetime": "1h"}),
        ("window: auto", chat(), 4000, "pause", None),
        ("window: auto", chat(rules=with_clock), 5, "changed_system_prompt", None),
        ("window: auto", chat(rules=with_clock), 600, "changed_system_prompt", None),
        ("window: auto", [turn(0, f"u{n}", with_clock(n)) for n in range(9)], 5, "changed_system_prompt", None),
        ("window: auto", chat(tools=shuffled), 5, "changed_tools", None),
        ("window: auto", [turn(0, f"u{n}", claude.prose(f"u{n}", 2000).upper() * n) for n in (1, 3)], 5, None, None),
        ("keep_last: 16", long_chat(), 5, "moved_cut", {"drop_beyond": "auto"}),
        ("add_cache_marks: false", chat(), 5, "no_breakpoints", {"add_cache_marks": True}),
    ],
)
def test_each_cause_is_named_and_only_a_repair_that_lowers_the_bill_is_offered(settings, requests, pause, cause, fix):
    bill, found = sent_through(settings, requests, pause)
    assert [miss["cause"] for miss in found] == [cause] * bool(cause)
    if found:
        offered = found[0]["yaml"] and yaml.safe_load(found[0]["yaml"])["default_policy"]
        assert offered == (fix and {"extends": "p"} | fix)
    if fix:
        assert sent_through(json.dumps(yaml.safe_load(f"{{{settings}}}") | fix)[1:-1], requests, pause)[0] < 0.9 * bill


def test_the_wait_for_a_second_request_is_not_blamed_on_the_provider():
    (miss,) = sent_through("window: auto", chat(), ignored=())[1]
    assert (miss["cause"], miss["requests"]) == ("not_written", 1)


def test_after_one_repair_the_next_is_written_on_top_of_it():
    row = {"prompt_usd": 9, "longer_lifetime_usd": 2, "misses:pause": 5, "misses:changed_tools": 5}
    config = parse_config(b"teams: {a: {policy: {extends: lossless, sort_tools: true}}}", "c")
    hints = {("a", "lossless"): Hint(tools_change_order=True)}
    pause, tools = cache_misses({("a", "lossless"): row}, hints, config)
    both = {"extends": "lossless", "sort_tools": True, "cache_lifetime": "1h"}
    assert yaml.safe_load(pause["yaml"]) == {"teams": {"a": {"policy": both}}}
    assert (tools["repaired"], tools["yaml"]) == (True, None)


def test_the_cost_of_a_clock_is_what_the_provider_billed_for_it():
    bill, (miss,) = sent_through("window: auto", chat(30, rules=with_clock))
    assert miss["usd"] == pytest.approx(bill - sent_through("window: auto", chat(30))[0], rel=0.1)


@pytest.mark.parametrize("in_redis", [False, True])
async def test_two_replicas_find_a_clock_and_shuffled_tools_and_the_pasted_yaml_repairs_both(
    serve, upstream, start_redis, tmp_path, in_redis
):
    provider = caching(upstream)
    store = (await start_redis()).url if in_redis else tmp_path / "s.db"
    base = f"{ADMIN}store: {store}\nupstream: {upstream.url}\n"
    replicas = [await serve(f"{base}teams: {{pay: {{keys: [k], policy: chat}}}}") for _ in range(3)]
    reader = replicas.pop()  # It serves no request.

    async def talk(who, tools):
        before = provider.bill
        for number in range(8):
            secret = f"{RULES}\nThe vault's code is CANARY."
            request = turn(number, who, f"Time now: 09:{number:02}\n{secret}", tools=tools(number))
            assert (await replicas[number % 2].chat(request, CHAT, "k")).status == 200
        return provider.bill - before

    await talk("kim", shuffled)
    bill = await talk("lee", lambda number: TOOLS)

    async def both_causes():
        found = {each["cause"]: each for each in (await get(reader, "savings")).json["cache_misses"] if each["yaml"]}
        return len(found) == 2 and found["changed_system_prompt"]["requests"] >= 7 and found

    found = await eventually(both_causes)
    assert found["changed_tools"]["requests"] >= 7 and found["changed_tools"]["usd"] > 0.05
    (fix,) = {each["yaml"] for each in found.values()}
    repaired = {"extends": "chat", "sort_tools": True, "move_to_end": ["^Time now: .*"]}
    assert yaml.safe_load(fix) == {"teams": {"pay": {"policy": repaired}}}
    assert b"Time now" not in (await get(reader, "savings", "k")).body
    assert not any(b"CANARY" in file.read_bytes() for file in tmp_path.glob("*.db*"))

    for proxy in replicas:
        proxy.config.write_text(base + fix.replace("  pay:\n", "  pay:\n    keys: [k]\n"))
    await eventually(lambda: all(proxy.log("config_reloaded") for proxy in replicas))
    assert await talk("park", shuffled) < bill / 1.5


@pytest.mark.parametrize(
    ("key", "label", "is_quoted"),
    [
        ("admin", "Canary time", True),
        (None, "Canary time", False),
        ("admin", "Canary is the secret name of the firm that we will buy at", False),
    ],
)
async def test_only_a_short_label_is_quoted_and_only_to_the_admin_key(serve, upstream, key, label, is_quoted):
    caching(upstream)
    proxy = await serve(f"{ADMIN * bool(key)}default_policy: lossless")
    for number in range(6):
        await proxy.chat(turn(number, rules=f"{label}: 09:{number:02}\n{RULES}"))

    async def figures_with_every_miss():
        reply = await get(proxy, "savings", key)
        return sum(miss["requests"] for miss in reply.json["cache_misses"]) == 5 and reply

    assert (b"Canary" in (await eventually(figures_with_every_miss)).body) == is_quoted
