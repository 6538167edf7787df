"""The page's server in a thread of its own, for as long as a `with` block lasts."""

import asyncio
import os
import secrets
import socket
import threading
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field

from steersman.errors import UsageError, import_extra
from steersman.machine.environment import MachineEnv
from steersman.machine.panel.scene import Scene
from steersman.options import Whole, checked

LOOPBACK = "127.0.0.1"
PARTING = 2.0  # seconds, at most, for open pages to hear how the run has ended


class Panel:
    """Shows the run of `env` in a browser on this host. A `port` of 0 takes a free one.

    Enter it before `env`, so that the page sees the run begin and end. Whoever has its `address` can pause, resume and
    stop the run, and answer its questions, but can set no value.
    """

    def __init__(self, env: MachineEnv, port: int = 0) -> None:
        if not isinstance(env, MachineEnv):
            raise UsageError(f"A Panel shows a MachineEnv, but got {env!r}. If that is a wrapper, give its unwrapped.")
        self._env, self._port = env, checked("port", port, Annotated[Whole, Field(le=65535)])
        import_extra("aiohttp", "panel")
        self._plotly = Path(import_extra("plotly", "panel").__file__).with_name("package_data") / "plotly.min.js"
        self._token = secrets.token_hex(16)
        self._thread: threading.Thread | None = None

    @property
    def address(self) -> str:
        """With the token, which is new for each panel."""
        if self._thread is None:
            raise UsageError("A Panel has an address only once its with block has begun.")
        return f"http://{LOOPBACK}:{self._port}/{self._token}/"

    def __enter__(self) -> Self:
        from steersman.machine.panel.server import Server  # which imports aiohttp

        if self._thread:
            raise UsageError("A Panel serves one with block. Make a new one.")
        try:
            listener = socket.create_server((LOOPBACK, self._port))
        except OSError as error:
            raise UsageError(
                f"The panel cannot listen on port {self._port}: {os.strerror(error.errno or 0)}. "
                "Give another port, or 0 for a free one."
            ) from None
        self._port, self._scene = listener.getsockname()[1], Scene(self._env)
        self._server = Server(self._scene, self._env.controls, self._token, self._plotly)
        self._env.watch(self._scene.note)
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._server.serve(listener)], name="panel", daemon=True
        )
        self._thread.start()
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> None:
        assert self._thread
        self._scene.close(error)
        self._server.close()
        self._thread.join(PARTING)
