"""Runs the examples in the README and the manual, and checks that the manual names everything."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.servers import eventually, need
from trimline.cli.main import build_parser, main
from trimline.config.describe import json_schema
from trimline.config.load import load_config, parse_config
from trimline.telemetry.metrics import Metrics

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())
README = PAGES[ROOT / "README.md"]


def blocks(language, text=MANUAL):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def first_words(text):
    return text.strip()[:50]


@pytest.fixture(autouse=True)
def in_a_clone(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "config", tmp_path / "config")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("text", blocks("yaml"), ids=first_words)
def test_each_yaml_example_loads_and_sets_something(text, monkeypatch):
    for name in re.findall(r"\$\{(\w+)", text):
        monkeypatch.setenv(name, name.lower())
    assert parse_config(text.encode(), "example") != load_config(None)


@pytest.mark.parametrize("line", "".join(blocks("sh")).splitlines())
def test_each_command_succeeds(line):
    program, *arguments = shlex.split(line)
    assert program == "trimline"
    if arguments[0] == "serve":  # it would listen on every address
        arguments = ["check", build_parser().parse_args(arguments).config]
    assert main(arguments) == 0


async def test_the_readmes_example_runs_in_the_environment_that_its_first_command_builds(tmp_path, pytestconfig):
    shutil.copytree(ROOT / "proxy", tmp_path / "proxy", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    first_command, errors = re.search("^python3 .*", README, re.MULTILINE)[0], tmp_path / "errors"
    with errors.open("w") as file:
        shell = subprocess.Popen(
            f"{first_command} --port 0",
            shell=True,
            stdout=subprocess.DEVNULL,
            stderr=file,
            env=os.environ | pytestconfig.proxies | {"PIP_NO_COMPILE": "0"},  # pip's odd way to say: skip compiling
            start_new_session=True,
        )
    try:
        await eventually(lambda: shell.poll() is not None or "/v1 " in errors.read_text(), 280)
        assert shell.poll() is None, errors.read_text()
        url = re.search(r"(http://[\d.]+:\d+)/v1 ", errors.read_text())[1]
        curl = re.search("^curl .*", README, re.MULTILINE)[0].replace("http://127.0.0.1:8080", url)
        need("curl")
        done = subprocess.run(curl, shell=True, capture_output=True, encoding="utf-8")
        assert [done.stdout] == blocks("text", README), done.stderr
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
        shell.wait()


def test_the_readmes_first_policy_is_the_file_that_it_serves():
    assert blocks("yaml", README)[0] == Path("config/four-policies.yaml").read_text("utf-8")


@pytest.mark.parametrize("code", blocks("python"), ids=first_words)
def test_each_python_example_runs(code):
    names = {}
    exec(code, names)
    assert "assert " in code or callable(names["app"])


def test_every_key_and_metric_is_in_the_manual():
    def keys(schema):
        for name, inner in schema.items() if isinstance(schema, dict) else enumerate(schema):
            if isinstance(inner, dict | list):
                yield from inner if name == "properties" else ()
                yield from keys(inner)

    metrics = re.findall(r"# TYPE (\w+)", Metrics().render().decode())
    names = {*keys(json_schema()), *(name for name in metrics if not name.endswith("_created"))}
    assert len(names) > 50 and {name for name in names if f"`{name}`" not in MANUAL} == set()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        text = (page.parent / path if path else page).read_text("utf-8", "replace")
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in text.lower()
