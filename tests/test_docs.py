"""Runs the examples in the README and the manual, and checks that the manual names everything."""

import asyncio
import re
import shlex
import shutil
from pathlib import Path

import pytest

from trimline.cli.main import build_parser, main
from trimline.policy.describe import json_schema
from trimline.policy.load import load_config, parse_config
from trimline.server.watch.metrics import Metrics

ROOT = Path(__file__).parents[1]
PAGES = {page: page.read_text("utf-8") for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
MANUAL = "\n".join(PAGES.values())


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)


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


@pytest.mark.parametrize("code", blocks("python"), ids=first_words)
async def test_each_python_example_runs(code, serve):
    if "127.0.0.1:8080" in code:
        code = code.replace("http://127.0.0.1:8080", (await serve("upstream: echo", "--preset", "chat")).url)
    names = {}
    await asyncio.to_thread(exec, code, names)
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
