"""Recording into the store."""

import asyncio
import json
import random
import sqlite3
import time

import pytest
from aiohttp import web

from tests.support.console import ADMIN, caching, get, turn
from tests.support.messages import assistant, body_of, new_engine, policy, user
from tests.support.servers import CHAT, event, eventually, open_stream
from trimline.cli.main import main
from trimline.config.load import ConfigError, parse_config
from trimline.formats import CHAT as CHAT_API
from trimline.formats import MESSAGES, RESPONSES
from trimline.formats.answers import Said
from trimline.formats.usage import TextReader
from trimline.storage.recordings import open_recordings
from trimline.telemetry.archive import Archive, compressed, entry_nodes, layout_nodes

ENGINE, LOSSLESS = new_engine(), policy("lossless")
DAY = 24 * 3600


@pytest.fixture(params=["sqlite", "redis"])
async def store(request, start_redis, tmp_path):
    return (await start_redis()).url if request.param == "redis" else str(tmp_path / "s.db")


@pytest.fixture
async def backend(store):
    opened = open_recordings(store)
    yield opened
    await opened.close()


async def add(backend, name, messages, at=None, team="t", keep=DAY, max_size=2**30):
    """Returns the bytes that were new."""
    data, at = body_of(messages), at or time.time()
    report = ENGINE.rewrite(data, LOSSLESS).report
    nodes = layout_nodes(name, at, data, data, report, CHAT_API) | entry_nodes({"id": name, "at": at}, [])
    new = compressed(map(nodes.get, await backend.missing(team, list(nodes))))
    while await backend.add(team, compressed(nodes.values()), keep, max_size):
        pass
    return sum(len(node.data) + 16 * len(node.children) for node in new)


async def histories(backend, team="t", keep=DAY):
    archive = Archive(backend, team, keep)
    requests = [await archive.request(entry["id"]) async for entry in archive.entries()]
    return {each.entry["id"]: json.loads(each.body(each.received))["messages"] for each in requests}


def noise(seed, size=2000):
    return random.Random(seed).randbytes(size).hex()


async def test_a_turn_adds_little_however_long_its_history_is_and_comes_back_exactly(backend):
    history = [(user, assistant)[n % 2](f"Message {n} ✓") for n in range(1003)]
    await add(backend, "first", history[:1001])
    assert await add(backend, "second", history) < 1500
    await add(backend, "repeats", [user("Again.")] * 300)
    expected = {"repeats": [user("Again.")] * 300, "second": history, "first": history[:1001]}
    assert await histories(backend) == expected and await histories(backend, "other") == {}


async def test_the_oldest_go_first_and_what_they_share_with_later_ones_stays(backend):
    shared = user(noise("shared"))
    sent = {str(n): [shared, assistant(noise(n)), user("So?")] for n in range(40)}
    for name, messages in sent.items():
        await add(backend, name, messages, max_size=40_000)
    kept = await histories(backend)
    assert 8 < len(kept) < 16 and kept == dict(list(sent.items())[-len(kept) :])


async def test_an_expired_request_is_hidden_at_once_and_then_deleted_whole(backend, store):
    await add(backend, "old", [user("Old secret."), assistant("Ok."), user("So?")], time.time() - 100)
    await add(backend, "new", [user("So?")])
    assert list(await histories(backend, keep=50)) == ["new"] and not await Archive(backend, "t", 50).request("old")
    await backend.add("t", [], 50, 2**30)
    assert list(await histories(backend)) == ["new"]
    await backend.add("t", [], 1e-6, 2**30)
    assert await backend.teams() == {}
    if store.endswith(".db"):
        with sqlite3.connect(store.replace("s.db", "recordings.db")) as db:
            assert db.execute("SELECT count(*) FROM nodes").fetchone() == (0,)


async def test_an_entry_whose_layout_is_gone_leaves_nothing(backend):
    await backend.add("t", compressed(entry_nodes({"id": "x", "at": time.time()}, []).values()), DAY, 2**30)
    assert await backend.teams() == {}


async def test_replicas_record_into_one_store_which_the_commands_read(serve, upstream, store, capsys):
    caching(upstream)
    config = f"{ADMIN}store: {store}\nteams: {{pay: {{policy: {{keep_last: 2}}, record: {{keep: 7d}}}}, quiet: {{}}}}"
    replicas = [await serve(config) for _ in range(2)]
    for number in range(4):
        reply = await replicas[number % 2].chat(turn(number, api_key="never"), f"/t/pay{CHAT}", "sk-never")
    await replicas[0].chat(turn(0), f"/t/quiet{CHAT}")

    async def recorded():
        return len((await get(replicas[0], "requests")).json["requests"]) == 4

    await eventually(recorded)

    async def run(*arguments):
        await asyncio.to_thread(main, [*arguments, "--config", str(replicas[0].config)])
        return capsys.readouterr()

    shown = json.loads((await run("explain", "--json", "--id", reply.headers["X-Trimline-Request-Id"])).out)
    assert (shown["received"], shown["forwarded"]) == (turn(3)["messages"], upstream.seen[3].json["messages"])
    assert (shown["user"], shown["answer"]) == ("kim", [{"tool": "", "text": "Noted."}]) and "never" not in str(shown)
    assert "It may have expired" in (await run("explain", "--id", "0")).err
    report = json.loads((await run("replay", "--json")).out)
    assert (report["requests"], report["timed_requests"], report["recommendations"][0]["team"]) == (4, 4, "pay")
    assert "no recorded request of quiet" in (await run("replay", "--team", "quiet")).err
    estimate = await run("trial", "--team", "pay", "--upstream", upstream.url, "--max-usd", "0")
    assert "from 1 conversation" in estimate.err


async def test_a_store_that_is_down_delays_nothing_and_gets_the_requests_later(serve, upstream, start_redis):
    async def broken_off(request, body):
        response = await open_stream(request)
        await response.write(event(content="Half an ans"))
        request.transport.close()
        return response

    redis = await start_redis()
    proxy = await serve(f"{ADMIN}store: {redis.url}\nteams: {{pay: {{record: {{keep: 1h}}}}}}")
    redis.kill()
    assert (await proxy.chat(path=f"/t/pay{CHAT}")).status == 200
    upstream.handler = broken_off
    async with proxy.http.post(f"{proxy.url}/t/pay{CHAT}", json=turn(0, stream=True)) as response:
        request_id = response.headers["X-Trimline-Request-Id"]
        assert b"Half" in await response.content.readany()
    assert (await get(proxy, "requests")).code == (503, "store_unavailable")
    await redis.start()

    async def recorded():
        return len((await get(proxy, "requests")).json.get("requests", ())) == 2

    await eventually(recorded)
    assert (await get(proxy, f"request?id={request_id}")).json["answer"] == [{"tool": "", "text": "Half an ans"}]


async def test_nothing_is_stored_unless_a_team_asks(serve, upstream, tmp_path):
    async def refuse(request, body):
        return web.json_response({}, status=429)

    proxy = await serve(f"{ADMIN}store: {tmp_path / 's.db'}\nteams: {{a: {{}}, b: {{record: {{keep: 1d}}}}}}")
    await proxy.chat(path=f"/t/a{CHAT}")
    assert (await get(proxy, "requests")).json == {"teams": ["b"], "requests": [], "next_until": None}
    assert (await get(proxy, "requests?team=c")).status == 404 and not (tmp_path / "recordings.db").exists()
    upstream.handler = refuse
    await proxy.chat(path=f"/t/b{CHAT}")
    assert [each["status"] for each in (await get(proxy, "requests?outcome=failed")).json["requests"]] == [429]
    assert (tmp_path / "recordings.db").stat().st_mode & 0o77 == 0


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ("{keep: 7}", 'such as "7d"'),
        ("{max_size: 1 GB}", "needs a path, or keep"),
        ("{keep: 7d, path: a.jsonl}", "path is for a file"),
        ("{keep: 7d, rotate: true}", "rotate is for a file"),
    ],
)
def test_a_setting_that_would_be_ignored_is_refused(record, cause):
    with pytest.raises(ConfigError, match=cause):
        parse_config(f"teams: {{a: {{record: {record}}}}}".encode(), "c")


def delta(**fields):
    return {"choices": [{"index": 0, "delta": fields}]}


CALL = {"id": "c", "type": "function", "function": {"name": "find", "arguments": '{"n":1}'}}
ITEM = {"type": "function_call", "call_id": "c", "name": "find", "arguments": '{"n":1}'}
OUTPUT = [{"type": "message", "content": [{"type": "output_text", "text": "찾을게요."}]}, ITEM]
USE = {"type": "tool_use", "id": "c", "name": "find"}


@pytest.mark.parametrize(
    ("api_format", "answer"),
    [
        (CHAT_API, {"choices": [{"index": 0, "message": {"content": "찾을게요.", "tool_calls": [CALL]}}]}),
        (
            CHAT_API,
            [
                delta(content="찾을"),
                delta(content="게요."),
                delta(tool_calls=[{"index": 0, "id": "c", "function": {"name": "find", "arguments": '{"n"'}}]),
                delta(tool_calls=[{"index": 0, "function": {"arguments": ":1}"}}]),
            ],
        ),
        (RESPONSES, {"output": OUTPUT}),
        (
            RESPONSES,
            [
                {"type": "response.output_text.delta", "output_index": 0, "delta": "찾을게요."},
                *({"type": "response.output_item.done", "item": item} for item in OUTPUT),
                {"type": "response.completed", "response": {"output": OUTPUT}},
            ],
        ),
        (MESSAGES, {"content": [{"type": "text", "text": "찾을게요."}, USE | {"input": {"n": 1}}]}),
        (
            MESSAGES,
            [
                {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": "Hm."}},
                {"type": "content_block_delta", "index": 1, "delta": {"type": "text_delta", "text": "찾을게요."}},
                {"type": "content_block_start", "index": 2, "content_block": USE | {"input": {}}},
                {"type": "content_block_delta", "index": 2, "delta": {"partial_json": '{"n":1}'}},
            ],
        ),
    ],
)
def test_an_answers_text_and_calls_are_read_from_any_chunks(api_format, answer):
    is_events = isinstance(answer, list)
    lines = (
        [f"data: {json.dumps(each, ensure_ascii=False)}\n\n" for each in answer] if is_events else [json.dumps(answer)]
    )
    reader = TextReader(api_format.answers, is_events=is_events)
    for byte in "".join(lines).encode():
        reader.feed(bytes([byte]))
    assert reader.said() == [Said("", "찾을게요."), Said("find", '{"n":1}')]


@pytest.mark.parametrize(
    ("record", "words"),
    [("7d", "Write record: {keep: 7d}"), ("true", "Write record: {keep: 7d}"), ("{keep: 1w}", 'a value such as "7d"')],
)
def test_a_slip_in_record_is_refused_and_does_not_name_a_file(record, words):
    with pytest.raises(ConfigError) as error:
        parse_config(f"teams: {{a: {{record: {record}}}}}".encode(), "c")
    assert words in str(error.value)
