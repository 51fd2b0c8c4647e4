"""Claude Code, Codex and the Agents SDK, each through two turns of a tool loop in which the cut moves."""

import asyncio
import json
import random
from itertools import pairwise

import agents
import psutil
import pytest

from checks.agents_provider import DONE, Provider, marks, unmarked
from tests.support.servers import eventually, need

STEPS = 40  # a turn
TASKS = ("Read the ledger parts in order. Never edit them.", "Now read the remaining parts, and report in euros.")
PROJECT_RULE = "Amounts in this project are whole cents."
CODEX_CONFIG = """check_for_update_on_startup = false
model_provider = "trimline"
analytics.enabled = false
feedback.enabled = false
features = {{plugins = false, apps = false}}

[model_providers.trimline]
name = "Trimline"
base_url = "{url}/v1"
env_key = "CODEX_API_KEY"
"""


@pytest.fixture(autouse=True)
def only_loopback():
    up = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert up == ["lo"], "Run this under `unshare -n`, as docs/development.md shows."


@pytest.fixture
def project(tmp_path):
    folder, chance = tmp_path / "project", random.Random(0)
    folder.mkdir()
    (tmp_path / "home" / ".codex").mkdir(parents=True)
    for name in ("CLAUDE.md", "AGENTS.md"):
        (folder / name).write_text(PROJECT_RULE)
    for number in range(1, 2 * STEPS + 2):
        lines = [f"entry {line} of part {number} moved {chance.randrange(900)} cents to savings" for line in range(120)]
        (folder / f"part{number}.txt").write_text("\n".join(lines))
    return folder


@pytest.fixture
async def proxy(serve):
    return await serve("", "--preset", "agent")


async def run(project, program, *arguments, **env):
    env |= {"PATH": "/usr/bin:/bin", "HOME": str(project.parent / "home")}
    pipes = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE}
    process = await asyncio.create_subprocess_exec(need(program), *arguments, cwd=project, env=env, **pipes)
    try:
        output, _ = await asyncio.wait_for(process.communicate(), 180)
    finally:
        if process.returncode is None:
            process.kill()
    assert process.returncode == 0 and DONE in output.decode()


async def judge(provider, proxy, project, *lasting):
    """`lasting` are texts that every request must hold."""
    sent = provider.accepted
    (project.parent / "forwarded.jsonl").write_text("\n".join(json.dumps(each.body) for each in sent))
    assert provider.refused == [] and len(sent) == 2 * (STEPS + 1)
    moves = []
    for number, (before, after) in enumerate(pairwise(sent), 1):
        text = json.dumps(after.body)
        assert [each for each in (TASKS[number > STEPS], "Never edit them", *lasting) if each not in text] == []
        assert number == STEPS + 1 or f"entry 60 of part {number} " in text
        if unmarked(after.history[: len(before.history)]) == unmarked(before.history):
            assert after.reasoning[-1], f"request {number} lost the latest reasoning"
        else:
            moves.append(number)
            assert len(after.history) < len(before.history), f"request {number} changed the prefix and cut nothing"
    assert 2 <= len(moves) <= len(sent) // 5
    await eventually(lambda: sum("usage" in line for line in proxy.log()) == len(sent))
    log = [line for line in proxy.log() if "usage" in line]
    assert {line["outcome"] for line in log} <= {"unchanged", "rewritten"}
    times = sorted(line["rewrite_ms"] for line in log)
    share = sum(line["tokens_after"] for line in log) / sum(line["tokens_before"] for line in log)
    print(f"\nmoves at {moves}, {share:.0%} of tokens, rewrite_ms median {times[len(times) // 2]}, most {times[-1]}")


async def test_claude_code(upstream, proxy, project):
    provider = upstream.handler = Provider(lambda n: ("Read", {"file_path": str(project / f"part{n}.txt")}), STEPS)
    quiet = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_ERROR_REPORTING DISABLE_AUTOUPDATER"
    env = dict.fromkeys(quiet.split(), "1") | {"ANTHROPIC_BASE_URL": proxy.url, "ANTHROPIC_API_KEY": "sk-ant-dummy"}
    await run(project, "claude", "-p", TASKS[0], **env)
    await run(project, "claude", "--continue", "-p", TASKS[1], **env)
    await judge(provider, proxy, project, PROJECT_RULE)
    assert all(marks(each.history[-2:]) for each in provider.accepted)
    assert all(unmarked(each.history[1]) == unmarked(provider.accepted[0].history[1]) for each in provider.accepted)


async def test_codex(upstream, proxy, project):
    provider = upstream.handler = Provider(lambda n: ("exec_command", {"cmd": f"cat part{n}.txt"}), STEPS)
    (project.parent / "home/.codex/config.toml").write_text(CODEX_CONFIG.format(url=proxy.url))
    command = ["codex", "exec", "--skip-git-repo-check"]
    await run(project, *command, TASKS[0], CODEX_API_KEY="sk-dummy")
    await run(project, *command, "resume", "--last", TASKS[1], CODEX_API_KEY="sk-dummy")
    await judge(provider, proxy, project, PROJECT_RULE, "<environment_context>", '"additional_tools"')


async def test_agents_sdk(upstream, proxy, project):
    def read_file(path: str) -> str:
        """Reads a file."""
        return (project / path).read_text()

    provider = upstream.handler = Provider(lambda n: ("read_file", {"path": f"part{n}.txt"}), STEPS)
    agents.set_tracing_disabled(True)
    model = agents.OpenAIResponsesModel("gpt-5.6", proxy.openai())
    agent = agents.Agent("Reader", instructions=PROJECT_RULE, model=model, tools=[agents.function_tool(read_file)])
    history = []
    for task in TASKS:
        result = agents.Runner.run_streamed(agent, [*history, {"role": "user", "content": task}], max_turns=STEPS + 1)
        assert [event async for event in result.stream_events()] and result.final_output == DONE
        history = result.to_input_list()
    await judge(provider, proxy, project, PROJECT_RULE)
