import asyncio
import os
import re
import signal
import subprocess
import time

import pytest
import yaml
from aiohttp import web

from tests.support.browser import browse
from tests.support.messages import assistant, user
from tests.support.servers import completion, eventually, need
from trimline.ledger.ledger import open_backend
from trimline.ledger.rows import HOUR, Batch, Key

MARKUP = "<img src=outside.png onerror=document.title='ran'>"
ENTER = "document.querySelector('input').value = '{}'; document.querySelector('form button').click()"
# Those that do not lie within their card, or within the window.
CUT_AMOUNTS = """[...document.querySelectorAll('.card .amount')].filter(amount => {
  const own = amount.getBoundingClientRect(), card = amount.closest('.card').getBoundingClientRect();
  const isOutside = own.right > Math.min(card.right, innerWidth) || own.left < card.left;
  return !amount.closest('details') && (!own.width || isOutside);
}).map(amount => amount.textContent)"""


def key(team, policy="tight", model="m", rollout="", ago=0):
    return Key(int(time.time() // HOUR) - ago, team, policy, model, rollout)


async def store_in(folder, rows, number=1):
    backend = open_backend(str(folder / "s.db"))
    await backend.add(Batch("worker", number, rows))
    await backend.close()
    return f"store: {folder / 's.db'}\n"


@pytest.mark.parametrize("is_echo", [True, False])
async def test_the_empty_page_gives_a_command_that_works_on_the_upstream_in_use(serve, upstream, tmp_path, is_echo):
    async def answer(request, body):
        if request.method == "GET":
            return web.json_response({"data": [{"id": "our-own"}]})
        is_known = b'"our-own"' in body and request.headers["Authorization"] == "Bearer lent"
        return web.json_response(completion(), status=200 if is_known else 404)

    need("curl")
    upstream.handler = answer
    lent = "upstream: {url: '${UPSTREAM}', api_key: lent}\nadmin_key: s3cret\nteams: {pay: {keys: [pay-key]}}"
    proxy = await serve("upstream: echo" if is_echo else lent)
    async with browse(f"{proxy.url}/trimline", tmp_path / "profile") as tab:
        if not is_echo:
            await tab.shows("Admin key")
            await tab.run(ENTER.format("s3cret"))
        assert f"{proxy.url}/v1" in await tab.shows("No answered requests")
        command = await tab.run("document.querySelector('pre').textContent")
        env = {"PATH": os.environ["PATH"], "TEAM_KEY": "pay-key"}
        await asyncio.to_thread(subprocess.run, command, shell=True, check=True, env=env, capture_output=True)
        await tab.run("refresh()")
        text = await tab.shows("Cache hit rate")
        assert "No answered requests" not in text and ("These dollars are not real" in text) == is_echo
        assert (await tab.run("document.querySelector('.figure').textContent")).startswith(
            "$" if is_echo else "no price"
        )


async def test_the_page_asks_for_the_key_warns_of_a_loss_and_keeps_names_as_text(serve, tmp_path):
    rows = {
        key(MARKUP, model=MARKUP, rollout="in"): {
            "requests": 2,
            "prompt_usd": 9,
            "saved_usd": -3,
            "reason:summary_timeout": 1,
        },
        key(MARKUP, model=MARKUP, rollout="out"): {
            "requests": 4,
            "prompt_usd": 5,
            "would_save_usd": -4,
        },
    }
    proxy = await serve("admin_key: s3cret\n" + await store_in(tmp_path, rows))
    async with browse(f"{proxy.url}/trimline/", tmp_path / "profile") as tab:
        await tab.resize(380)
        assert "$" not in await tab.shows("Admin key")
        await tab.run(ENTER.format("wrong"))
        await tab.shows("That key is not the admin key")
        alerts = "[...document.querySelectorAll('[role=alert]')].map(each => each.textContent).join('')"
        assert await tab.run(f"[{alerts}, document.activeElement.ariaInvalid]") == [
            "That key is not the admin key.",
            "true",
        ]
        await tab.run(ENTER.format("s3cret"))
        text = await tab.shows(f"added $3.00 to the bill of {MARKUP}")
        assert text.index("would add $4.00") < text.index("added $3.00")
        assert "The team no longer runs this policy" in text
        for words in (
            "Saved\t−$3.00\t$0.00",
            "would also save\t–\t−$4.00",
            "model summary (timeout)",
        ):
            assert words in text
        assert await tab.run("[document.images.length, document.documentElement.scrollWidth <= 380]") == [0, True]
        assert set(tab.requested()) - {"data:,"} == {f"{proxy.url}/trimline/", f"{proxy.url}/trimline/savings?since=7d"}
        (tmp_path / "ledger.db").rename(tmp_path / "moved.db")
        (tmp_path / "ledger.db").mkdir()
        proxy.config.write_text(f"admin_key: s3cret\nupstream: echo\nstore: {tmp_path / 'other.db'}")
        await tab.shows("The ledger's store is failing")


async def test_no_amount_is_cut_and_a_refresh_keeps_scroll_focus_and_selection(serve, tmp_path):
    large = {
        "requests": 10**6,
        "prompt_usd": 1234567.89,
        "saved_usd": 222222.88,
        "saved_more": 99999,
        "would_save_usd": 33333,
    }
    rows = {
        key("customer-support-emea", model="us.anthropic.claude-sonnet-4-5-20250929-v1:0"): large
        | {"estimated": 250_000},
        key("lab", model="ours"): {"requests": 5, "unpriced": 5, "saved_tokens": 4321, "saved_unpriced_tokens": 4321},
    }
    proxy = await serve(await store_in(tmp_path, rows))
    async with browse(f"{proxy.url}/trimline/", tmp_path / "profile") as tab:
        text = await tab.shows("$222,222.88 to $322,221.88")
        assert "no price\n4,321 tokens fewer" in text and "$0.00\t" not in text
        assert text.index("Estimated: 250,000 of") < text.index("Trimline asks for usage") < text.index("Prompts cost")
        for width in (1280, 700, 390):
            await tab.resize(width, 600)
            assert await tab.run(CUT_AMOUNTS) == []

        await tab.run("document.querySelector('summary').focus()")
        await tab.press("Enter")
        await tab.run("getSelection().selectAllChildren(document.querySelector('.wide .amount')); scrollTo(0, 300)")
        values = "document.querySelector('details').innerText"
        state = f"[scrollY, document.activeElement.tagName, String(getSelection()), {values}]"
        before = await tab.run(state)
        assert before[:3] == [300, "SUMMARY", "$222,222.88"] and "$222,222.88" in before[3]
        await store_in(tmp_path, {key("customer-support-emea"): {"requests": 1, "saved_usd": 1}}, 2)
        await tab.run("refresh()")
        await tab.shows("$222,223.88")
        assert await tab.run(state) == [*before[:3], before[3].replace("222.88", "223.88")]


async def test_the_page_shows_caching_and_trimming_apart_and_says_what_is_unsure(serve, tmp_path):
    row = {"requests": 10, "prompt_usd": 4, "saved_usd": 17, "saved_by_caching_usd": 20, "saved_by_trimming_more": 5}
    row |= {"unshared": 3, "guessed": 2, "reason:cache_lifetime_ignored": 1}
    proxy = await serve(await store_in(tmp_path, {key("pay"): row}))
    async with browse(f"{proxy.url}/trimline/", tmp_path / "profile") as tab:
        await tab.resize(380)
        text = await tab.shows("probably added $3.00 to the bill of pay, compared with caching alone")
        assert "By caching: $20.00" in text and "By trimming: −$3.00" in text and not await tab.run(CUT_AMOUNTS)
        for words in ("Less sure: 3 of 10 requests", "Guessed prices: 2 of 10", "ignored cache_lifetime on 1 request"):
            assert words in text


async def test_a_rollouts_card_has_its_verdict_and_a_period_never_shows_the_figures_of_another(serve, tmp_path):
    proxy = await serve("default_policy: {keep_last: 1, rollout: 50%}")
    for number in range(160):
        await proxy.chat([user("Hi"), assistant("Yes?"), user(f"Order {number}?")])
    async with browse(f"{proxy.url}/trimline/", tmp_path / "profile") as tab:
        text = await tab.shows("Verdict: no sign of harm")
        counts = [re.search(rf"{name}\t(\d+)\t(\d+)", text).groups() for name in ("Conversations", "would change")]
        assert counts[0] == counts[1] and sum(map(int, counts[0])) == 160 and "to 50% of the conversations" in text
        pasted = await tab.run("document.querySelector('.pair .yaml pre').textContent")
        assert yaml.safe_load(pasted) == {"default_policy": {"keep_last": "1 message", "rollout": "100%"}}
        assert "Replace the default_policy block of your configuration with this one. Apply" in text

        await tab.send("Browser.setDownloadBehavior", behavior="allow", downloadPath=str(tmp_path))
        await tab.run("document.querySelector('#download').click()")
        await eventually((tmp_path / "trimline-savings.csv").exists)
        assert ",gpt-4o,160," in (tmp_path / "trimline-savings.csv").read_text()

        proxy.process.send_signal(signal.SIGKILL)
        await tab.run("document.querySelector('#last-month').click()")
        assert "$" not in await tab.shows("Trimline is not answering")
