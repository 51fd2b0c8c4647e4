import asyncio
import json
import socket
import subprocess
import sys

import pytest
import yaml

from tests.support.messages import assistant, chatter, rewrite, system, user
from trimline.cli.main import main
from trimline.cli.terminal import one_line, width

HISTORY = [system(), user("예산은 30만원 이하 \x1b[2J"), assistant("네."), *chatter(60), user("호텔은요?")]


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "request.json").write_text(json.dumps({"model": "gpt-4o", "messages": HISTORY}, indent=2))

    def run(*arguments, config=""):
        (tmp_path / "c.yaml").write_text(config)
        status = main(arguments)
        return status, "".join(capsys.readouterr())

    return run


def test_check_lists_every_error_at_once(run):
    status, output = run("check", "c.yaml", config="stor: x\npolicies:\n  p: {mode: loud}\nteams: {a: {policy: q}}")
    assert status == 1 and [line[:9] for line in output.splitlines()] == ["c.yaml:1:", "c.yaml:3:", "c.yaml:4:"]


def test_check_shows_each_teams_resolved_policy_and_warnings_and_no_key(run):
    config = "upstream: https://up.test?key=SECRET\npolicies: {p: {extends: rag, keep_last: 9}}\n"
    config += "teams: {a: {policy: p, keys: [SECRET]}}"
    status, output = run("check", "c.yaml", config=config)
    assert status == 0 and "keep_documents" in output.partition("team a:")[2]
    assert "defeats prompt caching" in output and "SECRET" not in output


def test_serve_stops_on_a_wrong_file_or_a_taken_port(run):
    assert run("serve", "--config", "c.yaml", config="\nupstraem: echo") == (
        2,
        'c.yaml:2: unknown key "upstraem". Did you mean "upstream"?\n',
    )
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, output = run("serve", "--port", str(taken.getsockname()[1]))
    assert status == 2 and "cannot listen" in output


def test_explain_shows_each_messages_fate_and_keeps_control_characters_out_of_the_terminal(run):
    status, output = run("explain", "request.json", "--preset", "tight")
    lines = output.splitlines()
    assert status == 0 and lines[1].split()[:3] == ["0", "system", "stays"]
    assert all(word in lines[2] for word in ("goes", "summarize_beyond", "예산은 30만원 이하"))
    assert "The summary above carries" in output and "\x1b" not in output


def test_explain_json_is_what_the_proxy_would_forward_and_needs_no_secret(run):
    config = "teams: {a: {policy: tight, keys: ['${TRIMLINE_UNSET}']}}"
    _, output = run("explain", "request.json", "--config", "c.yaml", "--team", "a", "--json", config=config)
    result = json.loads(output)
    assert result["forwarded"] == rewrite(HISTORY, "tight")
    assert any("30만원" in fact for fact in result["carried"])
    assert (
        sum(m["tokens_before"] - m["tokens_after"] for m in result["messages"])
        == result["tokens_before"] - result["tokens_after"]
    )


def test_explain_reads_standard_input():
    command = [sys.executable, "-m", "trimline", "explain", "--preset", "tight", "--json"]
    done = subprocess.run(command, input=json.dumps(HISTORY).encode("utf-16"), capture_output=True, check=True)
    assert json.loads(done.stdout)["outcome"] == "rewritten"


@pytest.mark.parametrize(
    ("arguments", "text", "cause"),
    [
        (["explain", "missing.json"], "", "cannot read the file"),
        (["explain", "c.yaml"], "", "is empty"),
        (["explain", "c.yaml"], '{\n"messages": [\n{"role" "user"}]}', "line 3"),
        (["explain", "c.yaml"], '[{"role": "USER"}]', 'messages[0] has the role "USER"'),
        (["explain", "request.json", "--team", "x"], "", 'unknown team "x"'),
        (["replay", "c.yaml"], "no json", "No conversation could be read"),
        (["replay", "request.json", "--html", "request.json"], "", "would overwrite"),
        (["replay"], "", "--examples"),
    ],
)
def test_unusable_input_is_named(run, arguments, text, cause):
    status, output = run(*arguments, config=text)
    assert status == 2 and cause in output


@pytest.mark.parametrize(
    ("error", "expected"), [(ZeroDivisionError, 70), (asyncio.CancelledError, 70), (KeyboardInterrupt, 130)]
)
def test_a_crash_or_an_interrupt_is_not_taken_for_harm(run, monkeypatch, error, expected):
    def fail(options):
        raise error

    monkeypatch.setattr("trimline.cli.trial.run", fail)
    status, output = run("trial", "request.json", "--max-usd", "0")
    assert status == expected
    assert ("Traceback" in output and error.__name__ in output) == (expected == 70)


def test_korean_is_clipped_by_its_width():
    assert width(one_line("한글" * 50, 21)) == 21


def test_check_shows_described_summarizing_and_asked_models(run):
    config = "models: {'house-*': {window: 16k, input: 0.2, cache: prefix}}\n"
    config += "policies: {p: {extends: chat, summary: {model: gpt-4o-mini, max_tokens: 500}}}"
    status, output = run("check", "c.yaml", "--model", "house-1", "--model", "other", config=config)
    shown = yaml.safe_load(output.rpartition("The file is")[0])
    house = shown["model house-1"]
    assert status == 0 and house == shown["model house-*"]
    assert (house["window"], house["cache"], house["dollars per million tokens"]["input"]) == (16000, "prefix", 0.2)
    assert [shown[f"model {name}"]["source"] for name in ("gpt-4o-mini", "other")] == ["genai-prices", "default"]


def test_check_shows_a_model_without_a_file(run):
    status, output = run("check", "--model", "claude-sonnet-4-5")
    assert status == 0 and "cache: marks" in output and "cache_control" in output
