"""`trimline run` with real clients: each is trimmed, and its calls go where they would have gone without it."""

import asyncio
import json
import os
import re
import sys

import pytest
from aiohttp import web

from checks.agents import STEPS, TASKS, only_loopback, project
from checks.agents_provider import DONE, Provider
from checks.gateway import OFFLINE
from tests.support.model import in_messages, in_responses
from tests.support.servers import completion, need

__all__ = ["only_loopback", "project"]

QUIET = """CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_ERROR_REPORTING DISABLE_AUTOUPDATER
OPENCODE_DISABLE_AUTOUPDATE OPENCODE_DISABLE_MODELS_FETCH OPENCODE_DISABLE_DEFAULT_PLUGINS""".split()
CODEX = "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures = {plugins = false, apps = false}\n"
CODEX_UNHOSTED = ["exec", "--skip-git-repo-check", "-c", 'web_search="disabled"']
NOWHERE = "http://127.0.0.1:9"


async def run(project, *arguments, **env):
    """The command's output, and Trimline's last line."""
    env |= dict.fromkeys(QUIET, "1") | {f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE}
    env |= {"PATH": os.environ["PATH"], "HOME": str(project.parent / "home"), "PWD": str(project)}
    env |= dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CODEX_API_KEY"), "sk-dummy")
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE, "stderr": asyncio.subprocess.PIPE}
    command = [sys.executable, "-m", "trimline", "run", *arguments]
    process = await asyncio.create_subprocess_exec(*command, cwd=project, env=env, **pipes)
    try:
        output, errors = await asyncio.wait_for(process.communicate(), 180)
    finally:
        if process.returncode is None:
            process.terminate()
    assert process.returncode == 0, errors.decode()[-2000:]
    return output.decode(), errors.decode().splitlines()[-1]


async def assert_trimmed(provider, project, *arguments, **env):
    output, line = await run(project, *arguments, **env)
    print(f"\n{line}")
    assert DONE in output and provider.refused == [] and len(provider.accepted) == provider.steps + 1
    counts = re.search(r"([\d,]+) of the original ([\d,]+) prompt", line).groups()
    sent, whole = (int(each.replace(",", "")) for each in counts)
    assert sent < whole or provider.steps < STEPS


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def root_of(upstream):
    return upstream.url.removesuffix("/v1")


@pytest.mark.parametrize("where", ["--upstream", "user", "project", "--settings"])
async def test_claude_code(upstream, project, where):
    steps, root = (2 * STEPS, "") if where == "--upstream" else (2, "/own")
    provider = upstream.handler = Provider(
        lambda n: ("Read", {"file_path": str(project / f"part{n}.txt")}), steps, root
    )
    settings = json.dumps({"env": {"ANTHROPIC_BASE_URL": root_of(upstream) + root}})
    ours, theirs = [], ["--settings", settings] if where == "--settings" else []
    if where == "--upstream":
        ours = ["--upstream", root_of(upstream)]
    elif where != "--settings":
        write((project if where == "project" else project.parent / "home") / ".claude/settings.json", settings)
    await assert_trimmed(
        provider, project, *ours, "--", need("claude"), *theirs, "-p", TASKS[0], ANTHROPIC_BASE_URL=NOWHERE
    )


@pytest.mark.parametrize(("file", "applies"), [("settings.json", True), ("remote-settings.json", False)])
async def test_claude_code_skips_server_managed_settings_behind_a_proxy(upstream, project, file, applies):
    """If this fails, Claude Code may have changed, and the flag may no longer be needed."""
    provider = upstream.handler = Provider(None, 0)
    write(project.parent / "home/.claude" / file, json.dumps({"permissions": {"deny": ["Read"]}}))
    ours = ["--skip-server-managed-settings", "--upstream", root_of(upstream)]
    await run(project, *ours, "--", need("claude"), "-p", TASKS[0])
    tools = [tool["name"] for tool in provider.accepted[0].body["tools"]]
    assert ("Read" not in tools) == applies


async def test_claude_code_reads_the_copy_of_a_settings_file(upstream, project):
    provider = upstream.handler = Provider(None, 0)
    settings = {"env": {"ANTHROPIC_BASE_URL": root_of(upstream)}, "permissions": {"deny": ["Read"]}}
    write(project / "mine.json", json.dumps(settings))
    command = [need("claude"), "--settings", "mine.json", "-p", TASKS[0]]
    await assert_trimmed(provider, project, "--", *command, ANTHROPIC_BASE_URL=NOWHERE)
    assert "Read" not in [tool["name"] for tool in provider.accepted[0].body["tools"]]


@pytest.mark.parametrize("client", ["claude", "codex"])
async def test_a_recorded_session_is_tried_with_requests_that_the_provider_accepts(upstream, project, client):
    call, command, url, write_answer = {
        "claude": (
            lambda n: ("Read", {"file_path": str(project / f"part{n}.txt")}),
            ["-p"],
            root_of(upstream),
            in_messages,
        ),
        "codex": (lambda n: ("exec_command", {"cmd": f"cat part{n}.txt"}), CODEX_UNHOSTED, upstream.url, in_responses),
    }[client]
    provider = upstream.handler = Provider(call, 2 * STEPS)
    write(project.parent / "home/.codex/config.toml", CODEX)
    recording = ["--preset", "lossless", "--record", "sessions.jsonl", "--upstream", url]
    await run(project, *recording, "--", need(client), *command, TASKS[0])

    async def answer(request, body):
        provider.check(request.path, json.loads(body), request.headers)
        return web.json_response(write_answer("Done.") | {"usage": {"input_tokens": len(body) // 4}})

    upstream.handler = answer
    flags = ["sessions.jsonl", "--preset", "agent", "--upstream", url, "--max-usd", "99", "--json"]
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "trimline", "trial", *flags, cwd=project, stdout=asyncio.subprocess.PIPE
    )
    result = json.loads((await process.communicate())[0])
    assert result["pairs"] > 0 and result["errors"] == {}, result


@pytest.mark.parametrize("where", ["--upstream", "openai_base_url", "a provider", "a profile", "-c"])
async def test_codex(upstream, project, where):
    steps, root = (2 * STEPS, "") if where == "--upstream" else (2, "/own")
    provider = upstream.handler = Provider(lambda n: ("exec_command", {"cmd": f"cat part{n}.txt"}), steps, root)
    url, home = f"{root_of(upstream)}{root}/v1", project.parent / "home/.codex"
    own = (
        f'model_provider = "own"\nmodel_providers.own = {{name = "Own", base_url = "{url}", env_key = "CODEX_API_KEY"}}'
    )
    write(
        home / "config.toml",
        CODEX + {"openai_base_url": f'openai_base_url = "{url}"', "a provider": own}.get(where, ""),
    )
    write(home / "work.config.toml", own.replace('"own"', '"a.b"').replace(".own", '."a.b"'))
    ours = ["--upstream", url] if where == "--upstream" else []
    theirs = {"a profile": ["-p", "work"], "-c": ["-c", f"openai_base_url={url}", "-c", "hide_agent_reasoning=true"]}
    command = [need("codex"), "exec", "--skip-git-repo-check", *theirs.get(where, []), TASKS[0]]
    await assert_trimmed(provider, project, *ours, "--", *command, OPENAI_BASE_URL=NOWHERE)


@pytest.mark.parametrize(
    ("where", "model"),
    [
        ("--upstream", "anthropic/claude-opus-5-5"),
        ("--upstream", "openai/gpt-5"),
        ("baseURL", "anthropic/claude-opus-5-5"),
    ],
)
async def test_opencode(upstream, project, where, model):
    steps, root = (2 * STEPS, "") if where == "--upstream" else (2, "/own")
    provider = upstream.handler = Provider(lambda n: ("read", {"filePath": str(project / f"part{n}.txt")}), steps, root)
    ours = ["--upstream", root_of(upstream) if "claude" in model else upstream.url]
    if where == "baseURL":
        ours, options = [], json.dumps({"baseURL": f"{root_of(upstream)}/own/v1"})
        write(project / "opencode.jsonc", f'{{// ours\n"provider": {{"anthropic": {{"options": {options}}}}}}}')
    await assert_trimmed(provider, project, *ours, "--", need("opencode"), "run", "-m", model, TASKS[0])


SDKS = {
    "openai": "import openai; openai.OpenAI().chat.completions.create(model='gpt-4o', messages=HI)",
    "langchain-openai": "from langchain_openai import ChatOpenAI; ChatOpenAI(model='gpt-4o').invoke(HI)",
    "litellm-openai": "import litellm; litellm.completion('gpt-4o', HI)",
    "langchain-anthropic": "from langchain_anthropic import ChatAnthropic as C; C(model='claude-opus-5').invoke(HI)",
    "litellm-anthropic": "import litellm; litellm.completion('claude-sonnet-4-5', HI)",
}
PATHS = {
    "OPENAI_BASE_URL": "/usual/v1",
    "OPENAI_API_BASE": "/other/v1",
    "ANTHROPIC_BASE_URL": "/usual",
    "ANTHROPIC_API_BASE": "/other/v1/messages",
    "ANTHROPIC_API_URL": "/third",
}


@pytest.fixture
def answering(upstream):
    async def answer(request, body):
        reply = {"id": "m", "type": "message", "role": "assistant", "model": "m", "stop_reason": "end_turn"}
        reply |= {"content": [{"type": "text", "text": "ok"}], "usage": {"input_tokens": 1, "output_tokens": 1}}
        return web.json_response(reply if request.path.endswith("/messages") else completion())

    upstream.handler = answer
    return upstream


@pytest.mark.parametrize(
    ("sdk", "variables", "path"),
    [
        ("openai", PATHS, "/usual/v1/chat/completions"),
        ("langchain-openai", PATHS, "/other/v1/chat/completions"),
        ("litellm-openai", PATHS, "/usual/v1/chat/completions"),
        ("litellm-openai", ["OPENAI_API_BASE"], "/other/v1/chat/completions"),
        ("langchain-anthropic", PATHS, "/third/v1/messages"),
        ("litellm-anthropic", PATHS, "/other/v1/messages"),
    ],
)
async def test_python_sdks(answering, project, sdk, variables, path):
    env = {name: root_of(answering) + PATHS[name] for name in variables}
    script = f"HI = [{{'role': 'user', 'content': 'Hi'}}]; {SDKS[sdk]}"
    _, line = await run(project, "--", sys.executable, "-c", script, **env)
    assert [seen.target for seen in answering.seen] == [path] and line.startswith("Trimline: 1 request ")


async def test_vercels_sdk(answering, project):
    modules = os.environ["AGENTS_MODULES"]
    script = f"""const {{ generateText }} = require("{modules}/ai");
        const {{ anthropic }} = require("{modules}/@ai-sdk/anthropic");
        generateText({{ model: anthropic("claude-sonnet-4-5"), prompt: "Hi" }});"""
    _, line = await run(project, "--", need("node"), "-e", script, ANTHROPIC_BASE_URL=f"{root_of(answering)}/own/v1")
    assert [seen.target for seen in answering.seen] == ["/own/v1/messages"] and line.startswith("Trimline: 1 request ")
