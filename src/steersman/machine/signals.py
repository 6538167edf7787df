"""Ctrl-C, SIGTERM and a lost terminal as exceptions that stop the next write but never a restore."""

import contextlib
import math
import signal
import socket
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any

SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")]
ECHO = 1.0  # seconds; a shell or a scheduler may send a second signal before the restore has begun


class Signals:
    def __init__(self) -> None:
        self._inbox: socket.socket | None = None
        self._first: int | None = None
        self._held, self._raised_at = False, -math.inf

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            warnings.warn("Outside the main thread, Ctrl-C and SIGTERM cannot restore the machine.", stacklevel=2)
            yield
            return
        with contextlib.ExitStack() as undo:
            # Python notes each signal in this socket, even while a training loop holds back our handler.
            self._inbox, outbox = map(undo.enter_context, socket.socketpair())
            undo.callback(setattr, self, "_inbox", None)
            for end in (self._inbox, outbox):
                end.setblocking(False)
            undo.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(outbox.fileno(), warn_on_full_buffer=False))
            for number in SIGNALS:
                if signal.getsignal(number) not in (None, signal.SIG_IGN):
                    undo.callback(signal.signal, number, signal.signal(number, self._handle))
            try:
                yield
            except Exception:
                self.check()  # one that came during the restore, which a loop that retries must not outlive
                raise
            self.check()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        self._held = True
        try:
            yield
        finally:
            self._held = False

    def check(self) -> None:
        """Raises if a signal has come, even one whose exception was caught."""
        if self._inbox and not self._first:
            with contextlib.suppress(BlockingIOError):
                self._first = next((number for number in self._inbox.recv(1 << 16) if number in SIGNALS), None)
        if self._first and not self._held:
            self._stop(self._first)

    def _handle(self, number: int, _: Any) -> None:
        if not self._held and time.monotonic() > self._raised_at + ECHO:
            self._stop(number)

    def _stop(self, number: int) -> None:
        self._raised_at = time.monotonic()
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)
