"""The page in a real browser, driven over the DevTools protocol."""

import asyncio
import itertools
import os
import subprocess

import aiohttp
import pytest

import fake_cameras
from flstream.demo import CLIP
from rtsp_server import free_port
from support import looped, require, serving, until

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
    "--remote-debugging-port=0",
    *["--no-sandbox"] * (os.geteuid() == 0),
]
COUNT_BOX_PIXELS = """(() => {
  const canvas = document.querySelector("canvas");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return new Uint32Array(data.buffer).filter((pixel) => pixel === 0xff84dc3d).length;
})()"""


class Browser:
    def __init__(self, socket):
        self._socket, self._ids = socket, itertools.count()

    async def call(self, method, **params):
        number = next(self._ids)
        await self._socket.send_json({"id": number, "method": method, "params": params})
        while (reply := await self._socket.receive_json()).get("id") != number:
            pass
        return reply.get("result", {})

    async def value(self, script):
        reply = await self.call("Runtime.evaluate", expression=script, awaitPromise=True)
        return reply.get("result", {}).get("value")

    async def wait_for(self, script):
        async with asyncio.timeout(30):
            while not await self.value(script):
                await asyncio.sleep(0.1)


@pytest.fixture
async def browser(tmp_path):
    require("chromium")
    command = ["chromium", *FLAGS, f"--user-data-dir={tmp_path}", "about:blank"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
        try:
            port_file = tmp_path / "DevToolsActivePort"
            await until(lambda: port_file.exists() and port_file.read_text(), 60)
            async with aiohttp.ClientSession() as http:
                tab = await http.put(f"http://127.0.0.1:{port_file.read_text().split()[0]}/json/new")
                async with http.ws_connect(
                    (await tab.json())["webSocketDebuggerUrl"], max_msg_size=0
                ) as socket:
                    yield Browser(socket)
        finally:
            process.terminate()


async def test_the_page_shows_the_picture_its_boxes_and_a_camera_that_is_down(browser, person):
    name = "<img src=x onerror=alert(1)> & co, #1"
    cameras = {name: looped(CLIP), "down": f"rtsp://127.0.0.1:{free_port()}/"}
    async with serving(cameras, ["person"], {"token": "sesame"}) as service:
        await browser.call("Page.navigate", url=f"{service.url}?token=sesame")
        await browser.wait_for("document.querySelector('.found')?.textContent.includes('person')")
        assert await browser.value(COUNT_BOX_PIXELS) > 500
        assert await browser.value("document.querySelector('h2').textContent") == name
        await browser.wait_for("document.body.innerText.includes('connection refused')")
    await browser.wait_for("document.body.innerText.includes('does not answer')")


async def test_a_page_of_another_origin_cannot_open_the_stream(browser, clip):
    script = """new Promise((resolve) => {
      const socket = new WebSocket("%sws");
      socket.onmessage = () => resolve("read");
      socket.onerror = () => resolve("refused");
    })"""

    async def blank(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<title>other</title>")

    async with fake_cameras.camera(blank) as site:
        origin = f"http://127.0.0.1:{site.port}"
        await browser.call("Page.navigate", url=origin)
        await browser.wait_for("document.title === 'other'")
        for allowed, outcome in (([], "refused"), ([origin], "read")):
            async with serving({"a": looped(clip)}, [], {"allowed_origins": allowed}) as service:
                assert await browser.value(script % service.url.replace("http", "ws")) == outcome
