import asyncio
import contextlib
import sqlite3
import stat
import subprocess
import sys

import pytest

from trimline.model_summary.writer import open_store
from trimline.storage.redis import RedisBackend
from trimline.storage.sqlite import SqliteBackend
from trimline.storage.store import Store, StoreUnavailable


@pytest.fixture(params=["sqlite", "redis"])
async def connect(request, tmp_path, start_redis):
    """Each call is another worker's connection to one store."""
    kind, place = (
        (SqliteBackend, tmp_path / "s.db") if request.param == "sqlite" else (RedisBackend, (await start_redis()).url)
    )
    opened = []

    def connect(**options):
        opened.append(kind(place, **options))
        return opened[-1]

    yield connect
    for backend in opened:
        await backend.close()


async def test_the_first_writer_wins(connect):
    await Store(connect()).get(["k"])
    winners = await asyncio.gather(*(Store(connect()).put("k", f"요약 {n}") for n in range(6)))
    assert len(set(winners)) == 1
    assert await Store(connect()).get(["k", "other"]) == [winners[0], None]


async def test_an_idle_entry_expires_and_one_in_use_does_not(connect):
    store = Store(connect(expiry=1.0))
    for key in ("idle", "used"):
        await store.put(key, "text")
    for _ in range(12):
        await asyncio.sleep(0.1)
        await store.get(["used"])
    assert await store.get(["idle", "used"]) == [None, "text"]
    assert await store.put("idle", "anew") == "anew"


@pytest.mark.parametrize("damage", [b"\xff\x00", b"[]", b'{"version": 1, "prose": 5}'])
async def test_a_damaged_entry_is_a_miss_and_is_replaced(connect, damage):
    await connect().add("k", damage)
    store = Store(connect())
    assert await store.get(["k"]) == [None]
    await store.put("k", "sound")
    assert await store.get(["k"]) == ["sound"]


async def test_an_entry_of_format_1_opens(connect):
    await connect().add("k", b'{"version": 1, "prose": "They talked."}')
    assert await Store(connect()).get(["k"]) == ["They talked."]


async def test_the_default_file_is_private_and_a_later_format_is_left_alone(tmp_path):
    store = open_store(None)
    await store.put("k", "text")
    folder = tmp_path / "state" / "trimline"
    assert {stat.S_IMODE(path.stat().st_mode) for path in folder.iterdir()} == {0o600}
    await store.close()
    with contextlib.closing(sqlite3.connect(folder / "summaries.db")) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(StoreUnavailable, match="NewerFormat"):
        await open_store(None).put("k", "other")


async def test_what_was_written_before_kill_9_is_there_after(tmp_path):
    writer = """
import asyncio, sys
from trimline.model_summary.writer import open_store
async def main():
    store = open_store(sys.argv[1])
    for n in range(100_000):
        await store.put(str(n), "x" * 5000)
        print(n, flush=True)
asyncio.run(main())
"""
    with subprocess.Popen(
        [sys.executable, "-c", writer, tmp_path / "s.db"], stdout=subprocess.PIPE, text=True
    ) as process:
        written = [process.stdout.readline().strip() for _ in range(100)]
        process.kill()
    store = open_store(str(tmp_path / "s.db"))
    assert await store.get(written) == ["x" * 5000] * 100
    await store.close()
