import asyncio
import subprocess
import time

from tests.support.browser import browse
from tests.support.servers import need
from trimline.server.ledger.ledger import open_backend
from trimline.server.ledger.rows import HOUR, Batch, Key

MARKUP = "<img src=outside.png onerror=document.title='ran'>"


async def test_the_empty_page_gives_a_command_whose_saving_then_appears(serve, tmp_path):
    need("curl")
    proxy = await serve("upstream: echo")
    async with browse(f"{proxy.url}/trimline", tmp_path / "profile") as tab:
        await tab.shows("No answered requests")
        command = await tab.run("document.querySelector('pre').textContent")
        await asyncio.to_thread(subprocess.run, command, shell=True, check=True)
        assert "No answered requests" not in await tab.shows("Cache hit rate")
        assert (await tab.run("document.querySelector('.figure .gain').textContent")).startswith("$")


async def test_the_page_asks_for_the_key_warns_of_a_loss_and_keeps_names_as_text(serve, tmp_path):
    store, key = str(tmp_path / "s.db"), Key(int(time.time() // HOUR), MARKUP, "tight", MARKUP, "in")
    rows = {
        key: {"requests": 2, "prompt_usd": 9, "saved_usd": -3, "reason:summary_timeout": 1},
        key._replace(rollout="out"): {"requests": 4, "prompt_usd": 5, "would_save_usd": -2},
    }
    backend = open_backend(store)
    await backend.add(Batch("worker", 1, rows))
    await backend.close()
    proxy = await serve(f"admin_key: s3cret\nstore: {store}")
    async with browse(f"{proxy.url}/trimline/", tmp_path / "profile") as tab:
        await tab.resize(380)
        assert "$" not in await tab.shows("Admin key")
        enter = "document.querySelector('input').value = '{}'; document.querySelector('form button').click()"
        await tab.run(enter.format("wrong"))
        await tab.shows("That key was refused")
        await tab.run(enter.format("s3cret"))
        text = await tab.shows(f"added $3.00 to the bill of {MARKUP}")
        for words in (
            "would add $2.00",
            "summarize_beyond: auto",
            "Cost per request\t$4.50\t$1.25",
            "model's (timeout)",
        ):
            assert words in text
        assert await tab.run("[document.images.length, document.documentElement.scrollWidth <= 380]") == [0, True]
        assert set(tab.requested()) - {"data:,"} == {f"{proxy.url}/trimline/", f"{proxy.url}/trimline/savings?since=7d"}
        (tmp_path / "ledger.db").rename(tmp_path / "moved.db")
        (tmp_path / "ledger.db").mkdir()
        proxy.config.write_text(f"admin_key: s3cret\nupstream: echo\nstore: {tmp_path / 'other.db'}")
        await tab.shows("The ledger's store is failing")
