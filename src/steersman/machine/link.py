"""The two calls that make a machine, and the waiting between them."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from steersman.machine.errors import MachineError

SHORTEST_POLL, LONGEST_POLL = 0.01, 0.25  # seconds


class Reading(NamedTuple):
    """A channel's value with its time stamp. Only changes of the stamp count, so it may come from any clock."""

    value: float
    time: float


class Machine(Protocol):
    """A control system. Both calls must raise on a failure, and after a time limit of their own."""

    def get(self, channels: Sequence[str]) -> Mapping[str, float | Reading]:
        """The present values, NaN for an invalid one. A monitor without a time stamp must be measured afresh."""

    def set(self, values: Mapping[str, float]) -> None:
        """Writes absolute set-points."""


class Link:
    """A machine whose every failure is a `MachineError`. `interrupt` may raise to cut a wait short."""

    def __init__(self, machine: Machine, interrupt: Callable[[], None]) -> None:
        self._machine, self.interrupt = machine, interrupt

    def get(self, channels: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The values and their time stamps, with NaN for whatever is missing."""
        try:
            answer = self._machine.get(list(dict.fromkeys(channels)))
            found = [answer.get(channel) for channel in channels]
            pairs = [each if isinstance(each, Reading) else (each, None) for each in found]
            values, stamps = np.array([[math.nan if x is None else float(x) for x in pair] for pair in pairs]).T
        except Exception as error:
            raise MachineError(f"Reading from the machine failed: {described(error)}") from error
        return np.where(np.isfinite(values), values, math.nan), stamps

    def set(self, values: Mapping[str, float]) -> None:
        try:
            self._machine.set(values)
        except Exception as error:
            raise MachineError(f"Writing to the machine failed: {described(error)}") from error

    def polls(self, seconds: float) -> Iterator[None]:
        """Yields at once, and then ever less often until the time is up."""
        start = time.monotonic()
        yield
        while (waited := time.monotonic() - start) < seconds:
            time.sleep(min(max(waited / 10, SHORTEST_POLL), LONGEST_POLL))
            self.interrupt()
            yield

    def pause(self, seconds: float) -> None:
        for _ in self.polls(seconds):
            pass


def described(error: BaseException) -> str:
    return f"{str(error).rstrip('.') or type(error).__name__}."
