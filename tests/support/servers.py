"""Real processes and sockets, all on loopback: Trimline, an upstream that can be scripted, and Redis."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from typing import NamedTuple

import aiohttp
import openai
import pytest
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from tests.support.forked import Forked

CHAT = "/v1/chat/completions"
HELLO = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}


async def eventually(check, seconds=20):
    deadline = time.monotonic() + seconds
    while True:
        value = check()
        if value := await value if asyncio.iscoroutine(value) else value:
            return value
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def completion(content="ok", finish_reason="stop", **message):
    choice = {
        "index": 0,
        "message": {"role": "assistant", "content": content, **message},
        "finish_reason": finish_reason,
    }
    usage = {"prompt_tokens": 70, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 64}}
    return {"id": "c", "object": "chat.completion", "created": 1, "model": "m", "choices": [choice], "usage": usage}


def event(finish_reason=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]}
    return f"data: {json.dumps(chunk)}\n\n".encode()


async def open_stream(request):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    return response


class SeenRequest(NamedTuple):
    method: str
    target: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Upstream:
    """Records each request, then lets `handler(request, body)` answer it."""

    def __init__(self):
        self.port, self.seen, self.active = 0, [], 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/v1"

    async def handler(self, request, body):
        return web.json_response(completion())

    async def start(self, **options):
        async def dispatch(request):
            self.active += 1
            try:
                body = await request.content.read()
                self.seen.append(SeenRequest(request.method, request.raw_path, request.headers, body))
                return await self.handler(request, body)
            finally:
                self.active -= 1

        self.server = web.Server(dispatch, handler_cancellation=True, auto_decompress=False, access_log=None)
        self._runner = web.ServerRunner(self.server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=1024, **options).start()
        self.port = self._runner.addresses[0][1]

    async def stop(self):
        await self._runner.cleanup()


class Reply(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def code(self):
        return self.status, self.json["error"]["code"]


class Trimline:
    def __init__(self, folder, config, arguments, env):
        folder.mkdir()
        self.config, self.stdout, self.stderr = folder / "config.yaml", folder / "stdout", folder / "stderr"
        self.config.write_text(config, "utf-8")
        command = ["serve", "--port", "0", "--config", str(self.config), *arguments]
        is_plain = not arguments and env.keys() == {"UPSTREAM"}  # other settings may be read on import
        env = os.environ | {"TMPDIR": str(folder)} | env
        with self.stdout.open("ab") as out, self.stderr.open("ab") as err:
            if is_plain:
                self.process = Forked(command, folder, env, self.stdout, self.stderr)
            else:
                command = [sys.executable, "-m", "trimline", *command]
                self.process = subprocess.Popen(
                    command, stdout=out, stderr=err, env=env, cwd=folder, start_new_session=True
                )
        self.http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=30),
            auto_decompress=False,
        )

    async def ready(self):
        await eventually(lambda: self.process.poll() is not None or "/v1 " in self.stderr.read_text())
        assert self.process.poll() is None, self.stderr.read_text()
        self.url, self.port = re.search(r"(http://[\d.]+:(\d+))/v1", self.stderr.read_text()).groups()
        assert (await self.request("GET", "/healthz")).status == 200

    async def request(self, method, path, **options):
        async with self.http.request(method, aiohttp.client.URL(self.url + path, encoded=True), **options) as response:
            return Reply(response.status, response.headers, await response.read())

    async def chat(self, body=HELLO, path=CHAT, key=None, headers=None):
        body = {"model": "gpt-4o", "messages": body} if isinstance(body, list) else body
        data = json.dumps(body).encode() if isinstance(body, dict) else body
        headers = ({"Authorization": f"Bearer {key}"} if key else {}) | (headers or {})
        return await self.request("POST", path, data=data, headers=headers, allow_redirects=False)

    def openai(self, kind=openai.AsyncOpenAI):
        return kind(base_url=f"{self.url}/v1", api_key="sk-caller", max_retries=0)

    def log(self, name="request"):
        lines = map(json.loads, self.stdout.read_bytes().split(b"\n")[:-1])
        return [line for line in lines if line["event"] == name]

    async def metric(self, name, **labels):
        reply = await self.request("GET", "/metrics", headers={"Authorization": "Bearer admin"})
        samples = [s for family in text_string_to_metric_families(reply.body.decode()) for s in family.samples]
        return sum(s.value for s in samples if s.name == f"trimline_{name}" and labels.items() <= s.labels.items())

    async def idle(self):
        return await self.metric("in_flight") == 0

    async def stop(self):
        await self.http.close()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Redis:
    def __init__(self, folder):
        self.folder, self.port = folder, free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"

    async def start(self, *options):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", "", *options]
        self.process = subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL)
        await eventually(self._listens)

    def _listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()
        self.process.wait()


def need(program):
    """CI sets TRIMLINE_NO_SKIPS, so that a missing program fails there."""
    if path := shutil.which(program):
        return path
    return (pytest.fail if os.environ.get("TRIMLINE_NO_SKIPS") else pytest.skip)(f"{program} is not on PATH")


@pytest.fixture
async def upstream():
    server = Upstream()
    await server.start()
    yield server
    await server.stop()


@pytest.fixture
async def serve(upstream, tmp_path):
    """Starts `trimline serve`. In `config`, ${UPSTREAM} is the mock's URL, and the default upstream."""
    started = []

    async def start(config="", *arguments, **env):
        if not re.search(r"^upstream:", config, re.MULTILINE):
            config += "\nupstream: ${UPSTREAM}\n"
        proxy = Trimline(tmp_path / f"proxy{len(started)}", config, arguments, {"UPSTREAM": upstream.url} | env)
        started.append(proxy)
        await proxy.ready()
        return proxy

    yield start
    for proxy in started:
        await proxy.stop()
    assert [text for proxy in started if "Traceback" in (text := proxy.stderr.read_text())] == []


@pytest.fixture
async def start_redis(tmp_path):
    server = Redis(tmp_path)

    async def start():
        need("redis-server")
        await server.start()
        return server

    yield start
    if hasattr(server, "process"):
        server.kill()


def with_policy(settings):
    return f"default_policy: p\npolicies: {{p: {{{settings}}}}}\n"
