import asyncio
import json
import os
import signal
import sys

import pytest

CLIENT = """
import sys, openai
history = [{"role": role, "content": f"About sight {n}."} for n in range(200) for role in ("assistant", "user")]
openai.OpenAI(api_key="k").chat.completions.create(model="gpt-4o", messages=history[1:])
import json, os, urllib.request
body = json.dumps({"model": "claude-opus-5-5", "messages": history[1:2]}).encode()
urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", body)
print("done")
sys.exit(3)
"""
LOOPBACK = {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}


def start(*arguments, pass_fds=(), **env):
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    command = [sys.executable, "-m", "trimline", "run", *arguments]
    return asyncio.create_subprocess_exec(*command, env=os.environ | LOOPBACK | env, pass_fds=pass_fds, **pipes)


async def test_each_api_goes_where_it_pointed_and_the_saving_and_status_come_back(upstream):
    urls = {"OPENAI_BASE_URL": f"{upstream.url}/one", "ANTHROPIC_BASE_URL": upstream.url.replace("/v1", "/two")}
    process = await start("--preset", "tight", "--", sys.executable, "-c", CLIENT, **urls)
    out, err = await process.communicate()
    assert (process.returncode, out) == (3, b"done\n") and err.startswith(b"Trimline: 2 requests") and b"saved $" in err
    assert [seen.target for seen in upstream.seen] == ["/v1/one/chat/completions", "/two/v1/messages"]
    assert len(upstream.seen[0].json["messages"]) < 200


POST = """
import os, sys, urllib.request
body = b'{"model": "claude-opus-5-5", "messages": [{"role": "user", "content": "Hi"}]}'
for path in sys.argv[1:]:
    urllib.request.urlopen(os.environ["ANTHROPIC_BASE_URL"] + path, body)
"""


@pytest.mark.parametrize(
    ("base", "paths", "reached", "words"),
    [
        ("", ["/messages"], ["/v1/messages"], "The policy default found nothing to trim that would save money"),
        ("/own", ["/messages"], ["/own/messages"], "1 request went through"),
        ("", ["/model/m/converse"], ["/model/m/converse"], "went to /model/m/converse, which is relayed unread"),
        ("", [], [], "no request came through. If the command called a model"),
    ],
)
async def test_the_last_line_says_why_nothing_was_trimmed(upstream, base, paths, reached, words):
    url = upstream.url.replace("/v1", base)
    process = await start("--", sys.executable, "-c", POST, *paths, ANTHROPIC_BASE_URL=url)
    assert words in (await process.communicate())[1].decode()
    assert [seen.target for seen in upstream.seen] == reached


async def test_its_requests_can_be_recorded_for_no_team(upstream, tmp_path):
    arguments = ("--record", tmp_path / "r.jsonl", "--", sys.executable, "-c", POST, "/v1/messages")
    await (await start(*arguments, ANTHROPIC_BASE_URL=upstream.url)).communicate()
    line = json.loads((tmp_path / "r.jsonl").read_text())
    assert (line["api"], line["team"], line["messages"][0]["content"]) == ("messages", None, "Hi")


async def test_the_command_keeps_the_descriptors_that_it_inherits(tmp_path):
    with (tmp_path / "out").open("w") as file:
        script = f"import os; os.write({file.fileno()}, b'written')"
        await (await start("--", sys.executable, "-c", script, pass_fds=[file.fileno()])).communicate()
    assert (tmp_path / "out").read_text() == "written"


async def test_a_signal_reaches_the_command():
    process = await start("--", sys.executable, "-c", "import time; print(flush=True); time.sleep(60)")
    await process.stdout.readline()
    process.send_signal(signal.SIGTERM)
    await process.communicate()
    assert process.returncode == 128 + signal.SIGTERM


async def test_a_missing_command_is_named():
    process = await start("--", "no-such-program")
    assert b"no-such-program: cannot run it" in (await process.communicate())[1] and process.returncode == 127


async def test_claude_code_skips_server_managed_settings_only_with_the_flag(tmp_path):
    (tmp_path / "remote-settings.json").write_text('{"permissions": {"deny": ["WebFetch"]}}')
    claude = tmp_path / "claude"
    claude.write_text('#!/bin/sh\necho "$ANTHROPIC_BASE_URL"')
    claude.chmod(0o700)
    env = {"CLAUDE_CONFIG_DIR": str(tmp_path), "ANTHROPIC_BASE_URL": ""}

    refused = await start("--", claude, **env)
    out, err = await refused.communicate()
    assert (refused.returncode, out) == (2, b"")
    assert b"remote-settings.json" in err and b"--skip-server-managed-settings" in err

    allowed = await start("--skip-server-managed-settings", "--", claude, **env)
    out, _ = await allowed.communicate()
    assert allowed.returncode == 0 and out.startswith(b"http://127.0.0.1:")
