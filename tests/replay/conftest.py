import json

import pytest

from trimline.cli.main import main


@pytest.fixture
def run(tmp_path, capsys):
    def run(records, *arguments, config=None):
        (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
        (tmp_path / "c.yaml").write_text(config or "")
        configured = ["--config", str(tmp_path / "c.yaml")] if config else []
        assert main(["replay", str(tmp_path / "in.jsonl"), *configured, *arguments]) == 0
        return capsys.readouterr().out

    return run


@pytest.fixture
def advice(run):
    return lambda records, *more, **config: json.loads(run(records, "--json", *more, **config))["recommendations"][0]
