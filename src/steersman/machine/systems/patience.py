"""Waiting for the answers of a control system."""

import concurrent.futures
import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from typing import Any

from steersman.options import Positive, checked


class Patience:
    """Waits `timeout` seconds for all answers together.

    Whatever has let that pass then fails at once, until it answers after all or as long again has gone by. Otherwise a
    server that hangs would cost a restore one timeout for each of its channels.
    """

    def __init__(self, timeout: float) -> None:
        self.timeout = checked("machine.timeout", timeout, Positive)
        self._overdue: dict[str, Future] = {}
        self._spared_until = -math.inf  # one time for all, or the wait for one would use up another's

    def answers(self, names: Collection[str], ask: Callable[[str], Future]) -> dict[str, Any]:
        """Asks all before it waits for any, so that the values are of one moment."""
        self._overdue = {name: call for name, call in self._overdue.items() if not call.done() or call.exception()}
        spared = set(self._overdue if time.monotonic() < self._spared_until else ())
        calls = {name: ask(name) for name in names if name not in spared}
        if late := concurrent.futures.wait(calls.values(), self.timeout).not_done:
            self._spared_until = time.monotonic() + self.timeout
        self._overdue = {
            name: call for name, call in (self._overdue | calls).items() if name not in calls or call in late
        }
        if silent := [name for name in names if name in spared or calls[name] in late]:
            raise TimeoutError(f"{', '.join(silent)} did not answer within {self.timeout:g} s")
        return {name: call.result() for name, call in calls.items()}
