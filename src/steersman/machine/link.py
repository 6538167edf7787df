"""The two calls that make a machine, and the waiting between them."""

import contextlib
import math
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from steersman.machine.errors import MachineError
from steersman.machine.waveforms import Misfit, split

SHORTEST_POLL, LONGEST_POLL = 0.01, 0.25  # seconds


class Reading(NamedTuple):
    """A channel's value with its `time` stamp. Only changes of the stamp count, so it may come from any clock."""

    value: Any  # a number, or the numbers of a waveform
    time: float


class Unset(Reading):
    """What a channel has held since its server started. That is a set-point's value, but it measures nothing."""


class Twofold(NamedTuple):
    """The answer of a channel that has a set value and a measured one under one name, as in Tango."""

    written: float
    read: Reading


Answer = float | Reading | Twofold


class Machine(Protocol):
    """A control system. Both calls must raise on a failure, and after a time limit of their own."""

    def get(self, channels: Sequence[str]) -> Mapping[str, Answer]:
        """The present values of the `channels`, by name, with NaN for an invalid one.

        A monitor without a time stamp must be measured afresh.
        """

    def set(self, values: Mapping[str, float]) -> None:
        """Writes `values`, which are absolute set-points by channel."""


class Link:
    """A machine whose every failure is a `MachineError`. `interrupt` may raise to cut a wait short."""

    def __init__(self, machine: Machine, set_points: Collection[str], interrupt: Callable[[], None]) -> None:
        self._machine, self._set_points, self.interrupt = machine, frozenset(set_points), interrupt

    def get(self, channels: Sequence[str]) -> np.ndarray:
        """A row of values and a row of time stamps, with NaN for whatever is missing.

        A set-point that is also its own read-back is listed twice, and the second stands for the read-back.
        """
        with _reading():
            answer = self._machine.get(list(dict.fromkeys(channels)))
            firsts = {channel: place for place, channel in reversed(list(enumerate(channels)))}
            pairs = [
                _pair(answer.get(channel), channel in self._set_points, firsts[channel] == place)
                for place, channel in enumerate(channels)
            ]
            found = np.array([[math.nan if x is None else float(x) for x in pair] for pair in pairs]).reshape(-1, 2).T
        return np.where(np.isfinite(found), found, math.nan)

    def get_any(self, channels: Sequence[str]) -> np.ndarray:
        """As `get`, but a channel that fails is merely missing."""
        try:
            return self.get(channels)
        except MachineError:
            found, sources = np.full((2, len(channels)), math.nan), dict[str, list[int]]()
            for place, channel in enumerate(channels):
                sources.setdefault(split(channel)[0], []).append(place)
            for places in sources.values() if len(sources) > 1 else ():
                found[:, places] = self.get_any([channels[place] for place in places])
            return found

    def failing(self, channels: Sequence[str]) -> Iterator[str]:
        """Those that cannot be read. It halves them, since each call may take a shot or a timeout."""
        try:
            self.get(channels)
        except Misfit:  # which is a mistake in the file, and no reason to mask a monitor
            raise
        except MachineError:
            if half := len(channels) // 2:
                yield from self.failing(channels[:half])
                yield from self.failing(channels[half:])
            else:
                yield from channels

    def set(self, values: Mapping[str, float]) -> None:
        try:
            self._machine.set(values)
        except Exception as error:
            raise MachineError(f"Writing to the machine failed: {described(error)}") from error

    def set_any(self, values: Mapping[str, float]) -> list[str]:
        """As `set`, but a channel that fails holds up no other. Returns those that have failed."""
        try:
            self.set(values)
        except MachineError:
            if len(values) == 1:
                return list(values)
            return [failed for channel, value in values.items() for failed in self.set_any({channel: value})]
        return []

    def limits(self, channels: Sequence[str]) -> np.ndarray:
        """A row of the lowest and a row of the highest values that the control system accepts, as far as it tells."""
        with _reading():
            told = self._machine.limits(channels) if hasattr(self._machine, "limits") else {}
            return np.array([told.get(channel, (-math.inf, math.inf)) for channel in channels], float).T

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


def _pair(found: Answer | None, set_point: bool, first: bool) -> tuple[float | None, float | None]:
    if isinstance(found, Twofold):
        return (found.written, None) if set_point and first else found.read
    if isinstance(found, Unset) and not set_point:
        return None, None
    return found if isinstance(found, Reading) else (found, None)


def without(
    skipped: Collection[str], get: Callable[[Sequence[str]], np.ndarray], channels: Sequence[str]
) -> np.ndarray:
    """What `get` gives, with NaN for the `skipped` channels, which it is not asked for."""
    found = np.full((2, len(channels)), math.nan)
    if asked := [index for index, channel in enumerate(channels) if channel not in skipped]:
        found[:, asked] = get([channels[index] for index in asked])
    return found


@contextlib.contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except Misfit:
        raise
    except Exception as error:
        raise MachineError(f"Reading from the machine failed: {described(error)}") from error


def described(error: BaseException) -> str:
    return f"{str(error).rstrip('.') or type(error).__name__}."
