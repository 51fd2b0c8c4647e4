"""Starts a real LiteLLM proxy, which fetches nothing."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys

import httpx

from tests.support.servers import eventually, free_port

# LiteLLM's own keys need Postgres. This gives the hook the same record of a key.
AUTH = """
from litellm.proxy._types import UserAPIKeyAuth
async def auth(request, api_key):
    return UserAPIKeyAuth(api_key=api_key, team_alias=api_key.rpartition("sk-")[2])
"""
OFFLINE = ["MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "AUTOROUTER_PRESETS", "POLICY_TEMPLATES"]


@contextlib.asynccontextmanager
async def litellm(folder, routes, hook_config):
    """Gives a client for it. `routes` has the `litellm_params` of each model, and `hook_config` is Trimline's file."""
    settings = {
        "model_list": [
            {"model_name": name, "litellm_params": params | {"api_key": "unused"}} for name, params in routes.items()
        ],
        "litellm_settings": {"callbacks": "trimline.integrations.litellm.hook", "telemetry": False},
        "general_settings": {"custom_auth": "keys.auth", "master_key": "sk-" + os.urandom(16).hex()},
    }
    (folder / "litellm.yaml").write_text(json.dumps(settings))
    (folder / "keys.py").write_text(AUTH)
    (folder / "trimline.yaml").write_text(hook_config)
    env = os.environ | {f"LITELLM_LOCAL_{name}": "True" for name in OFFLINE} | {"TRIMLINE_CONFIG": "trimline.yaml"}
    del env["TIKTOKEN_CACHE_DIR"]  # LiteLLM brings its own
    program, port = os.path.join(os.path.dirname(sys.executable), "litellm"), free_port()
    command = [program, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", str(port)]

    async def listens():
        assert gateway.poll() is None
        await asyncio.sleep(0.3)
        try:
            return (await client.get("/health/liveliness")).is_success
        except httpx.TransportError:
            return False

    async with httpx.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60) as client:
        with subprocess.Popen(command, env=env, cwd=folder, stdout=subprocess.DEVNULL) as gateway:
            try:
                await eventually(listens, 180)
                yield client
            finally:
                gateway.kill()
