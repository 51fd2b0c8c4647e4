import os
import tempfile

import pytest
from hypothesis import settings

pytest_plugins = ["tests.support.servers"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """An empty vocabulary folder: counts are the estimate on every machine, and nothing is downloaded."""
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ["TIKTOKEN_CACHE_DIR"] = folder.name
    config.proxies = {name: os.environ.pop(name) for name in list(os.environ) if name.lower().endswith("_proxy")}


@pytest.fixture(autouse=True)
def private_state(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
