"""Real chromium, driven through its DevTools socket."""

import contextlib
import itertools
import os
import signal
import subprocess

import aiohttp

from tests.support.servers import eventually, need

_FLAGS = (
    "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-sync --disable-component-update --no-proxy-server --remote-debugging-port=0"
).split()


class Tab:
    def __init__(self, socket):
        self._socket, self._ids, self.events = socket, itertools.count(1), []

    async def send(self, method, **params):
        await self._socket.send_json({"id": next(self._ids), "method": method, "params": params})
        while "id" not in (message := await self._socket.receive_json(timeout=60)):
            self.events.append(message)
        return message.get("result", {})

    async def run(self, script):
        return (
            (await self.send("Runtime.evaluate", expression=script, returnByValue=True)).get("result", {}).get("value")
        )

    async def shows(self, words):
        async def text():
            seen = await self.run("document.readyState === 'complete' && document.body?.innerText") or ""
            return seen if words in seen else None

        return await eventually(text, 60)

    async def press(self, key):
        text, code = {"Enter": ("\r", 13), "Tab": ("", 9)}[key]
        await self.send("Input.dispatchKeyEvent", type="keyDown", key=key, text=text, windowsVirtualKeyCode=code)

    async def resize(self, width, height=800):
        await self.send(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )

    def requested(self):
        return [e["params"]["request"]["url"] for e in self.events if e["method"] == "Network.requestWillBeSent"]


@contextlib.asynccontextmanager
async def browse(url, profile):
    no_names = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    command = [need("chromium"), *_FLAGS, no_names, f"--user-data-dir={profile}", "about:blank"]
    process = subprocess.Popen(command, stderr=subprocess.DEVNULL, start_new_session=True)
    try:
        announced = profile / "DevToolsActivePort"
        port, *_ = await eventually(lambda: announced.exists() and announced.read_text().split(), 60)
        async with aiohttp.ClientSession() as http:
            target = await (await http.put(f"http://127.0.0.1:{port}/json/new")).json()
            async with http.ws_connect(target["webSocketDebuggerUrl"]) as socket:
                tab = Tab(socket)
                await tab.send("Network.enable")
                await tab.send("Page.navigate", url=url)
                yield tab
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
