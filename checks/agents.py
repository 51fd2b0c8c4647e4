"""Claude Code, Codex and the Agents SDK, each through two turns of a tool loop in which results are cleared.

The first two also outgrow a small context window, compact, and then go on without Trimline.
"""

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
LONG_STEPS = 110  # a turn of the session that outgrows its window
PARTS = 4 * LONG_STEPS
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
    for number in range(1, PARTS + 1):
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
            assert len(json.dumps(after.body)) < len(json.dumps(before.body)), f"request {number} moved for nothing"
    assert 2 <= len(moves) <= len(sent) // 5
    await eventually(lambda: sum("usage" in line for line in proxy.log()) == len(sent))
    log = [line for line in proxy.log() if "usage" in line]
    assert {line["outcome"] for line in log} <= {"unchanged", "rewritten"}
    times = sorted(line["rewrite_ms"] for line in log)
    share = sum(line["tokens_after"] for line in log) / sum(line["tokens_before"] for line in log)
    print(f"\nmoves at {moves}, {share:.0%} of tokens, rewrite_ms median {times[len(times) // 2]}, most {times[-1]}")


def reading_call(agent, project):
    """The call with which that agent reads a part."""

    def call(number):
        path = str(project / f"part{number}.txt")
        return ("Read", {"file_path": path}) if agent == "claude" else ("exec_command", {"cmd": f"cat {path}"})

    return call


async def claude(project, url, turn, window=None):
    quiet = "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC DISABLE_TELEMETRY DISABLE_ERROR_REPORTING DISABLE_AUTOUPDATER"
    env = dict.fromkeys(quiet.split(), "1") | {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "sk-ant-dummy"}
    model = ["--model", "claude-opus-4-5"] if window else []
    await run(project, "claude", *model, *["--continue"] * bool(turn), "-p", TASKS[bool(turn)], **env)


async def codex(project, url, turn, window=None):
    settings = f"model_context_window = {window}\n" if window else ""
    (project.parent / "home/.codex/config.toml").write_text(settings + CODEX_CONFIG.format(url=url))
    command = ["codex", "exec", "--skip-git-repo-check", *["resume", "--last"] * bool(turn)]
    await run(project, *command, TASKS[bool(turn)], CODEX_API_KEY="sk-dummy")


@pytest.mark.parametrize(("agent", "window", "ratio"), [(claude, 200_000, 1.15), (codex, 200_000, 1)])
async def test_a_long_session_compacts_and_goes_on_without_trimline(upstream, serve, project, agent, window, ratio):
    provider = upstream.handler = Provider(
        reading_call(agent.__name__, project), LONG_STEPS, window=window, ratio=ratio
    )
    proxy = await serve(f'models: {{"*": {{window: {window}}}}}' if agent is codex else "", "--preset", "agent")
    for turn in range(2):
        await agent(project, proxy.url, turn, window)
    trimmed = ["Excerpt of an old result" in json.dumps(each.body) for each in provider.accepted]
    assert provider.compactions and sum(trimmed) > len(trimmed) / 4
    assert not any("Excerpt of an old result" in json.dumps(body) for body in provider.compactions)

    compactions = len(provider.compactions)
    await agent(project, upstream.url.removesuffix("/v1"), 2, window)
    if agent is claude:  # In a window of this size, it is the provider's refusal that makes it compact.
        provider.refused = [each for each in provider.refused if not each.startswith("prompt is too long")]
    assert provider.refused == []
    print(f"\n{len(trimmed)} requests and {compactions} compactions through Trimline, {sum(trimmed)} trimmed")


async def test_claude_code(upstream, proxy, project):
    provider = upstream.handler = Provider(reading_call("claude", project), STEPS)
    for turn in range(2):
        await claude(project, proxy.url, turn)
    await judge(provider, proxy, project, PROJECT_RULE)
    assert all(marks(each.history[-2:]) for each in provider.accepted)
    assert all(unmarked(each.history[1]) == unmarked(provider.accepted[0].history[1]) for each in provider.accepted)


async def test_codex(upstream, proxy, project):
    provider = upstream.handler = Provider(reading_call("codex", project), STEPS)
    for turn in range(2):
        await codex(project, proxy.url, turn)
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
