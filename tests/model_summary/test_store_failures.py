import asyncio
import contextlib

import pytest
from redis.asyncio import Redis as Client

from tests.support.servers import Redis, free_port, need
from trimline.model_summary.writer import open_store
from trimline.storage import store as guard
from trimline.storage.store import StoreUnavailable


@pytest.fixture(autouse=True)
def patient_and_never_resting(monkeypatch):
    monkeypatch.setattr(guard, "_TIMEOUT_SECONDS", 30)
    monkeypatch.setattr(guard, "_REST_SECONDS", 0)


async def logged_by_failing(location, caplog):
    store = open_store(location)
    for operation in [lambda: store.get(["k"]), lambda: store.put("k", "text")] * 2:
        with pytest.raises(StoreUnavailable):
            await operation()
    with contextlib.suppress(ValueError):
        await store.close()
    (line,) = [record.getMessage() for record in caplog.records if record.name == guard.__name__]
    return line


@pytest.fixture
def spare(tmp_path):
    need("redis-server")
    yield (server := Redis(tmp_path))
    server.kill()


@pytest.mark.parametrize("first", ["get", "put"])
async def test_after_a_failover_the_store_reaches_the_new_primary(start_redis, spare, first):
    await spare.start()
    old, new = await start_redis(), spare
    primary = old

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)

    async def to_the_primary(reader, writer):
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", primary.port)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(to_the_primary, "127.0.0.1", 0) as endpoint:
        store = open_store(f"redis://127.0.0.1:{endpoint.sockets[0].getsockname()[1]}")
        async with contextlib.AsyncExitStack() as stack, Client.from_url(old.url) as admin:
            stack.push_async_callback(store.close)
            await store.put("k", "before")
            await admin.replicaof("127.0.0.1", new.port)
            primary = new
            if first == "get":
                assert await store.get(["k"]) == [None]
            assert await store.put("k", "after") == "after"


@pytest.mark.parametrize("database", [0, 1])
async def test_redis_cluster_is_refused_by_name(spare, caplog, database):
    await spare.start("--cluster-enabled", "yes", "--cluster-port", str(free_port()))
    line = await logged_by_failing(f"redis://127.0.0.1:{spare.port}/{database}", caplog)
    assert "Redis Cluster is not supported" in line


@pytest.mark.parametrize(("query", "cause"), [("", "AuthenticationError"), ("?socket_timeout=x", "ValueError")])
async def test_a_redis_failure_is_logged_once_without_the_password(start_redis, caplog, query, cause):
    url = (await start_redis()).url.replace("//", "//nobody:hunter2@") + query
    assert cause in await logged_by_failing(url, caplog) and "hunter2" not in caplog.text


async def test_a_corrupt_sqlite_file_is_logged_once(tmp_path, caplog):
    (tmp_path / "s.db").write_bytes(b"not a database" * 100)
    assert "SQLITE_NOTADB" in await logged_by_failing(str(tmp_path / "s.db"), caplog)
