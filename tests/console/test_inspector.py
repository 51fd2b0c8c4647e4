"""The inspector shows what the upstream really got, and only to the admin key."""

import json
import time

import pytest

from tests.support import apis
from tests.support.browser import browse
from tests.support.console import ADMIN, RULES, caching, get, turn, with_clock
from tests.support.messages import assistant, chatter, new_engine, policy, step, system, user
from tests.support.servers import CHAT
from trimline.console.inspector import laid_out
from trimline.engine import Destination
from trimline.formats import CHAT as CHAT_API
from trimline.formats.body import joined
from trimline.prompt_cache.tracker import PrefixTracker
from trimline.replay.examples import coding_agent
from trimline.storage.recordings import InSqlite
from trimline.telemetry.archive import Archive, compressed, entry_nodes, layout_nodes

MARKUP = "<img src=outside.png onerror=document.title='ran'>"
ENGINE = new_engine()


async def inspected(request, settings, api_format=CHAT_API, mode="enforce"):
    """The rows, and the forwarded body."""
    data, now, backend = json.dumps(request).encode(), time.time(), InSqlite(None)
    body, report = ENGINE.rewrite(data, policy(settings), mode, api_format, Destination(PrefixTracker()))
    entry = {"id": "r", "at": now, "api": api_format.name, "outcome": report.outcome, "reasons": report.reasons}
    nodes = layout_nodes("r", now, data, body, report, api_format) | entry_nodes(entry, [])
    await backend.add("t", compressed(nodes.values()), 60, 2**30)
    stored = await Archive(backend, "t", 60).request("r")
    await backend.close()
    return laid_out(stored, None)["rows"], body


def texts_of(body, api_format):
    messages = [api_format.parse(joined(items)) for items in api_format.group(api_format.split(body).items)]
    return [text for each in messages for text in (*each.texts, *(call.arguments for call in each.calls))]


def has_in_order(shown, texts):
    position = 0
    for text in texts:
        position = shown.index(text, position) + len(text)
    return True


@pytest.mark.parametrize("api", [None, apis.Messages, apis.Responses])
@pytest.mark.parametrize("mode", ["enforce", "shadow"])
@pytest.mark.parametrize(
    ("settings", "rule"),
    [
        ("keep_last: 6", "keep_last"),
        ("keep_last: 6, pin_system: false", "keep_last"),
        ("summarize_beyond: 12, summary: {placement: system}", "summarize_beyond"),
        ("clear_beyond: 12", "clear_beyond"),
        ("tool_results: [{max_tokens: 60}], move_to_end: [coding agent, Be brief]", "tool_results[0]"),
    ],
)
async def test_the_rows_hold_all_that_came_and_all_that_was_forwarded(api, mode, settings, rule):
    history = coding_agent(steps=14)[:-1]
    api_format = api.api_format if api else CHAT_API
    request = api.request(history, {}) if api else {"model": "claude-sonnet-4-5", "messages": history}
    rows, body = await inspected(request, settings, api_format, mode)
    assert has_in_order(
        "".join(row["before"] or "" for row in rows), texts_of(json.dumps(request).encode(), api_format)
    )
    sent = [row["before"] if row["fate"] == "stays" else row["after"] or "" for row in rows]
    assert has_in_order("".join(sent), texts_of(body, api_format))
    assert sum(len(row["breakpoints_after"]) for row in rows) == body.count(b'"cache_control"') + body.count(
        b'"prompt_cache_breakpoint"'
    )
    assert len(rows) > 25 and any(rule in row["rules"] for row in rows)
    assert all(row["rules"] for row in rows if row["fate"] != "stays")
    assert ({row["fate"] for row in rows} == {"stays"}) == (mode == "shadow")


async def test_repairs_are_shown_with_their_keys():
    tools = [{"type": "function", "function": {"name": name}} for name in ("b", "old", "a")]
    request = {"model": "gpt-4o", "tools": tools, "messages": [system("Now: 9"), system("Be brief."), user("Hi")]}
    rows, _ = await inspected(request, "sort_tools: true, drop_tools: [old], move_to_end: ['^Now']")
    assert [(row["role"], row["rules"]) for row in rows] == [
        ("tools", ["drop_tools", "sort_tools"]),
        ("system prompt", ["move_to_end"]),
        ("user", ["move_to_end"]),
    ]
    assert "old" not in rows[0]["after"] and [row["after"] for row in rows[1:]] == ["Be brief.", "Hi\n\nNow: 9"]


async def test_a_search_by_each_field_and_only_with_the_admin_key(serve, upstream):
    caching(upstream)
    proxy = await serve(ADMIN + "teams: {a: {keys: [ka], record: {keep: 1d}}, b: {keys: [kb], record: {keep: 1d}}}")
    ids = []
    for number in range(4):  # The two conversations take turns, and only kim's has a clock.
        for who, key, rules in (("kim", "ka", with_clock(number)), ("이", "ka", RULES), ("kim", "kb", RULES)):
            ids.append((await proxy.chat(turn(number, who, rules), key=key)).headers["X-Trimline-Request-Id"])

    async def found(query):
        return [ids.index(each["id"]) for each in (await get(proxy, f"requests?{query}")).json["requests"]]

    assert await found("") == list(reversed(range(12))) and await found("user=%EC%9D%B4") == [10, 7, 4, 1]
    assert await found("team=a&user=kim&outcome=missed") == [9, 6, 3] and await found(f"id={ids[5]}") == [5]
    reply = await get(proxy, f"request?id={ids[9]}")
    shown = reply.json
    assert await found(f"from={shown['at']}") == [11, 10, 9] and await found("until=2020-01-01T00:00Z") == []
    assert (shown["cache_miss"], shown["previous"]["id"]) == ("changed_system_prompt", ids[6])
    difference = {"place": "line 1 of the system prompt", "before": "Time now: 09:02", "after": "Time now: 09:03"}
    assert difference.items() < shown["previous"]["difference"].items() and reply.headers["Cache-Control"] == "no-store"

    for path in ("requests", f"request?id={ids[0]}"):
        assert [(await get(proxy, path, key)).status for key in ("ka", "wrong", None)] == [403, 401, 401]
    for query in ("usr=kim", "outcome=bad", "from=noon"):
        assert (await get(proxy, f"requests?{query}")).code == (400, "invalid_parameter")


@pytest.mark.parametrize(
    ("config", "status"),
    [
        ("upstream: echo\nteams: {a: {}}", 200),
        ("upstream: echo\nteams: {a: {}, b: {upstream: '${UPSTREAM}'}}", 401),
        ("upstream: echo\nteams: {a: {}, b: {keys: [k]}}", 401),
        ("upstream: echo\nteams: {a: {}}\nadmin_key: other", 401),
        ("upstream: echo\nteams: {a: {}}\nallowed_hosts: [llm.example.com]", 401),
        ("upstream: ${UPSTREAM}", 401),
    ],
)
async def test_only_the_keyless_echo_demo_needs_no_key(serve, config, status):
    proxy = await serve(config)
    assert (await get(proxy, "requests", None)).status == status


async def test_the_demo_shows_nothing_that_another_configuration_stored(serve, upstream):
    real = await serve(ADMIN + "teams: {a: {record: {keep: 1d}}}")
    secret = (await real.chat(path=f"/t/a{CHAT}")).headers["X-Trimline-Request-Id"]
    assert (await get(real, f"request?id={secret}")).status == 200 and (await get(real, "savings")).json["teams"]
    demo = await serve("upstream: echo\nteams: {a: {}}")
    own = (await demo.chat(path=f"/t/a{CHAT}")).headers["X-Trimline-Request-Id"]
    assert [each["id"] for each in (await get(demo, "requests", None)).json["requests"]] == [own]
    assert (await get(demo, f"request?id={secret}", None)).status == 404
    assert (await get(demo, "savings", None)).json["made_up"]
    assert (await demo.request("GET", "/trimline/requests", headers={"Host": "page.example"})).status == 403


async def test_in_a_browser_a_long_history_is_folded_and_text_stays_text(serve, tmp_path):
    proxy = await serve("upstream: echo\ndefault_policy: {keep_last: 5, tool_results: [{drop: [note]}]}")
    result = json.dumps({"id": 7, "note": MARKUP, "state": "open"})
    messages = [system(MARKUP), *chatter(500), user("Which?"), *step("find", {}, result), assistant("7."), user("So?")]
    await proxy.chat({"model": MARKUP, "user": MARKUP + "x" * 200, "messages": messages})
    async with browse(f"{proxy.url}/trimline/#requests", tmp_path / "profile") as tab:
        await tab.shows("Recorded requests")
        for width in (1280, 800, 390):
            await tab.resize(width)
            assert await tab.run("document.documentElement.scrollWidth") <= width
        await tab.run("document.querySelector('td a').focus()")
        await tab.press("Enter")
        text = await tab.shows("What the model was sent")
        assert (
            "#1 to #1000" in text and "removed by keep_last" in text and "sight 250" not in text.split("The answer")[0]
        )
        assert MARKUP in await tab.run("document.querySelector('del').textContent")
        await tab.run("document.querySelector('.goes summary').focus()")
        await tab.press("Enter")
        await tab.shows("#501 user")
        state = "[document.title, document.images.length, document.documentElement.scrollWidth <= 390]"
        assert await tab.run(state) == ["Trimline", 0, True]
        assert all(url.startswith((proxy.url, "data:")) for url in tab.requested())
