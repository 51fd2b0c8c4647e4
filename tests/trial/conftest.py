import asyncio
import json

import pytest

from tests.support.model import Model
from trimline.cli.main import main

POLICIES = """
policies:
  drops: {keep_last: 1}
  keeps: {keep_last: 1, summarize_beyond: 2, summary: {max_tokens: 200, carry: ['L-\\d+']}}
"""


@pytest.fixture
def trial(upstream, tmp_path, capsys, monkeypatch):
    """Runs the command, and gives its JSON with its status and what it wrote to standard error."""
    upstream.handler = Model()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "of-openai")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "of-anthropic")

    async def trial(records, policy="drops", *flags, config="", usd=5, as_json=True, url=upstream.url):
        (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
        (tmp_path / "c.yaml").write_text(POLICIES + config)
        arguments = ["trial", "in.jsonl", "--config", "c.yaml", "--policy", policy, "--max-usd", str(usd), *flags]
        arguments += ["--json"] * as_json + ["--upstream", url] * bool(url)
        status = await asyncio.to_thread(main, arguments)
        out, err = capsys.readouterr()
        return (json.loads(out) if out and as_json else {"out": out}) | {"status": status, "err": err}

    return trial
