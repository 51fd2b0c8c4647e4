"""Each client is pointed at the proxy, and the proxy at where that client would have gone."""

import json
import sys
from pathlib import Path

import pytest

from trimline.cli import clients
from trimline.cli.clients import Launch
from trimline.cli.terminal import Failure

OWN, OTHER = "https://own.example/v1", "https://other.example/v1"


@pytest.fixture
def launched(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path))

    def launched(*command, files=(), upstream=None, **env):
        for name, content in dict(files).items():
            (path := Path(name).expanduser()).parent.mkdir(exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8-sig")
        launch = Launch(list(command), env, 1234, tmp_path, upstream)
        clients.route(launch)
        return launch

    return launched


def leads_to(launch, address):
    return launch.routes[address.removeprefix("http://127.0.0.1:1234/t/").partition("/")[0]]


def test_each_variable_keeps_its_own_upstream(launched):
    urls = {"OPENAI_BASE_URL": OWN, "OPENAI_API_BASE": OTHER, "ANTHROPIC_API_URL": "https://third.example"}
    launch = launched("python", ANTHROPIC_API_BASE="https://own.example/v1/messages", **urls)
    urls |= {"ANTHROPIC_API_BASE": "https://own.example", "ANTHROPIC_BASE_URL": "https://api.anthropic.com"}
    assert {name: leads_to(launch, launch.env[name]) for name in urls} == urls


@pytest.mark.parametrize(
    ("options", "is_set"),
    [
        ({"OPENAI_API_BASE": OWN}, False),
        ({"files": {".env": f"OPENAI_BASE_URL={OWN}"}}, False),
        ({"files": {".env": f"A=1\r\nexport OPENAI_API_BASE = '{OWN}'"}}, False),
        ({"files": {"../.env.local": f"OPENAI_BASE_URL={OWN}"}}, False),
        ({"files": {".env.example": f"OPENAI_BASE_URL={OWN}"}}, True),
        ({"files": {".env": f"# OPENAI_BASE_URL={OWN}"}}, True),
        ({"OPENAI_API_BASE": OWN, "upstream": OTHER}, True),
    ],
)
def test_no_variable_is_set_that_would_take_a_client_from_its_gateway(launched, options, is_set):
    launch = launched("python", **options)
    assert ("OPENAI_BASE_URL" in launch.env, not launch.unrouted) == (is_set, is_set)


PROVIDER = f'model_provider = "own"\n[model_providers.own]\nbase_url = "{OWN}"'


@pytest.mark.parametrize(
    ("arguments", "files", "key", "url"),
    [
        ([], {}, "openai_base_url", "https://api.openai.com/v1"),
        ([], {"~/.codex/auth.json": {"tokens": {"a": 1}}}, "openai_base_url", "https://chatgpt.com/backend-api/codex"),
        ([], {"~/.codex/config.toml": f'openai_base_url = "{OWN}"'}, "openai_base_url", OWN),
        ([], {"~/.codex/config.toml": PROVIDER}, "model_providers.own.base_url", OWN),
        (["--profile=work"], {"~/.codex/work.config.toml": PROVIDER}, "model_providers.own.base_url", OWN),
        (["-c", f"openai_base_url={OWN}"], {}, "openai_base_url", OWN),
    ],
)
def test_codex_goes_by_its_settings_and_not_by_the_variable(launched, arguments, files, key, url):
    launch = launched("npx", "-y", "@openai/codex@1", "exec", *arguments, "Hi", files=files, OPENAI_BASE_URL=OTHER)
    name, _, address = launch.options(3, "-c")[-1][1].partition("=")
    assert (name, leads_to(launch, address.strip('"')), launch.command[-1]) == (key, url, "Hi")


def test_codex_is_left_alone_where_its_url_cannot_be_told(launched):
    launch = launched("codex", files={"~/.codex/config.toml": 'cli_auth_credentials_store = "keyring"'})
    assert launch.command == ["codex"] and "Set openai_base_url" in launch.unrouted[0]


def test_another_command_keeps_its_arguments(launched):
    assert launched("cat", "codex").command == ["cat", "codex"]


def settings(url, **others):
    return {"env": {"ANTHROPIC_BASE_URL": url}, **others}


USER, PROJECT = {"~/.claude/settings.json": settings(OWN)}, {".claude/settings.json": settings(OTHER)}


@pytest.mark.parametrize(
    ("arguments", "files", "url"),
    [
        ([], USER, OWN),
        ([], {"~/.claude.json": settings(OWN)}, OWN),
        (["-p"], USER | PROJECT, OTHER),
        (["-p", "--setting-sources", "user"], USER | PROJECT, OWN),
        (["--settings", json.dumps(settings(OTHER, model="m"))], USER, OTHER),
        (["--settings", "mine.json"], USER | {"mine.json": {"model": "m"}}, OWN),
    ],
)
def test_claude_code_goes_by_the_strongest_of_its_settings(launched, arguments, files, url):
    launch = launched("/opt/bin/claude", *arguments, files=files)
    ((_, path),) = launch.options(1, "--settings")
    given = json.loads(Path(path).read_text())
    assert leads_to(launch, given["env"]["ANTHROPIC_BASE_URL"]) == url
    assert ("model" in given) == ("--settings" in arguments)


def test_a_folders_url_is_followed_only_once_claude_code_trusts_it(launched):
    assert OTHER not in launched("claude", files=PROJECT).routes.values()
    trust = {"projects": {str(Path.cwd()): {"hasTrustDialogAccepted": True}}}
    assert OTHER in launched("claude", files={"~/.claude.json": trust}).routes.values()


def login(plan, path="~/.claude.json"):
    return {path: {"oauthAccount": {"organizationType": f"claude_{plan}"}}}


RULES = {"permissions": {"deny": ["WebFetch"]}}
CACHED = {"~/.claude/remote-settings.json": RULES}


@pytest.mark.parametrize(
    ("files", "env"),
    [
        (CACHED, {}),
        (login("team"), {}),
        (login("enterprise"), {}),
        ({"work/remote-settings.json": RULES}, {"CLAUDE_CONFIG_DIR": "work"}),
        (login("team", "work/.claude.json"), {"CLAUDE_CONFIG_DIR": "work"}),
        (CACHED | login("max"), {"ANTHROPIC_API_KEY": "of-the-organization"}),
        (CACHED, {"ANTHROPIC_BASE_URL": "https://api.anthropic.com/"}),
        (CACHED, {"CLAUDE_CODE_USE_BEDROCK": "0"}),
        (CACHED | PROJECT, {}),
        (CACHED | {"~/.claude/settings.json": settings("https://api.anthropic.com")}, {"ANTHROPIC_BASE_URL": OWN}),
    ],
)
def test_claude_code_is_refused_where_it_would_skip_server_managed_settings(launched, files, env):
    with pytest.raises(Failure, match="--skip-server-managed-settings"):
        launched("npx", "@anthropic-ai/claude-code", files=files, **env)


@pytest.mark.parametrize(
    ("arguments", "files", "env"),
    [
        ([], login("pro"), {"ANTHROPIC_API_KEY": "personal"}),
        ([], CACHED | login("max"), {}),
        ([], login("team") | {"~/.claude/remote-settings.json": {}}, {}),
        ([], CACHED | login("team"), {"CLAUDE_CONFIG_DIR": "personal"}),
        ([], CACHED, {"ANTHROPIC_BASE_URL": OWN}),
        ([], CACHED | USER, {}),
        ([], CACHED | {"~/.claude/settings.json": settings("http://[")}, {}),
        (["--settings", json.dumps(settings(OWN))], CACHED, {}),
        ([], CACHED, {"CLAUDE_CODE_USE_VERTEX": "1"}),
        ([], CACHED | {"~/.claude/settings.json": {"env": {"CLAUDE_CODE_USE_MANTLE": True}}}, {}),
    ],
)
def test_claude_code_is_routed_where_no_server_managed_settings_are_lost(launched, arguments, files, env):
    launch = launched("claude", *arguments, files=files, **env)
    assert leads_to(launch, launch.env["ANTHROPIC_BASE_URL"])


def test_a_script_cannot_hand_the_proxy_to_a_claude_code_with_server_managed_settings(launched, capsys):
    launch = launched("./wrapper.sh", files=CACHED)
    assert "ANTHROPIC_BASE_URL" not in launch.env and "OPENAI_BASE_URL" in launch.env
    assert "--skip-server-managed-settings" in capsys.readouterr().err
    assert "left alone" in launch.unrouted[0]


def test_a_script_is_refused_rather_than_sent_past_the_upstream_that_was_asked_for(launched):
    with pytest.raises(Failure, match="--skip-server-managed-settings"):
        launched("./wrapper.sh", files=CACHED, upstream=OWN)


def test_opencode_is_asked_for_its_providers(launched, tmp_path):
    resolved = {"provider": {"ours": {"options": {"baseURL": OWN, "apiKey": "secret"}}, "bare": {}}}
    (program := tmp_path / "opencode").write_text(f"#!{sys.executable}\nprint({json.dumps(resolved)!r})")
    program.chmod(0o700)
    launch = launched(str(program), "run", OPENCODE_CONFIG_CONTENT='{"model": "m"}')
    inline = json.loads(launch.env["OPENCODE_CONFIG_CONTENT"])
    assert inline["model"] == "m" and leads_to(launch, inline["provider"]["ours"]["options"]["baseURL"]) == OWN
    assert "secret" not in json.dumps(inline)
