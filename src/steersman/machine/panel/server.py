"""The page's files, its feed and its buttons."""

import asyncio
import contextlib
import socket
from pathlib import Path

from aiohttp import web

from steersman.machine.controls import Controls
from steersman.machine.panel.gate import add_headers, gate
from steersman.machine.panel.scene import Scene

STATIC = Path(__file__).with_name("static")
TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
PACE = 0.4  # seconds from one frame to the next, at least
LAST_FRAME = 1.0  # seconds for a page to take it
GONE = 60.0  # seconds of silence after which a page is dropped; it comes back by itself if it wakes


class Server:
    """Only `close` may be called from another thread."""

    def __init__(self, scene: Scene, controls: Controls, token: str, plotly: Path) -> None:
        self._scene, self._controls = scene, controls
        self._files = {path.name: path for path in (*STATIC.iterdir(), plotly)}
        self._pages: set[web.WebSocketResponse] = set()
        self._closing = asyncio.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._is_open = True
        self._app = web.Application(middlewares=[gate(token)])
        self._app.on_response_prepare.append(add_headers)
        self._app.router.add_get("/{token}", self._add_slash)
        self._app.router.add_get("/{token}/feed", self._feed)
        self._app.router.add_get("/{token}/{name:[^/]*}", self._file)
        self._app.router.add_post("/{token}/{button:pause|resume|keep|restore}", self._press)
        self._app.router.add_post("/{token}/{answer:confirm|decline}/{number:[0-9]{1,18}}", self._answer)

    async def serve(self, listener: socket.socket) -> None:
        self._loop = asyncio.get_running_loop()
        runner = web.AppRunner(self._app, access_log=None, shutdown_timeout=0.05)  # a log would hold the token
        with listener:
            await runner.setup()
            try:
                await web.SockSite(runner, listener).start()
                while self._is_open:
                    self._scene.catch_up()  # with no page open too, for one that opens later
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._closing.wait(), PACE)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._part(), LAST_FRAME)
            finally:
                await runner.cleanup()

    def close(self) -> None:
        self._is_open = False
        if self._loop:
            with contextlib.suppress(RuntimeError):  # it has ended already
                self._loop.call_soon_threadsafe(self._closing.set)

    async def _part(self) -> None:
        """A page hangs up once it knows how the run has ended. Hanging up first could cost it that frame."""
        frame = self._scene.frame()
        await asyncio.gather(*(page.send_str(frame) for page in self._pages), return_exceptions=True)
        while self._pages:
            await asyncio.sleep(0.02)

    async def _add_slash(self, request: web.Request) -> web.Response:
        raise web.HTTPFound(f"{request.path}/")

    async def _file(self, request: web.Request) -> web.FileResponse:
        if (path := self._files.get(request.match_info["name"] or "index.html")) is None:
            raise web.HTTPNotFound
        return web.FileResponse(path, headers={"Content-Type": f"{TYPES.get(path.suffix)}; charset=utf-8"})

    async def _feed(self, request: web.Request) -> web.WebSocketResponse:
        """A page asks for each frame once it has drawn the last, so nothing piles up behind a slow one."""
        page = web.WebSocketResponse(compress=False, max_msg_size=64, receive_timeout=GONE)
        await page.prepare(request)
        self._pages.add(page)
        try:
            with contextlib.suppress(ConnectionError, TimeoutError):
                await page.send_str(self._scene.layout)
                async for _ in page:
                    await page.send_str(self._scene.frame())
                    await asyncio.sleep(PACE)
        finally:
            self._pages.discard(page)
        return page

    async def _press(self, request: web.Request) -> web.Response:
        match request.match_info["button"]:
            case "pause":
                self._controls.pause()
            case "resume":
                self._controls.resume()
            case button:
                self._controls.stop(keep=button == "keep")
        return web.Response(status=204)

    async def _answer(self, request: web.Request) -> web.Response:
        if not self._controls.answer(int(request.match_info["number"]), request.match_info["answer"] == "confirm"):
            raise web.HTTPConflict(text="That question is no longer open, so your answer had no effect.")
        return web.Response(status=204)
