import asyncio
import json
import stat

import pytest

from tests.support.messages import assistant, chatter, user
from tests.support.servers import eventually, with_policy
from trimline.cli.main import main
from trimline.formats import CHAT as CHAT_DIALECT
from trimline.formats.answers import Usage
from trimline.formats.usage import UsageReader

TEAM = with_policy("keep_last: 1") + "admin_key: admin\nteams: {pay: {keys: [pay-key]%s}}\n"


async def test_metrics_add_up_across_workers(serve):
    proxy = await serve(TEAM % "", "--workers", "2")
    folder = next(proxy.config.parent.glob("trimline-*"))
    replies = []
    while len(list(folder.glob("histogram_*"))) < 2:  # until both workers have served
        assert len(replies) < 5000
        close = {"Connection": "close"}
        replies += await asyncio.gather(
            *(proxy.chat([*chatter(5), user("Hi")], key="pay-key", headers=close) for _ in range(20))
        )
    await eventually(lambda: len(proxy.log()) == len(replies))
    before, after = (int(replies[0].headers[f"X-Trimline-Tokens-{side}"]) for side in ("Before", "After"))
    for name, labels, each in [
        ("requests_total", {"status": "200"}, 1),
        ("outcomes_total", {"outcome": "rewritten"}, 1),
        ("tokens_before_total", {}, before),
        ("tokens_after_total", {}, after),
        ("rewrite_seconds_count", {}, 1),
        ("upstream_tokens_total", {"kind": "cached"}, 64),
    ]:
        assert await proxy.metric(name, team="pay", policy="p", **labels) == each * len(replies)


async def test_requests_that_skip_the_engine_are_all_counted(serve):
    proxy = await serve("", "--preset", "chat")
    replies = await asyncio.gather(*(proxy.chat([user("Hi " * n)]) for n in range(1, 41)))
    tokens = [int(reply.headers["X-Trimline-Tokens-Before"]) for reply in replies]
    assert tokens == sorted(tokens) and tokens[-1] > 40

    await eventually(lambda: len(proxy.log()) == 40)
    assert await proxy.metric("outcomes_total", outcome="unchanged") == 40
    assert await proxy.metric("tokens_before_total") == sum(tokens)
    total = (await proxy.request("GET", "/trimline/savings")).json["total"]
    assert total["requests"] == 40


async def test_the_log_has_one_line_a_request_and_neither_it_nor_a_label_quotes_the_caller(serve):
    proxy = await serve(TEAM % "")
    reply = await proxy.chat(
        {"model": 'm"\n\ud83d', "messages": [user("SECRET")]}, "/v1/chat/completions?key=SECRET", "pay-key"
    )
    await proxy.chat(b'{"SECRET', key="SECRET")
    await proxy.chat(headers={"X-Trimline-Team": "SECRET"})
    await eventually(lambda: len(proxy.log()) == 3)
    first = proxy.log()[0]
    assert (first["id"], first["team"], first["model"]) == (reply.headers["X-Trimline-Request-Id"], "pay", 'm"\n?')
    assert [line["status"] for line in proxy.log()] == [200, 400, 404]
    metrics = await proxy.request("GET", "/metrics", headers={"api-key": "admin"})
    for text in (proxy.stdout.read_text(), proxy.stderr.read_text(), metrics.body.decode()):
        assert text and "SECRET" not in text and "pay-key" not in text


async def test_a_recording_is_private_bounded_and_replays_each_request_once(serve, tmp_path, capsys):
    path = tmp_path / "kept" / "pay.jsonl"
    proxy = await serve(TEAM % f", record: {{path: '{path}', max_size: 3 kB}}")
    history = [
        user("Order A-1042 is late."),
        assistant("I see."),
        user("Well?"),
        assistant("A-1042 ships."),
        user("Ok"),
    ]
    for end in (1, 3, 5):
        body = {"model": "gpt-4o", "api_key": "SECRET", "messages": history[:end]}
        await proxy.chat(json.dumps(body, indent=2).encode(), key="pay-key")
    await proxy.chat([user("of no team")])
    await proxy.chat([user("too long " * 500)], key="pay-key")
    await eventually(lambda: proxy.log("recording_stopped"))
    assert [json.loads(line)["messages"] for line in path.read_text().splitlines()] == [history[:n] for n in (1, 3, 5)]
    assert "SECRET" not in path.read_text() and stat.S_IMODE(path.stat().st_mode) == 0o600
    assert main(["replay", str(path), "--window", "1", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["requests"], result["values_used"], result["policies"][1]["lost"]) == (3, 1, 1)


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_usage_is_found_wherever_the_chunks_divide(size):
    decoy = json.dumps({"content": '"usage": {"prompt_tokens": 9}'})
    stream = (
        'data: {"usage": {"prompt_tokens": 50, "completion_tokens": 1}}\n\ndata: {"usage": null}\n\n'
        'data: {"usage" : {"prompt_tokens": 50, "prompt_cache_hit_tokens": 32, "completion_tokens": 4}}\n\n'
        f"data: {decoy}\n\ndata: [DONE]\n\n"
    ).encode()
    reader = UsageReader(CHAT_DIALECT.answers, is_events=True)
    for start in range(0, len(stream), size):
        reader.feed(stream[start : start + size])
    assert reader.usage() == Usage(prompt=50, cached=32, completion=4, omits="writes")


def test_nonsense_in_usage_counts_as_nothing():
    reader = UsageReader(CHAT_DIALECT.answers, is_events=True)
    reader.feed(b'{"usage": {"prompt_tokens": -5, "completion_tokens": "3", "prompt_tokens_details": null}}')
    assert reader.usage() == Usage(0, 0, 0, omits="cache")


async def test_a_request_too_large_for_a_rotating_recording_is_only_skipped(serve, tmp_path):
    path = tmp_path / "r.jsonl"
    proxy = await serve(f"teams: {{a: {{record: {{path: {path}, max_size: 4 kB, rotate: true}}}}}}")
    for words in ("long " * 900, "short"):
        await proxy.chat([{"role": "user", "content": words}], headers={"X-Trimline-Team": "a"})
    await eventually(lambda: path.exists() and "short" in path.read_text() and proxy.log("recording_skipped"))
    assert not proxy.log("recording_stopped")
